//! Gives every variable its addresses.
//!
//! Scratch is packed with the rest, at its full size. If that does not fit, it comes last instead:
//! it takes a gap that the others leave at its step, and its op runs in as many pieces as that needs.

use cranelift_entity::EntityRef;

use crate::layout::{ALIGNMENT, MAX_SERIAL_FACTOR, VariableId};
use crate::program::{Action, Category, Program};
use crate::solve::Lists;
use crate::solve::pack::{Item, Lifetime, Packing, pack};
use crate::target::TileSet;

/// Each further piece of a serial op exchanges, computes and reduces again.
const SYNCS_PER_PIECE: u64 = 3;

pub(super) fn run(program: &mut Program) {
    if !program.peaks.is_empty() {
        return;
    }
    let reserved = program.device.target().reserved_bytes_per_tile;
    let group = |id: VariableId| {
        let graph = program.layouts[id].graph;
        2 * graph.ipu + u32::from(graph.tile_set == TileSet::Io)
    };
    let groups = Lists::group(
        2 * program.ipus as usize,
        program.variables().map(|(id, _)| (group(id), id.index() as u32)),
    );
    program.peaks = vec![reserved; program.ipus as usize];
    for group in 0..groups.len() as u32 {
        let members = groups[group].iter().map(|&index| VariableId::new(index as usize));
        let mut peak = allocate_graph(program, members.clone(), false);
        if peak > program.device.target().bytes_per_tile {
            peak = allocate_graph(program, members, true);
        }
        program.peaks[group as usize / 2] = program.peaks[group as usize / 2].max(peak);
    }
}

/// Allocates the variables of one virtual graph, and gives their highest end address.
fn allocate_graph(
    program: &mut Program,
    members: impl Iterator<Item = VariableId> + Clone,
    scratch_is_last: bool,
) -> u64 {
    let Some(first) = members.clone().next() else { return 0 };
    let tiles = program.device.tiles(program.layouts[first].graph.tile_set).count;
    let always = [(0, program.steps.len() as u32 - 1)];
    let (mut items, mut packed, mut scratch) = (Vec::new(), Vec::new(), Vec::new());
    for (id, storage) in members.clone().filter_map(|id| Some((id, program.storage[id].as_ref()?)))
    {
        let is_limited = || {
            program.graph[program.steps[storage.live[0].0 as usize].op]
                .hints
                .available_memory
                .is_some()
        };
        if storage.category == Category::Scratch && (scratch_is_last || is_limited()) {
            scratch.push((storage.live[0].0, id));
            continue;
        }
        let (site, bytes) = (program.layouts[id].site, program.layouts.bytes_per_tile(id));
        let live =
            if storage.live.as_slice() == always { Lifetime::new() } else { storage.live.clone() };
        items.push(Item {
            first_tile: site.first_tile,
            tiles: program.layouts.tiles(site.mapping),
            bytes,
            live,
        });
        packed.push(id);
    }
    let mut packing = pack(&items, tiles);
    for (&id, &offsets) in packed.iter().zip(&packing.offsets) {
        set_offsets(program, id, offsets);
    }
    scratch.sort_unstable();
    for (position, id) in scratch {
        allocate_scratch(program, &mut packing, position, id);
    }
    members
        .flat_map(|id| program.blocks(id))
        .map(|block| block.offset + block.bytes)
        .max()
        .unwrap_or(0)
}

fn allocate_scratch(program: &mut Program, packing: &mut Packing, position: u32, id: VariableId) {
    let (target, step) = (program.device.target(), &mut program.steps[position as usize]);
    let full = program.layouts.bytes_per_tile(id);
    let piece = |factor: u64| full.div_ceil(factor).next_multiple_of(ALIGNMENT);
    let least = piece(MAX_SERIAL_FACTOR);
    let share = program.graph[step.op].hints.available_memory;
    let allowed =
        share.map_or(full, |share| (f64::from(share) * target.bytes_per_tile as f64) as u64);
    let (offset, room) =
        packing.gap(position, allowed.clamp(least, full), least, target.usable_bytes_per_tile());
    let factor = full.div_ceil(room - room % ALIGNMENT);
    if factor > 1
        && let Action::Compute(compute) = &mut step.action
    {
        let before = u64::from(compute.serial_factor);
        compute.serial_factor = (before * factor) as u32;
        step.cycles += before * (factor - 1) * SYNCS_PER_PIECE * target.sync_cycles;
        let tiles = program.layouts.tiles(program.layouts[id].site.mapping);
        program.layouts.variables[id].site.mapping = program.layouts.uniform(tiles, piece(factor));
    }
    set_offsets(program, id, [offset; 2]);
}

fn set_offsets(program: &mut Program, id: VariableId, offsets: [u64; 2]) {
    let reserved = program.device.target().reserved_bytes_per_tile;
    if let Some(storage) = &mut program.storage[id] {
        storage.offsets = offsets.map(|offset| reserved + offset);
    }
}

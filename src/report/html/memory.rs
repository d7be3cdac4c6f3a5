//! What each IPU's tiles hold. Figures are run-length coded, so the page stays small.

use std::cmp::Reverse;

use cranelift_entity::SecondaryMap;
use serde::Serialize;

use crate::ir::{Names, TensorId};
use crate::layout::VariableId;
use crate::program::{Action, Block, Category, Program, Storage};
use crate::report::dot::visible;

/// How many of the variables that are live at a peak are named.
const LARGEST: usize = 12;

type ByCategory = [i64; Category::ALL.len()];

/// One IPU. All but `runs` and `top` is about its fullest tile.
#[derive(Serialize)]
pub(super) struct Memory {
    /// Runs of tiles: how many, and their highest end address.
    runs: Vec<(usize, u64)>,
    top: u64,
    tile: u32,
    /// How many steps the IPU runs.
    steps: usize,
    /// Each of those steps at which the live bytes change.
    live: Vec<Moment>,
    /// An index into `live`.
    peak: usize,
    largest: Vec<Held>,
    /// How many smaller variables are live at the peak, and their bytes on the tile.
    rest: (usize, u64),
}

#[derive(Serialize)]
struct Moment {
    at: usize,
    op: String,
    bytes: ByCategory,
}

#[derive(Serialize)]
struct Held {
    name: String,
    category: Category,
    here: u64,
    all: u64,
}

/// What is known of one IPU before its figures are added up.
#[derive(Clone, Default)]
struct Ipu<'a> {
    blocks: Vec<(VariableId, &'a Storage, Block)>,
    positions: Vec<u32>,
}

pub(super) fn of_ipus(program: &Program, names: &Names) -> Vec<Memory> {
    let mut ipus = vec![Ipu::default(); program.ipus as usize];
    for (id, storage) in program.variables() {
        let blocks = program.blocks(id).map(|block| (id, storage, block));
        ipus[program.layouts[id].graph.ipu as usize].blocks.extend(blocks);
    }
    for (position, step) in (0..).zip(&program.steps) {
        ipus[program.graph[step.op].placed.ipu.unwrap_or(0) as usize].positions.push(position);
    }
    // Each variable is on one IPU, so the IPUs can share this.
    let mut latest = SecondaryMap::new();
    let memory = |(mut ipu, &top): (Ipu, &u64)| {
        let (runs, tile) = (ipu.runs(program), ipu.keep_fullest_tile());
        let live = ipu.live(program, names);
        let total = |at: &usize| Reverse(live[*at].bytes.iter().sum::<i64>());
        let peak = (0..live.len()).min_by_key(total).unwrap_or(0);
        let held = live.get(peak).map(|peak| ipu.held(program, names, peak.at, &mut latest));
        let mut largest = held.unwrap_or_default();
        let rest = largest.split_off(LARGEST.min(largest.len()));
        let rest = (rest.len(), rest.iter().map(|held| held.here).sum());
        Memory { runs, top, tile, steps: ipu.positions.len(), live, peak, largest, rest }
    };
    ipus.into_iter().zip(&program.peaks).map(memory).collect()
}

impl Ipu<'_> {
    fn runs(&self, program: &Program) -> Vec<(usize, u64)> {
        let mut ends = vec![0; program.device.target().tiles_per_ipu as usize];
        for (_, _, block) in &self.blocks {
            for end in &mut ends[block.first_tile as usize..][..block.tiles as usize] {
                *end = (block.offset + block.bytes).max(*end);
            }
        }
        ends.chunk_by(|a, b| a == b).map(|run| (run.len(), run[0])).collect()
    }

    /// Drops the blocks that miss the fullest tile, and returns that tile.
    fn keep_fullest_tile(&mut self) -> u32 {
        let top = self.blocks.iter().min_by_key(|(.., block)| Reverse(block.offset + block.bytes));
        let tile = top.map_or(0, |(.., block)| block.first_tile);
        self.blocks.retain(|(.., b)| (b.first_tile..b.first_tile + b.tiles).contains(&tile));
        tile
    }

    fn live(&self, program: &Program, names: &Names) -> Vec<Moment> {
        let mut changes = vec![ByCategory::default(); self.positions.len() + 1];
        for (_, storage, block) in &self.blocks {
            for &(first, last) in &storage.live {
                let (category, bytes) = (storage.category as usize, block.bytes as i64);
                changes[self.positions.partition_point(|&at| at < first)][category] += bytes;
                changes[self.positions.partition_point(|&at| at <= last)][category] -= bytes;
            }
        }
        let (mut bytes, mut moments) = (ByCategory::default(), Vec::new());
        for (at, (&position, change)) in self.positions.iter().zip(changes).enumerate() {
            if at == 0 || change != ByCategory::default() {
                bytes = std::array::from_fn(|category| bytes[category] + change[category]);
                let op = visible(&names.ops[program.steps[position as usize].op]);
                moments.push(Moment { at, op, bytes });
            }
        }
        moments
    }

    /// What is live at the IPU's step `at`, the largest first.
    fn held(
        &self,
        program: &Program,
        names: &Names,
        at: usize,
        latest: &mut SecondaryMap<VariableId, Option<TensorId>>,
    ) -> Vec<Held> {
        // A variable that is overwritten in place goes by the name of its latest value.
        let steps = self.positions[..=at].iter().map(|&position| &program.steps[position as usize]);
        for step in steps.filter(|step| !matches!(step.action, Action::View)) {
            for &output in &program.graph[step.op].outputs {
                program.views[output].variables().for_each(|id| latest[id] = Some(output));
            }
        }
        let is_now = |&(first, last): &(u32, u32)| (first..=last).contains(&self.positions[at]);
        let live = self.blocks.iter().filter(|(_, storage, _)| storage.live.iter().any(is_now));
        let mut held: Vec<_> = live
            .map(|&(id, storage, block)| Held {
                name: latest[id]
                    .or(storage.owner)
                    .map_or_else(String::new, |tensor| visible(&names.tensors[tensor])),
                category: storage.category,
                here: block.bytes,
                all: program.layouts.bytes(id) * u64::from(program.layouts[id].slots),
            })
            .collect();
        held.sort_by_key(|held| Reverse(held.here));
        held
    }
}

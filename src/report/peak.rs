//! What fills the fullest tile, and when.

use std::cmp::Reverse;
use std::fmt;

use cranelift_entity::SecondaryMap;

use super::units::{bytes, grouped};
use crate::ir::TensorId;
use crate::layout::VariableId;
use crate::program::{Action, Program};

/// The moment at which an IPU's fullest tile holds the most.
pub(super) struct Peak {
    pub ipu: u32,
    pub tile: u32,
    pub position: u32,
    /// The variables on that tile then, the largest first, each with the tensor that it holds.
    pub live: Vec<(VariableId, Option<TensorId>)>,
}

impl Peak {
    /// The peak of the fullest IPU, if anything takes memory.
    pub(super) fn find(program: &Program) -> Option<Self> {
        let blocks = program
            .variables()
            .flat_map(|(id, _)| program.blocks(id).map(move |block| (id, block)));
        let (top, block) =
            blocks.clone().min_by_key(|(_, block)| Reverse(block.offset + block.bytes))?;
        let (ipu, tile) = (program.layouts[top].graph.ipu, block.first_tile);
        let on_tile = blocks.filter(|(id, block)| {
            program.layouts[*id].graph.ipu == ipu
                && (block.first_tile..block.first_tile + block.tiles).contains(&tile)
        });
        let on_tile: Vec<_> = on_tile
            .filter_map(|(id, block)| Some((id, block.bytes, program.storage[id].as_ref()?)))
            .collect();

        let mut change = vec![0i64; program.steps.len() + 1];
        for (_, bytes, storage) in &on_tile {
            for &(first, last) in &storage.live {
                change[first as usize] += *bytes as i64;
                change[last as usize + 1] -= *bytes as i64;
            }
        }
        (1..change.len()).for_each(|at| change[at] += change[at - 1]);
        let is_here = |&at: &usize| program.graph[program.steps[at].op].placed.ipu == Some(ipu);
        let position =
            (0..program.steps.len()).filter(is_here).min_by_key(|&at| Reverse(change[at]))? as u32;

        // A variable that is overwritten in place goes by the name of its latest value.
        let mut latest: SecondaryMap<VariableId, Option<TensorId>> = SecondaryMap::new();
        for step in program.steps[..=position as usize]
            .iter()
            .filter(|step| !matches!(step.action, Action::View))
        {
            for &output in &program.graph[step.op].outputs {
                program.views[output]
                    .variables()
                    .for_each(|variable| latest[variable] = Some(output));
            }
        }
        let mut live = on_tile;
        live.retain(|(_, _, storage)| {
            storage.live.iter().any(|&(first, last)| (first..=last).contains(&position))
        });
        live.sort_by_key(|&(_, bytes, _)| Reverse(bytes));
        Some(Self {
            ipu,
            tile,
            position,
            live: live
                .into_iter()
                .map(|(id, _, storage)| (id, latest[id].or(storage.owner)))
                .collect(),
        })
    }
}

/// How a report names what a variable holds, in the user's words.
pub(super) fn holding(program: &Program, tensor: Option<TensorId>) -> String {
    let graph = &program.graph;
    match tensor.map(|tensor| (graph[tensor].name.as_str(), graph.producer(tensor))) {
        None => "of this op".into(),
        Some(("", Some(op))) => format!("from {}", graph.describe(op)),
        Some((name, _)) => format!("{name:?}"),
    }
}

/// Prints where and why a program does not fit, and what would help. For one that fits it prints
/// nothing.
#[derive(Clone, Copy, Debug)]
pub struct Shortfall<'a>(pub &'a Program);

impl fmt::Display for Shortfall<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const LARGEST: usize = 5;
        let (program, room) = (self.0, self.0.device.target().bytes_per_tile);
        if program.fits() {
            return Ok(());
        }
        if let Some(peak) =
            Peak::find(program).filter(|peak| program.peaks[peak.ipu as usize] > room)
        {
            let (needed, op) = (
                program.peaks[peak.ipu as usize],
                program.graph.describe(program.steps[peak.position as usize].op),
            );
            let (ipu, tile, over) = (peak.ipu, peak.tile, bytes(needed - room));
            writeln!(
                f,
                "Tile {tile} of IPU {ipu} needs {} of its {} bytes: {over} too many.",
                grouped(needed),
                grouped(room)
            )?;
            writeln!(f, "The peak is at {op}. The largest of what is live there:")?;
            for &(id, tensor) in peak.live.iter().take(LARGEST) {
                let category =
                    program.storage[id].as_ref().map_or("", |storage| storage.category.name());
                let (here, all) = (
                    bytes(program.layouts.bytes_per_tile(id)),
                    bytes(program.layouts.bytes(id) * u64::from(program.layouts[id].slots)),
                );
                writeln!(
                    f,
                    "  {here:>9} on this tile, {all:>9} in all: {category} {}",
                    holding(program, tensor)
                )?;
            }
            if let Some(rest) = peak.live.get(LARGEST..).filter(|rest| !rest.is_empty()) {
                let here =
                    bytes(rest.iter().map(|&(id, _)| program.layouts.bytes_per_tile(id)).sum());
                writeln!(
                    f,
                    "  {here:>9} on this tile: {} smaller ones",
                    grouped(rest.len() as u64)
                )?;
            }
        }
        let remote = program.device.target().remote_bytes_per_ipu;
        if let Some((ipu, &needed)) = program
            .remote_bytes
            .iter()
            .enumerate()
            .max_by_key(|(_, bytes)| **bytes)
            .filter(|(_, bytes)| **bytes > remote)
        {
            writeln!(
                f,
                "IPU {ipu} needs {} of off-chip memory, and has {}.",
                bytes(needed),
                bytes(remote)
            )?;
        }
        program.advice.iter().try_for_each(|advice| writeln!(f, "{advice}"))
    }
}

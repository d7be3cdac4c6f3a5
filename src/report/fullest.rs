//! What fills each IPU's fullest tile, and when.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use crate::ir::{OpId, TensorId};
use crate::layout::VariableId;
use crate::program::{Action, Block, Category, Program, Storage};

pub(super) type ByCategory = [i64; Category::ALL.len()];

/// One IPU's share of a program.
#[derive(Clone)]
pub(super) struct Ipu<'a> {
    program: &'a Program,
    pub blocks: Vec<(VariableId, &'a Storage, Block)>,
    /// The positions of its steps.
    pub positions: Vec<u32>,
}

/// The tile of an IPU that has the highest end address.
pub(super) struct Fullest {
    pub tile: u32,
    /// Each step at which its live bytes change.
    pub moments: Vec<Moment>,
    /// The first of those at which the most is live.
    pub peak: usize,
    /// What is live then, the largest first.
    pub held: Vec<Held>,
}

pub(super) struct Moment {
    /// The step's index among those of its IPU.
    pub at: usize,
    pub op: OpId,
    pub bytes: ByCategory,
}

pub(super) struct Held {
    /// Scratch holds none.
    pub tensor: Option<TensorId>,
    pub category: Category,
    /// Its bytes on the tile, and on all tiles.
    pub here: u64,
    pub all: u64,
}

impl<'a> Ipu<'a> {
    pub(super) fn all(program: &'a Program) -> Vec<Self> {
        let empty = Self { program, blocks: Vec::new(), positions: Vec::new() };
        let mut ipus = vec![empty; program.ipus as usize];
        for (id, storage) in program.variables() {
            let blocks = program.blocks(id).map(|block| (id, storage, block));
            ipus[program.layouts[id].graph.ipu as usize].blocks.extend(blocks);
        }
        for (position, step) in (0..).zip(&program.steps) {
            ipus[program.graph[step.op].placed.ipu.unwrap_or(0) as usize].positions.push(position);
        }
        ipus
    }

    pub(super) fn fullest(mut self) -> Fullest {
        let top = self.blocks.iter().min_by_key(|(.., block)| Reverse(block.offset + block.bytes));
        let tile = top.map_or(0, |(.., block)| block.first_tile);
        self.blocks.retain(|(.., b)| (b.first_tile..b.first_tile + b.tiles).contains(&tile));
        let moments = self.moments();
        let total = |&at: &usize| Reverse(moments[at].bytes.iter().sum::<i64>());
        let peak = (0..moments.len()).min_by_key(total).unwrap_or(0);
        let held = moments.get(peak).map_or_else(Vec::new, |peak| self.held(peak.at));
        Fullest { tile, moments, peak, held }
    }

    fn moments(&self) -> Vec<Moment> {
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
                moments.push(Moment { at, op: self.program.steps[position as usize].op, bytes });
            }
        }
        moments
    }

    fn held(&self, at: usize) -> Vec<Held> {
        let program = self.program;
        // A variable that is overwritten in place goes by the name of its latest value.
        let mut latest = FxHashMap::default();
        let steps = self.positions[..=at].iter().map(|&position| &program.steps[position as usize]);
        for step in steps.filter(|step| !matches!(step.action, Action::View)) {
            for &output in &program.graph[step.op].outputs {
                latest.extend(program.views[output].variables().map(|id| (id, output)));
            }
        }
        let is_now = |&(first, last): &(u32, u32)| (first..=last).contains(&self.positions[at]);
        let live = self.blocks.iter().filter(|(_, storage, _)| storage.live.iter().any(is_now));
        let mut held: Vec<_> = live
            .map(|&(id, storage, block)| Held {
                tensor: latest.get(&id).copied().or(storage.owner),
                category: storage.category,
                here: block.bytes,
                all: program.layouts.bytes(id) * u64::from(program.layouts[id].slots),
            })
            .collect();
        held.sort_by_key(|held| Reverse(held.here));
        held
    }
}

impl Fullest {
    /// The `count` largest of what is live at the peak, then how many others there are and their
    /// bytes on the tile.
    pub(super) fn largest(&self, count: usize) -> (&[Held], (usize, u64)) {
        let (largest, rest) = self.held.split_at(count.min(self.held.len()));
        (largest, (rest.len(), rest.iter().map(|held| held.here).sum()))
    }
}

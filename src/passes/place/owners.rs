//! The stages that are in use, and the IPU of each that has one.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

#[derive(Default)]
pub(super) struct Owners {
    ipus: BTreeMap<u32, Option<u32>>,
    by_ipu: BTreeSet<(Option<u32>, u32)>,
    /// The unused stage after each run of used ones.
    gaps: BTreeSet<u32>,
}

impl Owners {
    pub(super) fn set(&mut self, stage: u32, ipu: Option<u32>) {
        if let Some(old) = self.ipus.insert(stage, ipu) {
            self.by_ipu.remove(&(old, stage));
        }
        self.by_ipu.insert((ipu, stage));
        self.gaps.remove(&stage);
        self.gaps.extend(stage.checked_add(1).filter(|next| !self.ipus.contains_key(next)));
    }

    pub(super) fn first(&self) -> Option<u32> {
        self.ipus.keys().next().copied()
    }

    /// Gives `ipu` the first of `stages` that is in use and on no other IPU, or else the first
    /// that is unused.
    pub(super) fn claim(&mut self, ipu: u32, stages: RangeInclusive<u32>) -> Option<u32> {
        let (first, last) = stages.into_inner();
        let on = |ipu| self.by_ipu.range((ipu, first)..=(ipu, u32::MAX)).next().map(|&(_, at)| at);
        let used = [None, Some(ipu)].into_iter().filter_map(on).min();
        let unused = match self.ipus.contains_key(&first) {
            true => self.gaps.range(first..).next().copied(),
            false => Some(first),
        };
        let stage = [used, unused].into_iter().flatten().find(|&stage| stage <= last)?;
        self.set(stage, Some(ipu));
        Some(stage)
    }

    /// Each stage's IPU. Stages that no pin has put anywhere spread over the IPUs that have no
    /// stage yet. With none of those, a stage joins its neighbour.
    pub(super) fn complete(self, ipu_count: u32) -> BTreeMap<u32, u32> {
        let taken: BTreeSet<u32> = self.ipus.values().flatten().copied().collect();
        let homeless = self.ipus.values().filter(|owner| owner.is_none()).count();
        let free: Vec<u32> =
            (0..ipu_count).filter(|ipu| !taken.contains(ipu)).take(homeless).collect();
        let mut neighbour = self.ipus.values().flatten().next().copied().unwrap_or(0);
        let mut spread = (0..homeless).map(|at| free.get(at * free.len() / homeless).copied());
        let settle = |(stage, owner): (u32, Option<u32>)| {
            neighbour = owner.or_else(|| spread.next().flatten()).unwrap_or(neighbour);
            (stage, neighbour)
        };
        self.ipus.into_iter().map(settle).collect()
    }
}

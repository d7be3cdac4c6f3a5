//! Chooses each node's IPU: with the solver where the pins allow it, and around them otherwise.

use super::complete::around_pins;
use super::dataflow::Dataflow;
use super::groups::Groups;
use crate::solve::Stop;
use crate::solve::partition::{Goal, Partition, Workload, partition};

/// A weight is worth returning to if it takes at least this share of an IPU.
const TIED_SHARE: u64 = 32;

/// Each node's IPU, and what the solver expected of each IPU's memory if it ran.
pub(super) struct Choice {
    pub ipus: Vec<u32>,
    pub estimate: Option<(Vec<u64>, Stop)>,
}

pub(super) struct Chooser<'a> {
    pub budgets: &'a [u64],
    pub goal: Goal,
    pub effort: u32,
}

impl Chooser<'_> {
    /// Folds the `training` groups, and then the sets of nodes that stay `together`, and chooses.
    pub(super) fn choose_all<'n>(
        &self,
        flow: &mut Dataflow,
        training: Option<Groups>,
        together: impl ExactSizeIterator<Item = &'n Vec<u32>>,
    ) -> Choice {
        let pins: Vec<_> = flow.pins.iter().map(|pin| pin.ipu).collect();
        let rename = |&node: &u32| training.as_ref().map_or(node, |groups| groups.0[node as usize]);
        let inner = |workload: &mut Workload, pins: &[Option<u32>]| {
            if together.len() == 0 {
                return self.choose(workload, pins);
            }
            let groups =
                Groups::closed(workload, together.map(|nodes| nodes.iter().map(rename).collect()));
            Self::grouped(workload, pins, &groups, |workload, pins| self.choose(workload, pins))
        };
        match &training {
            Some(groups) => Self::grouped(&flow.workload, &pins, groups, inner),
            None => inner(&mut flow.workload, &pins),
        }
    }

    /// Lets `inner` choose for whole groups. A group takes its first pin, and every pin still holds.
    fn grouped(
        workload: &Workload,
        pins: &[Option<u32>],
        groups: &Groups,
        inner: impl FnOnce(&mut Workload, &[Option<u32>]) -> Choice,
    ) -> Choice {
        let mut group_pins = vec![None; groups.len()];
        groups.0.iter().zip(pins).for_each(|(&group, &pin)| {
            group_pins[group as usize] = group_pins[group as usize].or(pin)
        });
        let choice = inner(&mut groups.fold(workload), &group_pins);
        let ipus = groups
            .0
            .iter()
            .zip(pins)
            .map(|(&group, pin)| pin.unwrap_or(choice.ipus[group as usize]))
            .collect();
        Choice { ipus, ..choice }
    }

    fn choose(&self, workload: &mut Workload, pins: &[Option<u32>]) -> Choice {
        let is_pinned = pins.iter().any(Option::is_some);
        if pins.iter().all(Option::is_some) || (is_pinned && !bound_by_pins(workload, pins)) {
            return Choice { ipus: around_pins(workload, pins, self.budgets), estimate: None };
        }
        let mut best = partition(workload, self.budgets, self.goal, self.effort);
        // A weight that two IPUs read is resident on both, unless going back to the first is better.
        if let Some(weight) = self.largest_duplicate(workload, &best).filter(|_| !is_pinned) {
            let groups = Groups::returning(workload, weight);
            let returning = partition(&groups.fold(workload), self.budgets, self.goal, self.effort);
            if self.cost(&returning) < self.cost(&best) {
                best = Partition {
                    parts: groups.0.iter().map(|&group| returning.parts[group as usize]).collect(),
                    ..returning
                };
            }
        }
        Choice { ipus: best.parts, estimate: Some((best.memory, best.stop)) }
    }

    fn largest_duplicate(&self, workload: &Workload, split: &Partition) -> Option<u32> {
        let mut first_part = vec![None; workload.weights.len()];
        let reads = workload
            .weight_reads
            .pairs()
            .map(|(node, weight)| (split.parts[node as usize], weight));
        let duplicates = reads
            .filter(|&(part, weight)| *first_part[weight as usize].get_or_insert(part) != part);
        let (bytes, weight) =
            duplicates.map(|(_, weight)| (workload.weights[weight as usize], weight)).max()?;
        (bytes >= self.budgets[0] / TIED_SHARE).then_some(weight)
    }

    /// What the goal minimises, after the worst overflow.
    fn cost(&self, split: &Partition) -> (u64, u32, u64) {
        let overflow = split
            .memory
            .iter()
            .zip(self.budgets)
            .map(|(bytes, &budget)| bytes.saturating_sub(budget))
            .max();
        let parts = split.parts.iter().copied().max().filter(|_| self.goal != Goal::Balanced);
        let slowest = split.loads.iter().copied().max().filter(|_| self.goal != Goal::FewestParts);
        (overflow.unwrap_or(0), parts.unwrap_or(0), slowest.unwrap_or(0))
    }
}

/// Keeps each node between its pinned ancestors and descendants. It fails if an edge runs from a
/// higher IPU to a lower one.
fn bound_by_pins(workload: &mut Workload, pins: &[Option<u32>]) -> bool {
    let mut lowest: Vec<u32> = pins.iter().map(|pin| pin.unwrap_or(0)).collect();
    let mut highest: Vec<u32> = pins.iter().map(|pin| pin.unwrap_or(u32::MAX)).collect();
    let edges: Vec<_> = workload
        .reads
        .pairs()
        .map(|(node, value)| (workload.values[value as usize].producer as usize, node as usize))
        .collect();
    edges.iter().for_each(|&(from, to)| lowest[to] = lowest[to].max(lowest[from]));
    edges.iter().rev().for_each(|&(from, to)| highest[from] = highest[from].min(highest[to]));
    for (node, (low, high)) in workload.nodes.iter_mut().zip(lowest.into_iter().zip(highest)) {
        node.parts = low..=high;
    }
    workload.nodes.iter().all(|node| !node.parts.is_empty())
}

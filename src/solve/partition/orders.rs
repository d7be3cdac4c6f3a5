//! Valid orders of the nodes. Depth-first ones keep a branch together, so that few values cross
//! a cut.

use super::Workload;
use crate::solve::Lists;

pub(super) struct Orders<'a> {
    workload: &'a Workload,
    predecessors: Lists,
    successors: Lists,
}

impl<'a> Orders<'a> {
    pub(super) fn new(workload: &'a Workload) -> Self {
        let count = workload.nodes.len();
        let producer = |value: u32| workload.values[value as usize].producer;
        let edges = workload.reads.pairs().map(|(node, value)| (node, producer(value)));
        let predecessors = Lists::group(count, edges);
        Self { workload, successors: predecessors.inverted(count), predecessors }
    }

    /// Variant 0 follows the given order. The others walk depth-first, from the sinks or from the
    /// sources in turn.
    pub(super) fn variant(&self, variant: u32) -> Vec<u32> {
        let nodes = 0..self.workload.nodes.len() as u32;
        let turn = variant.saturating_sub(1) / 2;
        let order = match variant {
            0 => nodes.collect(),
            _ if variant % 2 == 1 => {
                let sinks = nodes.filter(|&node| self.successors[node].is_empty());
                post_order(&self.predecessors, sinks, turn)
            }
            _ => {
                let sources = nodes.rev().filter(|&node| self.predecessors[node].is_empty());
                let mut order = post_order(&self.successors, sources, turn);
                order.reverse();
                order
            }
        };
        self.within_bounds(self.with_late_sources(order))
    }

    /// Moves each node that reads no value to just before its first reader.
    fn with_late_sources(&self, order: Vec<u32>) -> Vec<u32> {
        let stays =
            |&node: &u32| !self.predecessors[node].is_empty() || self.successors[node].is_empty();
        post_order(&self.predecessors, order.into_iter().filter(stays), FORWARDS)
    }

    /// Reorders as little as it can, so that some cuts put every node in a part that it may go to.
    pub(super) fn within_bounds(&self, order: Vec<u32>) -> Vec<u32> {
        let mut reached = 0;
        let with_part = |node: u32| {
            let parts = &self.workload.nodes[node as usize].parts;
            reached = reached.max(*parts.start());
            (reached.min(*parts.end()), node)
        };
        let mut keyed: Vec<_> = order.into_iter().map(with_part).collect();
        keyed.sort_by_key(|&(part, _)| part);
        keyed.into_iter().map(|(_, node)| node).collect()
    }
}

/// The ways to take a node's edges. Backwards comes first, as it differs most from the given order.
const BACKWARDS: u32 = 0;
const FORWARDS: u32 = 1;

/// Each node after all that its `edges` reach. Other turns take edges from a scattered start.
fn post_order(edges: &Lists, roots: impl Iterator<Item = u32>, turn: u32) -> Vec<u32> {
    let mut order = Vec::with_capacity(edges.len());
    let mut is_seen = vec![false; edges.len()];
    let mut path = Vec::new();
    for root in roots {
        if !std::mem::replace(&mut is_seen[root as usize], true) {
            path.push((root, 0));
        }
        while let Some((node, taken)) = path.last_mut() {
            let list = &edges[*node];
            if *taken == list.len() {
                order.push(*node);
                path.pop();
                continue;
            }
            let next = list[match turn {
                FORWARDS => *taken,
                BACKWARDS => list.len() - 1 - *taken,
                _ => (*taken + (scatter(*node, turn) >> 40) as usize) % list.len(),
            }];
            *taken += 1;
            if !std::mem::replace(&mut is_seen[next as usize], true) {
                path.push((next, 0));
            }
        }
    }
    order
}

/// Bits that look random and are the same on every run.
pub(super) fn scatter(number: u32, seed: u32) -> u64 {
    let mix = |bits: u64| (bits ^ (bits >> 31)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    mix(mix(mix((u64::from(seed) << 32 | u64::from(number)).wrapping_add(1))))
}

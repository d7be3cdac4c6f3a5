//! Splits a DAG into parts, so that every edge runs from a part to the same or a later one.
//!
//! ```text
//!   a -> b -> c -> d -> e        part 0: a b    part 1: c d e
//!    \-------------^             b's and a's values each cross once
//! ```
//!
//! It sweeps several depth-first orders for their best cuts, and bisects on the heaviest part's
//! load. A small graph is then searched exactly.

mod closed;
mod orders;
mod search;
mod sweep;
mod tally;
#[cfg(test)]
mod tests;

use std::ops::RangeInclusive;

use self::search::Search;
use super::{Lists, Stop};

/// Work that cannot be divided.
#[derive(Clone, Debug)]
pub(crate) struct Node {
    pub cycles: u64,
    /// The bytes that it needs only while it runs.
    pub scratch: u64,
    /// Whether its results can take the memory of operands that die with it.
    pub overwrites: bool,
    /// The parts that it may go to. These bounds never fall along an edge.
    pub parts: RangeInclusive<u32>,
}

/// Data that a node makes and others read.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Value {
    pub producer: u32,
    pub bytes: u64,
    /// What it costs a part to send it, to however many others, or to receive it.
    pub link_cycles: u64,
}

/// Nodes, numbered in a valid order.
#[derive(Clone, Debug, Default)]
pub(crate) struct Workload {
    pub nodes: Vec<Node>,
    /// Sorted by producer.
    pub values: Vec<Value>,
    /// The values that each node reads from other nodes.
    pub reads: Lists,
    /// The bytes of each weight. Every part that reads one keeps its own copy.
    pub weights: Vec<u64>,
    /// The weights that each node reads.
    pub weight_reads: Lists,
    /// Whether a value that skips parts waits in a ring.
    pub is_pipelined: bool,
}

/// What the split should achieve, once every part is within its memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Goal {
    /// The fewest parts, then the least link traffic.
    FewestParts,
    /// The fewest parts, then the lightest heaviest part.
    FewestPartsBalanced,
    /// The lightest heaviest part: its nodes' cycles plus those of each value sent or received.
    Balanced,
}

#[derive(Clone, Debug)]
pub(crate) struct Partition {
    /// Each node's part.
    pub parts: Vec<u32>,
    /// Each part's estimated bytes, and its cycles.
    pub memory: Vec<u64>,
    pub loads: Vec<u64>,
    pub stop: Stop,
}

/// There are at most as many parts as `budgets`, which give their bytes. If nothing fits, the
/// result is the nearest miss. `effort` multiplies the budget of steps.
pub(crate) fn partition(
    workload: &Workload,
    budgets: &[u64],
    goal: Goal,
    effort: u32,
) -> Partition {
    Search::new(workload, budgets, effort).run(goal)
}

//! Choosing ops by name.

use std::{fmt, str::FromStr};

use cranelift_entity::EntitySet;
use regex::{Regex, RegexSet, RegexSetBuilder};

use crate::error::report_all;
use crate::ir::{Graph, OpId, Placement, TensorId};
use crate::ops::Access;
use crate::{Error, Result};

/// The most patterns of one kind.
const MAX_PATTERNS: usize = 4096;

/// A regular expression that picks the ops in whose names it occurs. An op's names are those of
/// its origin, of its outputs, and of the weights that it reads.
#[derive(Clone, Debug)]
pub struct NamePattern(Regex);

impl FromStr for NamePattern {
    type Err = Error;

    fn from_str(pattern: &str) -> Result<Self> {
        Regex::new(pattern).map(Self).map_err(|error| {
            Error::Placement(format!("{pattern:?} is not a regular expression: {error}"))
        })
    }
}

impl fmt::Display for NamePattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{}`", self.0)
    }
}

/// The names by which a pattern may pick `op`.
fn names(graph: &Graph, op: OpId) -> impl Iterator<Item = &str> {
    let op = &graph[op];
    let is_named =
        |&root: &TensorId| graph.weight_of(root).is_some_and(|weight| !graph[weight].is_constant);
    let weights = op.inputs.iter().map(|&input| graph.root_of(input)).filter(is_named);
    let tensors = op.outputs.iter().copied().chain(weights).map(|tensor| &graph[tensor].name);
    let names = [&graph[op.origin].name].into_iter().chain(tensors);
    names.map(|name| name.as_str()).filter(|name| !name.is_empty())
}

/// For each pattern, those of `ops` that it picks, by their indices. Each name is read once,
/// however many patterns there are. A pattern that picks nothing is an error.
pub(super) fn pick(
    graph: &Graph,
    patterns: &[&NamePattern],
    ops: impl Iterator<Item = OpId>,
) -> Result<Vec<Vec<usize>>> {
    let mut picked = vec![Vec::new(); patterns.len()];
    if patterns.is_empty() {
        return Ok(picked);
    }
    let set = together(patterns)?;
    for (at, op) in ops.enumerate() {
        for pattern in
            names(graph, op).filter(|name| set.is_match(name)).flat_map(|name| set.matches(name))
        {
            if picked[pattern].last() != Some(&at) {
                picked[pattern].push(at);
            }
        }
    }
    let idle = patterns.iter().zip(&picked).filter(|(_, ops)| ops.is_empty());
    report_all(Error::Placement, idle.map(|(pattern, _)| pattern.no_match(graph)).collect())?;
    Ok(picked)
}

fn together(patterns: &[&NamePattern]) -> Result<RegexSet> {
    const ROOM: usize = 64 << 20;
    if patterns.len() > MAX_PATTERNS {
        return Err(Error::Limit(format!(
            "there may be at most {MAX_PATTERNS} patterns, not {}; let one match several ops",
            patterns.len()
        )));
    }
    let mut set = RegexSetBuilder::new(patterns.iter().map(|pattern| pattern.0.as_str()));
    let set = set.size_limit(ROOM).dfa_size_limit(ROOM).build();
    set.map_err(|error| Error::Limit(format!("the patterns are too large together: {error}")))
}

impl NamePattern {
    /// The text that the pattern matches in the first of `op`'s names that has a match.
    pub(super) fn find<'a>(&self, graph: &'a Graph, op: OpId) -> Option<&'a str> {
        names(graph, op).find_map(|name| Some(self.0.find(name)?.as_str()))
    }

    fn no_match(&self, graph: &Graph) -> String {
        let names = graph
            .order()
            .iter()
            .map(|&op| &graph[graph[op].origin].name)
            .filter(|name| !name.is_empty());
        let example = names
            .clone()
            .nth(names.count() / 2)
            .map_or(String::new(), |name| format!("; names here look like {name:?}"));
        format!("the pattern {self} matches no op{example}")
    }
}

/// Pins the ops that each pattern picks, in place of any earlier pin to an IPU.
pub(super) fn apply_pins(graph: &mut Graph, pins: &[(NamePattern, u32)]) -> Result<()> {
    if pins.is_empty() {
        return Ok(());
    }
    let ops: Vec<OpId> =
        graph.order().iter().copied().filter(|&op| !graph[op].is_bridge()).collect();
    let patterns: Vec<_> = pins.iter().map(|pin| &pin.0).collect();
    let picked = pick(graph, &patterns, ops.iter().copied())?;
    let (mut problems, mut pinned) = (Vec::new(), EntitySet::new());
    // The last pin of an op is the one that counts.
    for ((pattern, ipu), picked) in pins.iter().zip(picked).rev() {
        let own: Vec<_> =
            picked.into_iter().map(|at| ops[at]).filter(|&op| pinned.insert(op)).collect();
        let is_elsewhere = |&&op: &&OpId| {
            graph[op].access != Access::View
                && graph[op].placed.ipu.is_some_and(|placed| placed != *ipu)
        };
        if let Some(op) = own.iter().find(is_elsewhere).map(|&op| graph.describe(op)) {
            problems.push(format!("{pattern} cannot move {op}, which is already placed; lower the original model instead"));
        }
        own.into_iter().for_each(|op| graph.pin(op, Placement::ipu(*ipu)));
    }
    report_all(Error::Placement, problems)
}

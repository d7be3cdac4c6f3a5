//! Choosing ops by name.

use std::{fmt, str::FromStr};

use regex_lite::Regex;

use crate::error::report_all;
use crate::ir::{Graph, OpId, Placement};
use crate::ops::Access;
use crate::{Error, Result};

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

impl NamePattern {
    /// The text that the pattern matches in the first of `op`'s names that has a match.
    pub(super) fn find<'a>(&self, graph: &'a Graph, op: OpId) -> Option<&'a str> {
        let op = &graph[op];
        let weights =
            op.inputs.iter().map(|&input| graph.root_of(input)).filter(|&root| {
                graph.weight_of(root).is_some_and(|weight| !graph[weight].is_constant)
            });
        let tensors =
            op.outputs.iter().copied().chain(weights).map(|tensor| graph[tensor].name.as_str());
        let mut names = [graph[op.origin].name.as_str()]
            .into_iter()
            .chain(tensors)
            .filter(|name| !name.is_empty());
        names.find_map(|name| Some(self.0.find(name)?.as_str()))
    }

    pub(super) fn no_match(&self, graph: &Graph) -> String {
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
    let mut problems = Vec::new();
    for (pattern, ipu) in pins {
        let ops: Vec<OpId> = graph
            .order()
            .iter()
            .copied()
            .filter(|&op| !graph[op].is_bridge() && pattern.find(graph, op).is_some())
            .collect();
        if ops.is_empty() {
            problems.push(pattern.no_match(graph));
        }
        let is_elsewhere = |&&op: &&OpId| {
            graph[op].access != Access::View
                && graph[op].placed.ipu.is_some_and(|placed| placed != *ipu)
                && pins
                    .iter()
                    .rfind(|pin| pin.0.find(graph, op).is_some())
                    .is_some_and(|last| last.1 == *ipu)
        };
        if let Some(&op) = ops.iter().find(is_elsewhere) {
            problems.push(format!("{pattern} cannot move {}, which is already placed; lower the original model instead", graph.describe(op)));
        }
        ops.into_iter().for_each(|op| graph.pin(op, Placement::ipu(*ipu)));
    }
    report_all(Error::Placement, problems)
}

//! The checker: shows, without tensor data, that a program computes its source graph.
//!
//! It reads only what the passes wrote down, and has its own arithmetic for indices and lifetimes,
//! so a mistake in theirs is not repeated here.

mod contents;
mod memory;
mod steps;

mod values;
mod views;

use std::fmt::Display;

use super::Program;
use crate::ir::{Graph, OpId, TensorId};
use crate::{Error, Result};

impl Program {
    /// Checks the program against `source`, the simplified graph from which it was lowered: every
    /// read finds the value and the micro-batch that `source` meant, every step keeps to its tiles,
    /// and nothing live overlaps or passes the reported peak. A breach is an [`Error::Fault`].
    pub fn check(&self, source: &Graph) -> Result<()> {
        let _span = tracing::info_span!("check").entered();
        steps::check(self)?;
        values::check(&self.graph, source)?;
        views::check(self)?;
        contents::check(self)?;
        memory::check(self)
    }
}

/// The fault that `op` does `verb` to `tensor`, with what is wrong in that.
fn fault(graph: &Graph, op: OpId, verb: &str, tensor: TensorId, cause: impl Display) -> Error {
    Error::Fault(format!("{} {verb} {}, {cause}", graph.describe(op), graph.mention(tensor)))
}

/// The weight tensors that ops read. Each holds a whole weight or a part of one.
fn holders(graph: &Graph) -> cranelift_entity::EntitySet<TensorId> {
    let operands = graph.order().iter().flat_map(|&op| &graph[op].inputs).copied();
    let mut holders = cranelift_entity::EntitySet::new();
    holders.extend(operands.filter(|&tensor| graph.weight_of(tensor).is_some()));
    holders
}

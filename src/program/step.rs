//! The steps of a program.

use smallvec::SmallVec;

use crate::ir::{Op, OpId, Stages};
use crate::layout::{CopyPair, PlanId, VariableId};

/// One op of the lowered graph, and what running it takes.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Step {
    /// The op, in [`Program::graph`](super::Program::graph).
    pub op: OpId,
    /// When it runs.
    pub timing: Timing,
    /// What it does to memory.
    pub action: Action,
    /// The cost model's estimate.
    pub cycles: u64,
}

impl Step {
    /// Whether it runs a cycle before its stage, and so overlaps that stage's work.
    pub(crate) fn is_prefetch(&self, op: &Op, stages: &Stages) -> bool {
        op.placed.is_on_io_tiles()
            && matches!(self.timing, Timing::Cycle { delay } if delay < stages.delay(op.placed.stage))
    }
}

/// When a step runs. A program stores one cycle, and fill and flush are only this guard.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Timing {
    /// In cycle `c`, on micro-batch `c - delay`, if there is such a micro-batch.
    Cycle {
        /// The cycles by which it lags the first stage.
        delay: u32,
    },
    /// Once per step, after the last cycle.
    Once,
}

/// What a step does to memory.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Action {
    /// Nothing: its output is a view of its inputs' variables.
    View,
    /// It reads its operands, runs its kernel and writes its results.
    Compute(Compute),
    /// It moves bytes between IPUs, one pair for each operand.
    Copy(Vec<CopyPair>),
}

impl Action {
    /// The bytes that cross the links, if it is a copy.
    pub(crate) fn link_bytes(&self) -> Option<u64> {
        if let Self::Copy(pairs) = self {
            Some(pairs.iter().map(CopyPair::bytes).sum())
        } else {
            None
        }
    }
}

/// What a computing step needs besides its operands and results.
#[derive(Clone, Debug, Default)]
pub struct Compute {
    /// A creator's plan, and the tile at which it starts.
    pub(crate) plan: Option<(PlanId, u32)>,
    /// For each operand, the bytes that do not lie where the op wants them. Empty if all do.
    pub(crate) rearranged: SmallVec<[u64; 2]>,
    pub(crate) scratch: Option<VariableId>,
    /// In how many pieces it runs, so that its scratch fits; 0 if it has none.
    pub(crate) serial_factor: u32,
}

impl Compute {
    /// The bytes of operand `index` that must first be moved to where the op wants them.
    pub fn rearranged_bytes(&self, index: usize) -> u64 {
        self.rearranged.get(index).copied().unwrap_or(0)
    }
}

/// The second half of lowering a copy: the action that fills destinations which
/// [`Layouts::prepare_copy`](crate::layout::Layouts::prepare_copy) made earlier.
pub fn emit_copy(pairs: impl IntoIterator<Item = CopyPair>) -> Action {
    Action::Copy(pairs.into_iter().collect())
}

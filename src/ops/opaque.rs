//! An op that is known only by its types and its cost.

use serde::{Deserialize, Serialize};

use super::kernel::described_by_fields;
use super::{OpResult, Operator, Signature, Types};
use crate::target::Work;
use crate::tensor::{HostTensor, TensorType};

/// Stands for any computation, so that a graph can be planned without it. It takes any operands,
/// wants no layout, is never folded, duplicated or dropped, and cannot run.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Opaque {
    /// The types of its outputs.
    pub outputs: Types,
    /// The cycles that it takes.
    pub cycles: u64,
}

impl Opaque {
    /// The most cycles that one op may take. Sums over a whole graph then fit 64 bits.
    pub const MAX_CYCLES: u64 = 1 << 40;
}

impl Operator for Opaque {
    described_by_fields!(Opaque);

    fn infer(&self, _: &[&TensorType]) -> OpResult<Types> {
        if self.cycles > Self::MAX_CYCLES {
            return Err(format!(
                "it takes {} cycles, and the limit is {}",
                self.cycles,
                Self::MAX_CYCLES
            ));
        }
        Ok(self.outputs.clone())
    }

    fn work(&self, _: &Signature<'_>) -> Work {
        Work::Cycles(self.cycles)
    }

    fn is_pure(&self) -> bool {
        false
    }

    fn run(&self, _: &[HostTensor], _: &[&TensorType]) -> OpResult<Vec<HostTensor>> {
        Err("an Opaque op has no kernel, so the graph can be lowered but not run".into())
    }
}

//! The two ops that a training step needs beyond its own backward graph.

use smallvec::smallvec;

use super::operator::exactly;
use super::{Access, Binary, OpResult, Operator, Registry, Signature, Types};
use crate::target::Work;
use crate::tensor::{HostTensor, TensorType};

pub(super) fn register(registry: &mut Registry) {
    registry.add_plain(Accumulate);
    registry.add_plain(Update);
}

/// Sums its operand over a step's micro-batches, from zero and in their order. Ops that read the
/// sum run once per step.
#[derive(Clone, Debug)]
pub struct Accumulate;

impl Accumulate {
    /// The sum after one more micro-batch. There is no `sum` before the first.
    pub(crate) fn add(sum: Option<HostTensor>, term: &HostTensor) -> OpResult<Vec<HostTensor>> {
        let sum = sum.unwrap_or_else(|| HostTensor::zeros(term.ty().clone()));
        Binary::Add.run(&[sum, term.clone()], &[term.ty()])
    }
}

impl Operator for Accumulate {
    fn kind(&self) -> &str {
        "Accumulate"
    }

    fn infer(&self, inputs: &[&TensorType]) -> OpResult<Types> {
        let [term] = exactly(inputs)?;
        Binary::Add.infer(&[term, term])
    }

    fn access(&self) -> Access {
        Access::Transfer
    }

    fn work(&self, signature: &Signature<'_>) -> Work {
        Work::Vector { bytes: signature.output_bytes(), exchanged: 0 }
    }

    fn is_pure(&self) -> bool {
        false
    }

    fn run(&self, inputs: &[HostTensor], _: &[&TensorType]) -> OpResult<Vec<HostTensor>> {
        Self::add(None, &inputs[0])
    }
}

/// Gives operand 0, a weight, the value of operand 1 when the step ends. Until then every reader
/// sees the old value.
#[derive(Clone, Debug)]
pub struct Update;

impl Operator for Update {
    fn kind(&self) -> &str {
        "Update"
    }

    fn infer(&self, inputs: &[&TensorType]) -> OpResult<Types> {
        match exactly(inputs)? {
            [weight, value] if weight == value => Ok(smallvec![]),
            [weight, value] => Err(format!("a weight of {weight} cannot take a value of {value}")),
        }
    }

    fn access(&self) -> Access {
        Access::Transfer
    }

    fn work(&self, signature: &Signature<'_>) -> Work {
        Work::Vector { bytes: signature.inputs[0].bytes(), exchanged: 0 }
    }

    fn is_pure(&self) -> bool {
        false
    }

    fn run(&self, _: &[HostTensor], _: &[&TensorType]) -> OpResult<Vec<HostTensor>> {
        Ok(Vec::new())
    }
}

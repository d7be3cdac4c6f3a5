//! Cutting and joining tensors that are off the tiles, so that one which is larger than the IO
//! tiles can pass through them. This is only arithmetic on host or remote addresses.

use serde::{Deserialize, Serialize};
use smallvec::smallvec;

use super::kernel::described_by_fields;
use super::operator::exactly;
use super::{Access, OpResult, Operator, Registry, Signature, Types};
use crate::target::Work;
use crate::tensor::{HostTensor, Shape, TensorType};

pub(super) fn register(registry: &mut Registry) {
    registry.add::<Piece>("Piece");
    registry.add::<Join>("Join");
}

/// A flat run of the elements of a tensor that is off the tiles.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Piece {
    /// The first element.
    pub start: usize,
    /// How many there are.
    pub length: usize,
}

/// The tensor, off the tiles, that its operands' elements make up in order.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Join {
    /// Its shape.
    pub shape: Shape,
}

impl Operator for Piece {
    described_by_fields!(Piece);

    fn infer(&self, inputs: &[&TensorType]) -> OpResult<Types> {
        let [whole] = exactly(inputs)?;
        if self.start.saturating_add(self.length) > whole.elements() {
            return Err(format!("{whole} has no {} elements from {}", self.length, self.start));
        }
        Ok(smallvec![TensorType::new(whole.dtype, [self.length])])
    }

    fn access(&self) -> Access {
        Access::Transfer
    }

    fn work(&self, _: &Signature<'_>) -> Work {
        Work::Cycles(0)
    }

    fn run(&self, inputs: &[HostTensor], outputs: &[&TensorType]) -> OpResult<Vec<HostTensor>> {
        let size = outputs[0].dtype.size();
        let piece = HostTensor::from_bytes(
            outputs[0].clone(),
            &inputs[0].bytes()[self.start * size..][..self.length * size],
        );
        Ok(vec![piece.map_err(|error| error.to_string())?])
    }
}

impl Operator for Join {
    described_by_fields!(Join);

    fn infer(&self, inputs: &[&TensorType]) -> OpResult<Types> {
        let whole = TensorType::new(
            inputs.first().ok_or("it needs at least one operand")?.dtype,
            &self.shape,
        );
        whole.check_limits()?;
        let elements: usize = inputs.iter().map(|piece| piece.elements()).sum();
        if elements != whole.elements() || inputs.iter().any(|piece| piece.dtype != whole.dtype) {
            return Err(format!("its operands do not make up {whole}"));
        }
        Ok(smallvec![whole])
    }

    fn access(&self) -> Access {
        Access::Transfer
    }

    fn work(&self, _: &Signature<'_>) -> Work {
        Work::Cycles(0)
    }

    fn run(&self, inputs: &[HostTensor], outputs: &[&TensorType]) -> OpResult<Vec<HostTensor>> {
        let bytes = inputs.iter().map(HostTensor::bytes).collect::<Vec<_>>().concat();
        Ok(vec![
            HostTensor::from_bytes(outputs[0].clone(), &bytes)
                .map_err(|error| error.to_string())?,
        ])
    }
}

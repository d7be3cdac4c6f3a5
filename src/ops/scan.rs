//! Running totals.

use serde::{Deserialize, Serialize};
use smallvec::smallvec;

use super::kernel::{described_by_fields, finish, product, require_axis, widen};
use super::operator::exactly;
use super::{OpResult, Operator, Types};
use crate::tensor::{DType, Element, HostTensor, TensorType};

/// The sum of each element and all those before it along an axis.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CumSum {
    /// The axis.
    pub axis: usize,
    /// Whether the element itself is left out.
    pub exclusive: bool,
    /// Whether the sums run from the end.
    pub reverse: bool,
}

impl CumSum {
    fn accumulate<T: Element>(&self, tensor: &mut HostTensor, zero: T, add: impl Fn(T, T) -> T) {
        let shape = &tensor.ty().shape;
        let (rows, width) = (shape[self.axis], product(&shape[self.axis + 1..]));
        for block in tensor.values_mut::<T>().chunks_exact_mut((rows * width).max(1)) {
            let mut totals = vec![zero; width];
            for step in 0..rows {
                let row = if self.reverse { rows - 1 - step } else { step };
                for (total, value) in totals.iter_mut().zip(&mut block[row * width..]) {
                    let before = std::mem::replace(total, add(*total, *value));
                    *value = if self.exclusive { before } else { *total };
                }
            }
        }
    }
}

impl Operator for CumSum {
    described_by_fields!(CumSum);

    fn infer(&self, inputs: &[&TensorType]) -> OpResult<Types> {
        let [input] = exactly(inputs)?;
        require_axis(input, self.axis)?;
        if input.dtype == DType::Bool {
            return Err(format!("{input} has no sum; cast it first"));
        }
        Ok(smallvec![input.clone()])
    }

    fn run(&self, inputs: &[HostTensor], outputs: &[&TensorType]) -> OpResult<Vec<HostTensor>> {
        let mut sums = widen(&inputs[0]);
        match sums.ty().dtype {
            DType::F32 => self.accumulate(&mut sums, 0f32, |a, b| a + b),
            _ => self.accumulate(&mut sums, 0, i64::wrapping_add),
        }
        finish(&sums, outputs[0])
    }
}

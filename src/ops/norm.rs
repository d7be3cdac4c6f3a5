//! Ops that rescale each row by a statistic of that row.

use serde::{Deserialize, Serialize};
use smallvec::smallvec;

use super::kernel::{
    described_by_fields, finish, fold, maximum, permute, product, require_axis, require_float,
    require_same_dtype, widen,
};
use super::operator::exactly;
use super::{Binary, OpResult, Operator, Signature, Types};
use crate::target::Work;
use crate::tensor::{HostTensor, Shape, TensorType, broadcast_shapes};

/// Exponentials that sum to 1 along an axis.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Softmax {
    /// The axis.
    pub axis: usize,
    /// Whether it gives their logarithms.
    pub log: bool,
}

/// Layer or RMS normalisation of operand 0. Operand 1, if given, scales the result, and operand 2
/// is then added; both broadcast.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Norm {
    /// The statistics are taken over this axis and all later ones.
    pub axis: usize,
    /// What is added to the variance. It is finite.
    pub epsilon: f32,
    /// Whether the mean is subtracted first, as in layer normalisation.
    pub centered: bool,
}

fn passes_over_input(passes: u64, signature: &Signature<'_>) -> Work {
    Work::Vector { bytes: passes * signature.output_bytes(), exchanged: signature.input_bytes() }
}

impl Operator for Softmax {
    described_by_fields!(Softmax);

    fn infer(&self, inputs: &[&TensorType]) -> OpResult<Types> {
        let [input] = exactly(inputs)?;
        require_float(input)?;
        require_axis(input, self.axis)?;
        Ok(smallvec![input.clone()])
    }

    fn work(&self, signature: &Signature<'_>) -> Work {
        passes_over_input(8, signature)
    }

    fn run(&self, inputs: &[HostTensor], outputs: &[&TensorType]) -> OpResult<Vec<HostTensor>> {
        let shape = &outputs[0].shape;
        let mut swap: Shape = (0..shape.len()).collect();
        swap.swap(self.axis, shape.len() - 1);
        let mut rows = permute(&widen(&inputs[0]), swap.clone());
        for row in rows.values_mut::<f32>().chunks_exact_mut(shape[self.axis].max(1)) {
            let largest = fold(row, f32::NEG_INFINITY, maximum);
            if self.log {
                let log_total = libm::logf(row.iter().map(|x| libm::expf(x - largest)).sum());
                row.iter_mut().for_each(|x| *x = *x - largest - log_total);
            } else {
                row.iter_mut().for_each(|x| *x = libm::expf(*x - largest));
                let total = fold(row, 0.0, |a, b| a + b);
                row.iter_mut().for_each(|x| *x /= total);
            }
        }
        finish(&permute(&rows, swap), outputs[0])
    }
}

impl Operator for Norm {
    described_by_fields!(Norm);

    fn infer(&self, inputs: &[&TensorType]) -> OpResult<Types> {
        let Some((&input, affine)) = inputs.split_first().filter(|_| inputs.len() <= 3) else {
            return Err(format!("it takes 1 to 3 operands, not {}", inputs.len()));
        };
        require_float(input)?;
        require_axis(input, self.axis)?;
        if !self.epsilon.is_finite() {
            return Err(format!("its epsilon cannot be {}", self.epsilon));
        }
        for operand in affine {
            require_same_dtype(input, operand)?;
            if broadcast_shapes(&input.shape, &operand.shape).as_ref() != Some(&input.shape) {
                return Err(format!("{operand} cannot be broadcast to {input}"));
            }
        }
        Ok(smallvec![input.clone()])
    }

    fn work(&self, signature: &Signature<'_>) -> Work {
        passes_over_input(
            2 + 2 * u64::from(self.centered) + signature.inputs.len() as u64,
            signature,
        )
    }

    fn run(&self, inputs: &[HostTensor], outputs: &[&TensorType]) -> OpResult<Vec<HostTensor>> {
        let shape = &outputs[0].shape;
        let length = product(&shape[self.axis..]).max(1);
        let mean = |row: &[f32]| fold(row, 0.0, |a, b| a + b) / length as f32;
        let (mut result, mut squares) = (widen(&inputs[0]), Vec::new());
        for row in result.values_mut::<f32>().chunks_exact_mut(length) {
            if self.centered {
                let center = mean(row);
                row.iter_mut().for_each(|x| *x -= center);
            }
            squares.clear();
            squares.extend(row.iter().map(|x| x * x));
            let scale = (mean(&squares) + self.epsilon).sqrt().recip();
            row.iter_mut().for_each(|x| *x *= scale);
        }
        for (binary, operand) in [Binary::Mul, Binary::Add].into_iter().zip(&inputs[1..]) {
            result = binary.apply(&result, &widen(operand), shape);
        }
        finish(&result, outputs[0])
    }
}

//! Ops that rescale each row by a statistic of that row.

use serde::{Deserialize, Serialize};
use smallvec::smallvec;

use super::kernel::{
    described_by_fields, finish, fold, map_fold, maximum, permute, polynomial, product,
    require_axis, require_float, require_same_dtype, widen,
};
use super::operator::exactly;
use super::{Binary, OpResult, Operator, Signature, Types};
use crate::target::Work;
use crate::tensor::threads::share;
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

/// Cephes' exponential for `x <= 0`, which unlike libm's has no branches and so vectorises.
/// Results too small to be normal become 0.
#[inline]
fn exp_of_negative(x: f32) -> f32 {
    /// Adding this rounds to an integer, and leaves it in the low bits with an exponent's bias.
    const ROUND: f32 = 12_582_912.0 + 127.0;
    const SERIES: [f32; 6] =
        [1.987_569_1e-4, 1.398_199_9e-3, 8.333_452e-3, 4.166_579_6e-2, 0.166_666_66, 0.5];
    let rounded = x * std::f32::consts::LOG2_E + ROUND;
    let twos = rounded - ROUND;
    // ln 2 comes in two parts, so that the first product is exact.
    let rest = x - twos * (355.0 / 512.0) + twos * 2.121_944_4e-4;
    let scale = if x < -87.33 { 0.0 } else { f32::from_bits(rounded.to_bits() << 23) };
    let rest = if x < -87.33 { 0.0 } else { rest };
    (polynomial(rest, SERIES) * rest * rest + rest + 1.0) * scale
}

/// A copy of `input` in which `rescale` has changed each row.
fn map_rows(input: &HostTensor, length: usize, rescale: impl Fn(&mut [f32]) + Sync) -> HostTensor {
    let (mut output, values) = (HostTensor::blank(input.ty().clone()), input.values());
    share(output.values_mut(), length, 4 * size_of_val(values), |start, rows| {
        for (row, given) in rows.chunks_exact_mut(length).zip(values[start..].chunks_exact(length))
        {
            row.copy_from_slice(given);
            rescale(row);
        }
    });
    output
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
        let rows = permute(&widen(&inputs[0]), swap.clone());
        let rows = map_rows(&rows, shape[self.axis].max(1), |row| {
            let largest = fold(row, f32::NEG_INFINITY, maximum);
            if self.log {
                let log_total = libm::logf(row.iter().map(|x| libm::expf(x - largest)).sum());
                row.iter_mut().for_each(|x| *x = *x - largest - log_total);
            } else {
                row.iter_mut().for_each(|x| *x = exp_of_negative(*x - largest));
                let total = fold(row, 0.0, |a, b| a + b);
                row.iter_mut().for_each(|x| *x /= total);
            }
        });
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
        let mut result = map_rows(&widen(&inputs[0]), length, |row| {
            if self.centered {
                let center = fold(row, 0.0, |a, b| a + b) / length as f32;
                row.iter_mut().for_each(|x| *x -= center);
            }
            let squares = map_fold(row, |x| x * x, 0.0, |a, b| a + b);
            let scale = (squares / length as f32 + self.epsilon).sqrt().recip();
            row.iter_mut().for_each(|x| *x *= scale);
        });
        for (binary, operand) in [Binary::Mul, Binary::Add].into_iter().zip(&inputs[1..]) {
            result = binary.apply(&result, &widen(operand), shape);
        }
        finish(&result, outputs[0])
    }
}

#[test]
fn exp_is_close_to_libm() {
    for x in (-87_000..=0).map(|step| step as f32 / 1e3).chain([f32::MIN, f32::NEG_INFINITY]) {
        assert!((exp_of_negative(x) - libm::expf(x)).abs() <= 2e-7 * libm::expf(x), "{x}");
    }
    assert!(exp_of_negative(f32::NAN).is_nan());
}

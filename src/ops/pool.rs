//! Pooling over any number of spatial axes.

use serde::{Deserialize, Serialize};
use smallvec::smallvec;

use super::kernel::{advance, cast, described_by_fields, finish, maximum, product};
use super::operator::exactly;
use super::{OpResult, Operator, Signature, Types, Window};
use crate::keyword::keyword_enum;
use crate::target::Work;
use crate::tensor::threads::share;
use crate::tensor::{DType, HostTensor, Shape, TensorType};

keyword_enum! {
    /// What a [`Pool`] takes from each window.
    #[non_exhaustive]
    pub enum Pooling ("pooling") {
        Max = "max",
        /// The first maximum's row-major index in the whole input, as an `i64`.
        ArgMax = "arg_max",
        /// The mean of the elements within the image.
        Mean = "mean",
        /// The mean with the padding counted as zeros.
        PaddedMean = "padded_mean",
    }
}

/// Reduces each window of each channel of images `[n, channels, ..]`.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Pool {
    /// What it takes from each window.
    pub pooling: Pooling,
    /// The window's extents.
    pub kernel: Shape,
    /// How the window slides.
    pub window: Window,
    /// Whether a last window that overhangs the padding is kept.
    pub ceil: bool,
}

impl Pool {
    /// The number of elements that the mean counts at each position.
    fn divisors(&self, image: &[usize], positions: &[usize]) -> Vec<f32> {
        let Window { strides, dilations, pads_before, pads_after } = &self.window;
        let count = |axis: usize, position: usize| {
            let (start, end) = (pads_before[axis], pads_before[axis] + image[axis]);
            let counted =
                if self.pooling == Pooling::Mean { start..end } else { 0..end + pads_after[axis] };
            let taps =
                (0..self.kernel[axis]).map(|tap| position * strides[axis] + tap * dilations[axis]);
            taps.filter(|at| counted.contains(at)).count() as f32
        };
        let mut index: Shape = smallvec![0; positions.len()];
        let next = |_| {
            let divisor = index.iter().enumerate().map(|(axis, &at)| count(axis, at)).product();
            advance(&mut index, positions);
            divisor
        };
        (0..product(positions)).map(next).collect()
    }
}

impl Operator for Pool {
    described_by_fields!(Pool);

    fn infer(&self, inputs: &[&TensorType]) -> OpResult<Types> {
        let [input] = exactly(inputs)?;
        // The kernel computes in f32, which holds the narrow integers exactly.
        let is_exact = input.dtype.is_float() || input.dtype.size() <= 2;
        if !is_exact || self.kernel.is_empty() || input.rank() != self.kernel.len() + 2 {
            return Err(format!("{input} cannot be pooled by a kernel of {:?}", self.kernel));
        }
        let mut shape = self.window.positions(&input.shape[2..], &self.kernel, self.ceil)?;
        shape.insert_from_slice(0, &input.shape[..2]);
        let dtype = if self.pooling == Pooling::ArgMax { DType::I64 } else { input.dtype };
        Ok(smallvec![TensorType { dtype, shape }])
    }

    fn work(&self, signature: &Signature<'_>) -> Work {
        let bytes = self
            .kernel
            .iter()
            .fold(signature.output_bytes(), |bytes, &n| bytes.saturating_mul(n as u64));
        Work::Vector { bytes: bytes.min(1 << 48), exchanged: signature.input_bytes() }
    }

    fn run(&self, inputs: &[HostTensor], outputs: &[&TensorType]) -> OpResult<Vec<HostTensor>> {
        let (input, ty) = (cast(&inputs[0], DType::F32), outputs[0]);
        if ty.elements() == 0 || input.ty().elements() == 0 {
            return Ok(vec![HostTensor::zeros(ty.clone())]);
        }
        let (image, positions) = (&input.ty().shape[2..], &ty.shape[2..]);
        let runs = self.window.runs(image, &self.kernel, positions);
        let (pixels, count, values) = (product(image), product(positions), input.values::<f32>());
        if self.pooling == Pooling::ArgMax {
            let mut output = HostTensor::zeros(ty.clone());
            for (channel, indices) in output.values_mut::<i64>().chunks_exact_mut(count).enumerate()
            {
                indices.fill(-1);
                for run in &runs {
                    let candidates = (channel * pixels + run.pixel..).step_by(run.step);
                    for (best, at) in indices[run.positions.clone()].iter_mut().zip(candidates) {
                        if *best < 0 || values[at] > values[*best as usize] {
                            *best = at as i64;
                        }
                    }
                }
            }
            return Ok(vec![output]);
        }
        let is_max = self.pooling == Pooling::Max;
        let divisors = if is_max { Vec::new() } else { self.divisors(image, positions) };
        let mut output = HostTensor::blank(TensorType::new(DType::F32, &ty.shape));
        share(output.values_mut::<f32>(), count, size_of_val(values), |start, output| {
            let channels = values.chunks_exact(pixels).skip(start / count);
            for (totals, channel) in output.chunks_exact_mut(count).zip(channels) {
                totals.fill(if is_max { f32::NEG_INFINITY } else { 0.0 });
                for run in &runs {
                    run.zip(totals, channel, |total, term| {
                        *total = if is_max { maximum(*total, term) } else { *total + term };
                    });
                }
                totals.iter_mut().zip(&divisors).for_each(|(total, divisor)| *total /= divisor);
            }
        });
        finish(&output, ty)
    }
}

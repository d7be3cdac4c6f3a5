//! Convolutions over any number of spatial axes. A bias is a following `Add`.

use serde::{Deserialize, Serialize};
use smallvec::smallvec;

use super::kernel::{
    described_by_fields, finish, permute, product, require_float, require_same_dtype, widen,
};
use super::matmul::{matrix, multiply};
use super::operator::exactly;
use super::{Access, OpResult, Operator, Signature, Types, Window};
use crate::layout::{Problem, Role, RoleAxes};
use crate::tensor::threads::share;
use crate::tensor::{DType, HostTensor, Shape, TensorType};

/// A product with this many columns spends little of its time on packing the kernels.
const COLUMNS: usize = 1024;

/// Convolves images `[n, in, ..]` with kernels `[out, in / groups, ..]`.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Conv {
    /// The number of independent groups of channels.
    pub groups: usize,
    /// How the kernel slides over the input.
    pub window: Window,
}

/// The transpose of a [`Conv`], on images `[n, in, ..]` and kernels `[in, out / groups, ..]`.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ConvTranspose {
    /// The number of independent groups of channels.
    pub groups: usize,
    /// How the kernel slides over the output.
    pub window: Window,
    /// What is added at the end of each spatial axis of the output.
    pub output_padding: Shape,
}

/// Checks the operands. `channels` gives the input channels that a shape of kernels takes.
fn operands<'a>(
    inputs: &[&'a TensorType],
    groups: usize,
    channels: impl Fn(&[usize]) -> Option<usize>,
) -> OpResult<[&'a TensorType; 2]> {
    let [images, kernels] = exactly(inputs)?;
    require_float(images)?;
    require_same_dtype(images, kernels)?;
    let agree = images.rank() >= 3
        && images.rank() == kernels.rank()
        && kernels.shape[0].checked_rem(groups) == Some(0)
        && channels(&kernels.shape) == Some(images.shape[1]);
    if !agree {
        return Err(format!("{images} cannot be convolved with {kernels} in {groups} groups"));
    }
    Ok([images, kernels])
}

fn problem(signature: &Signature<'_>, groups: usize, right: RoleAxes) -> Problem {
    let images = |shape: &[usize], channels: Role| -> RoleAxes {
        let pixels = product(&shape[2..]);
        smallvec![
            (shape[0], Role::Rows),
            (groups, Role::Batch),
            (shape[1] / groups, channels),
            (pixels, Role::Rows)
        ]
    };
    Problem::Product {
        dtype: signature.inputs[0].dtype,
        left: images(&signature.inputs[0].shape, Role::Depth),
        right,
        output: images(&signature.outputs[0].shape, Role::Cols),
    }
}

/// Calls `convolve` with the input, the kernels and the output of each group of each image.
fn for_each_group(
    groups: usize,
    (images, kernels, output): (&HostTensor, &HostTensor, &mut HostTensor),
    mut convolve: impl FnMut(&[f32], &[f32], &mut [f32]),
) {
    let parts = images.ty().shape[0] * groups;
    let (images, kernels, output) = (images.values(), kernels.values(), output.values_mut());
    let images = images.chunks_exact(images.len() / parts);
    let kernels = kernels.chunks_exact(kernels.len() / groups).cycle();
    for ((image, kernel), output) in
        images.zip(kernels).zip(output.chunks_exact_mut(output.len() / parts))
    {
        convolve(image, kernel, output);
    }
}

impl Operator for Conv {
    described_by_fields!(Conv);

    fn infer(&self, inputs: &[&TensorType]) -> OpResult<Types> {
        let [images, kernels] =
            operands(inputs, self.groups, |shape| shape[1].checked_mul(self.groups))?;
        let mut shape = self.window.positions(&images.shape[2..], &kernels.shape[2..], false)?;
        shape.insert_from_slice(0, &[images.shape[0], kernels.shape[0]]);
        Ok(smallvec![TensorType { dtype: images.dtype, shape }])
    }

    fn access(&self) -> Access {
        Access::Creator
    }

    fn problem(&self, signature: &Signature<'_>) -> Option<Problem> {
        let [groups, cols, depth] = self.matrices(&signature.inputs[1].shape);
        let right = smallvec![(groups, Role::Batch), (cols, Role::Cols), (depth, Role::Depth)];
        Some(problem(signature, groups, right))
    }

    fn run(&self, inputs: &[HostTensor], outputs: &[&TensorType]) -> OpResult<Vec<HostTensor>> {
        self.convolve(inputs, false, outputs[0])
    }
}

impl Conv {
    /// The shape of its kernels as matrices: groups, output channels of each, and depth.
    pub(crate) fn matrices(&self, kernels: &[usize]) -> [usize; 3] {
        [self.groups, kernels[0] / self.groups, product(&kernels[1..])]
    }

    /// [`Operator::run`]. If `is_turned`, the kernels hold each of their matrices transposed.
    pub(crate) fn convolve(
        &self,
        inputs: &[HostTensor],
        is_turned: bool,
        ty: &TensorType,
    ) -> OpResult<Vec<HostTensor>> {
        let shape = &ty.shape;
        if shape.contains(&0) || inputs[0].ty().elements() == 0 {
            return Ok(vec![HostTensor::zeros(ty.clone())]);
        }
        let (image, kernel) = (&inputs[0].ty().shape[2..], &inputs[1].ty().shape[2..]);
        let (pixels, taps, positions) = (product(image), product(kernel), product(&shape[2..]));
        let [_, rows, depth] = self.matrices(&inputs[1].ty().shape);
        let multiply = |kernels: &[f32], patches: &[f32], output: &mut [f32]| match is_turned {
            true => multiply(matrix(depth, rows, kernels).t(), patches, output),
            false => multiply(matrix(rows, depth, kernels), patches, output),
        };
        // Small images share a product, side by side in its rows, so the kernels are packed once.
        let together =
            (1..=COLUMNS / positions).rfind(|&count| shape[0].is_multiple_of(count)).unwrap_or(1);
        let (products, cols) = (shape[0] / together, together * positions);
        let images =
            widen(&inputs[0]).reshaped(&[products, together, inputs[0].ty().shape[1], pixels]);
        let images = permute(&images, smallvec![0, 2, 1, 3]);
        let mut output = HostTensor::blank(TensorType::new(
            DType::F32,
            [products, shape[1], together, positions],
        ));
        let tensors = (&images, &widen(&inputs[1]), &mut output);
        if taps == 1 && self.window == Window::unit(kernel.len()) {
            for_each_group(self.groups, tensors, |images, kernels, output| {
                multiply(kernels, images, output)
            });
        } else {
            let runs = self.window.runs(image, kernel, &shape[2..]);
            let mut patches = scratch(depth, cols)?;
            let (grain, work, patches) = (taps * cols, patches.bytes().len(), patches.values_mut());
            for_each_group(self.groups, tensors, |images, kernels, output| {
                share(patches, grain, work, |start, patches| {
                    let channels = images.chunks_exact(together * pixels).skip(start / grain);
                    for (channel, rows) in channels.zip(patches.chunks_exact_mut(grain)) {
                        // No run covers the padding.
                        rows.fill(0.0);
                        for (at, image) in channel.chunks_exact(pixels).enumerate() {
                            for run in &runs {
                                let row = &mut rows[run.tap * cols + at * positions..];
                                run.zip(row, image, |to, from| *to = from);
                            }
                        }
                    }
                });
                multiply(kernels, patches, output);
            });
        }
        finish(&permute(&output, smallvec![0, 2, 1, 3]), ty)
    }
}

impl Operator for ConvTranspose {
    described_by_fields!(ConvTranspose);

    fn infer(&self, inputs: &[&TensorType]) -> OpResult<Types> {
        let [images, kernels] = operands(inputs, self.groups, |shape| Some(shape[0]))?;
        let (window, kernel) = (&self.window, &kernels.shape[2..]);
        window.check(kernel)?;
        if self.output_padding.len() != kernel.len() {
            return Err(format!("it needs {} output paddings", kernel.len()));
        }
        let mut shape: Shape =
            smallvec![images.shape[0], kernels.shape[1].saturating_mul(self.groups)];
        for (axis, extent) in images.shape[2..].iter().enumerate() {
            let full = (extent * window.strides[axis] + window.reach(kernel, axis))
                .saturating_add(self.output_padding[axis]);
            let cut = window.strides[axis] + window.pads_before[axis] + window.pads_after[axis];
            shape.push(full.checked_sub(cut).ok_or("its pads are larger than its output")?);
        }
        Ok(smallvec![TensorType { dtype: images.dtype, shape }])
    }

    fn access(&self) -> Access {
        Access::Creator
    }

    fn problem(&self, signature: &Signature<'_>) -> Option<Problem> {
        let (groups, kernels) = (self.groups, &signature.inputs[1].shape);
        let right = smallvec![
            (groups, Role::Batch),
            (kernels[0] / groups, Role::Depth),
            (kernels[1], Role::Cols),
            (product(&kernels[2..]), Role::Depth)
        ];
        Some(problem(signature, groups, right))
    }

    fn run(&self, inputs: &[HostTensor], outputs: &[&TensorType]) -> OpResult<Vec<HostTensor>> {
        let shape = &outputs[0].shape;
        let mut output = HostTensor::zeros(TensorType::new(DType::F32, shape));
        if shape.contains(&0) || inputs[0].ty().elements() == 0 {
            return finish(&output, outputs[0]);
        }
        let (input, kernel) = (&inputs[0].ty().shape, &inputs[1].ty().shape);
        let (pixels, taps, positions) =
            (product(&shape[2..]), product(&kernel[2..]), product(&input[2..]));
        let (rows, depth) = (kernel[1] * taps, kernel[0] / self.groups);
        let runs = self.window.runs(&shape[2..], &kernel[2..], &input[2..]);
        let mut patches = scratch(rows, positions)?;
        let patches = patches.values_mut();
        for_each_group(
            self.groups,
            (&widen(&inputs[0]), &widen(&inputs[1]), &mut output),
            |image, kernels, output| {
                multiply(matrix(depth, rows, kernels).t(), image, patches);
                for (channel, rows) in
                    output.chunks_exact_mut(pixels).zip(patches.chunks_exact(taps * positions))
                {
                    for run in &runs {
                        let sums = channel[run.pixel..].iter_mut().step_by(run.step);
                        sums.zip(&rows[run.tap * positions..][run.positions.clone()])
                            .for_each(|(sum, term)| *sum += term);
                    }
                }
            },
        );
        finish(&output, outputs[0])
    }
}

/// A blank matrix. It can be far larger than any operand, so running out is an error.
fn scratch(rows: usize, cols: usize) -> OpResult<HostTensor> {
    HostTensor::try_blank(TensorType::new(DType::F32, [rows, cols]))
        .ok_or_else(|| format!("the host has no room for {rows} x {cols} patches"))
}

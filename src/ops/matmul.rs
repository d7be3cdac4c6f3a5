//! Batched matrix products.

use ndarray::{ArrayView2, ArrayViewMut2, Axis, linalg::general_mat_mul};
use smallvec::smallvec;

use super::kernel::{advance, finish, require_same_dtype, widen};
use super::operator::exactly;
use super::{Access, OpResult, Operator, Signature, Types};
use crate::layout::{Problem, Role, RoleAxes};
use crate::tensor::threads::{for_each, share, threads_for};
use crate::tensor::{DType, Element, HostTensor, Shape, TensorType, broadcast_shapes};

/// `[.., rows, depth] x [.., depth, cols]`, where the leading axes broadcast.
#[derive(Clone, Debug)]
pub struct MatMul;

/// About how many multiplications take as long as moving one element.
const PRODUCTS_PER_MOVE: usize = 32;
/// The product's kernels work on at most this many rows and columns at once.
const PANEL: usize = 16;

/// A shape's batch axes and its two matrix axes.
fn split(shape: &[usize]) -> (&[usize], [usize; 2]) {
    shape.split_last_chunk().map_or((shape, [1, 1]), |(batch, &matrix)| (batch, matrix))
}

impl Operator for MatMul {
    fn kind(&self) -> &str {
        "MatMul"
    }

    fn infer(&self, inputs: &[&TensorType]) -> OpResult<Types> {
        let [left, right] = exactly(inputs)?;
        require_same_dtype(left, right)?;
        let (left_batch, [rows, depth]) = split(&left.shape);
        let (right_batch, [right_depth, cols]) = split(&right.shape);
        let are_matrices = left.rank() >= 2 && right.rank() >= 2 && left.dtype != DType::Bool;
        let mut shape = broadcast_shapes(left_batch, right_batch)
            .filter(|_| are_matrices && depth == right_depth)
            .ok_or_else(|| format!("{left} cannot be multiplied by {right}"))?;
        shape.extend([rows, cols]);
        Ok(smallvec![TensorType { dtype: left.dtype, shape }])
    }

    fn access(&self) -> Access {
        Access::Creator
    }

    fn problem(&self, signature: &Signature<'_>) -> Option<Problem> {
        let (left_batch, [rows, depth]) = split(&signature.inputs[0].shape);
        let (right_batch, [_, cols]) = split(&signature.inputs[1].shape);
        let (batch, _) = split(&signature.outputs[0].shape);
        let [mut left, mut right, mut output]: [RoleAxes; 3] = Default::default();
        for (axis, &extent) in batch.iter().enumerate().filter(|(_, extent)| **extent != 1) {
            let has = |own: &[usize]| own.iter().nth_back(batch.len() - 1 - axis) == Some(&extent);
            let role = match (has(left_batch), has(right_batch)) {
                (true, true) => Role::Batch,
                (true, false) => Role::Rows,
                (false, _) => Role::Cols,
            };
            left.extend(has(left_batch).then_some((extent, role)));
            right.extend(has(right_batch).then_some((extent, role)));
            output.push((extent, role));
        }
        left.extend([(rows, Role::Rows), (depth, Role::Depth)]);
        right.extend([(depth, Role::Depth), (cols, Role::Cols)]);
        output.extend([(rows, Role::Rows), (cols, Role::Cols)]);
        Some(Problem::Product { dtype: signature.inputs[0].dtype, left, right, output })
    }

    fn run(&self, inputs: &[HostTensor], outputs: &[&TensorType]) -> OpResult<Vec<HostTensor>> {
        let (left, right, shape) = (widen(&inputs[0]), widen(&inputs[1]), &outputs[0].shape);
        let result = match left.ty().dtype {
            DType::F32 => batched(&left, &right, shape, |[rows, depth, _], left, right, output| {
                multiply(matrix(rows, depth, left), right, output)
            }),
            _ => batched(&left, &right, shape, multiply_integers),
        };
        finish(&result, outputs[0])
    }
}

fn batched<T: Element>(
    left: &HostTensor,
    right: &HostTensor,
    shape: &[usize],
    multiply: impl Fn([usize; 3], &[T], &[T], &mut [T]) + Sync,
) -> HostTensor {
    let ty = TensorType::new(T::DTYPE, shape);
    let (left_batch, [rows, depth]) = split(&left.ty().shape);
    let (right_batch, [_, cols]) = split(&right.ty().shape);
    if shape.contains(&0) || depth == 0 {
        return HostTensor::zeros(ty);
    }
    let mut output = HostTensor::blank(ty);
    if right.ty().elements() == depth * cols {
        let sizes = [left.ty().elements() / depth, depth, cols];
        multiply(sizes, left.values(), right.values(), output.values_mut());
        return output;
    }
    let (batch, _) = split(shape);
    let work = output.bytes().len().saturating_mul(depth) / PRODUCTS_PER_MOVE;
    share(output.values_mut(), rows * cols, work, |start, matrices| {
        let mut index: Shape = smallvec![0; batch.len()];
        (0..start / (rows * cols)).for_each(|_| _ = advance(&mut index, batch));
        for matrix in matrices.chunks_exact_mut(rows * cols) {
            let position = |own: &[usize]| {
                let axes = own.iter().zip(&index[index.len() - own.len()..]);
                axes.fold(0, |position, (extent, at)| position * extent + at % extent)
            };
            let a = &left.values()[position(left_batch) * rows * depth..][..rows * depth];
            let b = &right.values()[position(right_batch) * depth * cols..][..depth * cols];
            multiply([rows, depth, cols], a, b, matrix);
            advance(&mut index, batch);
        }
    });
    output
}

const SIZED: &str = "the type rule has checked the matrices' sizes";

pub(super) fn matrix(rows: usize, cols: usize, values: &[f32]) -> ArrayView2<'_, f32> {
    ArrayView2::from_shape((rows, cols), values).expect(SIZED)
}

/// Writes the product of two matrices. An element's order of summation depends on the depth alone,
/// so neither their strides nor splitting a product by rows or columns changes a bit.
pub(super) fn multiply(left: ArrayView2<'_, f32>, right: &[f32], output: &mut [f32]) {
    let ((rows, depth), cols) = (left.dim(), right.len() / left.ncols());
    let (left, right) = (left.view(), matrix(depth, cols, right));
    let threads = threads_for(size_of_val(output).saturating_mul(depth) / PRODUCTS_PER_MOVE);
    let mut output = ArrayViewMut2::from_shape((rows, cols), output).expect(SIZED);
    // Every thread packs all of the operand that is not cut, so that must be the smaller one.
    let axis = Axis(usize::from(cols > rows));
    let length = output.len_of(axis).div_ceil(threads).next_multiple_of(PANEL);
    let factors = [left, right];
    let parts = factors[axis.0].axis_chunks_iter(axis, length);
    for_each(parts.zip(output.axis_chunks_iter_mut(axis, length)), |(part, mut output)| {
        let [left, right] = if axis.0 == 0 { [part, right.view()] } else { [left.view(), part] };
        general_mat_mul(1.0, &left, &right, 0.0, &mut output);
    });
}

fn multiply_integers(
    [_, depth, cols]: [usize; 3],
    left: &[i64],
    right: &[i64],
    output: &mut [i64],
) {
    for (sums, factors) in output.chunks_exact_mut(cols).zip(left.chunks_exact(depth)) {
        sums.fill(0);
        for (&a, row) in factors.iter().zip(right.chunks_exact(cols)) {
            sums.iter_mut()
                .zip(row)
                .for_each(|(sum, &b)| *sum = sum.wrapping_add(a.wrapping_mul(b)));
        }
    }
}

//! Reductions along axes.

use serde::{Deserialize, Serialize};
use smallvec::smallvec;

use super::kernel::{
    cast, described_by_fields, finish, fold, maximum, minimum, permute, require_axis, widen,
};
use super::operator::exactly;
use super::{OpResult, Operator, Signature, Types};
use crate::keyword::keyword_enum;
use crate::target::Work;
use crate::tensor::threads::share;
use crate::tensor::{DType, Element, HostTensor, Shape, TensorType};

keyword_enum! {
    /// How a [`Reduce`] combines elements.
    #[non_exhaustive]
    pub enum Reduction ("reduction") {
        Sum = "sum",
        Mean = "mean",
        Product = "product",
        Min = "min",
        Max = "max",
    }
}

/// Combines the elements along some axes. Over no elements it gives the reduction's identity.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Reduce {
    /// How they are combined.
    pub reduction: Reduction,
    /// The distinct axes to reduce.
    pub axes: Shape,
    /// Whether those axes stay, with an extent of 1.
    pub keep_axes: bool,
}

/// The `i64` index of the largest or smallest element along an axis.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ArgReduce {
    /// The axis to search.
    pub axis: usize,
    /// Whether that axis stays, with an extent of 1.
    pub keep_axis: bool,
    /// Whether it finds the largest.
    pub largest: bool,
    /// Whether the last of equal elements wins.
    pub last: bool,
}

fn reduced_shape(input: &TensorType, axes: &[usize], keep: bool) -> OpResult<Shape> {
    for (position, &axis) in axes.iter().enumerate() {
        require_axis(input, axis)?;
        if axes[..position].contains(&axis) {
            return Err(format!("axis {axis} is named twice"));
        }
    }
    let extent =
        |axis| if axes.contains(&axis) { keep.then_some(1) } else { Some(input.shape[axis]) };
    Ok((0..input.rank()).filter_map(extent).collect())
}

/// Applies `f` to each set of elements that differ only along `axes`.
fn each_row<A: Element, B: Element>(
    input: &HostTensor,
    axes: &[usize],
    f: impl Fn(&[A]) -> B + Sync,
) -> HostTensor {
    let shape = &input.ty().shape;
    let kept = (0..shape.len()).filter(|axis| !axes.contains(axis));
    let rows: usize = kept.clone().map(|axis| shape[axis]).product();
    let length: usize = axes.iter().map(|&axis| shape[axis]).product();
    let input = permute(input, kept.chain(axes.iter().copied()).collect());
    let values = input.values::<A>();
    let mut output = HostTensor::zeros(TensorType::new(B::DTYPE, [rows]));
    share(output.values_mut(), 1, size_of_val(values), |start, results| {
        for (row, result) in (start..).zip(results) {
            *result = f(&values[row * length..][..length]);
        }
    });
    output
}

/// Each tile reduces its own elements first, so only partial results move.
fn reduction_work(signature: &Signature<'_>) -> Work {
    let bytes = signature.input_bytes();
    Work::Vector { bytes, exchanged: bytes.min(8 * signature.output_bytes()) }
}

impl Operator for Reduce {
    described_by_fields!(Reduce);

    fn infer(&self, inputs: &[&TensorType]) -> OpResult<Types> {
        let [input] = exactly(inputs)?;
        if input.dtype == DType::Bool && !matches!(self.reduction, Reduction::Min | Reduction::Max)
        {
            return Err(format!("{input} has no {}; cast it first", self.reduction));
        }
        Ok(smallvec![TensorType {
            dtype: input.dtype,
            shape: reduced_shape(input, &self.axes, self.keep_axes)?
        }])
    }

    fn work(&self, signature: &Signature<'_>) -> Work {
        reduction_work(signature)
    }

    fn run(&self, inputs: &[HostTensor], outputs: &[&TensorType]) -> OpResult<Vec<HostTensor>> {
        let (input, dtype) = (widen(&inputs[0]), outputs[0].dtype);
        let result = if dtype.is_float() {
            each_row(&input, &self.axes, |row: &[f32]| match self.reduction {
                Reduction::Sum => fold(row, 0.0, |a, b| a + b),
                Reduction::Mean => fold(row, 0.0, |a, b| a + b) / row.len() as f32,
                Reduction::Product => fold(row, 1.0, |a, b| a * b),
                Reduction::Min => fold(row, f32::INFINITY, minimum),
                Reduction::Max => fold(row, f32::NEG_INFINITY, maximum),
            })
        } else {
            let saturated = |x: f32| widen(&cast(&HostTensor::scalar(x), dtype)).values::<i64>()[0];
            let least = if dtype == DType::Bool { 0 } else { saturated(f32::NEG_INFINITY) };
            let most = saturated(f32::INFINITY);
            each_row(&input, &self.axes, |row: &[i64]| match self.reduction {
                Reduction::Sum => fold(row, 0, i64::wrapping_add),
                Reduction::Mean => fold(row, 0, i64::wrapping_add) / row.len().max(1) as i64,
                Reduction::Product => fold(row, 1, i64::wrapping_mul),
                Reduction::Min => fold(row, most, i64::min),
                Reduction::Max => fold(row, least, i64::max),
            })
        };
        finish(&result, outputs[0])
    }
}

impl ArgReduce {
    fn search<T: PartialOrd>(&self, row: &[T]) -> i64 {
        let beats =
            |a: &T, b: &T| (self.last && a == b) || if self.largest { a > b } else { a < b };
        (1..row.len()).fold(0, |best, at| if beats(&row[at], &row[best]) { at } else { best })
            as i64
    }
}

impl Operator for ArgReduce {
    described_by_fields!(ArgReduce);

    fn infer(&self, inputs: &[&TensorType]) -> OpResult<Types> {
        let [input] = exactly(inputs)?;
        let shape = reduced_shape(input, &[self.axis], self.keep_axis)?;
        if input.shape[self.axis] == 0 {
            return Err(format!("axis {} of {input} is empty", self.axis));
        }
        Ok(smallvec![TensorType { dtype: DType::I64, shape }])
    }

    fn work(&self, signature: &Signature<'_>) -> Work {
        reduction_work(signature)
    }

    fn run(&self, inputs: &[HostTensor], outputs: &[&TensorType]) -> OpResult<Vec<HostTensor>> {
        let input = widen(&inputs[0]);
        let result = match input.ty().dtype {
            DType::F32 => each_row(&input, &[self.axis], |row: &[f32]| self.search(row)),
            _ => each_row(&input, &[self.axis], |row: &[i64]| self.search(row)),
        };
        finish(&result, outputs[0])
    }
}

//! Look-ups in operand 0 at the indices in operand 1. A negative index counts from the end, and
//! one out of range is an error.

use serde::{Deserialize, Serialize};
use smallvec::smallvec;

use super::kernel::{advance, described_by_fields, product, require_axis, widen};
use super::operator::exactly;
use super::{Access, OpResult, Operator, Signature, Types};
use crate::layout::Problem;
use crate::target::Work;
use crate::tensor::{HostTensor, Shape, TensorType};

/// Takes whole slices along an axis, as `numpy.take` does.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Gather {
    /// The axis that the indices' axes replace.
    pub axis: usize,
}

/// Takes one element for each index, as `numpy.take_along_axis` does.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct GatherElements {
    /// The axis that is indexed.
    pub axis: usize,
}

/// Takes one slice for each tuple along the indices' last axis.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct GatherNd {
    /// The number of leading axes that the table and the indices share.
    pub batch_axes: usize,
}

fn operands<'a>(inputs: &[&'a TensorType]) -> OpResult<[&'a TensorType; 2]> {
    let [table, indices] = exactly(inputs)?;
    if !indices.dtype.is_integer() {
        return Err(format!("its indices must be integers, not {indices}"));
    }
    Ok([table, indices])
}

pub(super) fn resolve(index: i64, extent: usize) -> OpResult<usize> {
    let resolved = usize::try_from(if index < 0 { index + extent as i64 } else { index });
    resolved
        .ok()
        .filter(|&at| at < extent)
        .ok_or_else(|| format!("index {index} is out of range for an axis of {extent}"))
}

/// Maps the positions of widened `indices`, taken in order, to positions in a table of `shape`.
pub(super) fn element_positions(
    shape: &[usize],
    indices: &HostTensor,
    indexed: usize,
) -> impl FnMut(usize) -> OpResult<usize> {
    let (values, mut at) = (indices.values::<i64>(), Shape::from_elem(0, shape.len()));
    move |position| {
        let index = resolve(values[position], shape[indexed])?;
        let along = |axis: usize| if axis == indexed { index } else { at[axis] };
        let source = (0..shape.len()).fold(0, |flat, axis| flat * shape[axis] + along(axis));
        advance(&mut at, &indices.ty().shape);
        Ok(source)
    }
}

/// Fills a tensor with slices of `length` elements. `source` says which of the table's each is.
fn take(
    table: &HostTensor,
    ty: &TensorType,
    length: usize,
    mut source: impl FnMut(usize) -> OpResult<usize>,
) -> OpResult<Vec<HostTensor>> {
    let (mut output, bytes) = (HostTensor::zeros(ty.clone()), length.max(1) * ty.dtype.size());
    let table = table.bytes();
    for (position, slice) in output.bytes_mut().chunks_exact_mut(bytes).enumerate() {
        slice.copy_from_slice(&table[source(position)? * bytes..][..bytes]);
    }
    Ok(vec![output])
}

/// Only the elements that are looked up move.
fn lookup_work(signature: &Signature<'_>) -> Work {
    let bytes = signature.output_bytes() + signature.inputs[1].bytes();
    Work::Vector { bytes, exchanged: bytes }
}

impl Operator for Gather {
    described_by_fields!(Gather);

    fn infer(&self, inputs: &[&TensorType]) -> OpResult<Types> {
        let [table, indices] = operands(inputs)?;
        require_axis(table, self.axis)?;
        let mut output = table.clone();
        output.shape.remove(self.axis);
        output.shape.insert_from_slice(self.axis, &indices.shape);
        Ok(smallvec![output])
    }

    fn access(&self) -> Access {
        Access::Creator
    }

    fn problem(&self, signature: &Signature<'_>) -> Option<Problem> {
        let (TensorType { dtype, shape }, axis) = (signature.inputs[0], self.axis);
        let table = [product(&shape[..axis]), shape[axis], product(&shape[axis + 1..])];
        Some(Problem::Lookup { dtype: *dtype, table, indices: signature.inputs[1].elements() })
    }

    fn run(&self, inputs: &[HostTensor], outputs: &[&TensorType]) -> OpResult<Vec<HostTensor>> {
        let (shape, indices) = (&inputs[0].ty().shape, widen(&inputs[1]));
        let (rows, indices) = (shape[self.axis], indices.values::<i64>());
        take(&inputs[0], outputs[0], product(&shape[self.axis + 1..]), |position| {
            Ok(position / indices.len() * rows + resolve(indices[position % indices.len()], rows)?)
        })
    }
}

impl Operator for GatherElements {
    described_by_fields!(GatherElements);

    fn infer(&self, inputs: &[&TensorType]) -> OpResult<Types> {
        let [table, indices] = operands(inputs)?;
        require_axis(table, self.axis)?;
        let fits = |axis: usize| axis == self.axis || indices.shape[axis] <= table.shape[axis];
        if table.rank() != indices.rank() || !(0..table.rank()).all(fits) {
            return Err(format!("{indices} cannot index axis {} of {table}", self.axis));
        }
        Ok(smallvec![TensorType::new(table.dtype, &indices.shape)])
    }

    fn work(&self, signature: &Signature<'_>) -> Work {
        lookup_work(signature)
    }

    fn run(&self, inputs: &[HostTensor], outputs: &[&TensorType]) -> OpResult<Vec<HostTensor>> {
        let (shape, indices) = (&inputs[0].ty().shape, widen(&inputs[1]));
        take(&inputs[0], outputs[0], 1, element_positions(shape, &indices, self.axis))
    }
}

impl Operator for GatherNd {
    described_by_fields!(GatherNd);

    fn infer(&self, inputs: &[&TensorType]) -> OpResult<Types> {
        let [table, indices] = operands(inputs)?;
        let shape = indices.shape.split_last().and_then(|(&tuple, leading)| {
            let shared = leading.get(..self.batch_axes)?;
            let slice = table.shape.get(self.batch_axes + tuple..)?;
            (tuple > 0 && table.shape.starts_with(shared))
                .then(|| leading.iter().chain(slice).copied().collect())
        });
        let shape = shape.ok_or_else(|| {
            format!("{indices} cannot index {table} with {} batch axes", self.batch_axes)
        })?;
        Ok(smallvec![TensorType { dtype: table.dtype, shape }])
    }

    fn work(&self, signature: &Signature<'_>) -> Work {
        lookup_work(signature)
    }

    fn run(&self, inputs: &[HostTensor], outputs: &[&TensorType]) -> OpResult<Vec<HostTensor>> {
        let indices = widen(&inputs[1]);
        let (per_batch, tuple) = indices.ty().shape[self.batch_axes..]
            .split_at(indices.ty().rank() - self.batch_axes - 1);
        let (indexed, slice) = inputs[0].ty().shape[self.batch_axes..].split_at(tuple[0]);
        let (per_batch, indices) = (product(per_batch), indices.values::<i64>());
        take(&inputs[0], outputs[0], product(slice), |position| {
            let mut axes = indexed.iter().zip(&indices[position * indexed.len()..]);
            axes.try_fold(position / per_batch, |flat, (&extent, &index)| {
                Ok(flat * extent + resolve(index, extent)?)
            })
        })
    }
}

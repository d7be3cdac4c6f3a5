//! Copies of operand 0 with the updates in operand 2 written, in order, at the indices in operand 1.
//! A negative index counts from the end, and one out of range is an error.

use serde::{Deserialize, Serialize};
use smallvec::smallvec;

use super::gather::{element_positions, resolve};
use super::kernel::{
    described_by_fields, finish, maximum, minimum, product, require_same_dtype, widen,
};
use super::operator::exactly;
use super::{GatherElements, GatherNd, OpResult, Operator, Types};
use crate::keyword::keyword_enum;
use crate::tensor::{DType, Element, HostTensor, TensorType};

keyword_enum! {
    /// How a scatter combines an update with the element that is there.
    #[non_exhaustive]
    pub enum Combine ("combination") {
        Replace = "replace",
        Add = "add",
        Mul = "mul",
        Min = "min",
        Max = "max",
    }
}

/// Writes the elements that [`GatherElements`] would read.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ScatterElements {
    /// The axis that is indexed.
    pub axis: usize,
    /// What an update does.
    pub combine: Combine,
}

/// Writes the slices that [`GatherNd`] would read.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ScatterNd {
    /// What an update does.
    pub combine: Combine,
}

/// The updates must have the type that `gather` would give.
fn infer_inverse(gather: &dyn Operator, inputs: &[&TensorType]) -> OpResult<Types> {
    let [table, indices, updates] = exactly(inputs)?;
    require_same_dtype(table, updates)?;
    let wanted = &gather.infer(&[table, indices])?[0];
    if updates != wanted {
        return Err(format!("its updates must be {wanted}, not {updates}"));
    }
    Ok(smallvec![table.clone()])
}

/// Writes slices of `length` elements. `targets` says which of the table's each is.
fn scatter(
    inputs: &[HostTensor],
    combine: Combine,
    length: usize,
    targets: &[usize],
) -> OpResult<Vec<HostTensor>> {
    let (mut table, updates) = (widen(&inputs[0]), Updates { values: widen(&inputs[2]), length });
    if table.ty().dtype == DType::F32 {
        updates.write(&mut table, targets, |old: f32, new| match combine {
            Combine::Replace => new,
            Combine::Add => old + new,
            Combine::Mul => old * new,
            Combine::Min => minimum(old, new),
            Combine::Max => maximum(old, new),
        });
    } else {
        updates.write(&mut table, targets, |old: i64, new| match combine {
            Combine::Replace => new,
            Combine::Add => old.wrapping_add(new),
            Combine::Mul => old.wrapping_mul(new),
            Combine::Min => old.min(new),
            Combine::Max => old.max(new),
        });
    }
    finish(&table, inputs[0].ty())
}

struct Updates {
    values: HostTensor,
    length: usize,
}

impl Updates {
    fn write<T: Element>(&self, table: &mut HostTensor, targets: &[usize], f: impl Fn(T, T) -> T) {
        let table = table.values_mut::<T>();
        for (slice, target) in self.values.values().chunks_exact(self.length.max(1)).zip(targets) {
            let pairs = table[target * self.length..].iter_mut().zip(slice);
            pairs.for_each(|(old, &new)| *old = f(*old, new));
        }
    }
}

impl Operator for ScatterElements {
    described_by_fields!(ScatterElements);

    fn infer(&self, inputs: &[&TensorType]) -> OpResult<Types> {
        infer_inverse(&GatherElements { axis: self.axis }, inputs)
    }

    fn run(&self, inputs: &[HostTensor], outputs: &[&TensorType]) -> OpResult<Vec<HostTensor>> {
        let indices = widen(&inputs[1]);
        let targets = (0..indices.ty().elements())
            .map(element_positions(&outputs[0].shape, &indices, self.axis))
            .collect::<OpResult<Vec<_>>>()?;
        scatter(inputs, self.combine, 1, &targets)
    }
}

impl Operator for ScatterNd {
    described_by_fields!(ScatterNd);

    fn infer(&self, inputs: &[&TensorType]) -> OpResult<Types> {
        infer_inverse(&GatherNd { batch_axes: 0 }, inputs)
    }

    fn run(&self, inputs: &[HostTensor], outputs: &[&TensorType]) -> OpResult<Vec<HostTensor>> {
        let indices = widen(&inputs[1]);
        let depth = indices.ty().shape[indices.ty().rank() - 1];
        let (indexed, slice) = outputs[0].shape.split_at(depth);
        let target = |tuple: &[i64]| {
            let mut axes = indexed.iter().zip(tuple);
            axes.try_fold(0, |flat, (&extent, &index)| Ok(flat * extent + resolve(index, extent)?))
        };
        let targets: OpResult<Vec<_>> = indices.values().chunks_exact(depth).map(target).collect();
        scatter(inputs, self.combine, product(slice), &targets?)
    }
}

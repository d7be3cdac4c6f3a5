//! The Builder's shorthands for the built-in ops.

use std::ops::Range;

use super::{Builder, TensorId};
use crate::ops::{self, Binary, Reduction, Unary, Window};
use crate::tensor::{DType, HostTensor, Shape, Span};
use crate::{Error, Result};

impl Builder {
    /// A constant of rank 0: `value`, converted to `dtype`.
    pub fn scalar(&mut self, value: f64, dtype: DType) -> Result<TensorId> {
        let wide = if dtype.is_integer() {
            HostTensor::scalar(value as i64)
        } else {
            HostTensor::scalar(value as f32)
        };
        self.constant(&ops::cast(&wide, dtype))
    }

    /// A function of each element.
    #[track_caller]
    pub fn unary(&mut self, function: Unary, x: TensorId) -> Result<TensorId> {
        self.op(function, &[x])
    }

    /// A function of each pair of elements, with numpy's broadcasting.
    #[track_caller]
    pub fn binary(&mut self, function: Binary, a: TensorId, b: TensorId) -> Result<TensorId> {
        self.op(function, &[a, b])
    }

    /// `a + b`.
    #[track_caller]
    pub fn add(&mut self, a: TensorId, b: TensorId) -> Result<TensorId> {
        self.binary(Binary::Add, a, b)
    }

    /// `a - b`.
    #[track_caller]
    pub fn sub(&mut self, a: TensorId, b: TensorId) -> Result<TensorId> {
        self.binary(Binary::Sub, a, b)
    }

    /// `a * b`.
    #[track_caller]
    pub fn mul(&mut self, a: TensorId, b: TensorId) -> Result<TensorId> {
        self.binary(Binary::Mul, a, b)
    }

    /// `a / b`.
    #[track_caller]
    pub fn div(&mut self, a: TensorId, b: TensorId) -> Result<TensorId> {
        self.binary(Binary::Div, a, b)
    }

    /// `yes` where `condition` holds, and `no` elsewhere.
    #[track_caller]
    pub fn select(&mut self, condition: TensorId, yes: TensorId, no: TensorId) -> Result<TensorId> {
        self.op(ops::Select, &[condition, yes, no])
    }

    /// `x` converted to `to`. It adds no op if `x` has that type.
    #[track_caller]
    pub fn cast(&mut self, x: TensorId, to: DType) -> Result<TensorId> {
        if self.has(x) && self.type_of(x).dtype == to {
            Ok(x)
        } else {
            self.op(ops::Cast { to }, &[x])
        }
    }

    /// The matrix product, by numpy's rules for batches and vectors.
    #[track_caller]
    pub fn matmul(&mut self, a: TensorId, b: TensorId) -> Result<TensorId> {
        let (left, right) = (self.shape_of(a)?, self.shape_of(b)?);
        let a = if let [depth] = left[..] { self.reshape(a, &[1, depth])? } else { a };
        let b = if let [depth] = right[..] { self.reshape(b, &[depth, 1])? } else { b };
        let product = self.op(ops::MatMul, &[a, b])?;
        if left.len() > 1 && right.len() > 1 {
            return Ok(product);
        }
        let mut shape = self.shape_of(product)?;
        if left.len() == 1 {
            shape.remove(shape.len() - 2);
        }
        if right.len() == 1 {
            shape.pop();
        }
        self.reshape(product, &shape)
    }

    /// Convolves `images` `[n, in, ..]` with `kernels` `[out, in / groups, ..]`.
    #[track_caller]
    pub fn conv(
        &mut self,
        images: TensorId,
        kernels: TensorId,
        groups: usize,
        window: Window,
    ) -> Result<TensorId> {
        self.op(ops::Conv { groups, window }, &[images, kernels])
    }

    /// The slices of `table` along `axis` at `indices`.
    #[track_caller]
    pub fn gather(&mut self, table: TensorId, indices: TensorId, axis: usize) -> Result<TensorId> {
        self.op(ops::Gather { axis }, &[table, indices])
    }

    /// Combines the elements along `axes`, which stay with an extent of 1 if `keep_axes`.
    #[track_caller]
    pub fn reduce(
        &mut self,
        reduction: Reduction,
        x: TensorId,
        axes: &[usize],
        keep_axes: bool,
    ) -> Result<TensorId> {
        self.op(ops::Reduce { reduction, axes: axes.into(), keep_axes }, &[x])
    }

    /// The softmax along `axis`.
    #[track_caller]
    pub fn softmax(&mut self, x: TensorId, axis: usize) -> Result<TensorId> {
        self.op(ops::Softmax { axis, log: false }, &[x])
    }

    /// The same elements under `shape`.
    #[track_caller]
    pub fn reshape(&mut self, x: TensorId, shape: &[usize]) -> Result<TensorId> {
        self.op(ops::Reshape { shape: shape.into() }, &[x])
    }

    /// The view whose axis `i` is axis `permutation[i]` of `x`.
    #[track_caller]
    pub fn transpose(&mut self, x: TensorId, permutation: &[usize]) -> Result<TensorId> {
        self.op(ops::Transpose { permutation: permutation.into() }, &[x])
    }

    /// The part of `x` within `range` along `axis`.
    #[track_caller]
    pub fn slice(&mut self, x: TensorId, axis: usize, range: Range<usize>) -> Result<TensorId> {
        self.extent_of(x, axis)?;
        let mut slice = ops::Slice {
            spans: self.shape_of(x)?.iter().map(|&extent| Span::from(0..extent)).collect(),
        };
        slice.spans[axis] = range.into();
        self.op(slice, &[x])
    }

    /// `x` repeated to `shape`, by numpy's rule.
    #[track_caller]
    pub fn broadcast(&mut self, x: TensorId, shape: &[usize]) -> Result<TensorId> {
        self.op(ops::Broadcast { shape: shape.into() }, &[x])
    }

    /// `parts` end to end along `axis`.
    #[track_caller]
    pub fn concat(&mut self, parts: &[TensorId], axis: usize) -> Result<TensorId> {
        self.op(ops::Concat { axis }, parts)
    }

    /// `x` cut along `axis` into parts of the given `sizes`.
    #[track_caller]
    pub fn split(&mut self, x: TensorId, axis: usize, sizes: &[usize]) -> Result<Vec<TensorId>> {
        let extent = self.extent_of(x, axis)?;
        if sizes.iter().try_fold(0usize, |sum, &size| sum.checked_add(size)) != Some(extent) {
            return Err(Error::Model(format!(
                "an axis of {extent} cannot be split into {sizes:?}"
            )));
        }
        let (mut parts, mut start) = (Vec::new(), 0);
        for size in sizes {
            parts.push(self.slice(x, axis, start..start + size)?);
            start += size;
        }
        Ok(parts)
    }

    /// `x` surrounded by `value`. `pads` says how much goes before and after each axis.
    #[track_caller]
    pub fn pad(&mut self, x: TensorId, pads: &[(usize, usize)], value: f64) -> Result<TensorId> {
        self.shape_of(x)?;
        let filler = self.scalar(value, self.type_of(x).dtype)?;
        self.pad_with(x, pads, filler)
    }

    /// `x` surrounded by the scalar `filler`.
    #[track_caller]
    pub(crate) fn pad_with(
        &mut self,
        mut x: TensorId,
        pads: &[(usize, usize)],
        filler: TensorId,
    ) -> Result<TensorId> {
        if pads.len() != self.shape_of(x)?.len() {
            return Err(Error::Model(format!(
                "{} pairs of pads were given for {}",
                pads.len(),
                self.type_of(x)
            )));
        }
        for (axis, &(before, after)) in pads.iter().enumerate().filter(|(_, pads)| **pads != (0, 0))
        {
            let (mut shape, mut parts) = (self.shape_of(x)?, vec![x]);
            for (position, extent) in
                [(1, after), (0, before)].into_iter().filter(|side| side.1 > 0)
            {
                shape[axis] = extent;
                parts.insert(position, self.broadcast(filler, &shape)?);
            }
            x = self.concat(&parts, axis)?;
        }
        Ok(x)
    }

    fn has(&self, x: TensorId) -> bool {
        self.graph.tensors.is_valid(x)
    }

    fn shape_of(&self, x: TensorId) -> Result<Shape> {
        if !self.has(x) {
            return Err(Error::Model(format!("{x} is from another graph")));
        }
        Ok(self.type_of(x).shape.clone())
    }

    fn extent_of(&self, x: TensorId, axis: usize) -> Result<usize> {
        let extent = self.shape_of(x)?.get(axis).copied();
        extent.ok_or_else(|| Error::Model(format!("{} has no axis {axis}", self.type_of(x))))
    }
}

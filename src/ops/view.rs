//! Ops that only rearrange elements, and so take no memory.

use serde::{Deserialize, Serialize};
use smallvec::{SmallVec, smallvec};

use super::operator::exactly;
use super::{Access, Attributes, OpResult, Operator, Registry, Types, attributes_of};
use crate::layout::RegionMap;
use crate::tensor::strided::{self, Loop};
use crate::tensor::{HostTensor, Shape, Span, TensorType, broadcast_shapes, row_major_strides};

pub(super) fn register(registry: &mut Registry) {
    registry.add::<Reshape>("Reshape");
    registry.add::<Transpose>("Transpose");
    registry.add::<Slice>("Slice");
    registry.add::<Broadcast>("Broadcast");
    registry.add::<Concat>("Concat");
}

/// The same elements in the same order, under another shape.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Reshape {
    /// The output's shape.
    pub shape: Shape,
}

/// Reorders axes.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Transpose {
    /// The input axis that each output axis is.
    pub permutation: Shape,
}

/// Takes a strided or reversed part of each axis.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Slice {
    /// One span for each axis.
    pub spans: SmallVec<[Span; 4]>,
}

/// Repeats its input, by numpy's rule.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Broadcast {
    /// The output's shape.
    pub shape: Shape,
}

/// Joins its inputs end to end.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Concat {
    /// The axis along which they are joined.
    pub axis: usize,
}

impl Reshape {
    fn output(&self, inputs: &[&TensorType]) -> OpResult<Shape> {
        let [input] = exactly(inputs)?;
        if TensorType::new(input.dtype, &self.shape).elements() != input.elements() {
            return Err(format!("{input} cannot be reshaped to {:?}", self.shape));
        }
        Ok(self.shape.clone())
    }
}

impl Transpose {
    fn output(&self, inputs: &[&TensorType]) -> OpResult<Shape> {
        let [input] = exactly(inputs)?;
        let order = &self.permutation;
        if order.len() != input.rank() || !(0..order.len()).all(|axis| order.contains(&axis)) {
            return Err(format!("{order:?} is not a permutation of the axes of {input}"));
        }
        Ok(order.iter().map(|&axis| input.shape[axis]).collect())
    }
}

impl Slice {
    fn output(&self, inputs: &[&TensorType]) -> OpResult<Shape> {
        let [input] = exactly(inputs)?;
        if self.spans.len() != input.rank() {
            return Err(format!("{} spans were given for {input}", self.spans.len()));
        }
        for (axis, (span, &extent)) in self.spans.iter().zip(&input.shape).enumerate() {
            let steps = span.len.min(extent + 1) as i128 - 1;
            let last = span.start as i128 + steps * i128::from(span.step);
            let inside = span.start < extent && (0..extent as i128).contains(&last);
            if span.step == 0 || (span.len > 0 && !inside) {
                return Err(format!("{span:?} is not within axis {axis} of {input}"));
            }
        }
        Ok(self.spans.iter().map(|span| span.len).collect())
    }
}

impl Broadcast {
    fn output(&self, inputs: &[&TensorType]) -> OpResult<Shape> {
        let [input] = exactly(inputs)?;
        broadcast_shapes(&input.shape, &self.shape)
            .filter(|shape| *shape == self.shape)
            .ok_or_else(|| format!("{input} cannot be broadcast to {:?}", self.shape))
    }
}

impl Concat {
    fn output(&self, inputs: &[&TensorType]) -> OpResult<Shape> {
        let (first, rest) = inputs.split_first().ok_or("it needs at least one operand")?;
        if self.axis >= first.rank() {
            return Err(format!("{first} has no axis {}", self.axis));
        }
        let mut shape = first.shape.clone();
        for input in rest {
            let agrees = |axis: usize| axis == self.axis || input.shape[axis] == shape[axis];
            if input.dtype != first.dtype
                || input.rank() != first.rank()
                || !(0..shape.len()).all(agrees)
            {
                return Err(format!("{first} and {input} cannot be joined on axis {}", self.axis));
            }
            shape[self.axis] = shape[self.axis].saturating_add(input.shape[self.axis]);
        }
        Ok(shape)
    }
}

macro_rules! view_operator {
    ($name:ident, |$this:ident| $map:expr) => {
        impl Operator for $name {
            fn kind(&self) -> &str {
                stringify!($name)
            }

            fn attributes(&self) -> Attributes {
                attributes_of(self)
            }

            fn infer(&self, inputs: &[&TensorType]) -> OpResult<Types> {
                let shape = self.output(inputs)?;
                Ok(smallvec![TensorType { dtype: inputs[0].dtype, shape }])
            }

            fn access(&self) -> Access {
                Access::View
            }

            fn region_map(&self) -> Option<RegionMap> {
                let $this = self;
                Some($map)
            }

            fn run(
                &self,
                inputs: &[HostTensor],
                outputs: &[&TensorType],
            ) -> OpResult<Vec<HostTensor>> {
                let $this = self;
                Ok(vec![rearrange(&$map, inputs, outputs[0])])
            }
        }
    };
}
view_operator!(Reshape, |_op| RegionMap::Reshape);
view_operator!(Transpose, |op| RegionMap::Transpose(op.permutation.clone()));
view_operator!(Slice, |op| RegionMap::Slice(op.spans.clone()));
view_operator!(Broadcast, |_op| RegionMap::Broadcast);
view_operator!(Concat, |op| RegionMap::Concat(op.axis));

/// The kernel of every view.
pub(crate) fn rearrange(map: &RegionMap, inputs: &[HostTensor], ty: &TensorType) -> HostTensor {
    if *map == RegionMap::Reshape {
        return inputs[0].clone().reshaped(&ty.shape);
    }
    let mut output = HostTensor::blank(ty.clone());
    let to = row_major_strides(&ty.shape);
    let mut to_start = 0;
    for input in inputs.iter().filter(|input| input.ty().elements() > 0 && ty.elements() > 0) {
        let shape = &input.ty().shape;
        let dense = row_major_strides(shape);
        let mut from_start = 0;
        let (extents, from): (&[usize], SmallVec<[i64; 6]>) = match map {
            RegionMap::Transpose(order) => {
                (&ty.shape, order.iter().map(|&axis| dense[axis]).collect())
            }
            RegionMap::Slice(spans) => {
                let axes = spans.iter().zip(&dense);
                from_start = axes.clone().map(|(span, stride)| span.start as i64 * stride).sum();
                let step = |span: &Span| if span.len > 1 { span.step } else { 0 };
                (&ty.shape, axes.map(|(span, stride)| step(span) * stride).collect())
            }
            RegionMap::Broadcast => {
                let kept =
                    shape.iter().zip(&dense).map(|(&n, &stride)| if n == 1 { 0 } else { stride });
                (&ty.shape, std::iter::repeat_n(0, ty.rank() - shape.len()).chain(kept).collect())
            }
            RegionMap::Reshape | RegionMap::Concat(_) => (shape, dense),
        };
        let loops = (0..ty.rank()).map(|axis| Loop {
            extent: extents[axis],
            to: to[axis],
            from: from[axis],
        });
        strided::copy(
            ty.dtype.size(),
            (output.bytes_mut(), to_start),
            (input.bytes(), from_start),
            loops,
        );
        if let RegionMap::Concat(axis) = *map {
            to_start += shape[axis] as i64 * to[axis];
        }
    }
    output
}

//! Shapes and tensor types.

use std::fmt;

use serde::{Deserialize, Serialize};
use smallvec::{SmallVec, smallvec};

use super::DType;

/// The most axes that a tensor may have.
pub const MAX_RANK: usize = 16;
/// The most bytes that a tensor may take: 1 TiB. Sums over a whole graph then fit 64 bits.
pub const MAX_TENSOR_BYTES: u64 = 1 << 40;

/// A tensor's extent along each axis, outermost first.
pub type Shape = SmallVec<[usize; 4]>;

/// An element type and a static shape.
#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct TensorType {
    /// The type of each element.
    pub dtype: DType,
    /// The extent of each axis.
    pub shape: Shape,
}

impl TensorType {
    /// Makes a type. A graph or session checks it against the limits when it is given one.
    pub fn new(dtype: DType, shape: impl AsRef<[usize]>) -> Self {
        Self { dtype, shape: Shape::from_slice(shape.as_ref()) }
    }

    /// The number of axes.
    pub fn rank(&self) -> usize {
        self.shape.len()
    }

    /// The number of elements; 1 for a scalar.
    pub fn elements(&self) -> usize {
        self.shape.iter().fold(1, |product, &extent| product.saturating_mul(extent))
    }

    /// The bytes of a dense tensor of this type.
    pub fn bytes(&self) -> u64 {
        (self.elements() as u64).saturating_mul(self.dtype.size() as u64)
    }

    /// Says which limit the type exceeds, if any. Empty axes do not excuse the others, so every
    /// stride of a checked type fits too.
    pub(crate) fn check_limits(&self) -> Result<(), String> {
        if self.rank() > MAX_RANK {
            return Err(format!("it has {} axes, and the limit is {MAX_RANK}", self.rank()));
        }
        let extents = self.shape.iter().map(|&extent| extent.max(1) as u64);
        if extents.fold(self.dtype.size() as u64, u64::saturating_mul) > MAX_TENSOR_BYTES {
            return Err(format!("{self} is larger than the limit of 1 TiB for one tensor"));
        }
        Ok(())
    }
}

impl fmt::Display for TensorType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{:?}", self.dtype, self.shape.as_slice())
    }
}

impl fmt::Debug for TensorType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// The `len` indices `start`, `start + step`, ... of one axis. A negative step runs backwards.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(from = "(usize, usize, i64)", into = "(usize, usize, i64)")]
pub struct Span {
    /// The first index.
    pub start: usize,
    /// How many indices there are.
    pub len: usize,
    /// The distance from each index to the next; never 0.
    pub step: i64,
}

impl From<std::ops::Range<usize>> for Span {
    fn from(range: std::ops::Range<usize>) -> Self {
        Self { start: range.start, len: range.len(), step: 1 }
    }
}

impl From<(usize, usize, i64)> for Span {
    fn from((start, len, step): (usize, usize, i64)) -> Self {
        Self { start, len, step }
    }
}

impl From<Span> for (usize, usize, i64) {
    fn from(span: Span) -> Self {
        (span.start, span.len, span.step)
    }
}

/// The distance in elements between neighbours along each axis of a dense tensor.
pub(crate) fn row_major_strides(shape: &[usize]) -> SmallVec<[i64; 6]> {
    let mut strides: SmallVec<[i64; 6]> = smallvec![1; shape.len()];
    for axis in (1..shape.len()).rev() {
        strides[axis - 1] = strides[axis] * shape[axis] as i64;
    }
    strides
}

/// The shape that both broadcast to, by numpy's rule.
pub(crate) fn broadcast_shapes(left: &[usize], right: &[usize]) -> Option<Shape> {
    let (long, short) = if left.len() >= right.len() { (left, right) } else { (right, left) };
    let mut shape = Shape::from_slice(long);
    for (extent, &other) in shape.iter_mut().rev().zip(short.iter().rev()) {
        if *extent == 1 {
            *extent = other;
        } else if other != 1 && other != *extent {
            return None;
        }
    }
    Some(shape)
}

//! How a view op relates its output's elements to its inputs'.

use smallvec::SmallVec;

use crate::tensor::{Shape, Span};

/// Which input element each output element of a view op is.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum RegionMap {
    /// The same elements in the same row-major order.
    Reshape,
    /// Output axis `i` is input axis `permutation[i]`.
    Transpose(Shape),
    /// One span of each input axis.
    Slice(SmallVec<[Span; 4]>),
    /// The input is repeated to the output's shape, by numpy's rule.
    Broadcast,
    /// The inputs lie end to end along this axis.
    Concat(usize),
}

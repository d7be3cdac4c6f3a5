//! What a creator asks of the planner. It is made of sizes alone.

use smallvec::SmallVec;

use crate::tensor::DType;

/// The part that an axis plays in a batched product `[batch, rows, depth] x [batch, depth, cols]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Role {
    /// In both operands and the output: a matmul's batch, a convolution's groups.
    Batch,
    /// In the left operand and the output.
    Rows,
    /// Summed over.
    Depth,
    /// In the right operand and the output.
    Cols,
}

/// A tensor's axes in row-major order, each with its role. Axes may be merged or split freely, so
/// long as the extents multiply to the tensor's element count.
pub type RoleAxes = SmallVec<[(usize, Role); 4]>;

/// The sizes from which a creator's layouts, scratch and cycles follow.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Problem {
    /// A matmul or convolution of operands 0 and 1.
    Product {
        /// The operands' element type.
        dtype: DType,
        /// Operand 0.
        left: RoleAxes,
        /// Operand 1, usually a weight.
        right: RoleAxes,
        /// The output.
        output: RoleAxes,
    },
    /// A look-up of whole rows in operand 0, seen as `[outer, rows, inner]`.
    Lookup {
        /// The table's element type.
        dtype: DType,
        /// The table's extents before, along and after the indexed axis.
        table: [usize; 3],
        /// How many rows are looked up.
        indices: usize,
    },
}

//! Virtual graphs: the tiles of one IPU and one tile set.

use std::fmt;

use crate::keyword::keyword_enum;

keyword_enum! {
    /// One of the two disjoint groups of an IPU's tiles. The order is PopART's numbering.
    #[derive(Default)]
    pub enum TileSet ("tile set") {
        #[default]
        Compute = "Compute",
        Io = "IO",
        /// No preference.
        Undefined = "Undefined",
    }
}

/// An IPU and one of its tile sets. It prints as `(0, Compute)`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct VirtualGraph {
    /// The IPU, within one replica.
    pub ipu: u32,
    /// The tile set.
    pub tile_set: TileSet,
}

impl VirtualGraph {
    /// The compute tiles of `ipu`.
    pub fn compute(ipu: u32) -> Self {
        Self { ipu, tile_set: TileSet::Compute }
    }
}

impl fmt::Display for VirtualGraph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "({}, {})", self.ipu, self.tile_set)
    }
}

/// Consecutive tiles, numbered within their IPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TileRange {
    /// The lowest tile.
    pub first: u32,
    /// How many tiles there are.
    pub count: u32,
}

/// A set of virtual graphs, in which `None` is one that is not assigned. It prints in square
/// brackets, with that one last.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct VirtualGraphSet(pub std::collections::BTreeSet<Option<VirtualGraph>>);

impl fmt::Display for VirtualGraphSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let unassigned = self.0.contains(&None).then(|| format!("(-1, {})", TileSet::Undefined));
        let graphs: Vec<String> =
            self.0.iter().flatten().map(ToString::to_string).chain(unassigned).collect();
        write!(f, "[{}]", graphs.join(", "))
    }
}

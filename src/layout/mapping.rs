//! How a variable's elements are spread over tiles.

use smallvec::{SmallVec, smallvec};

/// One axis of a variable, cut into `parts` that differ by at most one `grain`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Axis {
    pub extent: usize,
    pub parts: usize,
    pub grain: usize,
}

impl Axis {
    fn grains(self) -> usize {
        self.extent.div_ceil(self.grain)
    }

    /// The indices that `part` holds.
    pub(crate) fn range(self, part: usize) -> std::ops::Range<usize> {
        let start = |part: usize| self.extent.min(self.grain * (part * self.grains() / self.parts));
        start(part)..start(part + 1)
    }

    fn largest_part(self) -> usize {
        self.extent.min(self.grain * self.grains().div_ceil(self.parts))
    }

    fn part_of(self, index: usize) -> usize {
        ((index / self.grain + 1) * self.parts - 1) / self.grains()
    }
}

/// A grid of blocks, one per tile. Tiles count through the parts in row-major order, and each tile
/// holds its block densely. Linear is the case of one axis. No axis is empty.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Mapping {
    pub axes: SmallVec<[Axis; 3]>,
}

impl Mapping {
    /// A grid of (extent, parts) axes.
    pub(crate) fn grid(axes: impl IntoIterator<Item = (usize, usize)>) -> Self {
        let axis =
            |(extent, parts): (usize, usize)| Axis { extent, parts: parts.min(extent), grain: 1 };
        Self { axes: axes.into_iter().filter(|&(extent, _)| extent > 1).map(axis).collect() }
    }

    /// poplibs' linear mapping: whole grains, and at least `minimum` elements a tile where it can.
    pub(crate) fn linear(elements: usize, tiles: usize, grain: usize, minimum: usize) -> Self {
        if elements == 1 {
            return Self::grid([]);
        }
        let grains = elements.div_ceil(grain);
        let mut per_tile = grains.div_ceil(tiles);
        if minimum > 0 {
            per_tile = per_tile.max(grains.div_ceil((grains / minimum.div_ceil(grain)).max(1)));
        }
        Self { axes: smallvec![Axis { extent: elements, parts: grains.div_ceil(per_tile), grain }] }
    }

    pub(crate) fn elements(&self) -> usize {
        self.axes.iter().map(|axis| axis.extent).product()
    }

    pub(crate) fn tiles(&self) -> u32 {
        self.axes.iter().map(|axis| axis.parts as u32).product()
    }

    /// The elements on the fullest tile.
    pub(crate) fn largest_block(&self) -> usize {
        self.axes.iter().map(|axis| axis.largest_part()).product()
    }

    /// The tile that holds element `index`, and the element's place in that tile's block.
    pub(crate) fn locate(&self, mut index: usize) -> (u32, usize) {
        let (mut tile, mut tile_stride, mut offset, mut stride) = (0, 1, 0, 1);
        for axis in self.axes.iter().rev() {
            let coordinate = index % axis.extent;
            let part = axis.part_of(coordinate);
            let range = axis.range(part);
            tile += part * tile_stride;
            offset += (coordinate - range.start) * stride;
            (index, tile_stride, stride) =
                (index / axis.extent, tile_stride * axis.parts, stride * range.len());
        }
        (tile as u32, offset)
    }

    /// The box of indices that `tile` holds.
    pub(crate) fn block(&self, tile: u32) -> SmallVec<[std::ops::Range<usize>; 3]> {
        let mut rest = tile as usize;
        let mut ranges: SmallVec<_> = smallvec![0..0; self.axes.len()];
        for (range, axis) in ranges.iter_mut().zip(&self.axes).rev() {
            *range = axis.range(rest % axis.parts);
            rest /= axis.parts;
        }
        ranges
    }

    /// The same axes in fewer parts, on at most `tiles` tiles.
    pub(crate) fn folded(&self, mut tiles: usize) -> Self {
        let fold = |axis: &Axis| {
            let parts = axis.parts.min(tiles);
            tiles /= parts;
            Axis { parts, ..*axis }
        };
        Self { axes: self.axes.iter().map(fold).collect() }
    }

    /// The mapping of the first `elements` elements, if they are whole trailing axes.
    pub(crate) fn trailing(&self, elements: usize) -> Option<Self> {
        let holds = |first: &usize| {
            self.axes[*first..].iter().map(|axis| axis.extent).product::<usize>() == elements
        };
        let first = (0..=self.axes.len()).find(holds)?;
        Some(Self { axes: self.axes[first..].into() })
    }
}

/// Prints each axis as `extent/parts`.
impl std::fmt::Display for Mapping {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let axes: Vec<_> =
            self.axes.iter().map(|axis| format!("{}/{}", axis.extent, axis.parts)).collect();
        write!(f, "[{}]", axes.join(", "))
    }
}

//! Affine relations between a tensor's elements and a variable's.
//!
//! Both sides are flat row-major indices, so a reshape changes nothing. This pattern is the
//! transpose of a 2 x 3 variable:
//!
//! ```text
//! tensor    0 1 2 3 4 5        dims: (extent 3, tensor 2, variable 1)
//! variable  0 3 1 4 2 5              (extent 2, tensor 1, variable 3)
//! ```

use std::ops::Range;

use smallvec::{SmallVec, smallvec};

/// The most pieces in a view. A view that needs more is materialised.
pub(crate) const MAX_PIECES: usize = 64;

/// One loop of a pattern, with its stride on each side. A variable stride of 0 broadcasts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Dim {
    pub extent: i64,
    pub tensor: i64,
    pub variable: i64,
}

/// Tensor element `tensor + Σ i·dim.tensor` is variable element `variable + Σ i·dim.variable`.
///
/// In normal form the tensor strides are positive and descend, and no two dims could be merged.
/// A pattern is never empty.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Pattern {
    pub tensor: i64,
    pub variable: i64,
    pub dims: SmallVec<[Dim; 4]>,
}

pub(crate) type Patterns = SmallVec<[Pattern; 1]>;

/// One axis of a window: the indices to keep, and the stride that they get.
#[derive(Clone, Debug)]
pub(super) struct WindowAxis {
    pub extent: i64,
    pub keep: Range<i64>,
    pub stride: i64,
}

impl WindowAxis {
    pub(super) fn whole(extent: usize, stride: i64) -> Self {
        Self { extent: extent as i64, keep: 0..extent as i64, stride }
    }

    fn is_whole(&self) -> bool {
        self.keep == (0..self.extent)
    }
}

impl Pattern {
    pub(crate) fn identity(elements: usize) -> Self {
        let dims = smallvec![Dim { extent: elements as i64, tensor: 1, variable: 1 }];
        Self { tensor: 0, variable: 0, dims }.normalised()
    }

    pub(crate) fn elements(&self) -> usize {
        self.dims.iter().map(|dim| dim.extent as usize).product()
    }

    /// The distinct variable elements that it names.
    pub(crate) fn stored_elements(&self) -> usize {
        self.dims.iter().filter(|dim| dim.variable != 0).map(|dim| dim.extent as usize).product()
    }

    /// Whether each stored element has the same index on both sides.
    pub(crate) fn is_identity(&self) -> bool {
        self.tensor == self.variable
            && self.dims.iter().all(|dim| dim.variable == dim.tensor || dim.variable == 0)
    }

    /// The lowest and the highest variable element that it names.
    pub(crate) fn variable_bounds(&self) -> (i64, i64) {
        self.dims.iter().fold((self.variable, self.variable), |(low, high), dim| {
            let reach = (dim.extent - 1) * dim.variable;
            (low + reach.min(0), high + reach.max(0))
        })
    }

    /// Calls `visit` with each (tensor, variable) pair of elements.
    pub(crate) fn for_each(&self, mut visit: impl FnMut(usize, usize)) {
        for mut count in 0..self.elements() as i64 {
            let (mut tensor, mut variable) = (self.tensor, self.variable);
            for dim in self.dims.iter().rev() {
                tensor += count % dim.extent * dim.tensor;
                variable += count % dim.extent * dim.variable;
                count /= dim.extent;
            }
            visit(tensor as usize, variable as usize);
        }
    }

    pub(super) fn normalised(mut self) -> Self {
        self.dims.retain(|dim| dim.extent > 1);
        for dim in self.dims.iter_mut().filter(|dim| dim.tensor < 0) {
            self.tensor += (dim.extent - 1) * dim.tensor;
            self.variable += (dim.extent - 1) * dim.variable;
            (dim.tensor, dim.variable) = (-dim.tensor, -dim.variable);
        }
        self.dims.sort_unstable_by_key(|dim| -dim.tensor);
        self.dims.dedup_by(|inner, outer| {
            let merges = outer.tensor == inner.tensor * inner.extent
                && outer.variable == inner.variable * inner.extent;
            if merges {
                *outer = Dim { extent: outer.extent * inner.extent, ..*inner };
            }
            merges
        });
        self
    }

    /// Sees the tensor as having `axes`, keeps each axis's range, and sends the element at the
    /// start of all the ranges to `start`. Every view op is one or two of these.
    pub(super) fn window(
        &self,
        axes: impl IntoIterator<Item = WindowAxis>,
        start: i64,
    ) -> Option<Patterns> {
        let axes = coalesce(axes);
        let mut pieces: Patterns = smallvec![self.clone()];
        let mut stride = 1;
        for (index, axis) in axes.iter().enumerate().rev() {
            let outer = stride * axis.extent;
            if index > 0 {
                pieces = separate(pieces, outer)?;
            }
            if !axis.is_whole() {
                pieces = clip(pieces, stride..outer, &axis.keep)?;
            }
            stride = outer;
        }
        Some(pieces.into_iter().map(|piece| piece.restrided(&axes, start)).collect())
    }

    fn restrided(mut self, axes: &[WindowAxis], start: i64) -> Self {
        let mut moved = Self { tensor: start, variable: self.variable, dims: SmallVec::new() };
        let mut stride = 1;
        for axis in axes.iter().rev() {
            let outer = stride * axis.extent;
            moved.tensor += (self.tensor % axis.extent - axis.keep.start) * axis.stride;
            self.tensor /= axis.extent;
            let along = self.dims.iter().filter(|dim| (stride..outer).contains(&dim.tensor));
            moved
                .dims
                .extend(along.map(|dim| Dim { tensor: dim.tensor / stride * axis.stride, ..*dim }));
            stride = outer;
        }
        moved.normalised()
    }

    /// The part in which dim `index` runs over `range`.
    fn part(&self, index: usize, range: Range<i64>) -> Self {
        let (mut part, dim) = (self.clone(), self.dims[index]);
        part.tensor += range.start * dim.tensor;
        part.variable += range.start * dim.variable;
        part.dims[index].extent = range.end - range.start;
        part.dims.retain(|dim| dim.extent > 1);
        part
    }

    /// Of the dims that `select` picks: the one with the longest stride, and their joint reach.
    fn longest(&self, select: impl Fn(i64) -> bool) -> (usize, i64) {
        let picked = self.dims.iter().enumerate().filter(|(_, dim)| select(dim.tensor));
        let reach = picked.clone().map(|(_, dim)| (dim.extent - 1) * dim.tensor).sum();
        (picked.max_by_key(|(_, dim)| dim.tensor).map_or(0, |(index, _)| index), reach)
    }
}

/// Merges axes that stay neighbours, so that a piece is never cut at a boundary that is not one.
fn coalesce(axes: impl IntoIterator<Item = WindowAxis>) -> SmallVec<[WindowAxis; 6]> {
    let mut merged: SmallVec<[WindowAxis; 6]> = SmallVec::new();
    for axis in axes.into_iter().filter(|axis| axis.extent > 1) {
        match merged.last_mut() {
            Some(outer) if axis.is_whole() && outer.stride == axis.stride * axis.extent => {
                outer.keep = outer.keep.start * axis.extent..outer.keep.end * axis.extent;
                (outer.extent, outer.stride) = (outer.extent * axis.extent, axis.stride);
            }
            _ => merged.push(axis),
        }
    }
    merged
}

/// Cuts `pieces` until each dim either steps by whole rows of length `row` or stays within one.
pub(super) fn separate(mut pieces: Patterns, row: i64) -> Option<Patterns> {
    let mut at = 0;
    while let Some(piece) = pieces.get_mut(at) {
        let (index, reach) = piece.longest(|stride| stride % row != 0);
        let end = piece.tensor % row + reach;
        if end < row {
            at += 1;
            continue;
        }
        let dim = piece.dims[index];
        let period = row / num_integer::gcd(dim.tensor, row);
        if dim.extent > period && dim.extent % period == 0 {
            piece.dims[index].extent = period;
            let rows = Dim {
                extent: dim.extent / period,
                tensor: dim.tensor * period,
                variable: dim.variable * period,
            };
            piece.dims.push(rows);
            continue;
        }
        let first_end = end - (dim.extent - 1) * dim.tensor;
        let cut = match dim.extent >= 2 * period {
            true => dim.extent - dim.extent % period,
            false => (row - 1 - first_end).max(0) / dim.tensor + 1,
        };
        let rest = piece.part(index, cut..dim.extent);
        *piece = piece.part(index, 0..cut);
        pieces.push(rest);
        if pieces.len() > MAX_PIECES {
            return None;
        }
    }
    Some(pieces)
}

/// Keeps the indices `keep` of the axis whose dims have `strides`. Both ends are already separate.
pub(super) fn clip(
    mut pieces: Patterns,
    strides: Range<i64>,
    keep: &Range<i64>,
) -> Option<Patterns> {
    let mut kept = Patterns::new();
    while let Some(piece) = pieces.pop() {
        let (index, reach) = piece.longest(|stride| strides.contains(&stride));
        let (first, reach) = (piece.tensor % strides.end / strides.start, reach / strides.start);
        if first >= keep.start && first + reach < keep.end {
            kept.push(piece);
        } else if first < keep.end && first + reach >= keep.start && !keep.is_empty() {
            let (extent, step) =
                (piece.dims[index].extent, piece.dims[index].tensor / strides.start);
            let inner = reach - (extent - 1) * step;
            let first_reaching =
                |bound: i64| num_integer::div_ceil(bound - first, step).clamp(0, extent);
            let touching = first_reaching(keep.start - inner)..first_reaching(keep.end);
            let inside = first_reaching(keep.start)..first_reaching(keep.end - inner);
            let inside = if inside.is_empty() { touching.end..touching.end } else { inside };
            let partial = (touching.start..inside.start).chain(inside.end..touching.end);
            pieces.extend(partial.take(MAX_PIECES + 1).map(|at| piece.part(index, at..at + 1)));
            if !inside.is_empty() {
                kept.push(piece.part(index, inside));
            }
        }
        if kept.len() + pieces.len() > MAX_PIECES {
            return None;
        }
    }
    Some(kept)
}

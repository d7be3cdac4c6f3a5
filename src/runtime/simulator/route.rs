//! The strided copies that move a piece of a tensor between a variable's blocks and dense memory.
//! They are worked out once for each layout, which layers and micro-batches share.

use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};

use indexmap::IndexSet;
use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::layout::{Layouts, Mapping, Pattern, Piece, RegionMap};
use crate::tensor::strided::{self, Loop, Nest};
use crate::tensor::threads::{share, share_at};
use crate::tensor::{Shape, Span};

/// How a piece of a tensor lies in a variable's blocks.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Layout {
    pub mapping: Mapping,
    /// Its tensor strides are positive, except that one that is only scattered may have zeros.
    pub pattern: Pattern,
    /// The bytes of an element, and from the start of one block to that of the next.
    pub size: usize,
    pub block_bytes: usize,
}

impl Layout {
    pub(super) fn new(layouts: &Layouts, piece: Piece) -> Self {
        let variable = &layouts[piece.variable];
        Self {
            mapping: layouts[variable.site.mapping].clone(),
            pattern: layouts[piece.pattern].clone(),
            size: variable.dtype.size(),
            block_bytes: layouts.block_bytes(variable.site.mapping, variable.dtype) as usize,
        }
    }

    /// Whether the piece names all of its variable.
    pub(super) fn is_whole(&self) -> bool {
        self.pattern.stored_elements() == self.mapping.elements()
    }

    /// The layout of the whole variable in its own order, and room for it.
    fn plain(&self) -> (Self, Vec<u8>) {
        let elements = self.mapping.elements();
        (
            Self { pattern: Pattern::identity(elements), ..self.clone() },
            vec![0; elements * self.size],
        )
    }

    /// The loops that copy the piece from its variable in that order.
    fn loops(&self) -> impl Iterator<Item = Loop> {
        let dims = self.pattern.dims.iter();
        dims.map(|dim| Loop { extent: dim.extent as usize, to: dim.tensor, from: dim.variable })
    }
}

/// The routes found so far. A pattern that cuts its blocks into too many patches has none, and
/// goes by way of a dense copy of its variable. A variable of one block is such a copy.
#[derive(Default)]
pub(super) struct Routes(Mutex<FxHashMap<Layout, Option<Arc<Route>>>>);

impl Routes {
    pub(super) fn gather(&self, layout: Layout, blocks: &[u8], tensor: &mut [u8]) {
        let Pattern { tensor: to, variable: from, .. } = layout.pattern;
        if layout.mapping.tiles() == 1 {
            strided::copy(layout.size, (tensor, to), (blocks, from), layout.loops());
        } else if let Some(route) = self.find(&layout) {
            route.gather(blocks, tensor);
        } else {
            let (plain, mut dense) = layout.plain();
            self.gather(plain, blocks, &mut dense);
            strided::copy(layout.size, (tensor, to), (&dense, from), layout.loops());
        }
    }

    pub(super) fn scatter(&self, layout: Layout, tensor: &[u8], blocks: &mut [u8]) {
        let Pattern { tensor: from, variable: to, .. } = layout.pattern;
        let loops = layout.loops().map(Loop::reversed);
        if layout.mapping.tiles() == 1 {
            strided::copy(layout.size, (blocks, to), (tensor, from), loops);
        } else if let Some(route) = self.find(&layout) {
            route.scatter(tensor, blocks);
        } else {
            let (plain, mut dense) = layout.plain();
            self.gather(plain.clone(), blocks, &mut dense);
            strided::copy(layout.size, (&mut dense, to), (tensor, from), loops);
            self.scatter(plain, &dense, blocks);
        }
    }

    fn find(&self, layout: &Layout) -> Option<Arc<Route>> {
        let mut known = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        known.entry(layout.clone()).or_insert_with(|| Route::new(layout).map(Arc::new)).clone()
    }
}

/// Elements of one block that lie evenly on both sides.
struct Patch {
    /// Its first element in the tensor, and in the blocks.
    dense: usize,
    stored: usize,
    /// Its index in [`Route::nests`].
    nest: usize,
}

struct Route {
    size: usize,
    block_bytes: usize,
    /// How many bytes it moves.
    work: usize,
    /// In the blocks' order.
    patches: Vec<Patch>,
    /// The loops of each shape of patch: to gather it, and to scatter it.
    nests: Vec<[Nest; 2]>,
    /// The elements of the tensor at which threads' shares may meet, since no patch lies across.
    cuts: Vec<usize>,
}

impl Route {
    fn new(&Layout { ref mapping, ref pattern, size, block_bytes }: &Layout) -> Option<Self> {
        let inverse = invert(pattern);
        let extents: Shape = mapping.axes.iter().map(|axis| axis.extent).collect();
        let repeats = pattern.dims.iter().filter(|dim| dim.variable == 0);
        let repeated: i64 = repeats.clone().map(|dim| (dim.extent - 1) * dim.tensor).sum();
        let (mut patches, mut shapes) = (Vec::new(), IndexSet::with_hasher(FxBuildHasher));
        let mut reaches = Vec::new();
        for block in blocks_near(mapping, pattern) {
            let ranges = mapping.block(block);
            let shape: Shape = ranges.iter().map(ExactSizeIterator::len).collect();
            let slice = RegionMap::Slice(ranges.into_iter().map(Span::from).collect());
            // A block is a slice of its variable. Each part has the block on its `tensor` side.
            for part in slice.forward(&inverse, &extents, &shape, 0)? {
                let (first, last) = part.variable_bounds();
                reaches.push(first as usize..(last + repeated) as usize + 1);
                patches.push(Patch {
                    dense: part.variable as usize,
                    stored: block as usize * block_bytes / size + part.tensor as usize,
                    nest: shapes.insert_full(part.dims).0,
                });
            }
        }
        let nests = shapes.iter().map(|dims| {
            let loops = (dims.iter().map(|dim| (dim.extent, dim.variable, dim.tensor)))
                .chain(repeats.clone().map(|dim| (dim.extent, dim.tensor, 0)))
                .map(|(extent, to, from)| Loop { extent: extent as usize, to, from });
            [Nest::new(loops.clone()), Nest::new(loops.map(Loop::reversed))]
        });
        Some(Self {
            size,
            block_bytes,
            work: pattern.elements() * size,
            patches,
            nests: nests.collect(),
            cuts: cuts(reaches),
        })
    }

    fn gather(&self, blocks: &[u8], tensor: &mut [u8]) {
        let next_cut = |at: usize| {
            let later = self.cuts.partition_point(|cut| cut * self.size < at);
            self.cuts.get(later).map_or(usize::MAX, |cut| cut * self.size)
        };
        share_at(tensor, next_cut, self.work, |start, share| {
            let own = start / self.size..(start + share.len()) / self.size;
            for patch in self.patches.iter().filter(|patch| own.contains(&patch.dense)) {
                let (to, from) = ((patch.dense - own.start) as i64, patch.stored as i64);
                self.nests[patch.nest][0].copy(self.size, (share, to), (blocks, from));
            }
        });
    }

    fn scatter(&self, tensor: &[u8], blocks: &mut [u8]) {
        share(blocks, self.block_bytes, self.work, |start, share| {
            let own = start / self.size..(start + share.len()) / self.size;
            for patch in self.patches.iter().filter(|patch| own.contains(&patch.stored)) {
                let (to, from) = ((patch.stored - own.start) as i64, patch.dense as i64);
                self.nests[patch.nest][1].copy(self.size, (share, to), (tensor, from));
            }
        });
    }
}

/// The starts of those ranges that no earlier one runs into, in order.
fn cuts(mut ranges: Vec<Range<usize>>) -> Vec<usize> {
    ranges.sort_unstable_by_key(|range| range.start);
    let (mut cuts, mut end) = (Vec::new(), 0);
    for range in ranges {
        cuts.extend((end <= range.start).then_some(range.start));
        end = end.max(range.end);
    }
    cuts
}

/// The pattern with its sides exchanged, and without its broadcasts.
fn invert(pattern: &Pattern) -> Pattern {
    let mut inverse = pattern.clone();
    (inverse.tensor, inverse.variable) = (pattern.variable_bounds().0, pattern.tensor);
    inverse.dims.retain(|dim| dim.variable != 0);
    for dim in &mut inverse.dims {
        // Strides on the `tensor` side must be positive.
        (dim.tensor, dim.variable) = (dim.variable.abs(), dim.tensor * dim.variable.signum());
        inverse.variable -= (dim.extent - 1) * dim.variable.min(0);
    }
    inverse
}

/// The blocks that are level with the pattern's elements along the mapping's first axis.
fn blocks_near(mapping: &Mapping, pattern: &Pattern) -> Range<u32> {
    let level = mapping.axes.iter().skip(1).map(|axis| axis.parts as u32).product::<u32>();
    let (first, last) = pattern.variable_bounds();
    let [first, last] = [first, last].map(|index| mapping.locate(index as usize).0 / level);
    first * level..(last + 1) * level
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// Any grid, seen through a reshape, a stepped slice, a transposition and a broadcast.
    fn layouts() -> impl Strategy<Value = Vec<Layout>> {
        let axes = prop::collection::vec((1..40usize, 1..5usize), 1..=3);
        let steps = prop::array::uniform2(prop::sample::select(&[1i64, 1, 1, -1, 2, -3]));
        (axes, steps, any::<[bool; 2]>(), 1..3usize, 0..4).prop_map(
            |(axes, steps, [is_reshaped, is_turned], repeats, log_size)| {
                let (elements, size) =
                    (axes.iter().map(|axis| axis.0).product(), 1usize << log_size);
                let rows = axes[if is_reshaped { axes.len() - 1 } else { 0 }].0;
                let (mapping, whole) = (Mapping::grid(axes), [rows, elements / rows]);
                let spans = [0, 1].map(|axis| Span {
                    start: if steps[axis] < 0 { whole[axis] - 1 } else { 0 },
                    len: whole[axis].div_ceil(steps[axis].unsigned_abs() as usize),
                    step: steps[axis],
                });
                let order = if is_turned { [1, 0] } else { [0, 1] };
                let (sliced, turned) = (spans.map(|span| span.len), order.map(|at| spans[at].len));
                let views: [(_, &[usize], &[usize]); 3] = [
                    (RegionMap::Slice(spans[..].into()), &whole, &sliced),
                    (RegionMap::Transpose(order[..].into()), &sliced, &turned),
                    (RegionMap::Broadcast, &turned, &[repeats, turned[0], turned[1]]),
                ];
                let mut patterns = vec![Pattern::identity(elements)];
                for (map, input, output) in views {
                    let moved = patterns.iter().filter_map(|at| map.forward(at, input, output, 0));
                    patterns = moved.flatten().collect();
                }
                let block_bytes = usize::next_multiple_of(mapping.largest_block() * size, 8);
                let layout =
                    |pattern| Layout { mapping: mapping.clone(), pattern, size, block_bytes };
                patterns.into_iter().map(layout).collect()
            },
        )
    }

    proptest! {
        #[test]
        fn each_element_moves_to_and_from_where_its_mapping_says(layouts in layouts()) {
            for layout in layouts {
                let Layout { ref mapping, ref pattern, size, block_bytes } = layout;
                let noise = |at: usize| (at.wrapping_mul(0x9E37_79B9) >> 16) as u8;
                let blocks: Vec<_> = (0..mapping.tiles() as usize * block_bytes).map(noise).collect();
                let mut tensor = vec![0; 2 * mapping.elements() * size];
                let mut scattered = vec![0; blocks.len()];
                let (mut expected, mut kept) = (tensor.clone(), scattered.clone());
                pattern.for_each(|element, index| {
                    let (block, offset) = mapping.locate(index);
                    let at = block as usize * block_bytes + offset * size;
                    expected[element * size..][..size].copy_from_slice(&blocks[at..][..size]);
                    kept[at..][..size].copy_from_slice(&blocks[at..][..size]);
                });
                let routes = Routes::default();
                routes.gather(layout.clone(), &blocks, &mut tensor);
                routes.scatter(layout.clone(), &tensor, &mut scattered);
                prop_assert!(tensor == expected && scattered == kept, "{mapping} {pattern:?}");
            }
        }
    }
}

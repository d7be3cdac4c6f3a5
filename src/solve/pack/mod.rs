//! Gives addresses to blocks that each cover some tiles for some time.
//!
//! ```text
//! address
//!   ^   [ c ][  d  ]          Blocks on different tiles share a shelf. Shelves that are
//!   |   [ b ]   [ e ]         live at different times share addresses. What is always
//!   |   [     a     ]         live lies at the bottom.
//!   +--------------> tile
//! ```

mod intervals;
mod row;
mod shelves;

use std::collections::BTreeSet;

use smallvec::SmallVec;

pub(crate) use shelves::size_class;

/// Inclusive ranges of positions, in ascending order.
pub(crate) type Lifetime = SmallVec<[(u32, u32); 2]>;

/// `bytes` on each of `tiles` tiles from `first_tile`, wrapping around at the last tile.
#[derive(Clone, Debug)]
pub(crate) struct Item {
    pub first_tile: u32,
    pub tiles: u32,
    pub bytes: u64,
    /// With no ranges, it is always live.
    pub live: Lifetime,
}

/// Where the items lie.
#[derive(Debug)]
pub(crate) struct Packing {
    /// Each item's offset before it wraps, and after.
    pub offsets: Vec<[u64; 2]>,
    /// The end of what is always live.
    floor: u64,
    /// The other shelves' (position, is taken, offset, end) changes, the earliest last.
    changes: Vec<(u32, bool, u64, u64)>,
    taken: BTreeSet<(u64, u64)>,
}

/// Packs `items` on `tiles` tiles, from address 0.
pub(crate) fn pack(items: &[Item], tiles: u32) -> Packing {
    let mut offsets = vec![[0; 2]; items.len()];
    let floor = shelves::stack_residents(items, tiles, &mut offsets);
    let (shelves, members) = shelves::group_transients(items, tiles);
    let starts = intervals::place(&shelves);
    for (item, shelf) in members {
        offsets[item as usize] = [floor + starts[shelf as usize]; 2];
    }
    let mut changes = Vec::with_capacity(2 * shelves.len());
    for (shelf, start) in shelves.iter().zip(starts) {
        let (start, end) = (floor + start, floor + start + shelf.bytes);
        changes.extend(
            shelf.live.iter().flat_map(|&(first, last)| {
                [(first, true, start, end), (last + 1, false, start, end)]
            }),
        );
    }
    changes.sort_unstable_by(|left, right| right.cmp(left));
    Packing { offsets, floor, changes, taken: BTreeSet::new() }
}

impl Packing {
    /// Finds room at `position` on every tile, as (offset, bytes): the lowest gap that holds
    /// `wanted` below `limit`, else the largest gap if it holds `least`, else `least` at the top.
    /// Positions must not fall from one call to the next.
    pub(crate) fn gap(&mut self, position: u32, wanted: u64, least: u64, limit: u64) -> (u64, u64) {
        const GAPS_TRIED: usize = 64;
        while let Some((_, is_taken, start, end)) =
            self.changes.pop_if(|change| change.0 <= position)
        {
            match is_taken {
                true => self.taken.insert((start, end)),
                false => self.taken.remove(&(start, end)),
            };
        }
        let top = self.taken.last().map_or(self.floor, |taken| taken.1);
        let mut below = self.floor;
        let holes = self.taken.iter().take(GAPS_TRIED).map(|&(start, end)| {
            let hole = (below, start - below);
            below = end;
            hole
        });
        let mut best = (top, 0);
        for (offset, bytes) in holes.chain([(top, limit.saturating_sub(top))]) {
            if bytes >= wanted {
                return (offset, wanted);
            }
            best = if bytes > best.1 { (offset, bytes) } else { best };
        }
        if best.1 >= least { best } else { (top, least) }
    }
}

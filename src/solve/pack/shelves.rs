//! Puts items that cover different tiles side by side, on shelves as wide as the tile set.

use std::{cmp::Reverse, ops::Range};

use rustc_hash::FxHashMap;

use super::row::Row;
use super::{Item, Lifetime};

/// How many shelves an item tries before it opens a new one. This keeps packing linear.
const SHELVES_TRIED: usize = 24;

/// Items of one class are within a quarter of each other's height, so they waste little together.
pub(crate) fn size_class(bytes: u64) -> u32 {
    let octave = bytes.max(4).ilog2();
    4 * octave + (bytes >> (octave - 2)) as u32 % 4
}

/// A band of addresses on every tile.
pub(super) struct Shelf {
    pub bytes: u64,
    pub live: Lifetime,
}

/// The tiles of an item before it wraps, and after if it does.
fn arcs(item: &Item, tiles: u32) -> impl Iterator<Item = Range<u32>> + Clone {
    let end = item.first_tile + item.tiles;
    let arcs = [item.first_tile..end.min(tiles), 0..end.saturating_sub(tiles)];
    arcs.into_iter().filter(|arc| !arc.is_empty())
}

/// Stacks the items that are always live, tallest class first, and returns the top.
pub(super) fn stack_residents(items: &[Item], tiles: u32, offsets: &mut [[u64; 2]]) -> u64 {
    let mut order: Vec<u32> =
        (0..items.len() as u32).filter(|&at| items[at as usize].live.is_empty()).collect();
    order.sort_by_key(|&at| Reverse(size_class(items[at as usize].bytes)));
    let mut heights: Vec<u64> = Vec::new();
    // The newest shelves that have room, each with how many tiles it has left.
    let mut open: Vec<(usize, Row, u32)> = Vec::new();
    for &at in &order {
        let item = &items[at as usize];
        for (side, arc) in arcs(item, tiles).enumerate() {
            let width = arc.end - arc.start;
            let found =
                open.iter().position(|(_, row, left)| *left >= width && row.is_free(&arc, 0));
            let found = found.unwrap_or_else(|| {
                if open.len() == SHELVES_TRIED {
                    open.remove(0);
                }
                open.push((heights.len(), Row::default(), tiles));
                heights.push(0);
                open.len() - 1
            });
            let (shelf, row, left) = &mut open[found];
            row.take(&arc, u32::MAX);
            *left -= width;
            heights[*shelf] = heights[*shelf].max(item.bytes);
            offsets[at as usize][side] = *shelf as u64;
            if *left == 0 {
                open.remove(found);
            }
        }
    }
    let mut top = 0u64;
    for height in &mut heights {
        top += std::mem::replace(height, top);
    }
    for &at in &order {
        offsets[at as usize] = offsets[at as usize].map(|shelf| heights[shelf as usize]);
    }
    top
}

/// Groups the other items into shelves, and returns those with each (item, shelf) pair.
pub(super) fn group_transients(items: &[Item], tiles: u32) -> (Vec<Shelf>, Vec<(u32, u32)>) {
    let mut order: Vec<u32> =
        (0..items.len() as u32).filter(|&at| !items[at as usize].live.is_empty()).collect();
    order.sort_by_key(|&at| items[at as usize].live[0].0);
    let mut shelves: Vec<Shelf> = Vec::with_capacity(order.len());
    // For each class, the newest shelves on which something is still live. Items that wait for
    // the next cycle keep to themselves, or their shelves would never close.
    let mut open: FxHashMap<(u32, usize), Vec<(u32, Row)>> = FxHashMap::default();
    let last_of = |live: &Lifetime| live.last().map_or(0, |range| range.1);
    let place = |at: u32| {
        let item = &items[at as usize];
        let (new, now, arcs) = (shelves.len() as u32, item.live[0].0, arcs(item, tiles));
        if 2 * item.tiles <= tiles {
            let open = open.entry((size_class(item.bytes), item.live.len())).or_default();
            open.retain(|&(id, _)| last_of(&shelves[id as usize].live) >= now);
            let found =
                open.iter().position(|(_, row)| arcs.clone().all(|arc| row.is_free(&arc, now)));
            let found = found.unwrap_or_else(|| {
                if open.len() == SHELVES_TRIED / 4 {
                    open.remove(0);
                }
                open.push((new, Row::default()));
                open.len() - 1
            });
            let (id, row) = &mut open[found];
            arcs.for_each(|arc| row.take(&arc, last_of(&item.live)));
            if let Some(shelf) = shelves.get_mut(*id as usize) {
                shelf.bytes = shelf.bytes.max(item.bytes);
                join(&mut shelf.live, &item.live);
                return (at, *id);
            }
        }
        shelves.push(Shelf { bytes: item.bytes, live: item.live.clone() });
        (at, new)
    };
    let members = order.into_iter().map(place).collect();
    (shelves, members)
}

fn join(live: &mut Lifetime, more: &Lifetime) {
    live.extend_from_slice(more);
    live.sort_unstable();
    live.dedup_by(|later, earlier| {
        let touches = later.0 <= earlier.1 + 1;
        if touches {
            earlier.1 = earlier.1.max(later.1);
        }
        touches
    });
}

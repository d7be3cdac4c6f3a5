//! Gives addresses to shelves, so that no two that are live at once overlap.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::shelves::Shelf;
use crate::solve::Lists;

/// Placing by size visits every pair that is live at once, so it is used only up to this many.
fn pair_budget(shelves: usize) -> usize {
    50_000 + 24 * shelves
}

/// Each shelf's offset.
pub(super) fn place(shelves: &[Shelf]) -> Vec<u64> {
    match conflicts(shelves) {
        Some(pairs) => largest_first(shelves, &pairs),
        None => earliest_first(shelves),
    }
}

/// The pairs that are live at once, unless there are too many.
fn conflicts(shelves: &[Shelf]) -> Option<Vec<(u32, u32)>> {
    let mut ranges: Vec<(u32, u32, u32)> = Vec::with_capacity(shelves.len());
    for (id, shelf) in shelves.iter().enumerate() {
        ranges.extend(shelf.live.iter().map(|&(first, last)| (first, last, id as u32)));
    }
    ranges.sort_by_key(|range| range.0);
    let mut pairs = Vec::new();
    for (at, &(_, last, id)) in ranges.iter().enumerate() {
        pairs.extend(
            ranges[at + 1..].iter().take_while(|later| later.0 <= last).map(|later| (id, later.2)),
        );
        if pairs.len() > pair_budget(shelves.len()) {
            return None;
        }
    }
    Some(pairs)
}

/// The largest shelves choose first, each taking the lowest gap that holds it.
fn largest_first(shelves: &[Shelf], pairs: &[(u32, u32)]) -> Vec<u64> {
    let rank = |id: u32| (Reverse(shelves[id as usize].bytes), id);
    let later_first = |&(one, other): &(u32, u32)| {
        if rank(one) > rank(other) { (one, other) } else { (other, one) }
    };
    let placed_before = Lists::group(shelves.len(), pairs.iter().map(later_first));
    let mut order: Vec<u32> = (0..shelves.len() as u32).collect();
    order.sort_unstable_by_key(|&id| rank(id));
    let mut offsets = vec![0; shelves.len()];
    let mut taken: Vec<(u64, u64)> = Vec::new();
    for id in order {
        taken.clear();
        let extent = |&other: &u32| {
            (offsets[other as usize], offsets[other as usize] + shelves[other as usize].bytes)
        };
        taken.extend(placed_before[id].iter().map(extent));
        taken.sort_unstable();
        let mut offset = 0;
        for &(start, end) in &taken {
            if start >= offset + shelves[id as usize].bytes {
                break;
            }
            offset = offset.max(end);
        }
        offsets[id as usize] = offset;
    }
    offsets
}

/// Each shelf takes the smallest free gap that holds it, from its first position to its last.
fn earliest_first(shelves: &[Shelf]) -> Vec<u64> {
    let mut events = Vec::with_capacity(2 * shelves.len());
    for (id, Shelf { live, .. }) in shelves.iter().enumerate() {
        let (first, last) = (live[0].0, live[live.len() - 1].1);
        // Of those born together the longest-lived goes lowest, so the space above frees in one piece.
        events.extend([(first, true, Reverse(last), id), (last + 1, false, Reverse(0), id)]);
    }
    events.sort_unstable();
    let mut offsets = vec![0; shelves.len()];
    let mut free = FreeSpace::default();
    free.give(0, u64::MAX);
    for (_, is_born, _, id) in events {
        match is_born {
            true => offsets[id] = free.take(shelves[id].bytes),
            false => free.give(offsets[id], offsets[id] + shelves[id].bytes),
        }
    }
    offsets
}

#[derive(Default)]
struct FreeSpace {
    ends: BTreeMap<u64, u64>,
    by_size: BTreeSet<(u64, u64)>,
}

impl FreeSpace {
    fn take(&mut self, bytes: u64) -> u64 {
        let &(size, start) =
            self.by_size.range((bytes, 0)..).next().expect("the top gap has no end");
        self.remove(start);
        if size > bytes {
            self.give(start + bytes, start + size);
        }
        start
    }

    fn give(&mut self, mut start: u64, end: u64) {
        if let Some((&below, _)) =
            self.ends.range(..start).next_back().filter(|gap| *gap.1 == start)
        {
            self.remove(below);
            start = below;
        }
        let end = self.remove(end).unwrap_or(end);
        self.ends.insert(start, end);
        self.by_size.insert((end - start, start));
    }

    fn remove(&mut self, start: u64) -> Option<u64> {
        let end = self.ends.remove(&start)?;
        self.by_size.remove(&(end - start, start));
        Some(end)
    }
}

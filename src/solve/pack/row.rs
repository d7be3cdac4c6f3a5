//! Which tiles of one shelf are taken, and until when.

use std::ops::Range;

use smallvec::SmallVec;

#[derive(Clone, Copy)]
struct Claim {
    start: u32,
    end: u32,
    /// The last position at which it holds.
    until: u32,
}

/// Claims on tiles, which never overlap, in order. A claim that has ended stays until its tiles
/// are wanted.
#[derive(Default)]
pub(super) struct Row(SmallVec<[Claim; 2]>);

impl Row {
    /// Whether nothing holds any of `tiles` at position `now` or later.
    pub(super) fn is_free(&self, tiles: &Range<u32>, now: u32) -> bool {
        self.0[self.touching(tiles)].iter().all(|claim| claim.until < now)
    }

    /// Takes `tiles`, which are free, up to position `until`.
    pub(super) fn take(&mut self, tiles: &Range<u32>, until: u32) {
        let ended = self.touching(tiles);
        let claim = Claim { start: tiles.start, end: tiles.end, until };
        if ended.is_empty() {
            return self.0.insert(ended.start, claim);
        }
        self.0[ended.start] = claim;
        self.0.drain(ended.start + 1..ended.end);
    }

    fn touching(&self, tiles: &Range<u32>) -> Range<usize> {
        let first = self.0.partition_point(|claim| claim.end <= tiles.start);
        first..first + self.0[first..].partition_point(|claim| claim.start < tiles.end)
    }
}

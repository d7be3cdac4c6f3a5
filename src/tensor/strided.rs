//! Copying elements between two strided arrangements.

use std::cmp::Reverse;

use bytemuck::{cast, pod_read_unaligned};
use smallvec::SmallVec;
use wide::f32x4;

use super::threads::share;

/// A transposition moves strips of this many elements, so that their cache lines are used in full.
const STRIP: usize = 64;
/// The words of 4 bytes in a cache line.
const LINE: usize = 16;
/// The longest stride of a transposition in vector registers.
const FAR: i64 = u32::MAX as i64;

/// One loop of a strided copy. Strides count elements.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Loop {
    pub extent: usize,
    pub to: i64,
    pub from: i64,
}

impl Loop {
    /// The loop of the copy back.
    pub(crate) fn reversed(self) -> Self {
        Self { to: self.from, from: self.to, ..self }
    }
}

/// A side of a copy: its bytes, and the element at which the loops start.
type Target<'a> = (&'a mut [u8], i64);
type Source<'a> = (&'a [u8], i64);

/// Copies elements of `size` bytes along nested `loops`. The outermost is shared among threads, if
/// its turns write to separate stretches.
pub(crate) fn copy(
    size: usize,
    (to, at): Target<'_>,
    (from, src): Source<'_>,
    loops: impl IntoIterator<Item = Loop>,
) {
    let loops = merged(loops);
    let reach = |loops: &[Loop]| loops.iter().map(|by| (by.extent as i64 - 1) * by.to).sum::<i64>();
    match &loops[..] {
        _ if loops.iter().any(|by| by.extent == 0) => {}
        [outer, inner @ ..] if loops.iter().all(|by| by.to > 0) && reach(inner) < outer.to => {
            let (grain, work) =
                (outer.to as usize * size, loops.iter().fold(size, |n, by| n * by.extent));
            let to = &mut to[at as usize * size..(at + reach(&loops) + 1) as usize * size];
            share(to, grain, work, |start, to| {
                let own = Loop { extent: to.len().div_ceil(grain), ..*outer };
                let src = src + (start / grain) as i64 * outer.from;
                Nest::new(inner.iter().copied().chain([own])).copy(size, (to, 0), (from, src));
            });
        }
        _ => Nest::new(loops).copy(size, (to, at), (from, src)),
    }
}

/// The fewest loops that do the same, with the one that writes most densely last.
fn merged(loops: impl IntoIterator<Item = Loop>) -> SmallVec<[Loop; 8]> {
    let mut loops: SmallVec<[Loop; 8]> = loops.into_iter().filter(|by| by.extent != 1).collect();
    loops.sort_by_key(|by| Reverse(by.to.abs()));
    loops.dedup_by(|inner, outer| {
        let length = inner.extent as i64;
        let merges = outer.to == inner.to * length && outer.from == inner.from * length;
        if merges {
            *outer = Loop { extent: outer.extent * inner.extent, ..*inner };
        }
        merges
    });
    loops
}

/// The loops of a copy in their fastest order, to be run many times. There are at least two.
pub(crate) struct Nest(SmallVec<[Loop; 8]>);

impl Nest {
    pub(crate) fn new(loops: impl IntoIterator<Item = Loop>) -> Self {
        let mut loops = merged(loops);
        // The loop that reads most densely goes next to the one that writes most densely.
        if let [outer @ .., inner] = &mut loops[..]
            && inner.from.abs() > 1
            && let Some(densest) = (0..outer.len()).min_by_key(|&by| outer[by].from.abs())
        {
            outer[densest..].rotate_left(1);
        }
        while loops.len() < 2 {
            loops.insert(0, Loop { extent: 1, to: 0, from: 0 });
        }
        Self(loops)
    }

    /// Copies elements of `size` bytes, on this thread.
    pub(crate) fn copy(&self, size: usize, to: Target<'_>, from: Source<'_>) {
        match size {
            1 => copy_nest::<1>(to, from, &self.0),
            2 => copy_nest::<2>(to, from, &self.0),
            4 => copy_nest::<4>(to, from, &self.0),
            _ => copy_nest::<8>(to, from, &self.0),
        }
    }
}

fn copy_nest<const N: usize>((to, at): Target<'_>, (from, src): Source<'_>, nest: &[Loop]) {
    let &[rows, cols] = nest else {
        let Loop { extent, to: by, from: step } = nest[0];
        return (0..extent as i64).for_each(|turn| {
            copy_nest::<N>((to, at + turn * by), (from, src + turn * step), &nest[1..])
        });
    };
    let (to, from) = (to.as_chunks_mut().0, from.as_chunks().0);
    let plane = Plane::<N> { to, at, from, src, rows, cols };
    match (cols.to, cols.from, cols.extent) {
        (1, 1, 2..4) => plane.copy_short_rows::<2>(),
        (1, 1, 4..8) => plane.copy_short_rows::<4>(),
        (1, 1, 8..16) => plane.copy_short_rows::<8>(),
        (1, 1, 16..=32) => plane.copy_short_rows::<16>(),
        (1, 1, _) => plane.for_each_row(|to, from| to.copy_from_slice(&from[..to.len()])),
        (1, 0, _) => plane.for_each_row(|to, from| to.fill(from[0])),
        (1, 1..=FAR, 4..)
            if N == 4 && matches!(rows, Loop { extent: 4.., to: 1..=FAR, from: 1 }) =>
        {
            plane.transpose()
        }
        _ => plane.copy_singly(),
    }
}

/// The two innermost loops of a copy, on elements of `N` bytes.
struct Plane<'a, const N: usize> {
    to: &'a mut [[u8; N]],
    at: i64,
    from: &'a [[u8; N]],
    src: i64,
    rows: Loop,
    cols: Loop,
}

impl<const N: usize> Plane<'_, N> {
    /// Calls `copy` with each dense row, and the source from that row's start on.
    #[inline]
    fn for_each_row(self, copy: impl Fn(&mut [[u8; N]], &[[u8; N]])) {
        let Self { to, at, from, src, rows, cols } = self;
        for row in 0..rows.extent as i64 {
            let to = &mut to[(at + row * rows.to) as usize..][..cols.extent];
            copy(to, &from[(src + row * rows.from) as usize..]);
        }
    }

    /// Rows of `HALF` to twice as many elements: two moves that overlap cost less than a call.
    fn copy_short_rows<const HALF: usize>(self) {
        let last = self.cols.extent - HALF;
        self.for_each_row(|to, from| {
            let from = &from[..to.len()];
            to[..HALF].copy_from_slice(&from[..HALF]);
            to[last..][..HALF].copy_from_slice(&from[last..][..HALF]);
        });
    }

    /// Moves squares of 4 x 4 words through vector registers. Those at the edges overlap.
    fn transpose(self) {
        let Self { to, at, from, src, rows, cols } = self;
        let (to, from) = (&mut to[at as usize..], &from[src as usize..]);
        // Strides of 32 bits cannot overflow, which leaves one bounds check on each side of a square.
        let (by, step) = (rows.to as u32 as usize, cols.from as u32 as usize);
        for strip in (0..cols.extent).step_by(STRIP) {
            let length = STRIP.min(cols.extent - strip);
            // Touching the first cache lines in a tight loop lets their misses overlap.
            for col in (strip..strip + length).step_by((LINE / step).max(1)) {
                for row in (0..rows.extent.min(STRIP)).step_by(LINE) {
                    std::hint::black_box(from[col * step + row][0]);
                }
            }
            for row in (0..rows.extent.div_ceil(4)).map(|n| (4 * n).min(rows.extent - 4)) {
                for col in (0..length.div_ceil(4)).map(|n| (strip + 4 * n).min(cols.extent - 4)) {
                    let from = &from[col * step + row..][..3 * step + 4];
                    let to = &mut to[row * by + col..][..3 * by + 4];
                    let load = |at: usize| pod_read_unaligned(from[at..at + 4].as_flattened());
                    let square = [load(0), load(step), load(2 * step), load(3 * step)];
                    for (line, words) in f32x4::transpose(square).into_iter().enumerate() {
                        let to = to[line * by..line * by + 4].as_flattened_mut();
                        to.copy_from_slice(&cast::<_, [u8; 16]>(words));
                    }
                }
            }
        }
    }

    fn copy_singly(self) {
        let Self { to, at, from, src, rows, cols } = self;
        let (outer, inner) =
            if cols.extent < rows.extent.min(8) { (cols, rows) } else { (rows, cols) };
        for strip in (0..inner.extent as i64).step_by(STRIP) {
            let end = (strip + STRIP as i64).min(inner.extent as i64);
            for turn in 0..outer.extent as i64 {
                let (at, src) = (at + turn * outer.to, src + turn * outer.from);
                for index in strip..end {
                    to[(at + index * inner.to) as usize] =
                        from[(src + index * inner.from) as usize];
                }
            }
        }
    }
}

//! Copying elements between two strided arrangements.

use std::cmp::Reverse;

use smallvec::SmallVec;

use super::threads::share;

/// A transposition moves strips of this many elements, so that their cache lines are used in full.
const STRIP: usize = 32;

/// One loop of a strided copy. Strides count elements.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Loop {
    pub extent: usize,
    pub to: i64,
    pub from: i64,
}

/// Copies elements of `size` bytes along nested `loops`, starting at each side's given element.
pub(crate) fn copy(
    size: usize,
    (to, to_start): (&mut [u8], i64),
    (from, from_start): (&[u8], i64),
    loops: impl IntoIterator<Item = Loop>,
) {
    let mut loops: SmallVec<[Loop; 8]> =
        loops.into_iter().filter(|next| next.extent != 1).collect();
    loops.sort_by_key(|next| Reverse(next.to.abs()));
    let mut nest: SmallVec<[Loop; 8]> = SmallVec::new();
    for next in loops {
        let length = next.extent as i64;
        match nest.last_mut() {
            _ if next.extent == 0 => return,
            Some(outer) if outer.to == next.to * length && outer.from == next.from * length => {
                *outer = Loop { extent: outer.extent * next.extent, ..next };
            }
            _ => nest.push(next),
        }
    }
    let copy = match size {
        1 => copy_shared::<1>,
        2 => copy_shared::<2>,
        4 => copy_shared::<4>,
        _ => copy_shared::<8>,
    };
    copy(to, to_start, from, from_start, &nest);
}

/// Shares the outermost loop among threads, if its turns write to separate stretches.
fn copy_shared<const N: usize>(to: &mut [u8], at: i64, from: &[u8], src: i64, nest: &[Loop]) {
    let (to, from) = (to.as_chunks_mut::<N>().0, from.as_chunks().0);
    let reach = |nest: &[Loop]| nest.iter().map(|by| (by.extent as i64 - 1) * by.to).sum::<i64>();
    let run = |to: &mut [[u8; N]], at, src, nest: &mut [Loop]| {
        // The loop that reads most densely goes next to the one that writes most densely.
        if let [outer @ .., inner] = nest
            && inner.from.abs() > 1
            && let Some(densest) = (0..outer.len()).min_by_key(|&by| outer[by].from.abs())
        {
            outer[densest..].rotate_left(1);
        }
        copy_nest(to, at, from, src, nest);
    };
    let own = || SmallVec::<[Loop; 8]>::from_slice(nest);
    match nest {
        [outer, inner @ ..] if nest.iter().all(|by| by.to > 0) && reach(inner) < outer.to => {
            let (grain, work) = (outer.to as usize, nest.iter().fold(N, |n, by| n * by.extent));
            share(&mut to[at as usize..=(at + reach(nest)) as usize], grain, work, |start, to| {
                let mut nest = own();
                nest[0].extent = to.len().div_ceil(grain);
                run(to, 0, src + (start / grain) as i64 * outer.from, &mut nest);
            });
        }
        _ => run(to, at, src, &mut own()),
    }
}

fn copy_nest<const N: usize>(
    to: &mut [[u8; N]],
    at: i64,
    from: &[[u8; N]],
    src: i64,
    nest: &[Loop],
) {
    match *nest {
        [] => to[at as usize] = from[src as usize],
        [Loop { extent, to: 1, from: 1 }] => {
            to[at as usize..][..extent].copy_from_slice(&from[src as usize..][..extent]);
        }
        [Loop { extent, to: 1, from: 0 }] => to[at as usize..][..extent].fill(from[src as usize]),
        [outer, Loop { extent, to: 1, from: step @ 2.. }] => {
            for first in (0..extent as i64).step_by(STRIP) {
                let (length, step) = (STRIP.min(extent - first as usize), step as usize);
                for index in 0..outer.extent as i64 {
                    let to = &mut to[(at + index * outer.to + first) as usize..][..length];
                    let from = &from[(src + index * outer.from + first * step as i64) as usize..];
                    to.iter_mut().enumerate().for_each(|(at, to)| *to = from[at * step]);
                }
            }
        }
        [inner] => {
            for index in 0..inner.extent as i64 {
                to[(at + index * inner.to) as usize] = from[(src + index * inner.from) as usize];
            }
        }
        [outer, ..] => {
            for index in 0..outer.extent as i64 {
                copy_nest(to, at + index * outer.to, from, src + index * outer.from, &nest[1..]);
            }
        }
    }
}

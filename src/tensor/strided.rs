//! Copying elements between two strided arrangements.

use smallvec::SmallVec;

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
    let mut nest: SmallVec<[Loop; 8]> = SmallVec::new();
    for next in loops.into_iter().filter(|next| next.extent != 1) {
        let length = next.extent as i64;
        match nest.last_mut() {
            _ if next.extent == 0 => return,
            Some(outer) if outer.to == next.to * length && outer.from == next.from * length => {
                *outer = Loop { extent: outer.extent * next.extent, ..next };
            }
            _ => nest.push(next),
        }
    }
    match size {
        1 => copy_nest::<1>(to.as_chunks_mut().0, to_start, from.as_chunks().0, from_start, &nest),
        2 => copy_nest::<2>(to.as_chunks_mut().0, to_start, from.as_chunks().0, from_start, &nest),
        4 => copy_nest::<4>(to.as_chunks_mut().0, to_start, from.as_chunks().0, from_start, &nest),
        _ => copy_nest::<8>(to.as_chunks_mut().0, to_start, from.as_chunks().0, from_start, &nest),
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

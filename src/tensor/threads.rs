//! Sharing the writing of a slice among threads, under the `threads` feature.

/// Calls `write(start, share)` on shares of `items` that cover it, cut at multiples of `grain`.
/// What it writes must not depend on the cuts. `work` is about how many bytes all of them move.
#[cfg_attr(not(feature = "threads"), expect(unused_variables))]
pub(crate) fn share<T: Send>(
    items: &mut [T],
    grain: usize,
    work: usize,
    write: impl Fn(usize, &mut [T]) + Sync,
) {
    #[cfg(feature = "threads")]
    if let threads @ 2.. = threads_for(work)
        && items.len() > grain
    {
        let length = items.len().div_ceil(grain).div_ceil(threads) * grain;
        let ((own, rest), write) = (items.split_at_mut(length), &write);
        return rayon::in_place_scope(|scope| {
            for (index, share) in (1..).zip(rest.chunks_mut(length)) {
                scope.spawn(move |_| write(index * length, share));
            }
            write(0, own);
        });
    }
    write(0, items);
}

#[cfg(feature = "threads")]
fn threads_for(work: usize) -> usize {
    /// Less work than this does not pay for waking a thread.
    const LEAST: usize = 256 << 10;
    /// A forked child inherits the pool without its threads, and would wait for them forever.
    static OWNER: std::sync::LazyLock<u32> = std::sync::LazyLock::new(std::process::id);
    match work / LEAST {
        shares @ 2.. if *OWNER == std::process::id() => shares.min(rayon::current_num_threads()),
        _ => 1,
    }
}

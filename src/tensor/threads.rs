//! Sharing work among threads, under the `threads` feature.

#[cfg(feature = "threads")]
thread_local! {
    /// A share is not shared again, since the other threads have their own.
    static IS_SHARING: std::cell::Cell<bool> = const { std::cell::Cell::new(false) };
}

/// Calls `write(start, share)` on shares of `items` that cover it, cut at multiples of `grain`.
/// What it writes must not depend on the cuts. `work` is about how many bytes all of them move.
pub(crate) fn share<T: Send>(
    items: &mut [T],
    grain: usize,
    work: usize,
    write: impl Fn(usize, &mut [T]) + Sync,
) {
    share_at(items, |at| at.next_multiple_of(grain), work, write);
}

/// As [`share`], where `next_cut` gives the first place, from a given one on, that may be cut.
pub(crate) fn share_at<T: Send>(
    mut items: &mut [T],
    next_cut: impl Fn(usize) -> usize,
    work: usize,
    write: impl Fn(usize, &mut [T]) + Sync,
) {
    let (length, threads) = (items.len(), threads_for(work));
    if threads == 1 {
        return write(0, items);
    }
    let shares = (1..=threads).filter_map(|thread| {
        let (start, end) = (length - items.len(), next_cut(length * thread / threads).min(length));
        Some((start, items.split_off_mut(..end - start).filter(|share| !share.is_empty())?))
    });
    for_each(shares, |(start, share)| write(start, share));
}

/// Calls `lead`, which shares out up to `work` bytes at a time, on one of the pool's threads.
/// From outside the pool it would compete with them for the cores.
#[cfg_attr(not(feature = "threads"), expect(unused_variables))]
pub(crate) fn enter<R: Send>(work: usize, lead: impl FnOnce() -> R + Send) -> R {
    #[cfg(feature = "threads")]
    if threads_for(work) > 1 {
        return rayon::scope(|_| lead());
    }
    lead()
}

/// Calls `work` on each share, side by side.
#[cfg(feature = "threads")]
pub(crate) fn for_each<T: Send>(shares: impl Iterator<Item = T>, work: impl Fn(T) + Sync) {
    use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

    /// Equal shares end at about the same time, and a thread that sleeps is slow to wake.
    const TURNS_BEFORE_SLEEP: usize = 256;
    let mut shares = shares.peekable();
    let Some(own) = shares.next() else { return };
    if shares.peek().is_none() {
        return work(own);
    }
    let work = |share| {
        let outer = IS_SHARING.replace(true);
        work(share);
        IS_SHARING.set(outer);
    };
    let running = AtomicUsize::new(0);
    rayon::in_place_scope(|scope| {
        for share in shares {
            running.fetch_add(1, Relaxed);
            scope.spawn(|_| {
                work(share);
                running.fetch_sub(1, Relaxed);
            });
        }
        work(own);
        let turns = (0..TURNS_BEFORE_SLEEP).take_while(|_| running.load(Relaxed) > 0);
        turns.for_each(|_| std::thread::yield_now());
    });
}

#[cfg(not(feature = "threads"))]
pub(crate) fn for_each<T>(shares: impl Iterator<Item = T>, work: impl Fn(T)) {
    shares.for_each(work);
}

/// How many threads are worth using to move `work` bytes.
#[cfg(feature = "threads")]
pub(crate) fn threads_for(work: usize) -> usize {
    /// Less work than this does not pay for waking a thread.
    const LEAST: usize = 128 << 10;
    /// A forked child inherits the pool without its threads, and would wait for them forever.
    static OWNER: std::sync::LazyLock<u32> = std::sync::LazyLock::new(std::process::id);
    match work / LEAST {
        shares @ 2.. if !IS_SHARING.get() && *OWNER == std::process::id() => {
            shares.min(rayon::current_num_threads())
        }
        _ => 1,
    }
}

#[cfg(not(feature = "threads"))]
pub(crate) fn threads_for(_work: usize) -> usize {
    1
}

//! Reusing the buffers of dropped tensors, which saves zeroing them and faulting their pages in.

use std::cell::RefCell;
use std::collections::VecDeque;

/// The allocator serves fewer words than this as fast.
const LEAST_WORDS: usize = 2 << 10;
const MOST_BUFFERS: usize = 64;
const MOST_WORDS: usize = 32 << 20;

thread_local! {
    static LENT: RefCell<Option<Spares>> = const { RefCell::new(None) };
}

/// Buffers that no tensor uses, the most recently dropped first.
#[derive(Default)]
pub(crate) struct Spares(VecDeque<Vec<u64>>);

impl Spares {
    /// Runs `work`, in which this thread's tensors take buffers from here and give them back.
    pub(crate) fn lend<R>(&mut self, work: impl FnOnce() -> R) -> R {
        struct Loan<'a>(&'a mut Spares, Option<Spares>);
        impl Drop for Loan<'_> {
            fn drop(&mut self) {
                *self.0 = LENT.replace(self.1.take()).unwrap_or_default();
            }
        }
        let outer = LENT.replace(Some(std::mem::take(self)));
        let _loan = Loan(self, outer);
        work()
    }
}

/// A spare buffer of at least `words`, with whatever it held.
pub(super) fn take(words: usize) -> Option<Vec<u64>> {
    with_lent(words, |spares| {
        let fits = |buffer: &Vec<u64>| (words..=words + words / 2).contains(&buffer.len());
        spares.remove(spares.iter().position(fits)?)
    })?
}

pub(super) fn give(buffer: Vec<u64>) {
    with_lent(buffer.len(), |spares| {
        spares.push_front(buffer);
        spares.truncate(MOST_BUFFERS);
        // The newest stays whatever its size, since the next step is likely to want as much.
        while spares.iter().skip(1).map(Vec::len).sum::<usize>() > MOST_WORDS {
            spares.pop_back();
        }
    });
}

fn with_lent<R>(words: usize, f: impl FnOnce(&mut VecDeque<Vec<u64>>) -> R) -> Option<R> {
    if words < LEAST_WORDS {
        return None;
    }
    LENT.try_with(|lent| lent.borrow_mut().as_mut().map(|spares| f(&mut spares.0))).ok()?
}

//! What each name of one scope means.
//!
//! In a very large graph, adding a name to one table would miss the cache every time. So names
//! gather in a small table, and move to the large one in batches, whose misses overlap.

use bytes::Bytes;
use foldhash::fast::RandomState;
use indexmap::IndexMap;

use crate::formats::onnx::bail;
use crate::formats::onnx::proto::text;
use crate::ir::TensorId;
use crate::{Error, Result};

const BATCH: usize = 1 << 13;

/// A function's omitted input has no tensor.
type Table = IndexMap<Bytes, Option<TensorId>, RandomState>;

#[derive(Default)]
pub(super) struct Names {
    recent: Table,
    settled: Table,
    /// A name that a batch turned out to define again.
    repeated: Option<Bytes>,
}

impl Names {
    pub(super) fn with_capacity(names: usize) -> Self {
        let table = |names| Table::with_capacity_and_hasher(names, RandomState::default());
        let settled = table(if names > BATCH { names } else { 0 });
        Self { recent: table(names.min(BATCH)), settled, repeated: None }
    }

    pub(super) fn get(&self, name: &[u8]) -> Option<Option<TensorId>> {
        self.recent.get(name).or_else(|| self.settled.get(name)).copied()
    }

    /// Only [`Self::check`] is sure to notice a name that is defined twice.
    pub(super) fn define(&mut self, name: Bytes, tensor: Option<TensorId>) -> Result<()> {
        if !name.is_ascii() && str::from_utf8(&name).is_err() {
            bail!("the name {name:?} is not UTF-8");
        }
        if self.recent.len() == BATCH {
            self.settle();
        }
        insert(&mut self.recent, name, tensor).map_or(Ok(()), |name| Err(defined_twice(name)))
    }

    pub(super) fn check(&mut self) -> Result<()> {
        if !self.settled.is_empty() {
            self.settle();
        }
        self.repeated.as_ref().map_or(Ok(()), |name| Err(defined_twice(name)))
    }

    fn settle(&mut self) {
        for (name, tensor) in self.recent.drain(..) {
            if let Some(name) = insert(&mut self.settled, name, tensor) {
                self.repeated.get_or_insert_with(|| name.clone());
            }
        }
    }
}

/// Gives the name back if it was there already.
fn insert(table: &mut Table, name: Bytes, tensor: Option<TensorId>) -> Option<&Bytes> {
    let (at, old) = table.insert_full(name, tensor);
    old.and(table.get_index(at)).map(|(name, _)| name)
}

fn defined_twice(name: &[u8]) -> Error {
    Error::Model(format!("{:?} is defined twice; rename one", text(name)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_from_an_earlier_batch_is_found_and_cannot_be_defined_again() {
        let mut names = Names::default();
        (0..2 * BATCH + 1).for_each(|at| names.define(at.to_string().into(), None).unwrap());
        assert_eq!((names.get(b"7"), names.get(b"x"), names.check()), (Some(None), None, Ok(())));
        let outcome = names.define("7".into(), None).and_then(|()| names.check());
        assert_eq!(outcome, Err(defined_twice(b"7")));
    }
}

//! Many short lists in two allocations.

use std::ops::Index;

/// A list of numbers for each index from 0.
#[derive(Clone, Debug)]
pub(crate) struct Lists {
    starts: Vec<u32>,
    items: Vec<u32>,
}

impl Default for Lists {
    fn default() -> Self {
        Self { starts: vec![0], items: Vec::new() }
    }
}

impl Lists {
    /// Groups (index, item) pairs by index, keeping their order.
    pub(crate) fn group(len: usize, pairs: impl Iterator<Item = (u32, u32)> + Clone) -> Self {
        let mut starts = vec![0; len + 2];
        pairs.clone().for_each(|(index, _)| starts[index as usize + 2] += 1);
        (2..starts.len()).for_each(|at| starts[at] += starts[at - 1]);
        let mut items = vec![0; starts[len + 1] as usize];
        pairs.for_each(|(index, item)| {
            let next = &mut starts[index as usize + 1];
            items[*next as usize] = item;
            *next += 1;
        });
        starts.pop();
        Self { starts, items }
    }

    /// Adds a list of the distinct numbers in `items`, in ascending order. It empties `items`.
    pub(crate) fn push_set(&mut self, items: &mut Vec<u32>) {
        items.sort_unstable();
        items.dedup();
        self.items.append(items);
        self.starts.push(self.items.len() as u32);
    }

    pub(crate) fn len(&self) -> usize {
        self.starts.len() - 1
    }

    /// Every (index, item) pair.
    pub(crate) fn pairs(&self) -> impl Iterator<Item = (u32, u32)> + Clone + '_ {
        (0..self.len() as u32).flat_map(|index| self[index].iter().map(move |&item| (index, item)))
    }

    /// For each item below `len`, the indices whose lists hold it.
    pub(crate) fn inverted(&self, len: usize) -> Self {
        Self::group(len, self.pairs().map(|(index, item)| (item, index)))
    }
}

impl Index<u32> for Lists {
    type Output = [u32];

    fn index(&self, index: u32) -> &[u32] {
        &self.items[self.starts[index as usize] as usize..self.starts[index as usize + 1] as usize]
    }
}

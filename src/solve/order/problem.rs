//! The tasks, indexed for the solvers, and the peak of an order of them.

use super::{Lists, Tasks};

/// Tasks with their edges in both directions. Bytes are signed, since they are mostly differences.
pub(crate) struct Problem {
    pub(super) tasks: Tasks,
    pub(super) successors: Lists,
    /// The tasks that read each buffer.
    pub(super) readers: Lists,
    /// The bytes that reading each buffer for the last time gives back.
    pub(super) released: Vec<i64>,
    /// The bytes that each task adds while it runs.
    pub(super) rise: Vec<i64>,
    /// The part of `rise` that stays when the task ends.
    pub(super) kept: Vec<i64>,
    /// The bytes live before the first task.
    pub(super) initial: i64,
    pub(super) given: Schedule,
}

/// A valid order and its peak.
#[derive(Clone, Default)]
pub(super) struct Schedule {
    pub order: Vec<u32>,
    pub peak: i64,
    /// The first position at which the peak is reached.
    pub summit: usize,
}

impl Problem {
    pub(crate) fn new(tasks: Tasks) -> Self {
        let count = tasks.scratch.len();
        let readers = tasks.reads.inverted(tasks.buffers.len());
        let mut rise: Vec<i64> = tasks.scratch.iter().map(|&bytes| bytes as i64).collect();
        let (mut kept, mut initial) = (vec![0; count], 0);
        let mut released = Vec::with_capacity(tasks.buffers.len());
        for (id, buffer) in (0..).zip(&tasks.buffers) {
            let bytes = buffer.bytes as i64;
            let stays = if buffer.outlives || !readers[id].is_empty() { bytes } else { 0 };
            match buffer.producer {
                Some(task) => {
                    rise[task as usize] += bytes;
                    kept[task as usize] += stays;
                }
                None => initial += stays,
            }
            released.push(if buffer.outlives { 0 } else { bytes });
        }
        let successors = tasks.predecessors.inverted(count);
        let given = Schedule::default();
        let mut problem = Self { tasks, successors, readers, released, rise, kept, initial, given };
        problem.given = problem.measure((0..count as u32).collect());
        problem
    }

    /// The peak of the order in which the tasks are numbered.
    pub(crate) fn given_peak(&self) -> u64 {
        self.given.peak as u64
    }

    pub(crate) fn len(&self) -> usize {
        self.rise.len()
    }

    /// The task that reads each buffer last in `order`, or `u32::MAX` if none reads it.
    pub(super) fn last_readers(&self, order: &[u32]) -> Vec<u32> {
        let mut last = vec![u32::MAX; self.released.len()];
        for &task in order {
            self.tasks.reads[task].iter().for_each(|&buffer| last[buffer as usize] = task);
        }
        last
    }

    /// By how much each task changes the live bytes.
    pub(super) fn nets(&self, last_readers: &[u32]) -> Vec<i64> {
        let mut nets = self.kept.clone();
        for (&task, bytes) in last_readers.iter().zip(&self.released) {
            if let Some(net) = nets.get_mut(task as usize) {
                *net -= bytes;
            }
        }
        nets
    }

    pub(super) fn measure(&self, order: Vec<u32>) -> Schedule {
        let nets = self.nets(&self.last_readers(&order));
        let (mut live, mut peak, mut summit) = (self.initial, 0, 0);
        for (at, &task) in order.iter().enumerate() {
            let during = live + self.rise[task as usize];
            if during > peak {
                (peak, summit) = (during, at);
            }
            live += nets[task as usize];
        }
        Schedule { order, peak, summit }
    }
}

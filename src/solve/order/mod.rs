//! Orders tasks for a low peak of live bytes.
//!
//! ```text
//!   a(8) -> b(1) \              a b c d e peaks at 10 bytes
//!                 e(1)          a c b d e peaks at 17
//!   c(8) -> d(1) /
//! ```

use std::{cmp::Reverse, collections::BinaryHeap};

use super::Lists;

/// Memory that lives from the task that makes it to the last task that reads it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Buffer {
    pub bytes: u64,
    /// With none, it is live from the start.
    pub producer: Option<u32>,
    /// Whether it stays live to the end.
    pub outlives: bool,
}

/// Tasks, numbered in a valid order.
#[derive(Clone, Debug, Default)]
pub(crate) struct Tasks {
    /// The tasks that each must follow. A buffer's readers follow its producer, perhaps through
    /// other tasks.
    pub predecessors: Lists,
    /// The buffers that each task reads.
    pub reads: Lists,
    /// The bytes that each task needs only while it runs.
    pub scratch: Vec<u64>,
    /// Among ready tasks, a higher priority runs first, whatever that costs.
    pub priority: Vec<f32>,
    pub buffers: Vec<Buffer>,
}

impl Tasks {
    /// The most bytes that are live at once in `order`.
    fn peak(&self, order: &[u32]) -> u64 {
        let mut position = vec![0; order.len()];
        order.iter().enumerate().for_each(|(at, &task)| position[task as usize] = at);
        let born = |buffer: &Buffer| buffer.producer.map_or(0, |task| position[task as usize]);
        let mut last: Vec<usize> = self.buffers.iter().map(born).collect();
        for (task, buffer) in self.reads.pairs() {
            last[buffer as usize] = last[buffer as usize].max(position[task as usize]);
        }
        let mut change = vec![0i64; order.len() + 1];
        for (buffer, last) in self.buffers.iter().zip(last) {
            change[born(buffer)] += buffer.bytes as i64;
            change[if buffer.outlives { order.len() } else { last + 1 }] -= buffer.bytes as i64;
        }
        let mut live = 0;
        let during = order.iter().zip(change).map(|(&task, change)| {
            live += change;
            live as u64 + self.scratch[task as usize]
        });
        during.max().unwrap_or(0)
    }
}

/// The better of the given order and one that runs each task's readers as soon as it can.
pub(crate) fn order(tasks: &Tasks) -> Vec<u32> {
    let count = tasks.scratch.len();
    let successors = tasks.predecessors.inverted(count);
    let mut waiting: Vec<usize> =
        (0..count as u32).map(|task| tasks.predecessors[task].len()).collect();
    let rank = |task: u32, step: usize| {
        ((f64::from(tasks.priority[task as usize]) * 1e6) as i64, step, Reverse(task))
    };
    let mut ready: BinaryHeap<_> = (0..count as u32)
        .filter(|&task| waiting[task as usize] == 0)
        .map(|task| rank(task, 0))
        .collect();
    let mut greedy = Vec::with_capacity(count);
    while let Some((_, _, Reverse(task))) = ready.pop() {
        greedy.push(task);
        for &next in &successors[task] {
            waiting[next as usize] -= 1;
            if waiting[next as usize] == 0 {
                ready.push(rank(next, greedy.len()));
            }
        }
    }
    let given: Vec<u32> = (0..count as u32).collect();
    let is_forced = tasks.priority.iter().any(|&priority| priority != 0.0);
    if is_forced || tasks.peak(&greedy) < tasks.peak(&given) { greedy } else { given }
}

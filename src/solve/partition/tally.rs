//! The bytes and cycles of a run of nodes in one order, as the run grows by a node at a time.

use super::Workload;

/// An order, and where each value lives in it.
pub(super) struct Line {
    pub order: Vec<u32>,
    /// The positions of each value's producer and last reader.
    spans: Vec<(u32, u32)>,
    /// What the node at each position makes.
    results: Vec<Results>,
    /// For each cut: the cycles of the nodes before it, and of the values that cross it.
    pub cycles_before: Vec<u64>,
    pub crossing: Vec<u64>,
    /// Each bound on a part from above, in ascending order, with how many nodes must be placed
    /// when that part ends.
    deadlines: Vec<(u32, u32)>,
}

#[derive(Clone, Copy, Default)]
struct Results {
    bytes: u64,
    /// Of the values that have a reader.
    kept_bytes: u64,
    link_cycles: u64,
}

impl Line {
    pub(super) fn new(workload: &Workload, order: Vec<u32>) -> Self {
        let mut positions = vec![0; order.len()];
        let mut spans = vec![(0, 0); workload.values.len()];
        for (at, &node) in (0..).zip(&order) {
            positions[node as usize] = at;
            workload.reads[node].iter().for_each(|&value| spans[value as usize].1 = at);
        }
        let mut results = vec![Results::default(); order.len()];
        let mut crossing = vec![0; order.len() + 1];
        for (value, (made, last_read)) in workload.values.iter().zip(&mut spans) {
            *made = positions[value.producer as usize];
            let results = &mut results[*made as usize];
            results.bytes = results.bytes.saturating_add(value.bytes);
            if last_read > made {
                results.kept_bytes = results.kept_bytes.saturating_add(value.bytes);
                results.link_cycles += value.link_cycles;
                crossing[*last_read as usize + 1] += value.link_cycles;
            }
        }
        let mut cycles_before = vec![0; order.len() + 1];
        for (at, &node) in order.iter().enumerate() {
            // Until now, the entry held what stops crossing there.
            crossing[at + 1] = crossing[at] + results[at].link_cycles - crossing[at + 1];
            cycles_before[at + 1] = cycles_before[at] + workload.nodes[node as usize].cycles;
        }
        let mut deadlines: Vec<(u32, u32)> = Vec::new();
        for (placed, &node) in (1..).zip(&order) {
            let last = *workload.nodes[node as usize].parts.end();
            while deadlines.pop_if(|(part, _)| *part >= last).is_some() {}
            deadlines.push((last, placed));
        }
        Self { order, spans, results, cycles_before, crossing, deadlines }
    }

    pub(super) fn len(&self) -> u32 {
        self.order.len() as u32
    }

    /// The earliest cut at which `part` may end.
    pub(super) fn earliest_end(&self, part: u32) -> u32 {
        let due = self.deadlines.partition_point(|&(last, _)| last <= part);
        self.deadlines[..due].last().map_or(0, |&(_, placed)| placed)
    }
}

/// The figures of the nodes from `start` to before `end`, as one part.
#[derive(Clone, Copy, Default)]
pub(super) struct Run {
    pub start: u32,
    pub end: u32,
    cycles: u64,
    pub received_cycles: u64,
    sent_cycles: u64,
    weight_bytes: u64,
    pub ring_bytes: u64,
    live_bytes: u64,
    peak_bytes: u64,
}

impl Run {
    pub(super) fn memory(&self) -> u64 {
        self.weight_bytes.saturating_add(self.ring_bytes).saturating_add(self.peak_bytes)
    }

    pub(super) fn load(&self) -> u64 {
        self.lasting_load() + self.sent_cycles
    }

    /// The share of the load that never falls as the run grows.
    pub(super) fn lasting_load(&self) -> u64 {
        self.cycles + self.received_cycles
    }
}

/// Grows one run at a time.
pub(super) struct Tally<'a> {
    pub workload: &'a Workload,
    /// The number of the newest run, and of the last that took in each value and weight.
    newest: u64,
    value_marks: Vec<u64>,
    weight_marks: Vec<u64>,
    pub steps: u64,
}

impl<'a> Tally<'a> {
    pub(super) fn new(workload: &'a Workload) -> Self {
        Self {
            workload,
            newest: 0,
            value_marks: vec![0; workload.values.len()],
            weight_marks: vec![0; workload.weights.len()],
            steps: 0,
        }
    }

    pub(super) fn begin(&mut self, start: u32) -> Run {
        self.newest += 1;
        Run { start, end: start, ..Run::default() }
    }

    /// Adds the next node. `parts_skipped` tells how many lie between a position and this run.
    ///
    /// A received value counts from the run's start until its last reader in any part. So a new
    /// one raises every earlier moment alike, and the peak needs no second look.
    #[inline]
    pub(super) fn grow(&mut self, run: &mut Run, line: &Line, parts_skipped: impl Fn(u32) -> u32) {
        let (workload, at) = (self.workload, run.end);
        let id = line.order[at as usize];
        let mut dying_bytes = 0u64;
        for &read in &workload.reads[id] {
            let (value, (made, last_read)) =
                (&workload.values[read as usize], line.spans[read as usize]);
            if made < run.start && self.value_marks[read as usize] != self.newest {
                self.value_marks[read as usize] = self.newest;
                run.received_cycles += value.link_cycles;
                run.live_bytes = run.live_bytes.saturating_add(value.bytes);
                run.peak_bytes = run.peak_bytes.saturating_add(value.bytes);
                if workload.is_pipelined {
                    let ring = value.bytes.saturating_mul(parts_skipped(made).into());
                    run.ring_bytes = run.ring_bytes.saturating_add(ring);
                }
            }
            if last_read == at {
                dying_bytes = dying_bytes.saturating_add(value.bytes);
                run.sent_cycles -= if made < run.start { 0 } else { value.link_cycles };
            }
        }
        for &weight in &workload.weight_reads[id] {
            if self.weight_marks[weight as usize] != self.newest {
                self.weight_marks[weight as usize] = self.newest;
                run.weight_bytes =
                    run.weight_bytes.saturating_add(workload.weights[weight as usize]);
            }
        }
        let (node, results) = (&workload.nodes[id as usize], line.results[at as usize]);
        let fresh = results.bytes.saturating_sub(if node.overwrites { dying_bytes } else { 0 });
        let busiest = run.live_bytes.saturating_add(fresh).saturating_add(node.scratch);
        run.peak_bytes = run.peak_bytes.max(busiest);
        run.live_bytes =
            run.live_bytes.saturating_sub(dying_bytes).saturating_add(results.kept_bytes);
        run.cycles += node.cycles;
        run.sent_cycles += results.link_cycles;
        run.end += 1;
        self.steps += 1 + workload.reads[id].len() as u64;
    }
}

//! Lower bounds on the peak: the fewest bytes that can be live while one task runs.

use super::Lists;
use super::problem::{Problem, Schedule};

const SOURCE: u32 = 0;
const SINK: u32 = 1;
const UNLIMITED: i64 = i64::MAX / 2;

/// What is live at the summit of a schedule.
pub(super) struct Cut {
    /// The bytes that are live there in every order.
    pub forced_bytes: i64,
    /// The number of buffers live there that another order might avoid.
    pub avoidable_buffers: u64,
    /// Each task's node in a flow network: the source if it must run before the summit's task, the
    /// sink if it cannot, and otherwise one of its own.
    nodes: Vec<u32>,
}

impl Cut {
    pub(super) fn at_summit(problem: &Problem, schedule: &Schedule) -> Self {
        let Problem { tasks, successors, readers, .. } = problem;
        let (before, after) = schedule.order.split_at(schedule.summit);
        let top = after[0];
        let mut nodes: Vec<u32> = (2..problem.len() as u32 + 2).collect();
        let mut is_pending = vec![false; problem.len()];
        nodes[top as usize] = SINK;
        for &task in after {
            is_pending[task as usize] = true;
            if nodes[task as usize] == SINK {
                successors[task].iter().for_each(|&next| nodes[next as usize] = SINK);
            }
        }
        for &task in before.iter().chain([&top]).rev() {
            if task == top || nodes[task as usize] == SOURCE {
                tasks.predecessors[task].iter().for_each(|&prior| nodes[prior as usize] = SOURCE);
            }
        }
        let mut cut =
            Self { forced_bytes: problem.rise[top as usize], avoidable_buffers: 0, nodes };
        for (id, buffer) in (0..).zip(&tasks.buffers) {
            let is_made = buffer.producer.is_none_or(|task| !is_pending[task as usize]);
            let is_awaited = || readers[id].iter().any(|&task| is_pending[task as usize]);
            if is_made && (buffer.outlives || is_awaited()) {
                match cut.ends(problem, id) {
                    (SOURCE, true) => cut.forced_bytes += buffer.bytes as i64,
                    _ => cut.avoidable_buffers += 1,
                }
            }
        }
        cut
    }

    /// The node that makes a buffer, and whether the sink needs it.
    fn ends(&self, problem: &Problem, id: u32) -> (u32, bool) {
        let buffer = problem.tasks.buffers[id as usize];
        let mut readers = problem.readers[id].iter();
        (
            buffer.producer.map_or(SOURCE, |task| self.nodes[task as usize]),
            buffer.outlives || readers.any(|&task| self.nodes[task as usize] == SINK),
        )
    }

    /// The minimum cut over all ways to split the remaining tasks. Any flow is below it, so the
    /// result is still a bound if `steps` run out.
    pub(super) fn least_bytes(&self, problem: &Problem, steps: u64) -> i64 {
        let node = |task: u32| self.nodes[task as usize];
        let mut network = Network { node_count: problem.len() as u32 + 2, ..Network::default() };
        for (task, before) in problem.tasks.predecessors.pairs() {
            network.connect(node(task), node(before), UNLIMITED);
        }
        for (id, buffer) in (0..).zip(&problem.tasks.buffers) {
            let bytes = buffer.bytes as i64;
            match self.ends(problem, id) {
                (SINK, _) | (SOURCE, true) => {}
                (maker, true) => network.connect(maker, SINK, bytes),
                (maker, false) => {
                    let fork = network.node_count;
                    network.node_count += 1;
                    network.connect(maker, fork, bytes);
                    for &reader in &problem.readers[id] {
                        network.connect(fork, node(reader), UNLIMITED);
                    }
                }
            }
        }
        self.forced_bytes + network.flow(steps)
    }
}

/// Arcs in pairs: flipping the lowest bit of an arc's number gives its reverse.
#[derive(Default)]
struct Network {
    node_count: u32,
    heads: Vec<u32>,
    room: Vec<i64>,
}

impl Network {
    fn connect(&mut self, from: u32, to: u32, capacity: i64) {
        if from != SINK && to != SOURCE {
            self.heads.extend([to, from]);
            self.room.extend([capacity, 0]);
        }
    }

    /// Dinic's algorithm, cut short after `budget` steps.
    fn flow(self, budget: u64) -> i64 {
        let Self { node_count, heads, mut room } = self;
        let tails = (0..heads.len()).map(|arc| (heads[arc ^ 1], arc as u32));
        let arcs = Lists::group(node_count as usize, tails);
        let (mut flow, mut steps) = (0, 0);
        while steps < budget {
            steps += u64::from(node_count) + heads.len() as u64;
            let distance = distances(&arcs, &heads, &room);
            if distance[SINK as usize] == u32::MAX {
                break;
            }
            let mut tried = vec![0; node_count as usize];
            let mut path: Vec<usize> = Vec::new();
            while steps < budget {
                steps += 1;
                let node = path.last().map_or(SOURCE, |&arc| heads[arc]);
                if node == SINK {
                    let amount = path.iter().map(|&arc| room[arc]).min().unwrap_or(0);
                    for arc in path.drain(..) {
                        room[arc] -= amount;
                        room[arc ^ 1] += amount;
                    }
                    flow += amount;
                } else if let Some(&arc) = arcs[node].get(tried[node as usize]) {
                    let arc = arc as usize;
                    if room[arc] > 0 && distance[heads[arc] as usize] == distance[node as usize] + 1
                    {
                        path.push(arc);
                    } else {
                        tried[node as usize] += 1;
                    }
                } else if let Some(arc) = path.pop() {
                    tried[heads[arc ^ 1] as usize] += 1;
                } else {
                    break;
                }
            }
        }
        flow
    }
}

/// How many arcs with room lead from the source to each node.
fn distances(arcs: &Lists, heads: &[u32], room: &[i64]) -> Vec<u32> {
    let mut distance = vec![u32::MAX; arcs.len()];
    distance[SOURCE as usize] = 0;
    let mut queue = std::collections::VecDeque::from([SOURCE]);
    while let Some(node) = queue.pop_front() {
        for &arc in &arcs[node] {
            let head = heads[arc as usize];
            if room[arc as usize] > 0 && distance[head as usize] == u32::MAX {
                distance[head as usize] = distance[node as usize] + 1;
                queue.push_back(head);
            }
        }
    }
    distance
}

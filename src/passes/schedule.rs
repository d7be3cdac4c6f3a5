//! Chooses one order, with a low peak of live variables and scratch on each IPU.
//!
//! The ops are cut into runs on one IPU and in one stage, and the solver orders each run. Views, loads and copies
//! then move to just before their first reader, and stores to just after their producer.

use std::{cmp::Reverse, collections::BTreeMap};

use cranelift_entity::{EntityRef, EntitySet, SecondaryMap};

use super::place::ipu_ranks;
use super::unwind::Unwound;
use crate::ir::{Graph, OpId, TensorId};
use crate::layout::VariableId;
use crate::ops::{Access, Accumulate, IpuCopy, Piece, ReduceScatter, Stash};
use crate::solve::Stop;
use crate::solve::order::{Budget, Buffer, Problem, Tasks, order};

/// Returns the least conclusive reason for which the solver stopped.
pub(super) fn run(graph: &mut Graph, unwound: &Unwound, effort: u32) -> Stop {
    let once = graph.phases().once;
    settle(graph, unwound, &once);
    let ipu = |op: OpId| graph[op].placed.ipu.unwrap_or(0);
    let edges = graph.order.iter().flat_map(|&op| {
        graph[op]
            .inputs
            .iter()
            .filter_map(|&input| graph.producer(input))
            .map(move |from| (ipu(from), ipu(op)))
    });
    let ranks = ipu_ranks(edges);
    let mut ops = graph.order.clone();
    let run_of = |op: OpId| match graph[op].placed.stage.filter(|_| !once.contains(op)) {
        Some(stage) if ends_cycle(graph, op, &once) => (false, stage, true, ipu(op)),
        Some(stage) => (false, stage, false, 0),
        None => {
            (once.contains(op), ranks.get(ipu(op) as usize).copied().unwrap_or(ipu(op)), false, 0)
        }
    };
    ops.sort_by_cached_key(|&op| run_of(op));

    let mut last_use: SecondaryMap<VariableId, u32> =
        SecondaryMap::with_capacity(unwound.layouts.variables.len());
    for (at, &op) in ops.iter().enumerate() {
        variables(unwound, &graph[op].inputs).for_each(|variable| last_use[variable] = at as u32);
    }
    let mut runs = Runs {
        graph,
        unwound,
        last_use,
        task_of: SecondaryMap::new(),
        buffer_of: SecondaryMap::new(),
        start: 0,
    };
    let mut runs: Vec<_> = ops
        .chunk_by_mut(|&left, &right| ipu(left) == ipu(right) && run_of(left) == run_of(right))
        .map(|ops| (runs.describe(ops), ops))
        .collect();
    // Only the highest run on an IPU matters, so the others need only get below it.
    runs.sort_by_key(|(run, _)| Reverse(run.problem.given_peak()));
    let budget = Budget { effort, tasks: runs.iter().map(|(run, _)| run.problem.len()).sum() };
    let mut peaks = BTreeMap::new();
    let mut stop = Stop::BoundMet;
    for (run, ops) in runs {
        let peak = peaks.entry(ipu(ops[0])).or_insert(0);
        let ordered = order(&run.problem, *peak, budget);
        *peak = ordered.peak.max(*peak);
        stop = stop.max(ordered.stop);
        run.arrange(&ordered.order, ops);
    }
    graph.order = ops;
    settle(graph, unwound, &once);
    stop
}

/// Whether `op` is a copy from one stage of a pipeline to another.
pub(super) fn ends_cycle(graph: &Graph, op: OpId, once: &EntitySet<OpId>) -> bool {
    graph[op].moves_as::<IpuCopy>() && graph[op].placed.stage.is_some() && !once.contains(op)
}

fn variables<'a>(
    unwound: &'a Unwound,
    tensors: &'a [TensorId],
) -> impl Iterator<Item = VariableId> + 'a {
    tensors.iter().flat_map(|&tensor| unwound.views[tensor].variables())
}

/// Consecutive ops on one IPU and in one stage.
struct Run {
    problem: Problem,
    /// Each op, with the task that it is or that it stays behind.
    members: Vec<(Option<u32>, OpId)>,
}

impl Run {
    fn arrange(mut self, order: &[u32], ops: &mut [OpId]) {
        let mut position = vec![0; order.len()];
        order.iter().enumerate().for_each(|(at, &task)| position[task as usize] = at);
        self.members.sort_by_key(|&(task, _)| task.map(|task| position[task as usize]));
        ops.iter_mut().zip(self.members).for_each(|(slot, (_, op))| *slot = op);
    }
}

/// Turns each run of ops into the solver's tasks.
struct Runs<'a> {
    graph: &'a Graph,
    unwound: &'a Unwound,
    last_use: SecondaryMap<VariableId, u32>,
    /// Each of these holds the start of the run that wrote it, and a number within that run.
    task_of: SecondaryMap<TensorId, Option<(u32, u32)>>,
    buffer_of: SecondaryMap<VariableId, Option<(u32, u32)>>,
    start: u32,
}

impl Runs<'_> {
    fn describe(&mut self, run: &[OpId]) -> Run {
        let (graph, unwound, start) = (self.graph, self.unwound, self.start);
        let end = start + run.len() as u32;
        let in_run =
            |entry: Option<(u32, u32)>| entry.filter(|entry| entry.0 == start).map(|entry| entry.1);
        let mut tasks = Tasks::default();
        // A view of one tensor is no task: it keeps its place behind whatever it views.
        let mut members: Vec<(Option<u32>, OpId)> = Vec::with_capacity(run.len());
        let (mut before, mut reads) = (Vec::new(), Vec::new());
        for &id in run {
            let (op, compute) = (&graph[id], unwound.computes[id].as_ref());
            let is_view = op.access == Access::View && compute.is_none();
            if is_view && op.inputs.len() == 1 {
                self.task_of[op.outputs[0]] = self.task_of[op.inputs[0]];
                members.push((in_run(self.task_of[op.inputs[0]]), id));
                continue;
            }
            let task = tasks.scratch.len() as u32;
            members.push((Some(task), id));
            before.extend(op.inputs.iter().filter_map(|&input| in_run(self.task_of[input])));
            let read = variables(unwound, &op.inputs).map(|variable| (variable, None));
            let written = variables(unwound, &op.outputs).map(|variable| (variable, Some(task)));
            for (variable, producer) in read.chain(written).filter(|_| !is_view) {
                let is_local = Some(unwound.layouts[variable].graph.ipu) == op.placed.ipu;
                if !is_local || unwound.is_resident.contains(variable) {
                    continue;
                }
                let buffer = in_run(self.buffer_of[variable]).unwrap_or_else(|| {
                    let outlives = self.last_use[variable] >= end;
                    tasks.buffers.push(Buffer {
                        bytes: unwound.layouts.bytes(variable),
                        producer,
                        outlives,
                    });
                    tasks.buffers.len() as u32 - 1
                });
                self.buffer_of[variable] = Some((start, buffer));
                // A variable with several writers counts from the first of them.
                let follows =
                    tasks.buffers[buffer as usize].producer.filter(|&first| first != task);
                if producer.is_none() || follows.is_some() {
                    reads.push(buffer);
                    before.extend(follows);
                }
            }
            op.outputs.iter().for_each(|&output| self.task_of[output] = Some((start, task)));
            tasks.predecessors.push_set(&mut before);
            tasks.reads.push_set(&mut reads);
            tasks.scratch.push(
                compute
                    .and_then(|compute| compute.scratch)
                    .map_or(0, |scratch| unwound.layouts.bytes(scratch)),
            );
            tasks.priority.push(op.hints.schedule_priority);
        }
        self.start = end;
        Run { problem: Problem::new(tasks), members }
    }
}

/// Moves each op that only makes data available to just before its first reader, and each op that
/// only takes data away to just after the last op that it waits for.
fn settle(graph: &mut Graph, unwound: &Unwound, once: &EntitySet<OpId>) {
    let is_eager = |op: OpId| {
        (graph[op].writes_off_tiles() && !graph[op].moves_as::<Piece>())
            || graph[op].moves_as::<ReduceScatter>()
            || graph[op].moves_as::<Stash>()
            || graph[op].moves_as::<Accumulate>()
    };
    let is_lazy = |op: OpId| match graph[op].access {
        Access::View => unwound.computes[op].is_none(),
        Access::Transfer => {
            !(is_eager(op) || graph[op].outputs.is_empty() || ends_cycle(graph, op, once))
        }
        _ => false,
    };
    let producers = |op: OpId| graph[op].inputs.iter().filter_map(|&input| graph.producer(input));
    let mut ready_at: Vec<Option<u32>> = vec![None; graph.ops.len()];
    let mut anchor = vec![u32::MAX; graph.ops.len()];
    for (at, &op) in graph.order.iter().enumerate() {
        let waits_for = || producers(op).filter_map(|producer| ready_at[producer.index()]).max();
        if is_lazy(op) {
            ready_at[op.index()] = waits_for();
        } else {
            anchor[op.index()] = is_eager(op).then(waits_for).flatten().unwrap_or(at as u32);
            ready_at[op.index()] = Some(anchor[op.index()]);
        }
    }
    // The IO tiles hold little, so what is on them also stands right before its reader.
    let mut tie = vec![0; graph.ops.len()];
    graph.order.iter().enumerate().for_each(|(at, op)| tie[op.index()] = at);
    for &op in graph.order.iter().rev() {
        for producer in producers(op).filter(|&producer| is_lazy(producer)) {
            let (reader, producer, is_io) =
                (op.index(), producer.index(), graph[producer].placed.is_on_io_tiles());
            if (anchor[reader], tie[reader]) < (anchor[producer], tie[producer]) {
                anchor[producer] = anchor[reader];
                tie[producer] = if is_io { tie[reader] } else { tie[producer] };
            }
        }
    }
    graph.order.sort_by_key(|op| (anchor[op.index()], tie[op.index()]));
}

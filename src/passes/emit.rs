//! Makes the steps, finds each variable's lifetime, and lets elementwise ops overwrite operands
//! that die with them.

use std::cmp::Reverse;

use cranelift_entity::{EntitySet, SecondaryMap};

use super::Options;
use super::schedule::ends_cycle;
use super::unwind::Unwound;
use crate::ir::{Graph, OpId, Phases, Stages};
use crate::layout::{Planner, VariableId, View};
use crate::ops::{Access, Accumulate, HostLoad, IpuCopy, RemoteStore, Stash, Update};
use crate::program::{Action, Category, Compute, Program, Step, Storage, Timing, emit_copy};
use crate::target::{TileSet, Work};

pub(super) fn run(
    graph: Graph,
    plans: Planner,
    unwound: Unwound,
    options: &Options,
    ipus: u32,
) -> Program {
    let Unwound { layouts, views, reasons, mut computes, mut pairs, .. } = unwound;
    let (storage, phases) = (SecondaryMap::with_capacity(layouts.variables.len()), graph.phases());
    let (device, batching, stages) =
        (options.device.clone(), options.batching, Stages::new(&graph, &phases));
    let mut program = Program {
        graph,
        device,
        batching,
        ipus,
        stages,
        layouts,
        plans,
        views,
        reasons,
        storage,
        steps: Vec::new(),
        peaks: Vec::new(),
        remote_bytes: Vec::new(),
        split_reason: Default::default(),
        advice: Vec::new(),
        stops: [None; 2],
    };
    let prefetched = prefetched_loads(&program, &phases);
    program.stages.0.iter_mut().for_each(|stage| stage.delay += u32::from(!prefetched.is_empty()));
    let graph = &program.graph;
    let delay = |op: OpId| {
        program.stages.delay(graph[op].placed.stage) - u32::from(prefetched.contains(op))
    };
    let step = |&op: &OpId| {
        let action = match computes[op].take() {
            Some(compute) => Action::Compute(compute),
            None if graph[op].access == Access::View => Action::View,
            None => emit_copy(graph[op].outputs.iter().filter_map(|output| pairs.remove(output))),
        };
        let is_once = phases.once.contains(op) || graph[op].moves_as::<Update>();
        let timing = if is_once { Timing::Once } else { Timing::Cycle { delay: delay(op) } };
        Step { op, timing, cycles: cycles(&program, op, &action), action }
    };
    // Later stages run first, so every buffer is read before the next micro-batch is written to it.
    let mut order = graph.order().to_vec();
    order.sort_by_cached_key(|&op| {
        let (is_once, is_update) = (phases.once.contains(op), graph[op].moves_as::<Update>());
        let delay = if is_once || is_update { 0 } else { delay(op) };
        (is_update, is_once, ends_cycle(graph, op, &phases.once), Reverse(delay))
    });
    program.steps = order.iter().map(step).collect();
    if tracing::enabled!(tracing::Level::TRACE) {
        trace_copies(&program);
    }
    find_lifetimes(&mut program);
    overwrite_dying_operands(&mut program);
    program.remote_bytes = remote_bytes(&program);
    program
}

/// One event for each copy between IPUs. Source i becomes destination i.
fn trace_copies(program: &Program) {
    let graph = &program.graph;
    let list = |tensors: &[crate::ir::TensorId]| {
        let located =
            tensors.iter().map(|&tensor| match program.views[tensor].variables().next() {
                Some(variable) => {
                    format!("{} on {}", graph.mention(tensor), program.layouts[variable].graph)
                }
                None => graph.mention(tensor),
            });
        format!("[{}]", located.collect::<Vec<_>>().join(", "))
    };
    for step in &program.steps {
        if let Some(bytes) = step.action.link_bytes() {
            let op = &graph[step.op];
            tracing::trace!(sources = %list(&op.inputs), destinations = %list(&op.outputs), bytes, "copy");
        }
    }
}

/// The host loads that run a cycle early, on the IO tiles, while the compute tiles work on the
/// micro-batch before. Together they take at most half of an IPU's IO tiles.
fn prefetched_loads(program: &Program, phases: &Phases) -> EntitySet<OpId> {
    let (graph, mut loads) = (&program.graph, EntitySet::new());
    if program.device.io_tiles() == 0 {
        return loads;
    }
    // A copy ends the cycle, by when the next load would have overwritten its source.
    let mut sent = EntitySet::new();
    let copies = graph.order().iter().map(|&op| &graph[op]).filter(|op| op.moves_as::<IpuCopy>());
    sent.extend(
        copies.flat_map(|op| &op.inputs).flat_map(|&source| program.views[source].variables()),
    );
    let mut room = vec![program.device.capacity(TileSet::Io) / 2; program.ipus as usize];
    for (id, op) in graph
        .order()
        .iter()
        .map(|&op| (op, &graph[op]))
        .filter(|(_, op)| op.placed.is_on_io_tiles() && op.placed.stage.is_some())
    {
        let is_whole = || {
            graph.producer(op.inputs[0]).is_none()
                && program.layouts.is_whole(&program.views[op.outputs[0]])
        };
        if op.moves_as::<HostLoad>()
            && is_whole()
            && program.views[op.outputs[0]].variables().all(|variable| !sent.contains(variable))
            && !phases.once.contains(id)
        {
            let room = &mut room[op.placed.ipu.unwrap_or(0) as usize];
            loads.extend(
                room.checked_sub(graph.type_of(op.outputs[0]).bytes())
                    .map(|left| *room = left)
                    .map(|()| id),
            );
        }
    }
    loads
}

/// Each IPU's off-chip weights, and the remote buffers of what it stores.
fn remote_bytes(program: &Program) -> Vec<u64> {
    let (graph, mut bytes) = (&program.graph, vec![0u64; program.ipus as usize]);
    if graph.tensors.values().all(|tensor| tensor.location.is_none()) {
        return bytes;
    }
    let slots = program.off_tile_slots();
    let weights = graph
        .weight_tensors()
        .into_iter()
        .map(|(tensor, _)| tensor)
        .filter(|&tensor| !graph.is_on_tiles(tensor));
    let stored = graph
        .order()
        .iter()
        .filter(|&&op| graph[op].moves_as::<RemoteStore>())
        .map(|&op| graph[op].outputs[0]);
    for tensor in weights.chain(stored) {
        let total = &mut bytes[graph.placement_of(tensor).ipu.unwrap_or(0) as usize];
        *total = total
            .saturating_add(graph.type_of(tensor).bytes().saturating_mul(slots[tensor].into()));
    }
    bytes
}

fn cycles(program: &Program, id: OpId, action: &Action) -> u64 {
    let (op, target) = (&program.graph[id], program.device.target());
    let tiles = program.device.tiles(op.placed.tile_set.unwrap_or_default()).count;
    match action {
        Action::View => 0,
        // A value that is already off chip only takes the weight's name.
        _ if op.moves_as::<Update>() && !program.graph.is_on_tiles(op.inputs[0]) => 0,
        Action::Copy(pairs) => {
            pairs.iter().map(|pair| target.cycles(Work::Link(pair.bytes()), tiles)).sum()
        }
        Action::Compute(Compute { plan, rearranged, .. }) => {
            let working = match plan {
                Some((plan, _)) => program.plans[*plan].cycles,
                None => target.cycles(op.operator.work(&program.graph.signature(id)), tiles),
            };
            working
                .saturating_add(
                    target.exchange_cycles(rearranged.iter().sum::<u64>().div_ceil(tiles.into())),
                )
                .min(1 << 40)
        }
    }
}

fn find_lifetimes(program: &mut Program) {
    let Program { graph, views, storage, steps, stages, .. } = program;
    let end = steps.len().saturating_sub(1) as u32;
    let cycle_end =
        steps.partition_point(|step| step.timing != Timing::Once).saturating_sub(1) as u32;
    // First each variable gets the lifetime that its first write gives it.
    for (at, step) in
        (0..).zip(steps.iter()).filter(|(_, step)| !matches!(step.action, Action::View))
    {
        let op = &graph[step.op];
        let (category, live) = match &step.action {
            Action::Copy(_) if op.placed.stage.is_some() && step.timing != Timing::Once => {
                (Category::CopyDestination, (at, cycle_end))
            }
            Action::Copy(_) => (Category::CopyDestination, (at, at)),
            // It fills while the cycle's other steps run, so none of them may share its memory.
            _ if step.is_prefetch(op, stages) => (Category::Activation, (0, cycle_end)),
            _ if op.moves_as::<Stash>() => (Category::Ring, (0, cycle_end)),
            _ if op.moves_as::<Accumulate>() => (Category::Sum, (0, cycle_end)),
            _ => (Category::Activation, (at, at)),
        };
        for &tensor in &op.outputs {
            for variable in views[tensor].variables() {
                storage[variable].get_or_insert(Storage::new(category, Some(tensor), live));
            }
        }
        if let Action::Compute(Compute { scratch: Some(scratch), .. }) = step.action {
            storage[scratch] = Some(Storage::new(Category::Scratch, None, (at, at)));
        }
    }
    // Then each use extends it. A use before the write is of the last cycle's value.
    for (at, step) in (0..).zip(steps.iter()) {
        let op = &graph[step.op];
        for &tensor in op.inputs.iter().chain(&op.outputs) {
            for variable in views[tensor].variables() {
                let live = &mut storage[variable]
                    .get_or_insert_with(|| Storage::new(Category::Weight, Some(tensor), (0, end)))
                    .live;
                if at < live[0].0 {
                    live.insert(0, (0, at));
                }
                let latest = live.partition_point(|range| range.0 <= at) - 1;
                live[latest].1 = live[latest].1.max(at);
            }
        }
    }
}

fn overwrite_dying_operands(program: &mut Program) {
    let mut merged: SecondaryMap<VariableId, Option<VariableId>> = SecondaryMap::new();
    for at in 0..program.steps.len() {
        if let Some((operand, output)) = overwritable(program, at, &merged)
            && let Some(result) = program.storage[output].take()
            && let Some(storage) = &mut program.storage[operand]
        {
            storage.live[0].1 = result.live[0].1;
            merged[output] = Some(operand);
        }
    }
    let rename = |view: &mut View| {
        view.pieces
            .iter_mut()
            .for_each(|piece| piece.variable = merged[piece.variable].unwrap_or(piece.variable))
    };
    program.views.values_mut().for_each(rename);
    for step in &mut program.steps {
        if let Action::Copy(pairs) = &mut step.action {
            pairs.iter_mut().for_each(|pair| rename(&mut pair.source));
        }
    }
}

/// The operand's variable and the output's, if step `at` can use the first for both: it dies
/// there, is whole and not resident, and is only read in the way that the output is written.
fn overwritable(
    program: &Program,
    at: usize,
    merged: &SecondaryMap<VariableId, Option<VariableId>>,
) -> Option<(VariableId, VariableId)> {
    let (op, layouts) = (&program.graph[program.steps[at].op], &program.layouts);
    if op.access != Access::Elementwise {
        return None;
    }
    let view = &program.views[op.outputs[0]];
    let &[output] = view.pieces.as_slice() else { return None };
    let current = |variable: VariableId| merged[variable].unwrap_or(variable);
    let pieces = op.inputs.iter().flat_map(|&input| &program.views[input].pieces);
    let can_serve = |&operand: &VariableId| {
        let dies_here = program.storage[operand].as_ref().is_some_and(|storage| {
            matches!(storage.category, Category::Activation | Category::CopyDestination)
                && storage.live.len() == 1
                && storage.live[0].1 == at as u32
        });
        let is_alike = layouts[operand].site == layouts[output.variable].site
            && layouts[operand].dtype.size() == layouts[output.variable].dtype.size();
        dies_here
            && is_alike
            && pieces
                .clone()
                .all(|piece| current(piece.variable) != operand || piece.pattern == output.pattern)
    };
    let operand = pieces.clone().map(|piece| current(piece.variable)).find(can_serve)?;
    layouts.is_whole(view).then_some((operand, output.variable))
}

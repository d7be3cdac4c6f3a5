//! Each op has one step that can do its work, and that step touches only its own tiles.

use cranelift_entity::SecondaryMap;

use super::fault;
use crate::ir::TensorId;
use crate::layout::VariableId;
use crate::ops::{Access, Accumulate, IoTileCopy, IpuCopy, RemoteLoad, Update};
use crate::program::{Action, Compute, Program, Step, Timing};
use crate::{Error, Result};

pub(super) fn check(program: &Program) -> Result<()> {
    let graph = &program.graph;
    let mut missing: SecondaryMap<_, i32> = SecondaryMap::new();
    graph.order().iter().for_each(|&op| missing[op] += 1);
    program.steps.iter().for_each(|step| missing[step.op] -= 1);
    if let Some((op, &count)) = missing.iter().find(|(_, count)| **count != 0) {
        let cause = if count > 0 { "has no step" } else { "has a step too many" };
        return Err(Error::Fault(format!("{} {cause}", graph.describe(op))));
    }
    let mut has_flushed = false;
    for step in &program.steps {
        if let Some(cause) = flaw(program, step, has_flushed) {
            return Err(Error::Fault(format!("{} {cause}", graph.describe(step.op))));
        }
        has_flushed |= step.timing == Timing::Once;
        if !matches!(step.action, Action::View) {
            check_tiles(program, step)?;
        }
    }
    match graph.outputs().iter().find(|port| graph.is_on_tiles(port.tensor)) {
        Some(port) => Err(Error::Fault(format!("no step stores output {:?}", port.name))),
        None => Ok(()),
    }
}

fn flaw(program: &Program, step: &Step, has_flushed: bool) -> Option<&'static str> {
    let op = &program.graph[step.op];
    let does_its_work = match &step.action {
        Action::View => op.access == Access::View,
        Action::Copy(pairs) => op.moves_as::<IpuCopy>() && pairs.len() == op.outputs.len(),
        Action::Compute(_) => !op.moves_as::<IpuCopy>(),
    };
    let flush = program.cycles_per_step() - program.batching.micro_batch_count();
    let is_foreign =
        |scratch: VariableId| Some(program.layouts[scratch].graph) != op.placed.virtual_graph();
    match (step.timing, &step.action) {
        _ if !does_its_work => Some("has a step that does not make its results"),
        (Timing::Once, _) if op.moves_as::<Accumulate>() => Some("adds only one micro-batch"),
        (Timing::Cycle { .. }, _) if op.moves_as::<Update>() => Some("runs before the step ends"),
        (Timing::Cycle { .. }, _) if has_flushed => Some("follows a step that runs once"),
        (Timing::Cycle { delay }, _) if u64::from(delay) > flush => {
            Some("lags so far that it misses the last micro-batch")
        }
        (_, &Action::Compute(Compute { scratch: Some(scratch), .. })) if is_foreign(scratch) => {
            Some("has scratch on tiles that are not its own")
        }
        _ => None,
    }
}

fn check_tiles(program: &Program, step: &Step) -> Result<()> {
    let (graph, op) = (&program.graph, &program.graph[step.op]);
    let own = op.placed.virtual_graph();
    let check = |verb: &str, tensor: TensorId, any_ipu: bool, any_set: bool| {
        let mut homes =
            program.views[tensor].pieces.iter().map(|piece| program.layouts[piece.variable].graph);
        let foreign = homes.find(|home| {
            !own.is_some_and(|own| {
                (any_ipu || home.ipu == own.ipu) && (any_set || home.tile_set == own.tile_set)
            })
        });
        foreign.map_or(Ok(()), |home| {
            Err(fault(graph, step.op, verb, tensor, format!("which is on another's tiles, {home}")))
        })
    };
    let crosses_ipus = op.moves_as::<IpuCopy>();
    for &input in &op.inputs {
        check("reads", input, crosses_ipus, crosses_ipus || op.moves_as::<IoTileCopy>())?;
        if !graph.is_on_tiles(input) && !op.reads_off_tiles() && !op.moves_as::<Update>() {
            return Err(fault(graph, step.op, "reads", input, "which is not on the tiles"));
        }
        if op.moves_as::<RemoteLoad>() && graph.placement_of(input).ipu != op.placed.ipu {
            return Err(fault(graph, step.op, "reads", input, "which is in another IPU's memory"));
        }
    }
    op.outputs.iter().try_for_each(|&output| check("writes", output, false, false))
}

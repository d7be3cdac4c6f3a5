//! Makes the steps, finds each variable's lifetime, and lets elementwise ops overwrite operands
//! that die with them.

use cranelift_entity::SecondaryMap;
use smallvec::smallvec;

use super::Options;
use super::unwind::Unwound;
use crate::ir::{Graph, OpId};
use crate::layout::{Planner, VariableId, View};
use crate::ops::Access;
use crate::program::{Action, Category, Compute, Program, Step, Storage, emit_copy};
use crate::target::Work;

pub(super) fn run(
    graph: Graph,
    plans: Planner,
    unwound: Unwound,
    options: &Options,
    ipus: u32,
) -> Program {
    let Unwound { layouts, views, reasons, mut computes, mut pairs, .. } = unwound;
    let storage = SecondaryMap::with_capacity(layouts.variables.len());
    let device = options.device.clone();
    let mut program = Program {
        graph,
        device,
        ipus,
        layouts,
        plans,
        views,
        reasons,
        storage,
        steps: Vec::new(),
        peaks: Vec::new(),
    };
    let step = |&op: &OpId| {
        let action = match computes[op].take() {
            Some(compute) => Action::Compute(compute),
            None if program.graph[op].access == Access::View => Action::View,
            None => emit_copy(
                program.graph[op].outputs.iter().filter_map(|output| pairs.remove(output)),
            ),
        };
        Step { op, cycles: cycles(&program, op, &action), action }
    };
    program.steps = program.graph.order().iter().map(step).collect();
    find_lifetimes(&mut program);
    overwrite_dying_operands(&mut program);
    program
}

fn cycles(program: &Program, id: OpId, action: &Action) -> u64 {
    let (op, target) = (&program.graph[id], program.device.target());
    let tiles = program.device.tiles(op.placed.tile_set.unwrap_or_default()).count;
    match action {
        Action::View => 0,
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
    let Program { graph, views, storage, steps, .. } = program;
    let end = steps.len().saturating_sub(1) as u32;
    for (at, step) in (0..).zip(steps.iter()) {
        let op = &graph[step.op];
        let mut touch = |variable: VariableId, category: Category, owner| {
            let live = smallvec![if category == Category::Weight { (0, end) } else { (at, at) }];
            let storage =
                storage[variable].get_or_insert(Storage { category, owner, live, offsets: [0; 2] });
            storage.live[0].1 = storage.live[0].1.max(at);
        };
        for &tensor in &op.inputs {
            views[tensor]
                .variables()
                .for_each(|variable| touch(variable, Category::Weight, Some(tensor)));
        }
        let category = if matches!(step.action, Action::Copy(_)) {
            Category::CopyDestination
        } else {
            Category::Activation
        };
        for &tensor in &op.outputs {
            views[tensor].variables().for_each(|variable| touch(variable, category, Some(tensor)));
        }
        if let Action::Compute(Compute { scratch: Some(scratch), .. }) = step.action {
            touch(scratch, Category::Scratch, None);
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

//! Every read falls between the write of its micro-batch's value and whatever replaces that, and
//! the variable is declared live all that while.
//!
//! Time is counted for one micro-batch: a step with delay `d` at position `p` of `n` runs at
//! `d·n + p`, and for the next micro-batch `n` later. The guards only leave such writes out. Steps
//! that run once follow the last micro-batch, so they count as having the longest delay.

use cranelift_entity::{EntitySet, SecondaryMap};
use smallvec::{SmallVec, smallvec};

use super::{fault, holders, views};
use crate::ir::TensorId;
use crate::layout::{Piece, VariableId, View};
use crate::ops::{Access, Accumulate, Update};
use crate::program::{Action, Compute, Program, Timing};
use crate::{Error, Result};

const NEVER: i64 = i64::MAX;

/// When one variable holds its share of a tensor.
#[derive(Clone, Copy)]
struct Tenure {
    /// None stands for the tensor's buffer off the tiles.
    variable: Option<VariableId>,
    /// The first write of a part of it, if a step writes any.
    begun: i64,
    complete: i64,
    /// When the slot takes a later micro-batch.
    stale: i64,
    /// When the variable takes another value.
    overwritten: i64,
}

impl Tenure {
    fn always(variable: Option<VariableId>) -> Self {
        Self { variable, begun: NEVER, complete: -1, stale: NEVER, overwritten: NEVER }
    }

    fn and(self, other: Self) -> Self {
        Self {
            variable: self.variable,
            begun: self.begun.min(other.begun),
            complete: self.complete.max(other.complete),
            stale: self.stale.min(other.stale),
            overwritten: self.overwritten.min(other.overwritten),
        }
    }
}

/// The filling of some or all of a variable, by a step or else when the weights are loaded.
#[derive(Clone, Copy)]
struct Write<'a> {
    position: Option<usize>,
    tensor: TensorId,
    view: &'a View,
}

struct Contents<'a> {
    program: &'a Program,
    times: Vec<i64>,
    period: i64,
    /// How many steps are in the cycle.
    cycle: i64,
    tenures: SecondaryMap<TensorId, SmallVec<[Tenure; 1]>>,
    /// The tensors that differ between the micro-batches of a pipeline.
    varying: EntitySet<TensorId>,
}

pub(super) fn check(program: &Program) -> Result<()> {
    let steps = &program.steps;
    let delay = |timing: Timing| match timing {
        Timing::Cycle { delay } => Some(i64::from(delay)),
        Timing::Once => None,
    };
    let delays = steps.iter().map(|step| delay(step.timing));
    let (longest, period) = (delays.clone().flatten().max().unwrap_or(0), steps.len() as i64);
    let mut contents = Contents {
        program,
        cycle: delays.clone().flatten().count() as i64,
        times: delays.zip(0..).map(|(delay, at)| delay.unwrap_or(longest) * period + at).collect(),
        period,
        tenures: SecondaryMap::new(),
        varying: EntitySet::new(),
    };
    contents.follow_writes(longest)?;
    contents.follow_views();
    (0..steps.len()).try_for_each(|position| contents.check_step(position))
}

impl<'a> Contents<'a> {
    fn follow_writes(&mut self, longest_delay: i64) -> Result<()> {
        let (program, graph) = (self.program, &self.program.graph);
        let mut writes: SecondaryMap<VariableId, SmallVec<[Write<'a>; 1]>> = SecondaryMap::new();
        let mut all = Vec::new();
        let given = graph.inputs().iter().map(|port| port.tensor);
        for tensor in holders(graph).iter().chain(given) {
            all.push(Write { position: None, tensor, view: &program.views[tensor] });
        }
        for (position, step) in program.steps.iter().enumerate() {
            for (at, &tensor) in graph[step.op].outputs.iter().enumerate() {
                let view = match &step.action {
                    Action::View => continue,
                    Action::Copy(pairs) => &pairs[at].destination,
                    Action::Compute(_) => &program.views[tensor],
                };
                all.push(Write { position: Some(position), tensor, view });
            }
        }
        let slots = program.off_tile_slots();
        for write in all {
            write.view.variables().for_each(|variable| writes[variable].push(write));
            if !graph.is_on_tiles(write.tensor) {
                self.tenures[write.tensor] =
                    smallvec![self.tenure(write, None, slots[write.tensor])];
            }
        }
        for (variable, writes) in writes.iter() {
            self.follow_variable(variable, writes)?;
        }
        for (step, &time) in program.steps.iter().zip(&self.times) {
            let op = &graph[step.op];
            if op.moves_as::<Update>() {
                self.tenures[op.inputs[0]].iter_mut().for_each(|held| held.overwritten = time);
            } else if op.moves_as::<Accumulate>() {
                let flushed = longest_delay * self.period + self.cycle - 1;
                self.tenures[op.outputs[0]].iter_mut().for_each(|held| held.complete = flushed);
            }
        }
        Ok(())
    }

    fn tenure(&self, write: Write<'_>, variable: Option<VariableId>, slots: u32) -> Tenure {
        let Some(time) = write.position.map(|position| self.times[position]) else {
            return Tenure::always(variable);
        };
        let stale = time + i64::from(slots) * self.period;
        Tenure { variable, begun: time, complete: time, stale, overwritten: NEVER }
    }

    /// Writes lie side by side until the variable is full. The next one replaces them all.
    fn follow_variable(&mut self, variable: VariableId, writes: &[Write<'a>]) -> Result<()> {
        let (program, graph, layouts) = (self.program, &self.program.graph, &self.program.layouts);
        let axes = &layouts[layouts[variable].site.mapping].axes;
        let capacity: i64 = axes.iter().map(|axis| axis.extent as i64).product();
        let size = |piece: &Piece| -> i64 {
            layouts[piece.pattern].dims.iter().map(|dim| dim.extent).product()
        };
        let (mut fillings, mut start, mut filled) = (SmallVec::<[_; 4]>::new(), 0, 0);
        for (at, write) in writes.iter().enumerate() {
            let cells: i64 = pieces_on(write.view, variable).map(size).sum();
            if at > start && filled + cells > capacity {
                fillings.push(&writes[start..at]);
                (start, filled) = (at, 0);
            }
            filled += cells;
        }
        fillings.push(&writes[start..]);
        for (at, filling) in fillings.iter().enumerate() {
            let next = (fillings.len() > 1).then(|| fillings[(at + 1) % fillings.len()][0]);
            let is_disjoint =
                views::are_disjoint(program, variable, filling.iter().map(|write| write.view));
            for &write in *filling {
                let maker = write.position.map(|position| &graph[program.steps[position].op]);
                let is_sum = maker.is_some_and(|op| op.moves_as::<Accumulate>());
                let must_last = is_sum || maker.is_none();
                let refuse = |cause: &str| {
                    Err(Error::Fault(format!("{} {cause}", graph.mention(write.tensor))))
                };
                if !is_disjoint || (must_last && next.is_some()) {
                    return refuse("shares elements of its variable with another value");
                }
                let (from, to) = match write.position {
                    None => (0, self.period - 1),
                    Some(_) if is_sum => (0, self.cycle - 1),
                    Some(position) => (position as i64, position as i64),
                };
                if !self.is_live(variable, from, to) {
                    return refuse("is kept in a variable that is not live");
                }
                let mut tenure = self.tenure(write, Some(variable), layouts[variable].slots);
                if let (Some(own), Some(next)) = (write.position, next.and_then(|it| it.position)) {
                    let wait = (next as i64 - own as i64).rem_euclid(self.period);
                    tenure.overwritten = tenure.begun + wait;
                }
                self.tenures[write.tensor].push(tenure);
            }
        }
        Ok(())
    }

    /// A view is there while all that it is made from is.
    fn follow_views(&mut self) {
        let (program, graph) = (self.program, &self.program.graph);
        let mut views = EntitySet::new();
        let steps = program.steps.iter();
        views.extend(steps.filter(|step| matches!(step.action, Action::View)).map(|step| step.op));
        let inputs = graph.inputs().iter().filter(|port| !port.is_per_step);
        self.varying.extend(inputs.map(|port| port.tensor));
        for &id in graph.order() {
            let op = &graph[id];
            let varies = op.inputs.iter().any(|&input| self.varying.contains(input));
            if (varies || !op.operator.is_pure()) && !op.moves_as::<Accumulate>() {
                self.varying.extend(op.outputs.iter().copied());
            }
            if views.contains(id) {
                let held = op.inputs.iter().flat_map(|&input| &self.tenures[input]).copied();
                let within = |variable| {
                    held.clone().filter(|held| held.variable == Some(variable)).reduce(Tenure::and)
                };
                let tenures = program.views[op.outputs[0]].variables().filter_map(within).collect();
                self.tenures[op.outputs[0]] = tenures;
            }
        }
    }

    fn check_step(&self, position: usize) -> Result<()> {
        let (graph, step) = (&self.program.graph, &self.program.steps[position]);
        match step.action {
            Action::View => return Ok(()),
            Action::Compute(Compute { scratch: Some(scratch), .. })
                if !self.is_live(scratch, position as i64, position as i64) =>
            {
                let op = graph.describe(step.op);
                return Err(Error::Fault(format!("{op} has scratch that is not live")));
            }
            _ => {}
        }
        let misses_some =
            step.timing == Timing::Once && self.program.batching.micro_batches.is_some();
        for &input in &graph[step.op].inputs {
            let flaw = if misses_some && self.varying.contains(input) {
                Some("but only for the last micro-batch")
            } else {
                self.tenures[input].iter().find_map(|held| self.flaw(position, input, held))
            };
            if let Some(cause) = flaw {
                return Err(fault(graph, step.op, "reads", input, cause));
            }
        }
        Ok(())
    }

    /// What is wrong when the step at `position` reads the share of `input` that is `held`.
    fn flaw(&self, position: usize, input: TensorId, held: &Tenure) -> Option<&'static str> {
        let (step, now) = (&self.program.steps[position], self.times[position]);
        let (op, views) = (&self.program.graph[step.op], &self.program.views);
        let is_in_place = || {
            op.moves_as::<Update>()
                || held.variable.is_some_and(|variable| {
                    op.access == Access::Elementwise
                        && pieces_on(&views[input], variable)
                            .eq(pieces_on(&views[op.outputs[0]], variable))
                })
        };
        if now <= held.complete {
            return Some("which is not yet written");
        }
        if now >= held.stale && step.timing != Timing::Once {
            return Some("which a later micro-batch has replaced");
        }
        if now > held.overwritten || (now == held.overwritten && !is_in_place()) {
            return Some("which another value has overwritten");
        }
        let variable = held.variable.filter(|_| held.begun != NEVER)?;
        let (from, to) = (held.begun % self.period, position as i64);
        let is_kept = match now / self.period - held.begun / self.period {
            0 => self.is_live(variable, from, to),
            1 => self.is_live(variable, from, self.cycle - 1) && self.is_live(variable, 0, to),
            _ => self.is_live(variable, 0, to.max(self.cycle - 1)),
        };
        (!is_kept).then_some("whose variable has not been live since it was written")
    }

    /// Whether the variable is declared live at all of the positions `from..=to`.
    fn is_live(&self, variable: VariableId, from: i64, to: i64) -> bool {
        let ranges = self.program.storage[variable].iter().flat_map(|storage| &storage.live);
        let reach = |next: i64, &(first, last): &(u32, u32)| {
            if i64::from(first) <= next { next.max(i64::from(last) + 1) } else { next }
        };
        ranges.fold(from, reach) > to
    }
}

fn pieces_on(view: &View, variable: VariableId) -> impl Iterator<Item = &Piece> {
    view.pieces.iter().filter(move |piece| piece.variable == variable)
}

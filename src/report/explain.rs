//! Why one tensor or op is where it is, in the user's names. It only reads recorded reasons.

use std::collections::VecDeque;
use std::fmt::{self, Write};

use cranelift_entity::{EntityRef, SecondaryMap};

use super::units::{bytes, counted, grouped};
use crate::ir::{Names, OpId, Placement, Provenance, TensorId};
use crate::ops::{Access, IpuCopy, Stash};
use crate::program::{Action, LayoutReason, Program, SplitReason};
use crate::solve::Lists;
use crate::{Error, Result};

/// The most items of one list that are spelled out.
const MOST_LISTED: usize = 8;

/// Explains every tensor and op that is called `name`. An unknown name is an error that suggests
/// near ones.
pub fn explain(program: &Program, name: &str) -> Result<String> {
    let graph = &program.graph;
    let operands = |&op: &OpId| (0..graph[op].inputs.len()).map(move |at| (op, at));
    let reads: Vec<_> = graph.order().iter().flat_map(operands).collect();
    let by_tensor =
        (0..).zip(&reads).map(|(read, &(op, at))| (graph[op].inputs[at].index() as u32, read));
    let reads_of = Lists::group(graph.tensors.len(), by_tensor);
    let mut positions = SecondaryMap::new();
    program.steps.iter().enumerate().for_each(|(at, step)| positions[step.op] = at);
    let mut explainer = Explainer {
        program,
        names: Names::new(graph),
        reads,
        reads_of,
        positions,
        text: String::new(),
    };

    let names = &explainer.names;
    let tensors: Vec<_> = graph
        .tensors
        .keys()
        .filter(|&id| {
            !names.tensors[id].is_empty() && (names.tensors[id] == name || graph[id].name == name)
        })
        .collect();
    // An output may be another tensor under a second name.
    let stored = graph
        .outputs()
        .iter()
        .filter(|port| port.name == name)
        .filter_map(|port| graph.producer(port.tensor));
    let tensors =
        if tensors.is_empty() { stored.map(|op| graph[op].inputs[0]).collect() } else { tensors };
    let ops: Vec<_> = graph
        .order()
        .iter()
        .copied()
        .filter(|&id| names.ops[id] == name || graph[graph[id].origin].name == name)
        .collect();
    if name.is_empty() || (tensors.is_empty() && ops.is_empty()) {
        let known =
            names.tensors.values().chain(names.ops.values()).filter(|known| !known.is_empty());
        let closeness = |known: &str| {
            strsim::normalized_levenshtein(name, known) + f64::from(u8::from(known.contains(name)))
        };
        let mut near: Vec<(f64, &str)> =
            known.map(|known| (closeness(known), known.as_str())).collect();
        near.sort_by(|left, right| right.0.total_cmp(&left.0));
        let near: Vec<String> = near.iter().take(3).map(|near| format!("{:?}", near.1)).collect();
        let is_gone = !name.is_empty() && graph.tensors.values().any(|tensor| tensor.name == name);
        let cause =
            if is_gone { "was simplified away" } else { "is no tensor or op of this model" };
        return Err(Error::Model(format!("{name:?} {cause}; near names: {}", near.join(", "))));
    }
    let written = ops
        .into_iter()
        .try_for_each(|op| explainer.op(op))
        .and_then(|()| tensors.into_iter().try_for_each(|tensor| explainer.tensor(tensor)));
    written.map(|()| explainer.text).map_err(|error| Error::Fault(error.to_string()))
}

struct Explainer<'a> {
    program: &'a Program,
    names: Names,
    /// Each op with the index of each of its operands, and which of those read each tensor.
    reads: Vec<(OpId, usize)>,
    reads_of: Lists,
    positions: SecondaryMap<OpId, usize>,
    text: String,
}

impl Explainer<'_> {
    fn name(&self, tensor: TensorId) -> String {
        format!("{:?}", self.names.tensors[tensor])
    }

    fn label(&self, op: OpId) -> String {
        let (graph, kind) = (&self.program.graph, self.program.graph[op].operator.kind());
        match graph[op].outputs.as_slice() {
            &[output] if graph[graph[op].origin].name.is_empty() => {
                format!("{kind} -> {}", self.name(output))
            }
            _ => format!("{kind} {:?}", self.names.ops[op]),
        }
    }

    fn reads(&self, tensor: TensorId) -> impl Iterator<Item = (OpId, usize)> + '_ {
        self.reads_of[tensor.index() as u32].iter().map(|&read| self.reads[read as usize])
    }

    /// The ops that `tensor` reaches through those that `passes` lets through, nearest first, each
    /// with the operand by which it does and the index of the entry that made that.
    fn reach(
        &self,
        tensor: TensorId,
        passes: impl Fn(OpId) -> bool,
    ) -> Vec<(OpId, usize, Option<usize>)> {
        let (graph, mut seen) = (&self.program.graph, cranelift_entity::EntitySet::new());
        let (mut found, mut queue) = (Vec::new(), VecDeque::from([(tensor, None)]));
        while let Some((tensor, from)) = queue.pop_front() {
            for (op, at) in self.reads(tensor) {
                // A merged copy carries each operand on its own.
                let outputs = match graph[op].moves_as::<IpuCopy>() {
                    true => &graph[op].outputs[at..=at],
                    false if seen.insert(op) => &graph[op].outputs[..],
                    false => continue,
                };
                if passes(op) {
                    queue.extend(outputs.iter().map(|&output| (output, Some(found.len()))));
                }
                found.push((op, at, from));
            }
        }
        found
    }

    fn is_plumbing(&self, op: OpId) -> bool {
        self.program.graph[op].access == Access::View || self.program.graph[op].is_bridge()
    }

    /// The first op that really uses `tensor`.
    fn user(&self, tensor: TensorId) -> String {
        let user = self
            .reach(tensor, |op| self.is_plumbing(op))
            .into_iter()
            .find(|entry| !self.is_plumbing(entry.0));
        user.map_or("no op".into(), |entry| self.label(entry.0))
    }

    fn place(&self, placed: Placement) -> String {
        let stage = placed.stage.map_or(String::new(), |stage| format!(", stage {stage}"));
        format!(
            "IPU {}{}{stage}",
            placed.ipu.unwrap_or(0),
            if placed.is_on_io_tiles() { " (IO tiles)" } else { "" }
        )
    }

    fn why_placed(&self, id: OpId) -> String {
        let (graph, op) = (&self.program.graph, &self.program.graph[id]);
        match (&graph[op.origin].provenance, self.program.split_reason) {
            _ if op.access == Access::View => "a view stands with the data that it views".into(),
            _ if op.pinned.ipu.is_some() => "it is pinned there".into(),
            (Provenance::Pass { pass, .. }, _) => {
                match op.outputs.first().filter(|&&output| self.reads(output).next().is_some()) {
                    Some(&output) => format!("{pass} added it for {}", self.user(output)),
                    None => format!("{pass} added it beside its operand"),
                }
            }
            (_, SplitReason::Pins) => "it follows its pinned neighbours".into(),
            _ if self.program.ipus == 1 => "there is one IPU".into(),
            (_, SplitReason::Memory) => {
                "this split needs the fewest IPUs that memory allows".into()
            }
            (_, SplitReason::Balance) => {
                "this split balances the IPUs' cycles within their memory".into()
            }
        }
    }

    fn op(&mut self, id: OpId) -> fmt::Result {
        let (graph, op, mut text) = (&self.program.graph, &self.program.graph[id], String::new());
        let (position, from) = (self.positions[id], graph[op.origin].provenance.location());
        let step = &self.program.steps[position];
        writeln!(
            text,
            "{}{}",
            self.label(id),
            from.map_or(String::new(), |from| format!(", from {from}"))
        )?;
        writeln!(text, "  Placed: on {}, because {}.", self.place(op.placed), self.why_placed(id))?;
        writeln!(
            text,
            "  Runs: as step {position}, in an estimated {} cycles.",
            grouped(step.cycles)
        )?;
        for (at, &input) in op.inputs.iter().enumerate().take(MOST_LISTED) {
            let moved = if let Action::Compute(compute) = &step.action {
                compute.rearranged_bytes(at)
            } else {
                0
            };
            let how = if moved > 0 {
                format!("rearranging {}", bytes(moved))
            } else {
                "where it lies".into()
            };
            writeln!(text, "  Reads: {}, {}, {how}.", self.name(input), graph.type_of(input))?;
        }
        if let Action::Compute(compute) = &step.action
            && let Some(scratch) = compute.scratch
        {
            writeln!(
                text,
                "  Scratch: {} a tile, running in {}.",
                bytes(self.program.layouts.bytes_per_tile(scratch)),
                counted(compute.serial_factor, "piece")
            )?;
        }
        op.outputs.iter().take(MOST_LISTED).try_for_each(|&output| {
            writeln!(text, "  Makes: {}, {}.", self.name(output), graph.type_of(output))
        })?;
        self.text.write_str(&text)
    }

    fn tensor(&mut self, id: TensorId) -> fmt::Result {
        let (program, graph, mut text) = (self.program, &self.program.graph, String::new());
        let (ty, maker) = (graph.type_of(id), graph.producer(id));
        let source = maker.map_or(
            if graph.weight_of(id).is_some() { "a weight" } else { "an input" }.into(),
            |op| format!("made by {}", self.label(op)),
        );
        writeln!(text, "Tensor {}: {ty}, {}, {source}", self.name(id), bytes(ty.bytes()))?;
        let why = maker
            .map_or_else(|| format!("{} reads it there", self.user(id)), |op| self.why_placed(op));
        writeln!(text, "  Placed: on {}, because {why}.", self.place(graph.placement_of(id)))?;
        for (op, at, _) in self
            .reach(id, |op| self.is_plumbing(op))
            .into_iter()
            .filter(|entry| graph[entry.0].is_bridge())
            .take(4 * MOST_LISTED)
        {
            let (output, size) =
                (graph[op].outputs[at], graph.type_of(graph[op].inputs[at]).bytes());
            match (
                &program.steps[self.positions[op]].action,
                graph[op].operator.downcast::<Stash>(),
            ) {
                (Action::Copy(pairs), _) => writeln!(
                    text,
                    "  Copied: {} to IPU {}, as {}, for {}.",
                    bytes(pairs[at].bytes()),
                    graph[op].placed.ipu.unwrap_or(0),
                    self.name(output),
                    self.user(output)
                )?,
                (_, Some(stash)) => writeln!(
                    text,
                    "  Stashed: on IPU {}, in {} of {}, for {}.",
                    graph[op].placed.ipu.unwrap_or(0),
                    counted(stash.depth, "slot"),
                    bytes(size),
                    self.user(output)
                )?,
                _ if graph[op].placed.is_on_io_tiles()
                    != graph.placement_of(graph[op].inputs[at]).is_on_io_tiles() =>
                {
                    writeln!(
                        text,
                        "  Copied: {} to the other tile set, as {}, for {}.",
                        bytes(size),
                        self.name(output),
                        self.user(output)
                    )?;
                }
                _ => {}
            }
        }
        match program.views[id].variables().next() {
            None => writeln!(text, "  Memory: none on the tiles.")?,
            Some(_) => writeln!(text, "  Layout: {}.", self.why_laid_out(id))?,
        }
        for (op, at, _) in
            self.reach(id, |op| graph[op].access == Access::View).into_iter().take(4 * MOST_LISTED)
        {
            let Action::Compute(compute) = &program.steps[self.positions[op]].action else {
                continue;
            };
            let moved = compute.rearranged_bytes(at);
            if moved > 0 {
                writeln!(
                    text,
                    "  Rearranged: {} by {}, which wants another layout.",
                    bytes(moved),
                    self.label(op)
                )?;
            }
        }
        for (variable, storage) in program.views[id]
            .variables()
            .filter_map(|id| Some((id, program.storage[id].as_ref()?)))
            .take(MOST_LISTED)
        {
            let tiles: Vec<_> = program
                .blocks(variable)
                .map(|block| format!("{}-{}", block.first_tile, block.first_tile + block.tiles - 1))
                .collect();
            let live: Vec<_> =
                storage.live.iter().map(|(first, last)| format!("{first}-{last}")).collect();
            let (size, mapping) = (
                bytes(program.layouts.bytes_per_tile(variable)),
                &program.layouts[program.layouts[variable].site.mapping],
            );
            writeln!(
                text,
                "  Memory: {variable} {mapping}, {size} on each of tiles {}, live over steps {}.",
                tiles.join(" and "),
                live.join(" and ")
            )?;
        }
        self.text.write_str(&text)
    }

    /// Follows a layout back to the decision that it came from.
    fn why_laid_out(&self, mut tensor: TensorId) -> String {
        let (program, graph) = (self.program, &self.program.graph);
        let mut trail = Vec::new();
        let passes = |op: OpId| self.is_plumbing(op) || graph[op].access == Access::Elementwise;
        let end = loop {
            let maker = graph.producer(tensor);
            let next = match program.reasons[tensor] {
                LayoutReason::Like(other) => other,
                LayoutReason::Viewed
                    if let Some(&input) = maker.and_then(|op| graph[op].inputs.first()) =>
                {
                    input
                }
                LayoutReason::Planned => {
                    break format!(
                        "fixed by the plan of {}",
                        maker.map_or(String::new(), |op| self.label(op))
                    );
                }
                LayoutReason::WantedBy(creator) => {
                    let reached = self.reach(tensor, passes);
                    let last =
                        reached.iter().find(|entry| entry.0 == creator).and_then(|entry| entry.2);
                    let mut path: Vec<_> = std::iter::successors(last, |&at| reached[at].2)
                        .map(|at| self.label(reached[at].0))
                        .collect();
                    path.reverse();
                    break format!(
                        "wanted by {}{}",
                        self.label(creator),
                        listed(", through ", path)
                    );
                }
                _ => {
                    let blocker =
                        self.reach(tensor, passes).into_iter().find(|entry| !passes(entry.0));
                    break match blocker.map(|entry| entry.0) {
                        Some(op) if graph[op].access == Access::Creator => {
                            format!("linear, since no wish of {} reached it", self.label(op))
                        }
                        Some(op) => format!(
                            "linear, since {} takes any layout and passes no wish back",
                            self.label(op)
                        ),
                        None => "linear, since nothing reads it".into(),
                    };
                }
            };
            trail.push(self.name(next));
            tensor = next;
        };
        let is_inherited = !trail.is_empty();
        format!(
            "{}{}{end}",
            listed("that of ", trail),
            if is_inherited { ", which is " } else { "" }
        )
    }
}

/// `lead` and the items, with the middle of a long list left out. With no items it is empty.
fn listed(lead: &str, mut items: Vec<String>) -> String {
    if items.len() > MOST_LISTED {
        let skipped = items.len() - MOST_LISTED;
        items.splice(MOST_LISTED - 1..items.len() - 1, [format!("{skipped} more")]);
    }
    if items.is_empty() { String::new() } else { format!("{lead}{}", items.join(", then ")) }
}

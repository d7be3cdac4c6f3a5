//! The verifier. A graph that passes it has these guarantees:
//!
//! 1. Each op is in the order once, and after the ops that make its operands.
//! 2. A tensor's source is an op if and only if it is one of that op's outputs, once.
//! 3. An op's output types are those that its type rule gives, and are within the limits.
//! 4. The inputs are distinct tensors that come from the host, and no other tensor in use does.
//!    Every output is made. Inputs, outputs and weights each have distinct names.
//! 5. Where an op is both pinned and placed, the two agree, unless it is a view. Stage 0 may
//!    stand for any stage pin (no pipelining), and the compute tiles for an IO pin (no IO tiles).
//! 6. A schedule priority is finite, and a share of available memory is in (0, 1].
//! 7. An `IpuCopy` has a virtual graph, and each of its sources has one on another IPU and in the
//!    same tile set.
//! 8. A `Restore` reads a `Stash` on its own tiles, and nothing else reads one. Loads and `Piece`
//!    read what is off the tiles, a `Join` reads stores of one kind, and no op computes on a store.
//!    An `IoTileCopy` stays within one IPU.

use cranelift_entity::EntitySet;
use foldhash::HashSet;

use super::{Graph, Op, OpId, Port, Source, TensorId};
use crate::error::report_all;
use crate::ops::{Access, IpuCopy};
use crate::target::TileSet;
use crate::{Error, Result};

/// One broken guarantee.
pub(crate) struct Breach {
    /// The op at fault, if it is one op.
    pub op: Option<OpId>,
    pub message: String,
}

impl Graph {
    /// Checks the graph, and reports every breach with its op.
    ///
    /// Afterwards the order respects the data flow, types follow the ops' type rules, ports and
    /// weights have distinct names, no pin has moved, hints are in range, and every `IpuCopy`
    /// joins different IPUs within one tile set.
    pub fn verify(&self) -> Result<()> {
        report_all(Error::Model, self.breaches().into_iter().map(|breach| breach.message).collect())
    }

    /// Checks that every op is on one of `ipus` IPUs, and that only an `IpuCopy` reads another
    /// IPU's tensor.
    pub(crate) fn verify_local(&self, ipus: u32) -> Result<()> {
        let flaw = |op: &Op| {
            let Some(ipu) = op.placed.ipu else {
                return Some("has no IPU; run `place` first".into());
            };
            let homes = op.inputs.iter().filter_map(|&it| Some((it, self.placement_of(it).ipu?)));
            let highest = homes.clone().map(|(_, home)| home).fold(ipu, u32::max);
            if highest >= ipus {
                return Some(format!("uses IPU {highest}, but the device has {ipus} in all"));
            }
            let reads_afar = op.moves_as::<IpuCopy>() || op.reads_off_tiles();
            let (tensor, home) = homes.filter(|_| !reads_afar).find(|&(_, home)| home != ipu)?;
            let tensor = self.mention(tensor);
            Some(format!(
                "is on IPU {ipu}, but reads {tensor} on IPU {home}; run `insert-ipu-copies` first"
            ))
        };
        let problem =
            |&op: &OpId| flaw(&self[op]).map(|flaw| format!("{} {flaw}", self.describe(op)));
        report_all(Error::Placement, self.order.iter().filter_map(problem).collect())
    }

    pub(crate) fn breaches(&self) -> Vec<Breach> {
        let mut verifier =
            Verifier { graph: self, made: EntitySet::new(), op: None, breaches: Vec::new() };
        verifier.check_graph();
        verifier.breaches
    }

    pub(crate) fn mention(&self, tensor: TensorId) -> String {
        match self[tensor].name.as_str() {
            "" => tensor.to_string(),
            name => format!("{name:?}"),
        }
    }
}

struct Verifier<'a> {
    graph: &'a Graph,
    /// The inputs, and the outputs of the ops so far.
    made: EntitySet<TensorId>,
    /// The op that is being checked.
    op: Option<OpId>,
    breaches: Vec<Breach>,
}

impl<'a> Verifier<'a> {
    fn report(&mut self, cause: String) {
        let message = match self.op {
            Some(op) => format!("{}: {cause}", self.graph.describe(op)),
            None => cause,
        };
        self.breaches.push(Breach { op: self.op, message });
    }

    fn check_graph(&mut self) {
        let graph = self.graph;
        for Port { name, tensor, .. } in &graph.inputs {
            if graph[*tensor].source != Source::Input || !self.made.insert(*tensor) {
                self.report(format!("input {name:?} has no tensor of its own from the host"));
            }
        }
        let mut ordered = EntitySet::with_capacity(graph.ops.len());
        for &op in &graph.order {
            self.op = Some(op);
            if !ordered.insert(op) {
                self.report("it is in the order twice".into());
                continue;
            }
            self.check_flow(op);
            self.check_types(op);
            self.check_pins(op);
            if let Err(cause) = graph[op].hints.check() {
                self.report(format!("its {cause}"));
            }
            if graph[op].operator.is::<IpuCopy>() {
                self.check_copy(op);
            }
        }
        self.op = None;
        for Port { name, tensor, .. } in &graph.outputs {
            if !self.is_available(*tensor) {
                self.report(format!("nothing makes output {name:?}"));
            } else if !graph.can_be_output(*tensor) {
                self.report(format!("output {name:?} cannot be a ring or a piece"));
            }
        }
        self.check_distinct("inputs", graph.inputs.iter().map(|port| port.name.as_str()));
        self.check_distinct("outputs", graph.outputs.iter().map(|port| port.name.as_str()));
        let weights = graph
            .weights
            .values()
            .filter(|weight| !weight.is_constant && weight.data.part().is_none());
        self.check_distinct("weights", weights.map(|weight| weight.name.as_str()));
    }

    fn is_available(&self, tensor: TensorId) -> bool {
        self.made.contains(tensor) || matches!(self.graph[tensor].source, Source::Weight(_))
    }

    fn check_distinct(&mut self, what: &str, names: impl Iterator<Item = &'a str>) {
        let mut seen = HashSet::default();
        for name in names.filter(|name| !seen.insert(*name)) {
            self.report(format!("two {what} are named {name:?}; rename one"));
        }
    }

    fn check_flow(&mut self, op: OpId) {
        let graph = self.graph;
        for &tensor in &graph[op].inputs {
            if !self.is_available(tensor) {
                self.report(format!("it reads {} before that is made", graph.mention(tensor)));
            } else if let Some(cause) = graph.misread(op, tensor) {
                self.report(format!("its operand {} {cause}", graph.mention(tensor)));
            }
        }
        for &tensor in &graph[op].outputs {
            if !self.made.insert(tensor) || graph[tensor].source != Source::Op(op) {
                self.report(format!("its output {} has another source", graph.mention(tensor)));
            }
        }
    }

    fn check_types(&mut self, op: OpId) {
        let signature = self.graph.signature(op);
        let found = &signature.outputs;
        match self.graph[op].operator.infer(&signature.inputs) {
            Err(cause) => self.report(cause),
            Ok(types) if types.iter().eq(found.iter().copied()) => {}
            Ok(types) => self.report(format!("it makes {types:?}, but its outputs are {found:?}")),
        }
        if let Some(cause) = found.iter().find_map(|ty| ty.check_limits().err()) {
            self.report(cause);
        }
    }

    fn check_pins(&mut self, op: OpId) {
        let op = &self.graph[op];
        if op.access == Access::View {
            return;
        }
        let (pinned, placed) = (op.pinned, op.placed);
        // Without pipelining, every op is in stage 0 whatever its pin.
        let stage = placed.stage.filter(|&stage| stage > 0);
        for (what, pin, place) in [("IPU", pinned.ipu, placed.ipu), ("stage", pinned.stage, stage)]
        {
            if let Some((pin, place)) = pin.zip(place).filter(|(pin, place)| pin != place) {
                self.report(format!("it is pinned to {what} {pin}, but placed on {what} {place}"));
            }
        }
        if (pinned.tile_set, placed.tile_set) == (Some(TileSet::Compute), Some(TileSet::Io)) {
            self.report("it is pinned to the compute tiles, but placed on the IO tiles".into());
        }
    }

    fn check_copy(&mut self, op: OpId) {
        let graph = self.graph;
        let Some(to) = graph[op].placed.virtual_graph() else {
            return self
                .report("a copy needs virtual graphs, but it is not placed on an IPU".into());
        };
        for &tensor in &graph[op].inputs {
            let cause = match graph.placement_of(tensor).virtual_graph() {
                None => "has no virtual graph".into(),
                Some(from) if from.ipu == to.ipu => format!("is already on IPU {}", to.ipu),
                Some(from) if from.tile_set == to.tile_set => continue,
                Some(from) => format!("is on {from}, which is not the tile set of {to}"),
            };
            self.report(format!("its source {} {cause}", graph.mention(tensor)));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ir::{Builder, Placement};
    use crate::ops::Concat;
    use crate::tensor::{DType, TensorType};

    /// Two ops in a row, on IPU 0.
    fn chain() -> (Graph, OpId, OpId) {
        let mut builder = Builder::new();
        let x = builder.input("x", TensorType::new(DType::F32, [2])).unwrap();
        let a = builder.named("first", |b| b.op(Concat { axis: 0 }, &[x, x])).unwrap();
        let b = builder.named("second", |b| b.op(Concat { axis: 0 }, &[a])).unwrap();
        builder.output("y", b);
        let mut graph = builder.finish().unwrap();
        graph.ops.values_mut().for_each(|op| op.placed = Placement::ipu(0));
        let (first, second) = (graph.order[0], graph.order[1]);
        (graph, first, second)
    }

    #[test]
    fn broken_structure_is_reported() {
        let (sound, first, second) = chain();
        assert_eq!(sound.verify(), Ok(()));
        let assert_breach = |words: &str, damage: &dyn Fn(&mut Graph)| {
            let mut graph = sound.clone();
            damage(&mut graph);
            let message = graph.verify().unwrap_err().to_string();
            assert!(message.contains(words), "{message}");
        };
        assert_breach("\"second\": it reads", &|graph| graph.order.reverse());
        assert_breach("twice", &|graph| graph.order.push(first));
        assert_breach("nothing makes output \"y\"", &|graph| graph.order.truncate(1));
        assert_breach("reads \"x\"", &|graph| graph.inputs.clear());
        assert_breach("makes [f32[2]]", &|graph| graph.ops[first].inputs.truncate(1));
        assert_breach("another source", &|graph| {
            graph.ops[second].outputs = graph[first].outputs.clone();
        });
    }

    #[test]
    fn only_copies_read_other_ipus() {
        let (mut graph, first, second) = chain();
        assert_eq!(graph.verify_local(2), Ok(()));
        graph.ops[second].placed = Placement::ipu(1);
        assert!(graph.verify_local(2).unwrap_err().to_string().contains("on IPU 1, but reads"));
        assert!(graph.verify_local(1).unwrap_err().to_string().contains("uses IPU 1"));
        graph.ops[first].placed = Placement::default();
        assert!(graph.verify_local(2).unwrap_err().to_string().contains("has no IPU"));
    }
}

//! The graph as the partition solver sees it: views are transparent, and the ops of one origin
//! are one node.

use cranelift_entity::SecondaryMap;
use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};

use crate::ir::{Graph, OpId, Placement, Source, TensorId};
use crate::layout::{MAX_PIECES, MAX_SERIAL_FACTOR, Planner};
use crate::ops::{Access, Accumulate, Update};
use crate::passes::Options;
use crate::solve::partition::{Node, Value, Workload};
use crate::target::{TileSet, Work};

/// What a tensor is a view of.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Root {
    Value(u32),
    Weight(u32),
    Input(TensorId),
}

#[derive(Default)]
pub(super) struct Dataflow {
    pub workload: Workload,
    /// Each op that is part of a node, with that node.
    pub members: Vec<(OpId, u32)>,
    /// For each node: its first op, and what is already decided.
    pub leaders: Vec<OpId>,
    pub pins: Vec<Placement>,
    /// Each updated weight's number in the workload.
    pub weight_numbers: FxHashMap<TensorId, u32>,
}

impl Dataflow {
    pub(super) fn new(graph: &Graph, options: &Options, planner: &mut Planner) -> Self {
        let mut builder = DataflowBuilder {
            graph,
            options,
            flow: Self::default(),
            roots: SecondaryMap::with_capacity(graph.tensors.len()),
            value_bytes: Vec::new(),
            fetches: Vec::new(),
            remote_share: remote_share(graph, options),
            reads: Vec::new(),
            weight_reads: Vec::new(),
        };
        let (flow, count) = (&mut builder.flow, graph.order().len());
        flow.workload.nodes.reserve(count);
        flow.workload.values.reserve(count);
        flow.members.reserve(count);
        flow.pins.reserve(count);
        for &op in graph.order() {
            builder.add(op, planner);
        }
        builder.close_node();
        builder.flow.workload.is_pipelined = options.batching.micro_batches.is_some();
        for port in graph.outputs() {
            if let Some(&Root::Value(value)) = builder.roots[port.tensor].first() {
                let node = builder.flow.workload.values[value as usize].producer;
                builder.flow.workload.nodes[node as usize].cycles +=
                    builder.host_cycles(port.tensor);
            }
        }
        builder.flow
    }

    /// The values that `node` reads.
    pub(super) fn operands(&self, node: u32) -> impl Iterator<Item = &Value> + Clone {
        self.workload.reads[node].iter().map(|&value| &self.workload.values[value as usize])
    }
}

/// A weight's resident bytes, and the bytes and cycles that each reader spends on fetching it.
fn weight_cost(
    graph: &Graph,
    options: &Options,
    weight: TensorId,
    remote_share: f64,
) -> (u64, u64, u64) {
    let (bytes, target, replicas) =
        (graph.type_of(weight).bytes(), options.device.target(), options.batching.replica_count());
    let shards = graph
        .sharding_of(weight, replicas)
        .and_then(|group| group.members(replicas).ok())
        .unwrap_or(1);
    let kept = bytes.div_ceil(shards.into());
    let gathering = target.cycles(Work::Link(bytes - kept), 1);
    match graph.is_on_tiles(weight) {
        true => (kept, if shards > 1 { bytes } else { 0 }, gathering),
        false => (
            (kept as f64 * remote_share) as u64,
            bytes,
            gathering + target.cycles(Work::Host(kept), 1),
        ),
    }
}

/// What an off-chip byte counts for on chip. The solver knows one kind of memory, so if the weights
/// overfill one IPU's remote memory, each takes the same share of the tiles as of that.
fn remote_share(graph: &Graph, options: &Options) -> f64 {
    let off_chip = graph.tensors.iter().filter(|&(id, tensor)| {
        tensor.location.is_some() && graph.weight_of(id).is_some() && !graph.is_on_tiles(id)
    });
    let (needed, room) = (
        off_chip.map(|(id, _)| graph.type_of(id).bytes()).sum::<u64>(),
        options.device.target().remote_bytes_per_ipu,
    );
    if needed <= room || room == 0 {
        0.0
    } else {
        options.device.capacity(TileSet::Compute) as f64 / room as f64
    }
}

struct DataflowBuilder<'a> {
    graph: &'a Graph,
    options: &'a Options,
    flow: Dataflow,
    roots: SecondaryMap<TensorId, SmallVec<[Root; 2]>>,
    value_bytes: Vec<u64>,
    /// For each weight: the bytes and cycles that fetching it costs a reader.
    fetches: Vec<(u64, u64)>,
    remote_share: f64,
    /// What the newest node reads so far.
    reads: Vec<u32>,
    weight_reads: Vec<u32>,
}

impl DataflowBuilder<'_> {
    fn add(&mut self, id: OpId, planner: &mut Planner) {
        let (graph, op) = (self.graph, &self.graph[id]);
        let mut roots: SmallVec<[Root; 4]> = SmallVec::new();
        let mut loading = 0;
        for &input in &op.inputs {
            self.declare(input);
            roots.extend_from_slice(&self.roots[input]);
        }
        // A view of very many tensors is a node, which keeps these lists short.
        if op.access == Access::View && roots.len() <= MAX_PIECES {
            roots.sort_unstable();
            roots.dedup();
            self.roots[op.outputs[0]] = roots.as_slice().into();
            return;
        }

        let node = self.node_for(id);
        if op.moves_as::<Update>()
            && let [Root::Weight(number)] = *self.roots[op.inputs[0]]
        {
            self.flow.weight_numbers.insert(op.inputs[0], number);
        } else if op.moves_as::<Accumulate>() {
            // A sum is resident, like a weight.
            self.weight_reads.push(self.flow.workload.weights.len() as u32);
            self.flow.workload.weights.push(graph.type_of(op.outputs[0]).bytes());
            self.fetches.push((0, 0));
        }
        let signature = graph.signature(id);
        let device = &self.options.device;
        let (target, tiles) = (device.target(), device.tiles(TileSet::Compute).count);
        let problem =
            (op.access == Access::Creator).then(|| op.operator.problem(&signature)).flatten();
        let (cycles, mut scratch) =
            match problem.and_then(|problem| planner.plan(problem, tiles, target)) {
                Some(plan) => (
                    planner[plan].cycles,
                    planner[plan].scratch.saturating_mul(tiles.into()) / MAX_SERIAL_FACTOR,
                ),
                None => (target.cycles(op.operator.work(&signature), tiles), 0),
            };
        let overwrites = matches!(op.access, Access::Elementwise | Access::View);
        for root in roots {
            match root {
                Root::Weight(weight) => {
                    self.weight_reads.push(weight);
                    let (transient, fetching) = self.fetches[weight as usize];
                    (scratch, loading) = (scratch + transient, loading + fetching);
                }
                Root::Input(input) => {
                    scratch += graph.type_of(input).bytes();
                    loading += self.host_cycles(input);
                }
                // A value that only its own node reads is that node's scratch.
                Root::Value(at) => {
                    let (value, bytes) = (
                        &mut self.flow.workload.values[at as usize],
                        self.value_bytes[at as usize],
                    );
                    if value.producer == node {
                        value.bytes = 0;
                        scratch += if overwrites { 0 } else { bytes };
                    } else {
                        value.bytes = bytes;
                        self.reads.push(at);
                    }
                }
            }
        }
        let workload = &mut self.flow.workload;
        let entry = &mut workload.nodes[node as usize];
        entry.cycles = entry.cycles.saturating_add(cycles).saturating_add(loading).min(1 << 40);
        entry.scratch = entry.scratch.max(scratch);
        entry.overwrites &= overwrites;
        for (&output, ty) in op.outputs.iter().zip(&signature.outputs) {
            self.roots[output] = smallvec![Root::Value(workload.values.len() as u32)];
            let link_cycles = target.cycles(Work::Link(ty.bytes()), tiles);
            workload.values.push(Value { producer: node, bytes: ty.bytes(), link_cycles });
            self.value_bytes.push(ty.bytes());
        }
    }

    /// Gives an input or weight its root, when it is first read.
    fn declare(&mut self, tensor: TensorId) {
        if !self.roots[tensor].is_empty() {
            return;
        }
        let weights = &mut self.flow.workload.weights;
        match self.graph[tensor].source {
            Source::Input => self.roots[tensor].push(Root::Input(tensor)),
            Source::Weight(_) => {
                self.roots[tensor].push(Root::Weight(weights.len() as u32));
                let (resident, transient, cycles) =
                    weight_cost(self.graph, self.options, tensor, self.remote_share);
                weights.push(resident);
                self.fetches.push((transient, cycles));
            }
            Source::Op(_) => {}
        }
    }

    /// The newest node if `id` belongs with it, else a new one.
    fn node_for(&mut self, id: OpId) -> u32 {
        let op = &self.graph[id];
        let pin =
            if op.access == Access::View { Placement::default() } else { op.placed.or(op.pinned) };
        let joins =
            self.flow.leaders.last().is_some_and(|&leader| self.graph[leader].origin == op.origin);
        if !joins || self.flow.pins.last() != Some(&pin) {
            self.close_node();
            self.flow.workload.nodes.push(Node {
                cycles: 0,
                scratch: 0,
                overwrites: true,
                parts: 0..=u32::MAX,
            });
            self.flow.leaders.push(id);
            self.flow.pins.push(pin);
        }
        let node = self.flow.leaders.len() as u32 - 1;
        self.flow.members.push((id, node));
        node
    }

    fn close_node(&mut self) {
        if !self.flow.leaders.is_empty() {
            self.flow.workload.reads.push_set(&mut self.reads);
            self.flow.workload.weight_reads.push_set(&mut self.weight_reads);
        }
    }

    fn host_cycles(&self, tensor: TensorId) -> u64 {
        self.options.device.target().cycles(Work::Host(self.graph.type_of(tensor).bytes()), 1)
    }
}

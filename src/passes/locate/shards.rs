//! Rewrites the update of a sharded weight so that each replica computes only its own shard: the
//! gradient's all-reduce becomes a reduce-scatter, and the elementwise ops after it work on shards.

use compact_str::format_compact;
use cranelift_entity::{EntityRef, EntitySet, SecondaryMap};
use rustc_hash::FxHashMap;

use super::traffic::Traffic;
use crate::ir::{Cut, Graph, OpId, Placement, TensorId, WeightId};
use crate::ops::{Access, AllReduce, Collective, ReduceScatter, Reshape, Update};
use crate::solve::Lists;
use crate::target::{CommGroup, CommGroupType, Device, TileSet};
use crate::tensor::{Shape, TensorType};
use crate::{Error, Result};

/// How many elementwise ops back from an update are moved onto shards.
const DEEPEST: u32 = 32;

type Shards = FxHashMap<(TensorId, Option<u32>), TensorId>;

/// The tensor that holds this replica's shard of `weight`, on that tensor's IPU.
pub(super) fn shard_of(
    graph: &mut Graph,
    shards: &mut Shards,
    weight: TensorId,
    group: CommGroup,
    replicas: u32,
) -> TensorId {
    let placed = graph[weight].placed;
    *shards.entry((weight, placed.ipu)).or_insert_with(|| {
        let (name, ty) = (
            format_compact!("{}.shard", graph[weight].name),
            shard_type(graph.type_of(weight), group, replicas),
        );
        let shard = graph.add_weight_part(name, ty, weight, Cut::Shard { group });
        graph.tensors[shard].placed = placed;
        shard
    })
}

fn shard_type(whole: &TensorType, group: CommGroup, replicas: u32) -> TensorType {
    TensorType::new(
        whole.dtype,
        [whole.elements().div_ceil(group.members(replicas).unwrap_or(1) as usize)],
    )
}

pub(super) fn run(graph: &mut Graph, device: &Device, replicas: u32) -> Result<()> {
    let sharding = |graph: &Graph, op| {
        graph
            .sharding_of(*graph.ops[op].inputs.first()?, replicas)
            .filter(|_| graph.ops[op].moves_as::<Update>())
    };
    let mut varying: FxHashMap<CommGroup, EntitySet<TensorId>> = FxHashMap::default();
    for (op, group) in graph.order().iter().filter_map(|&op| Some((op, sharding(graph, op)?))) {
        if varying
            .entry(group)
            .or_insert_with(|| differing(graph, group, replicas))
            .contains(graph[op].inputs[1])
        {
            let weight = graph.mention(graph[op].inputs[0]);
            return Err(Error::Model(format!(
                "{weight} is sharded over {group}, but its new value differs between those replicas; all-reduce its gradient over them"
            )));
        }
    }
    let mut shards = graph.shard_holders().collect();
    for id in std::mem::take(&mut graph.order) {
        if let Some(group) = sharding(graph, id) {
            let (weight, value) = (graph[id].inputs[0], graph[id].inputs[1]);
            let is_io = device.io_tiles() > 0
                && graph[weight]
                    .location
                    .is_some_and(|location| location.storage_tile_set == TileSet::Io);
            let (placed, traffic) =
                (graph[id].placed.on_io_tiles(is_io), Traffic { graph, device, cause: Some(id) });
            let mut sharder = Sharder {
                traffic,
                shards: &mut shards,
                group,
                replicas,
                placed,
                done: FxHashMap::default(),
            };
            let operands = [sharder.shard(weight, 0)?, sharder.shard(value, 0)?];
            graph.ops[id].inputs = operands.into_iter().collect();
        }
        graph.order.push(id);
    }
    graph.remove_dead(|op| !op.operator.is_pure());
    Ok(())
}

/// The tensors whose values may differ within one of the groups `domain`.
fn differing(graph: &Graph, domain: CommGroup, replicas: u32) -> EntitySet<TensorId> {
    let mut found: Vec<_> =
        graph.inputs().iter().filter(|port| !port.is_per_step).map(|port| port.tensor).collect();
    // The ops whose results differ if an operand does.
    let mut passing = Vec::new();
    for &op in graph.order() {
        match Collective::of(&*graph[op].operator) {
            Some(Collective::Reduce(AllReduce { group })) if group.contains(domain, replicas) => {}
            Some(Collective::Gather(gather)) if gather.group.contains(domain, replicas) => {}
            Some(Collective::Scatter(_) | Collective::Gather(_)) => {
                found.extend(&graph[op].outputs)
            }
            _ => passing.push(op),
        }
    }
    let reads = passing.iter().flat_map(|&op| {
        graph[op].inputs.iter().map(move |input| (input.index() as u32, op.index() as u32))
    });
    let readers = Lists::group(graph.tensors.len(), reads);
    let mut holders: SecondaryMap<WeightId, Vec<TensorId>> = SecondaryMap::new();
    graph.weight_tensors().into_iter().for_each(|(tensor, weight)| holders[weight].push(tensor));
    let (mut tensors, mut reached) = (EntitySet::new(), EntitySet::new());
    while let Some(tensor) = found.pop() {
        if !tensors.insert(tensor) {
            continue;
        }
        let readers = readers[tensor.index() as u32].iter().map(|&op| OpId::new(op as usize));
        for op in readers.filter(|&op| reached.insert(op)).map(|op| &graph[op]) {
            found.extend(&op.outputs);
            // A weight comes to differ if its update does.
            if op.moves_as::<Update>()
                && let Some(weight) = graph.weight_of(op.inputs[0])
            {
                found.append(&mut holders[weight]);
            }
        }
    }
    tensors
}

struct Sharder<'a> {
    traffic: Traffic<'a>,
    shards: &'a mut Shards,
    group: CommGroup,
    replicas: u32,
    /// Where the shard is kept, and so where it is computed.
    placed: Placement,
    done: FxHashMap<TensorId, TensorId>,
}

impl Sharder<'_> {
    /// This replica's shard of `tensor`.
    fn shard(&mut self, tensor: TensorId, depth: u32) -> Result<TensorId> {
        if let Some(&shard) = self.done.get(&tensor) {
            return Ok(shard);
        }
        let graph = &mut *self.traffic.graph;
        let ty = shard_type(graph.type_of(tensor), self.group, self.replicas);
        let scatter =
            |group: CommGroup| ReduceScatter { group, shards: self.group, length: ty.elements() };
        let maker = graph
            .producer(tensor)
            .filter(|&op| graph[op].placed.ipu == self.placed.ipu && depth < DEEPEST);
        // Padding passes through these ops too, and only floats take any value without an error.
        let is_spread = |&input: &TensorId| {
            [1, graph.type_of(tensor).elements()].contains(&graph.type_of(input).elements())
                && !graph.type_of(input).dtype.is_integer()
        };
        let shard = match maker.map(|op| (op, graph[op].operator.downcast::<AllReduce>())) {
            None if graph.sharding_of(tensor, self.replicas) == Some(self.group) => {
                shard_of(graph, self.shards, tensor, self.group, self.replicas)
            }
            Some((op, Some(&AllReduce { group }))) => {
                let terms = graph[op].inputs[0];
                self.traffic.add(scatter(group), terms, "shard", self.placed)?
            }
            Some((op, None))
                if graph[op].access == Access::Elementwise
                    && graph[op].inputs.iter().all(is_spread) =>
            {
                let (twin, elements) = (graph.duplicate_op(op), graph.type_of(tensor).elements());
                for (at, input) in graph[op].inputs.clone().into_iter().enumerate() {
                    self.traffic.graph.ops[twin].inputs[at] =
                        match self.traffic.graph.type_of(input) {
                            input_type if input_type.elements() == elements => {
                                self.shard(input, depth + 1)?
                            }
                            input_type if input_type.rank() == 0 => input,
                            _ => self.traffic.add(
                                Reshape { shape: Shape::new() },
                                input,
                                "scalar",
                                self.placed,
                            )?,
                        };
                }
                let graph = &mut *self.traffic.graph;
                let (op, ty) = (&mut graph.ops[twin], graph.types.intern(ty));
                (op.placed, op.pinned) = (self.placed, Placement::default());
                let output = &mut graph.tensors[op.outputs[0]];
                (output.ty, output.location) = (ty, None);
                graph.order.push(twin);
                op.outputs[0]
            }
            _ => self.traffic.add(
                scatter(CommGroup { kind: CommGroupType::None, size: 0 }),
                tensor,
                "shard",
                self.placed,
            )?,
        };
        self.done.insert(tensor, shard);
        Ok(shard)
    }
}

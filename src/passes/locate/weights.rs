//! Fetches a weight that does not lie with its reader, just before each use: from off chip, from
//! the other tile set, or from the shards of its replicas. An off-chip weight is stored back.

use cranelift_entity::EntitySet;
use rustc_hash::FxHashMap;

use super::shards::shard_of;
use super::traffic::{Memory, Traffic};
use crate::Result;
use crate::ir::{Graph, OpId, Placement, TensorId};
use crate::ops::{Access, AllGather, IoTileCopy, IpuCopy, Update};
use crate::target::{Device, TileSet};

pub(super) fn run(graph: &mut Graph, device: &Device, replicas: u32) -> Result<()> {
    let is_static = graph.static_tensors();
    // For each tile set: the weights that are not simply there, and the views of those.
    let mut is_away = [EntitySet::new(), EntitySet::new()];
    for (tensor, _) in graph.weight_tensors() {
        let set =
            graph[tensor].location.map_or(TileSet::Undefined, |location| location.storage_tile_set);
        let placed = &mut graph.tensors[tensor].placed;
        *placed = placed.on_io_tiles(
            device.io_tiles() > 0
                && (set == TileSet::Io || (set == TileSet::Undefined && placed.is_on_io_tiles())),
        );
        let (home, is_remote) = (
            usize::from(placed.is_on_io_tiles()),
            !graph.is_on_tiles(tensor) || graph.sharding_of(tensor, replicas).is_some(),
        );
        is_away[1 - home].insert(tensor);
        is_away[home].extend(is_remote.then_some(tensor));
    }
    let mut fetcher = Fetcher {
        traffic: Traffic { graph, device, cause: None },
        replicas,
        shards: FxHashMap::default(),
    };
    fetcher.shards.extend(fetcher.traffic.graph.shard_holders());
    for id in std::mem::take(&mut fetcher.traffic.graph.order) {
        let op = &fetcher.traffic.graph[id];
        fetcher.traffic.cause = Some(id);
        if op.access == Access::View && is_static.contains(op.outputs[0]) {
            for is_away in &mut is_away {
                is_away.extend(
                    op.inputs.iter().any(|&input| is_away.contains(input)).then_some(op.outputs[0]),
                );
            }
        } else if op.moves_as::<Update>() {
            fetcher.store_back(id)?;
        } else if !op.reads_off_tiles() && !op.moves_as::<IpuCopy>() {
            // A copy between tile sets reads on the other one.
            let to =
                op.placed.on_io_tiles(op.placed.is_on_io_tiles() != op.moves_as::<IoTileCopy>());
            fetcher.fetch_operands(id, to, &is_away[usize::from(to.is_on_io_tiles())])?;
        }
        fetcher.traffic.graph.order.push(id);
    }
    graph.remove_dead(|op| !op.operator.is_pure());
    Ok(())
}

struct Fetcher<'a> {
    traffic: Traffic<'a>,
    replicas: u32,
    /// The shard that stands for each (whole weight, IPU).
    shards: FxHashMap<(TensorId, Option<u32>), TensorId>,
}

impl Fetcher<'_> {
    /// Fetches the weights that `op` reads, and repeats the views through which it reads them.
    fn fetch_operands(
        &mut self,
        op: OpId,
        to: Placement,
        is_away: &EntitySet<TensorId>,
    ) -> Result<()> {
        let mut here: FxHashMap<TensorId, TensorId> = FxHashMap::default();
        let mut stack: Vec<TensorId> = self.traffic.graph[op]
            .inputs
            .iter()
            .rev()
            .copied()
            .filter(|&input| is_away.contains(input))
            .collect();
        while let Some(&tensor) = stack.last() {
            let (graph, depth) = (&mut *self.traffic.graph, stack.len());
            let made =
                match graph.producer(tensor) {
                    _ if here.contains_key(&tensor) => here[&tensor],
                    None => self.fetch(tensor, to)?,
                    Some(view) => {
                        stack.extend(graph[view].inputs.iter().filter(|&input| {
                            is_away.contains(*input) && !here.contains_key(input)
                        }));
                        if stack.len() > depth {
                            continue;
                        }
                        let twin = graph.duplicate_op(view);
                        graph.ops[twin]
                            .inputs
                            .iter_mut()
                            .for_each(|input| *input = here.get(input).copied().unwrap_or(*input));
                        graph.ops[twin].placed = to;
                        graph.order.push(twin);
                        graph[twin].outputs[0]
                    }
                };
            here.insert(tensor, made);
            stack.pop();
        }
        self.traffic.graph.ops[op]
            .inputs
            .iter_mut()
            .for_each(|input| *input = here.get(input).copied().unwrap_or(*input));
        Ok(())
    }

    fn fetch(&mut self, weight: TensorId, to: Placement) -> Result<TensorId> {
        let graph = &mut *self.traffic.graph;
        let set =
            graph[weight].location.map_or(TileSet::Undefined, |location| location.load_tile_set);
        if let Some(group) = graph.sharding_of(weight, self.replicas) {
            let (shard, shape) = (
                shard_of(graph, &mut self.shards, weight, group, self.replicas),
                graph.type_of(weight).shape.clone(),
            );
            // The whole weight is gathered on the IO tiles only if that was asked for.
            let through =
                self.traffic.through(to, if set == TileSet::Io { set } else { TileSet::Compute });
            let shard = self.fetch(shard, through)?;
            let whole = self.traffic.add(AllGather { group, shape }, shard, "gathered", through)?;
            self.traffic.bring(whole, to)
        } else if graph.is_on_tiles(weight) {
            self.traffic.bring(weight, to)
        } else {
            self.traffic.load(Memory::Remote, weight, set, to)
        }
    }

    /// An update happens where its weight is kept.
    fn store_back(&mut self, update: OpId) -> Result<()> {
        let graph = &mut *self.traffic.graph;
        let (weight, value) = (graph[update].inputs[0], graph[update].inputs[1]);
        let (is_io, op) = (graph[weight].placed.is_on_io_tiles(), &mut graph.ops[update]);
        (op.placed, op.pinned.tile_set) = (op.placed.on_io_tiles(is_io), None);
        if !graph.is_on_tiles(weight) && graph.is_on_tiles(value) {
            let set = graph[weight]
                .location
                .map_or(TileSet::Undefined, |location| location.load_tile_set);
            self.traffic.graph.ops[update].inputs[1] =
                self.traffic.store(Memory::Remote, value, set)?;
        }
        Ok(())
    }
}

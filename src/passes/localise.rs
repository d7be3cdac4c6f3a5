//! Brings each tensor to the places that read it: once per place, directly, and in its smallest
//! form. Views are repeated at the far end, so a slice is cut before it is sent and a broadcast is
//! expanded after it arrives.
//!
//! What a place is, and which op bridges two of them, is up to a [`Crossing`].

use std::ops::{Index, IndexMut};

use cranelift_entity::{EntitySet, SecondaryMap};
use smallvec::SmallVec;

use crate::Result;
use crate::ir::{Graph, OpId, Placement, TensorId};
use crate::ops::Access;

/// One kind of boundary between ops.
pub(super) trait Crossing {
    /// Placements with equal places need no bridge.
    fn place(&self, placement: Placement) -> u32;

    /// Where a tensor that is not a view can be read.
    fn home(&self, graph: &Graph, tensor: TensorId) -> Placement {
        graph.placement_of(tensor)
    }

    /// Where `op` needs its operands, or `None` if it reads them wherever they are.
    fn needs(&self, graph: &Graph, op: OpId) -> Option<Placement>;

    /// The tensors that every place can have without a bridge; see [`Crossing::provide`].
    fn everywhere(&self, graph: &Graph) -> EntitySet<TensorId> {
        graph.static_tensors()
    }

    /// Makes `tensor` available at each of `demands`, none of which is its home. New ops go on `order`.
    fn provide(
        &mut self,
        graph: &mut Graph,
        tensor: TensorId,
        demands: &mut [&mut Demand],
        order: &mut Vec<OpId>,
    ) -> Result<()>;
}

/// The need for one tensor at one place.
#[derive(Clone, Debug)]
pub(super) struct Demand {
    place: u32,
    /// The earliest reader there, and where it is.
    pub reader: Option<OpId>,
    pub placement: Placement,
    /// What it would cost to send the views of the tensor that are needed there instead.
    bytes: u64,
    /// The tensor as it is at that place, once it is there.
    pub met_by: Option<TensorId>,
}

pub(super) fn localise(graph: &mut Graph, crossing: &mut impl Crossing) -> Result<()> {
    let everywhere = crossing.everywhere(graph);
    let homes = SecondaryMap::with_capacity(graph.tensors.len());
    let mut router = Router { crossing, everywhere, homes, demands: Demands::new(graph) };
    router.find_homes(graph);
    router.gather_demands(graph);
    router.meet_demands(graph)?;
    graph.remove_dead(|op| op.access != Access::View);
    Ok(())
}

struct Router<'a, C> {
    crossing: &'a mut C,
    everywhere: EntitySet<TensorId>,
    /// A view of tensors from several places, or of weights alone, has none.
    homes: SecondaryMap<TensorId, Option<Placement>>,
    /// Only those away from home.
    demands: Demands,
}

/// Each tensor's demands. Most tensors have none, and then take four bytes.
struct Demands {
    lists: Vec<SmallVec<[Demand; 1]>>,
    /// List 0 stays empty.
    list_of: SecondaryMap<TensorId, u32>,
}

impl Demands {
    fn new(graph: &Graph) -> Self {
        let mut lists = Vec::with_capacity(graph.tensors.len() + 1);
        lists.push(SmallVec::new());
        Self { lists, list_of: SecondaryMap::with_capacity(graph.tensors.len()) }
    }
}

impl Index<TensorId> for Demands {
    type Output = SmallVec<[Demand; 1]>;

    fn index(&self, tensor: TensorId) -> &Self::Output {
        &self.lists[self.list_of[tensor] as usize]
    }
}

impl IndexMut<TensorId> for Demands {
    fn index_mut(&mut self, tensor: TensorId) -> &mut Self::Output {
        if self.list_of[tensor] == 0 {
            self.list_of[tensor] = self.lists.len() as u32;
            self.lists.push(SmallVec::new());
        }
        &mut self.lists[self.list_of[tensor] as usize]
    }
}

impl<C: Crossing> Router<'_, C> {
    fn find_homes(&mut self, graph: &Graph) {
        for tensor in graph
            .tensors
            .keys()
            .filter(|&tensor| graph.producer(tensor).is_none() && !self.everywhere.contains(tensor))
        {
            self.homes[tensor] = Some(self.crossing.home(graph, tensor));
        }
        for op in graph.order().iter().map(|&op| &graph[op]) {
            if op.access != Access::View {
                op.outputs.iter().for_each(|&tensor| {
                    self.homes[tensor] = Some(self.crossing.home(graph, tensor))
                });
                continue;
            }
            let homes = op
                .inputs
                .iter()
                .filter(|&&input| !self.everywhere.contains(input))
                .map(|&input| self.homes[input]);
            let latest = homes.clone().flatten().max_by_key(|home| home.stage);
            let place = |home: Option<Placement>| home.map(|home| self.crossing.place(home));
            let is_shared = homes.into_iter().all(|home| place(home) == place(latest));
            let stays = |home: &Placement| {
                home.virtual_graph() == op.placed.virtual_graph()
                    && place(Some(*home)) == place(Some(op.placed))
            };
            self.homes[op.outputs[0]] = latest
                .filter(|_| is_shared)
                .map(|home| if stays(&home) { op.placed } else { home });
        }
    }

    fn is_home(&self, tensor: TensorId, place: u32) -> bool {
        self.homes[tensor].is_some_and(|home| self.crossing.place(home) == place)
    }

    fn demand(&mut self, tensor: TensorId, placement: Placement, reader: Option<OpId>, bytes: u64) {
        let place = self.crossing.place(placement);
        if self.is_home(tensor, place) {
            return;
        }
        let demands = &mut self.demands[tensor];
        match demands.binary_search_by_key(&!place, |demand| !demand.place) {
            Err(at) => demands.insert(at, Demand { place, reader, placement, bytes, met_by: None }),
            Ok(at) => {
                let demand = &mut demands[at];
                demand.bytes = demand.bytes.saturating_add(bytes);
                if placement.stage <= demand.placement.stage {
                    (demand.reader, demand.placement) = (reader, placement);
                }
            }
        }
    }

    fn output_placement(&self, graph: &Graph, tensor: TensorId) -> Placement {
        self.homes[tensor].unwrap_or(graph.placement_of(tensor))
    }

    fn gather_demands(&mut self, graph: &Graph) {
        for port in graph.outputs() {
            self.demand(port.tensor, self.output_placement(graph, port.tensor), None, u64::MAX);
        }
        for &id in graph.order().iter().rev() {
            let op = &graph[id];
            if op.access != Access::View {
                let needs = self.crossing.needs(graph, id);
                for &input in &op.inputs {
                    let placement = needs.unwrap_or_else(|| self.output_placement(graph, input));
                    self.demand(input, placement, Some(id), u64::MAX);
                }
                continue;
            }
            let (output, home) = (op.outputs[0], self.homes[op.outputs[0]]);
            if let Some(home) = home {
                op.inputs.iter().for_each(|&input| self.demand(input, home, Some(id), u64::MAX));
            }
            let demands = std::mem::take(&mut self.demands[output]);
            let is_weighed = op.inputs.len() > 1 && !demands.is_empty();
            let moving_bytes = if is_weighed { self.moving_bytes(graph, &op.inputs) } else { 0 };
            for demand in &demands {
                let bytes = demand.bytes.min(graph.type_of(output).bytes());
                if let &[input] = op.inputs.as_slice() {
                    self.demand(input, demand.placement, demand.reader, bytes);
                } else if home.is_none() || bytes >= moving_bytes {
                    for &input in &op.inputs {
                        self.demand(
                            input,
                            demand.placement,
                            demand.reader,
                            graph.type_of(input).bytes(),
                        );
                    }
                }
            }
            self.demands[output] = demands;
        }
    }

    /// What it costs to send a concat's distinct operands.
    fn moving_bytes(&self, graph: &Graph, inputs: &[TensorId]) -> u64 {
        let mut moving: Vec<_> =
            inputs.iter().filter(|&&input| !self.everywhere.contains(input)).collect();
        moving.sort_unstable();
        moving.dedup();
        moving.into_iter().map(|&input| graph.type_of(input).bytes()).sum()
    }

    fn at(&self, tensor: TensorId, place: u32) -> Option<TensorId> {
        if self.is_home(tensor, place) {
            return Some(tensor);
        }
        let demands = &self.demands[tensor];
        demands[demands.binary_search_by_key(&!place, |demand| !demand.place).ok()?].met_by
    }

    fn operands_at(
        &self,
        graph: &Graph,
        op: OpId,
        placement: Placement,
    ) -> Option<SmallVec<[TensorId; 4]>> {
        graph[op]
            .inputs
            .iter()
            .map(|&input| self.at(input, self.crossing.place(placement)))
            .collect()
    }

    fn meet_demands(&mut self, graph: &mut Graph) -> Result<()> {
        let mut order = Vec::with_capacity(graph.order.len());
        for tensor in graph.tensors.keys() {
            if graph.producer(tensor).is_none() {
                self.send(graph, tensor, &mut order)?;
            }
        }
        // Rewiring waits for the end, since each repeat of a view starts from the original operands.
        let mut rewired = Vec::new();
        for id in std::mem::take(&mut graph.order) {
            let is_view = graph[id].access == Access::View;
            let placement = if is_view {
                self.homes[graph[id].outputs[0]]
            } else {
                self.crossing.needs(graph, id)
            };
            if is_view && placement.is_none() {
                self.repeat_view(graph, id, &mut order);
                continue;
            }
            order.push(id);
            let local = |&input: &TensorId| {
                let placement = placement.unwrap_or_else(|| self.output_placement(graph, input));
                self.at(input, self.crossing.place(placement)).unwrap_or(input)
            };
            let operands: SmallVec<[TensorId; 4]> = graph[id].inputs.iter().map(local).collect();
            if operands != graph[id].inputs {
                rewired.push((id, operands));
            }
            if let Some(home) = placement.filter(|_| is_view) {
                graph.ops[id].placed = home;
                self.repeat_view(graph, id, &mut order);
            }
            for at in 0..graph[id].outputs.len() {
                self.send(graph, graph[id].outputs[at], &mut order)?;
            }
        }
        for at in 0..graph.outputs.len() {
            let tensor = graph.outputs[at].tensor;
            let place = self.crossing.place(self.output_placement(graph, tensor));
            graph.outputs[at].tensor = self.at(tensor, place).unwrap_or(tensor);
        }
        rewired.into_iter().for_each(|(op, operands)| graph.ops[op].inputs = operands);
        graph.order = order;
        Ok(())
    }

    /// Repeats a view at each place that wants it and has its operands.
    fn repeat_view(&mut self, graph: &mut Graph, id: OpId, order: &mut Vec<OpId>) {
        let output = graph[id].outputs[0];
        for at in (0..self.demands[output].len()).rev() {
            let placement = self.demands[output][at].placement;
            let Some(operands) = self.operands_at(graph, id, placement) else { continue };
            let moving = graph[id]
                .inputs
                .iter()
                .zip(&operands)
                .filter(|(input, _)| !self.everywhere.contains(**input));
            let latest = moving
                .map(|(_, &operand)| graph.placement_of(operand))
                .max_by_key(|placed| placed.stage);
            let placement =
                Placement { tile_set: latest.unwrap_or(placement).tile_set, ..placement };
            let now = graph[id].placed;
            let is_there = self.crossing.place(now) == self.crossing.place(placement)
                && now.ipu == placement.ipu
                && now.stage <= placement.stage;
            let mut repeat = id;
            if !(self.homes[output].is_none() && is_there && operands == graph[id].inputs) {
                repeat = graph.duplicate_op(id);
                (graph.ops[repeat].inputs, graph.ops[repeat].placed) = (operands, placement);
            }
            self.demands[output][at].met_by = Some(graph[repeat].outputs[0]);
            order.push(repeat);
        }
    }

    /// Meets the demands for which nothing smaller would do.
    fn send(&mut self, graph: &mut Graph, tensor: TensorId, order: &mut Vec<OpId>) -> Result<()> {
        if self.demands[tensor].is_empty() {
            return Ok(());
        }
        let least =
            if self.everywhere.contains(tensor) { 0 } else { graph.type_of(tensor).bytes() };
        let open = self.demands[tensor]
            .iter_mut()
            .rev()
            .filter(|demand| demand.met_by.is_none() && demand.bytes >= least);
        let mut open: SmallVec<[&mut Demand; 2]> = open.collect();
        if open.is_empty() {
            Ok(())
        } else {
            self.crossing.provide(graph, tensor, &mut open, order)
        }
    }
}

//! Leaves only `IpuCopy` ops reading another IPU's tensors. A weight that several IPUs need is
//! resident on each, and never travels.

use cranelift_entity::{EntitySet, SecondaryMap};

use super::localise::{Crossing, Demand, localise};
use crate::ir::{Cause, Graph, OpId, Placement, Source, Tensor, TensorId, WeightId};
use crate::ops::{IpuCopy, Update};
use crate::{Error, Result};

pub(super) fn run(graph: &mut Graph) -> Result<()> {
    let ipu = |&op: &OpId| graph[op].placed.ipu;
    if let Some(&op) = graph.order().iter().find(|op| ipu(op).is_none()) {
        return Err(Error::Placement(format!(
            "{} has no virtual graph; run `place` first",
            graph.describe(op)
        )));
    }
    if graph.order().iter().all(|op| ipu(op) == Some(0)) {
        return Ok(());
    }
    localise(graph, &mut BetweenIpus)?;
    if graph.is_training() {
        update_every_holder(graph);
        localise(graph, &mut BetweenIpus)?;
    }
    Ok(())
}

/// Repeats each update for the other IPUs on which its weight is resident.
fn update_every_holder(graph: &mut Graph) {
    let mut updates: SecondaryMap<WeightId, Option<OpId>> = SecondaryMap::new();
    let mut updated = EntitySet::new();
    for &op in graph.order().iter().filter(|&&op| graph[op].moves_as::<Update>()) {
        if let Source::Weight(weight) = graph[graph[op].inputs[0]].source {
            updates[weight] = Some(op);
            updated.insert(graph[op].inputs[0]);
        }
    }
    for (holder, weight) in graph.weight_tensors() {
        if let Some(update) = updates[weight].filter(|_| !updated.contains(holder)) {
            let twin = graph.duplicate_op(update);
            let placed = graph[holder].placed;
            let op = &mut graph.ops[twin];
            (op.inputs[0], op.placed, op.pinned) = (holder, placed, Placement::default());
            graph.order.push(twin);
        }
    }
}

struct BetweenIpus;

impl Crossing for BetweenIpus {
    fn place(&self, placement: Placement) -> u32 {
        placement.ipu.unwrap_or(0)
    }

    fn needs(&self, graph: &Graph, op: OpId) -> Option<Placement> {
        let op = &graph[op];
        let reads_afar = op.moves_as::<IpuCopy>() || op.reads_off_tiles();
        (!reads_afar).then_some(op.placed)
    }

    fn provide(
        &mut self,
        graph: &mut Graph,
        tensor: TensorId,
        demands: &mut [&mut Demand],
        order: &mut Vec<OpId>,
    ) -> Result<()> {
        let from = graph.placement_of(tensor);
        for demand in demands {
            let to = demand.placement;
            demand.met_by = Some(match graph[tensor].source {
                Source::Weight(_) if from.ipu == to.ipu => tensor,
                Source::Weight(_) => {
                    graph.tensors.push(Tensor { placed: to, ..graph[tensor].clone() })
                }
                _ => {
                    let cause = Cause { pass: "insert-ipu-copies", op: demand.reader };
                    let name = (tensor, format_args!("ipu{}", self.place(to)));
                    graph.derive_from(
                        cause,
                        IpuCopy,
                        name,
                        Placement { ipu: to.ipu, ..from },
                        order,
                    )?
                }
            });
        }
        Ok(())
    }
}

//! Sends whatever is read cycles after it is written through a ring of the least depth that works.
//!
//! Within a cycle later stages run first, so a slot is restored before it is stashed over, and a
//! wait of `n` cycles takes `n` slots. A copy's destination is read one cycle after its source.

use std::sync::Arc;

use cranelift_entity::SecondaryMap;

use super::localise::{Crossing, Demand, localise};
use super::schedule::ends_cycle;
use crate::ir::{Cause, Graph, OpId, Phases, Placement, Stages, TensorId};
use crate::ops::{IpuCopy, Restore, Stash};
use crate::{Error, Result};

pub(super) fn run(graph: &mut Graph) -> Result<()> {
    let phases = graph.phases();
    let stages = Stages::new(graph, &phases);
    check_arrivals(graph, &phases, &stages)?;
    if stages.0.len() < 2 {
        return Ok(());
    }
    let mut cycles = BetweenCycles { phases, stages };
    localise(graph, &mut cycles)?;

    let mut depths: SecondaryMap<OpId, u32> = SecondaryMap::new();
    for restore in graph.order().iter().map(|&op| &graph[op]).filter(|op| op.moves_as::<Restore>())
    {
        if let Some(stash) = graph.producer(restore.inputs[0]) {
            depths[stash] = depths[stash].max(
                cycles.place(restore.placed).saturating_sub(cycles.place(graph[stash].placed)),
            );
        }
    }
    for (stash, &depth) in depths.iter().filter(|(_, depth)| **depth > 0) {
        if graph[stash].moves_as::<Stash>() {
            graph.ops[stash].operator = Arc::new(Stash { depth });
        }
    }
    Ok(())
}

/// A copy arrives a cycle later, so no stage can read one that text IR puts in the last cycle.
fn check_arrivals(graph: &Graph, phases: &Phases, stages: &Stages) -> Result<()> {
    let never_arrives = |&op: &OpId| {
        ends_cycle(graph, op, &phases.once) && stages.after(graph[op].placed.stage).is_none()
    };
    if !graph.order().iter().any(never_arrives) {
        return Ok(());
    }
    for &reader in graph.order().iter().filter(|&&op| !phases.once.contains(op)) {
        let mut producers = graph[reader].inputs.iter().filter_map(|&input| graph.producer(input));
        if let Some(copy) = producers.find(never_arrives) {
            return Err(Error::Placement(format!(
                "{} reads {} a cycle before it arrives; give the copy its source's stage",
                graph.describe(reader),
                graph.describe(copy)
            )));
        }
    }
    Ok(())
}

struct BetweenCycles {
    phases: Phases,
    stages: Stages,
}

impl Crossing for BetweenCycles {
    fn place(&self, placement: Placement) -> u32 {
        self.stages.delay(placement.stage)
    }

    fn home(&self, graph: &Graph, tensor: TensorId) -> Placement {
        let placed = graph.placement_of(tensor);
        let is_carried = graph
            .producer(tensor)
            .is_some_and(|op| graph[op].moves_as::<IpuCopy>() && !self.phases.once.contains(op));
        if is_carried {
            Placement { stage: self.stages.after(placed.stage).or(placed.stage), ..placed }
        } else {
            placed
        }
    }

    fn needs(&self, graph: &Graph, id: OpId) -> Option<Placement> {
        let op = &graph[id];
        // What is off the tiles waits there, in a buffer with as many slots as it needs.
        let reads_afar =
            op.moves_as::<Restore>() || op.inputs.iter().any(|&input| !graph.is_on_tiles(input));
        if self.phases.once.contains(id) || reads_afar {
            return None;
        }
        // A copy reads on its source's IPU and tile set.
        Some(Placement {
            stage: op.placed.stage,
            ..op.inputs
                .first()
                .filter(|_| op.is_bridge())
                .map_or(op.placed, |&input| graph.placement_of(input))
        })
    }

    fn provide(
        &mut self,
        graph: &mut Graph,
        tensor: TensorId,
        demands: &mut [&mut Demand],
        order: &mut Vec<OpId>,
    ) -> Result<()> {
        if graph.producer(tensor).is_none() || self.phases.late.contains(tensor) {
            demands.iter_mut().for_each(|demand| demand.met_by = Some(tensor));
            return Ok(());
        }
        let (home, reader) = (self.home(graph, tensor), demands[0].reader);
        if self.place(demands[0].placement) < self.place(home) {
            let reader = reader.map_or("an output".into(), |op| graph.describe(op));
            return Err(Error::Placement(format!(
                "{reader} reads {} a cycle before it arrives; give it a later stage",
                graph.mention(tensor)
            )));
        }
        let ring = graph.derive_from(
            Cause { pass: "pipeline", op: reader },
            Stash { depth: 1 },
            (tensor, "ring"),
            home,
            order,
        )?;
        for demand in demands {
            let placed = Placement { stage: demand.placement.stage, ..home };
            let restored = graph.derive_from(
                Cause { pass: "pipeline", op: demand.reader },
                Restore,
                (ring, placed.stage.unwrap_or(0)),
                placed,
                order,
            )?;
            demand.met_by = Some(restored);
        }
        Ok(())
    }
}

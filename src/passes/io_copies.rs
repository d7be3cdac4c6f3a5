//! Leaves only `IoTileCopy` ops crossing between one IPU's tile sets.

use super::Options;
use super::localise::{Crossing, Demand, localise};
use crate::Result;
use crate::ir::{Cause, Graph, OpId, Placement, TensorId};
use crate::ops::{IoTileCopy, IpuCopy};

pub(super) fn run(graph: &mut Graph, options: &Options) -> Result<()> {
    if options.device.io_tiles() > 0 { localise(graph, &mut BetweenTileSets) } else { Ok(()) }
}

struct BetweenTileSets;

impl Crossing for BetweenTileSets {
    fn place(&self, placement: Placement) -> u32 {
        placement.is_on_io_tiles().into()
    }

    fn needs(&self, graph: &Graph, id: OpId) -> Option<Placement> {
        let op = &graph[id];
        if op.moves_as::<IoTileCopy>() || op.inputs.iter().any(|&input| !graph.is_on_tiles(input)) {
            return None;
        }
        // A copy between IPUs has one tile set for both ends.
        let ipu = if op.moves_as::<IpuCopy>() {
            graph.placement_of(op.inputs[0]).ipu
        } else {
            op.placed.ipu
        };
        Some(Placement { ipu, ..op.placed })
    }

    fn provide(
        &mut self,
        graph: &mut Graph,
        tensor: TensorId,
        demands: &mut [&mut Demand],
        order: &mut Vec<OpId>,
    ) -> Result<()> {
        for demand in demands {
            let came_from = graph
                .producer(tensor)
                .filter(|&op| graph[op].moves_as::<IoTileCopy>())
                .map(|op| graph[op].inputs[0]);
            // `locate` has fetched each weight to its readers, but not to a concat that is repeated.
            let is_there = !graph.is_on_tiles(tensor)
                || self.place(graph.placement_of(tensor)) == self.place(demand.placement);
            demand.met_by =
                Some(match came_from.filter(|&source| graph.producer(source).is_some()) {
                    _ if graph.producer(tensor).is_none() && is_there => tensor,
                    Some(source) => source,
                    None => {
                        let cause = Cause { pass: "insert-io-copies", op: demand.reader };
                        let placed =
                            Placement { ipu: graph.placement_of(tensor).ipu, ..demand.placement };
                        graph.derive_from(
                            cause,
                            IoTileCopy,
                            (tensor, if placed.is_on_io_tiles() { "io" } else { "compute" }),
                            placed,
                            order,
                        )?
                    }
                });
        }
        Ok(())
    }
}

//! Leaves only `IpuCopy` ops reading another IPU's tensors. A weight that several IPUs need is
//! resident on each, and never travels.

use super::localise::{Crossing, Demand, localise};
use crate::ir::{Cause, Graph, OpId, Placement, Source, Tensor, TensorId};
use crate::ops::{Access, HostLoad, IpuCopy};
use crate::{Error, Result};

pub(super) fn run(graph: &mut Graph) -> Result<()> {
    let ipu = |&op: &OpId| graph[op].placed.ipu;
    if let Some(&op) = graph.order().iter().find(|op| ipu(op).is_none()) {
        return Err(Error::Placement(format!(
            "{} has no virtual graph; run `place` first",
            graph.describe(op)
        )));
    }
    match graph.order().iter().all(|op| ipu(op) == Some(0)) {
        true => Ok(()),
        false => localise(graph, &mut BetweenIpus),
    }
}

struct BetweenIpus;

impl Crossing for BetweenIpus {
    fn place(&self, placement: Placement) -> u32 {
        placement.ipu.unwrap_or(0)
    }

    fn needs(&self, graph: &Graph, op: OpId) -> Option<Placement> {
        let op = &graph[op];
        let reads_afar = op.access == Access::Transfer
            && (op.operator.is::<IpuCopy>() || op.operator.is::<HostLoad>());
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

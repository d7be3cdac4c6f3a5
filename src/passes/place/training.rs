//! Separates the work that is done for every micro-batch from the work that is done once per step,
//! so that only weights and sums pass from one to the other.

use cranelift_entity::{EntitySet, SecondaryMap};

use crate::Result;
use crate::ir::{Cause, Graph, Placement, Source, TensorId};
use crate::ops::{Access, Unary, Update};
use crate::passes::locate::load_inputs;
use crate::target::Device;

pub(super) fn separate_phases(graph: &mut Graph) -> Result<()> {
    if !graph.is_training() {
        return Ok(());
    }
    load_inputs(graph, &Device::default(), |port| port.is_per_step)?;

    let phases = graph.phases();
    let mut twins: SecondaryMap<TensorId, Option<TensorId>> = SecondaryMap::new();
    let mut views_weight = EntitySet::new();
    let mut order = Vec::new();
    for mut op in std::mem::take(&mut graph.order) {
        let is_shared = phases.shared.contains(op);
        if is_shared {
            order.push(op);
            let twin = graph.duplicate_op(op);
            graph[op]
                .outputs
                .iter()
                .zip(&graph[twin].outputs)
                .for_each(|(&old, &new)| twins[old] = Some(new));
            op = twin;
        }
        if is_shared || phases.once.contains(op) {
            graph.ops[op]
                .inputs
                .iter_mut()
                .for_each(|input| *input = twins[*input].unwrap_or(*input));
        }
        let aliases_weight = |&tensor: &TensorId| {
            views_weight.contains(tensor) || matches!(graph[tensor].source, Source::Weight(_))
        };
        if graph[op].access == Access::View && graph[op].inputs.iter().any(aliases_weight) {
            views_weight.insert(graph[op].outputs[0]);
        } else if graph[op].moves_as::<Update>() && aliases_weight(&graph[op].inputs[1]) {
            // That weight may be updated first, so its old value is set aside.
            let (cause, value) = (Cause { pass: "place", op: Some(op) }, graph[op].inputs[1]);
            graph.ops[op].inputs[1] = graph.derive_from(
                cause,
                Unary::Identity,
                (value, "old"),
                Placement::default(),
                &mut order,
            )?;
        }
        order.push(op);
    }
    graph.order = order;
    Ok(())
}

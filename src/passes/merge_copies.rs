//! Makes neighbouring copies to one IPU one op. Their sources may differ.

use cranelift_entity::SecondaryMap;

use crate::ir::{Graph, OpId, Provenance, Source, TensorId};
use crate::ops::{Access, IpuCopy};

pub(super) fn run(graph: &mut Graph) {
    let once = graph.phases().once;
    let mut order = Vec::with_capacity(graph.order.len());
    // The copy that others may join, followed by the views and loads that wait for it.
    let mut open: Vec<OpId> = Vec::new();
    let mut waits_for: SecondaryMap<TensorId, Option<OpId>> = SecondaryMap::new();
    for id in std::mem::take(&mut graph.order) {
        let (op, copy) = (&graph[id], open.first().copied());
        let is_copy = op.moves_as::<IpuCopy>();
        let waits = copy.is_some() && op.inputs.iter().any(|&input| waits_for[input] == copy);
        let outputs = op.outputs.clone();
        match copy {
            Some(copy)
                if is_copy
                    && !waits
                    && graph[copy].placed == op.placed
                    && once.contains(copy) == once.contains(id) =>
            {
                absorb(graph, copy, id)
            }
            _ if is_copy => {
                order.append(&mut open);
                open.push(id);
            }
            _ if !matches!(op.access, Access::View | Access::Transfer) => {
                order.append(&mut open);
                order.push(id);
            }
            _ if waits => open.push(id),
            _ => order.push(id),
        }
        if is_copy || waits {
            outputs.into_iter().for_each(|output| waits_for[output] = open.first().copied());
        }
    }
    order.append(&mut open);
    graph.order = order;
}

fn absorb(graph: &mut Graph, copy: OpId, other: OpId) {
    let other = graph[other].clone();
    other.outputs.iter().for_each(|&output| graph.tensors[output].source = Source::Op(copy));
    graph.ops[copy].inputs.extend(other.inputs);
    graph.ops[copy].outputs.extend(other.outputs);
    let more = match &graph[other.origin].provenance {
        Provenance::Pass { causes, .. } => causes.clone(),
        _ => [other.origin].into_iter().collect(),
    };
    let origin = graph[copy].origin;
    if let Provenance::Pass { causes, .. } = &mut graph.origins[origin].provenance {
        causes.extend(more);
    }
}

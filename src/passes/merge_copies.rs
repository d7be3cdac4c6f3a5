//! Makes neighbouring copies to one IPU one op. Their sources may differ.

use cranelift_entity::SecondaryMap;

use crate::ir::{Graph, OpId, Provenance, Source, TensorId};
use crate::ops::{Access, IpuCopy};

pub(super) fn run(graph: &mut Graph) {
    let once = graph.phases().once;
    let mut order = Vec::with_capacity(graph.order.len());
    // The copy that others may join, the views and loads since, and which of those wait for it.
    let (mut open, mut waiting, mut since): (Option<OpId>, Vec<OpId>, Vec<(OpId, bool)>) =
        Default::default();
    let mut waits_for: SecondaryMap<TensorId, Option<OpId>> = SecondaryMap::new();
    for id in std::mem::take(&mut graph.order) {
        let op = &graph[id];
        let (is_copy, outputs) = (op.moves_as::<IpuCopy>(), op.outputs.clone());
        let waits = open.is_some() && op.inputs.iter().any(|&input| waits_for[input] == open);
        match open {
            Some(copy)
                if is_copy
                    && !waits
                    && graph[copy].placed == op.placed
                    && once.contains(copy) == once.contains(id) =>
            {
                since
                    .drain(..)
                    .for_each(|(op, waits)| if waits { waiting.push(op) } else { order.push(op) });
                absorb(graph, copy, id);
            }
            Some(_) if !is_copy && matches!(op.access, Access::View | Access::Transfer) => {
                since.push((id, waits))
            }
            _ => {
                order.extend(
                    open.into_iter()
                        .chain(waiting.drain(..))
                        .chain(since.drain(..).map(|entry| entry.0)),
                );
                open = is_copy.then_some(id);
                order.extend((!is_copy).then_some(id));
            }
        }
        if is_copy || waits {
            outputs.into_iter().for_each(|output| waits_for[output] = open);
        }
    }
    order.extend(open.into_iter().chain(waiting).chain(since.into_iter().map(|entry| entry.0)));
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

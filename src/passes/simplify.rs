//! Leaves no dead op, folds small constant subgraphs, and composes chains of views.

use std::sync::Arc;

use cranelift_entity::SecondaryMap;

use crate::ir::{Graph, OpId, Source, TensorId, Weight};
use crate::layout::RegionMap;
use crate::ops::{Access, Operator, Reshape, Slice, Transpose};
use crate::tensor::Span;

/// An op is folded only if it reads and writes at most this many bytes. Larger constants cost
/// lowering time and resident memory, and are cheap to compute on the tiles.
const FOLD_BYTES: u64 = 4096;

pub(super) fn run(graph: &mut Graph) {
    graph.remove_dead(|op| !op.operator.is_pure());
    let mut replacements: SecondaryMap<TensorId, Option<TensorId>> = SecondaryMap::new();
    let mut order = std::mem::take(&mut graph.order);
    order.retain(|&op| {
        for input in &mut graph.ops[op].inputs {
            *input = replacements[*input].unwrap_or(*input);
        }
        if graph[op].access == Access::View {
            compose(graph, op);
            if is_identity(graph, op) {
                replacements[graph[op].outputs[0]] = Some(graph[op].inputs[0]);
                return false;
            }
        }
        fold(graph, op).is_none()
    });
    graph.order = order;
    for port in &mut graph.outputs {
        port.tensor = replacements[port.tensor].unwrap_or(port.tensor);
    }
    graph.remove_dead(|op| !op.operator.is_pure());
}

/// Makes a view of a view of the same kind read the first one's input.
fn compose(graph: &mut Graph, op: OpId) -> Option<()> {
    let input = graph[op].inputs[0];
    let first = graph
        .producer(input)
        .filter(|&first| graph[first].access == Access::View && graph[input].location.is_none())?;
    let shape = &graph.type_of(graph[op].outputs[0]).shape;
    let operator: Arc<dyn Operator> =
        match (graph[first].operator.region_map()?, graph[op].operator.region_map()?) {
            (RegionMap::Reshape, RegionMap::Reshape) => Arc::new(Reshape { shape: shape.clone() }),
            (RegionMap::Transpose(inner), RegionMap::Transpose(outer)) => {
                Arc::new(Transpose { permutation: outer.iter().map(|&axis| inner[axis]).collect() })
            }
            (RegionMap::Slice(inner), RegionMap::Slice(outer)) if !shape.contains(&0) => {
                let within = |(inner, outer): (&Span, &Span)| Span {
                    start: (inner.start as i64 + outer.start as i64 * inner.step) as usize,
                    len: outer.len,
                    step: if outer.len > 1 { inner.step * outer.step } else { 1 },
                };
                Arc::new(Slice { spans: inner.iter().zip(&outer).map(within).collect() })
            }
            _ => return None,
        };
    (graph.ops[op].operator, graph.ops[op].inputs[0]) = (operator, graph[first].inputs[0]);
    Some(())
}

fn is_identity(graph: &Graph, op: OpId) -> bool {
    let op = &graph[op];
    let (input, output) = (&graph[op.inputs[0]], &graph[op.outputs[0]]);
    input.ty == output.ty
        && output.location.is_none()
        && match op.operator.region_map() {
            Some(RegionMap::Transpose(order)) => order.is_sorted(),
            Some(RegionMap::Slice(spans)) => {
                spans.iter().all(|span| span.step > 0 || span.len <= 1)
            }
            map => map.is_some(),
        }
}

/// Turns a small op's outputs into constants. An op whose data is absent, or whose kernel fails,
/// is left for the run to report.
fn fold(graph: &mut Graph, id: OpId) -> Option<()> {
    let op = &graph[id];
    let constant = |tensor: TensorId| match graph[tensor].source {
        Source::Weight(weight) if graph[weight].is_constant => Some(&graph[weight]),
        _ => None,
    };
    if !op.inputs.iter().all(|&tensor| constant(tensor).is_some())
        || op.access == Access::Transfer
        || !op.operator.is_pure()
    {
        return None;
    }
    let signature = graph.signature(id);
    let (read, written) = (signature.input_bytes(), signature.output_bytes());
    let is_located =
        op.inputs.iter().chain(&op.outputs).any(|&tensor| graph[tensor].location.is_some());
    if read.max(written) > FOLD_BYTES || is_located {
        return None;
    }
    let inputs = op.inputs.iter().map(|&tensor| constant(tensor)?.read(graph.type_of(tensor)).ok());
    let values = op.operator.run(&inputs.collect::<Option<Vec<_>>>()?, &signature.outputs).ok()?;
    drop(signature);
    for (tensor, value) in op.outputs.clone().into_iter().zip(&values) {
        let weight =
            Weight { name: graph[tensor].name.clone(), data: value.into(), is_constant: true };
        graph.tensors[tensor].source = Source::Weight(graph.weights.push(weight));
    }
    Some(())
}

//! Makes host loads and stores explicit ops.

use compact_str::format_compact;
use cranelift_entity::SecondaryMap;

use crate::Result;
use crate::ir::{Cause, Graph, OpId, Port, Source, TensorId};
use crate::ops::{HostLoad, HostStore};

const PASS: &str = "locate";

pub(super) fn run(graph: &mut Graph) -> Result<()> {
    let mut order =
        Vec::with_capacity(graph.order.len() + graph.inputs.len() + graph.outputs.len());
    load_inputs(graph, |_| true, &mut order)?;
    order.append(&mut graph.order);
    let mut stored: SecondaryMap<TensorId, Option<TensorId>> = SecondaryMap::new();
    for at in 0..graph.outputs.len() {
        let tensor = graph.outputs[at].tensor;
        if graph.is_on_tiles(tensor) && stored[tensor].is_none() {
            let cause = Cause { pass: PASS, op: graph.producer(tensor) };
            stored[tensor] = Some(graph.derive_from(
                cause,
                HostStore,
                (tensor, "host"),
                graph.placement_of(tensor),
                &mut order,
            )?);
        }
        graph.outputs[at].tensor = stored[tensor].unwrap_or(tensor);
    }
    graph.order = order;
    Ok(())
}

/// The tensor that ops read keeps its id and name, and the port gets a new one on the host.
pub(super) fn load_inputs(
    graph: &mut Graph,
    is_chosen: fn(&Port) -> bool,
    order: &mut Vec<OpId>,
) -> Result<()> {
    let mut needed_by: SecondaryMap<TensorId, Option<Option<OpId>>> = SecondaryMap::new();
    let is_input = |tensor: &TensorId| graph[*tensor].source == Source::Input;
    for tensor in graph.outputs.iter().map(|port| port.tensor).filter(is_input) {
        needed_by[tensor] = Some(None);
    }
    for &op in graph.order.iter().rev() {
        for tensor in graph[op].inputs.iter().copied().filter(is_input) {
            if !graph[op].operator.is::<HostLoad>() {
                needed_by[tensor] = Some(Some(op));
            }
        }
    }
    for at in 0..graph.inputs.len() {
        let tensor = graph.inputs[at].tensor;
        let Some(reader) = needed_by[tensor].filter(|_| is_chosen(&graph.inputs[at])) else {
            continue;
        };
        let host = graph.tensors.push(graph[tensor].clone());
        graph.tensors[host].name = format_compact!("{}.host", graph[tensor].name);
        let load = graph.derive(
            Cause { pass: PASS, op: reader },
            HostLoad,
            &[host],
            graph[tensor].placed,
        )?;
        graph.ops[load].outputs[0] = tensor;
        (graph.tensors[tensor].source, graph.tensors[tensor].placed) =
            (Source::Op(load), Default::default());
        graph.inputs[at].tensor = host;
        order.push(load);
    }
    Ok(())
}

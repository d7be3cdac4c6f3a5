//! Makes host and remote loads and stores, and collectives, explicit ops.

mod activations;
mod shards;
mod traffic;
mod weights;

use compact_str::format_compact;
use cranelift_entity::SecondaryMap;

use self::traffic::{Memory, Traffic};
use super::Options;
use crate::Result;
use crate::ir::{Graph, OpId, Placement, Port, Source, Tensor, TensorId};
use crate::target::{Device, TileSet};

pub(super) fn run(graph: &mut Graph, options: &Options) -> Result<()> {
    let device = &options.device;
    load_inputs(graph, device, |_| true)?;
    store_outputs(graph, device)?;
    if device.io_tiles() > 0 || graph.tensors.values().any(|tensor| tensor.location.is_some()) {
        activations::run(graph, device)?;
        shards::run(graph, device, options.batching.replica_count())?;
        weights::run(graph, device, options.batching.replica_count())?;
    }
    Ok(())
}

/// Loads the inputs that `is_chosen` picks. The tensor that ops read keeps its id and name, and
/// the port gets a new one on the host.
pub(super) fn load_inputs(
    graph: &mut Graph,
    device: &Device,
    is_chosen: fn(&Port) -> bool,
) -> Result<()> {
    let mut needed_by: SecondaryMap<TensorId, Option<Option<OpId>>> = SecondaryMap::new();
    let is_input = |tensor: &TensorId| graph[*tensor].source == Source::Input;
    for tensor in graph.outputs.iter().map(|port| port.tensor).filter(is_input) {
        needed_by[tensor] = Some(None);
    }
    for &op in graph.order.iter().rev().filter(|&&op| !graph[op].reads_off_tiles()) {
        graph[op]
            .inputs
            .iter()
            .copied()
            .filter(is_input)
            .for_each(|tensor| needed_by[tensor] = Some(Some(op)));
    }
    let rest = std::mem::take(&mut graph.order);
    for at in 0..graph.inputs.len() {
        let tensor = graph.inputs[at].tensor;
        let Some(reader) = needed_by[tensor].filter(|_| is_chosen(&graph.inputs[at])) else {
            continue;
        };
        let (name, placed) = (format_compact!("{}.host", graph[tensor].name), graph[tensor].placed);
        let host = graph.tensors.push(Tensor { name, location: None, ..graph[tensor].clone() });
        let loaded = Traffic { graph, device, cause: reader }.load(
            Memory::Host,
            host,
            TileSet::Undefined,
            placed,
        )?;
        let maker = graph.producer(loaded).expect("an op made it");
        graph.ops[maker].outputs[0] = tensor;
        (graph.tensors[tensor].source, graph.tensors[tensor].placed) =
            (Source::Op(maker), Placement::default());
        graph.inputs[at].tensor = host;
    }
    graph.order.extend(rest);
    Ok(())
}

fn store_outputs(graph: &mut Graph, device: &Device) -> Result<()> {
    let mut stored: SecondaryMap<TensorId, Option<TensorId>> = SecondaryMap::new();
    for at in 0..graph.outputs.len() {
        let tensor = graph.outputs[at].tensor;
        let cause = graph.producer(tensor);
        if cause.is_none_or(|op| !graph[op].writes_off_tiles()) && stored[tensor].is_none() {
            stored[tensor] = Some(Traffic { graph, device, cause }.store(
                Memory::Host,
                tensor,
                TileSet::Undefined,
            )?);
        }
        graph.outputs[at].tensor = stored[tensor].unwrap_or(tensor);
    }
    Ok(())
}

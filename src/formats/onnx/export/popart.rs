//! PopART's rules for an annotated file.

use std::collections::{BTreeSet, HashMap};
use std::ops::RangeInclusive;

use super::places::{Nodes, Place};
use crate::formats::onnx::proto::{TensorProto, decode, text};
use crate::formats::onnx::{Model, is_standard, types};
use crate::tensor::DType;
use crate::{Program, Result};

const OPSETS: RangeInclusive<i64> = 6..=11;

/// The rules that the file breaks, if PopART pipelines it exactly when `program` is a pipeline.
pub(super) fn objections(
    model: &Model,
    nodes: &Nodes,
    places: &[Place],
    program: &Program,
) -> Result<Vec<String>> {
    let mut found = Vec::from_iter(wrong_opset(model).into_iter().chain(foreign_op(nodes)));
    if let Some(micro_batches) = program.batching.micro_batches {
        found.extend(stage_objections(places, micro_batches.get()));
        found.extend(backward_edge(nodes, places));
        found.extend(shared_weights(model, nodes, places)?);
    }
    Ok(found)
}

fn wrong_opset(model: &Model) -> Option<String> {
    let opset = model.opset.filter(|opset| !OPSETS.contains(opset))?;
    let (first, last) = OPSETS.into_inner();
    Some(format!("it has opset {opset}, but PopART reads {first} to {last}"))
}

fn foreign_op(nodes: &Nodes) -> Option<String> {
    let node = nodes
        .protos
        .iter()
        .position(|proto| !is_standard(&proto.domain) && proto.domain != "ai.graphcore")?;
    let domain = text(&nodes.protos[node].domain);
    Some(format!("{} is of the domain {domain:?}, which PopART lacks", nodes.describe(node)))
}

fn stage_objections(places: &[Place], micro_batches: u32) -> Vec<String> {
    let stages: BTreeSet<Place> = places.iter().copied().collect();
    let mut found = Vec::new();
    if let Some((gap, _)) = (0..).zip(&stages).find(|(number, place)| place.stage != *number) {
        found.push(format!("stage {gap} is empty, but stages must count from 0 without gaps"));
    }
    // Neighbouring stages on one IPU run as one.
    let mut ipus: Vec<u32> = stages.iter().map(|place| place.ipu).collect();
    ipus.dedup();
    let depth = ipus.len();
    if depth < 2 {
        found.push("it uses one IPU, but a pipeline needs several".to_owned());
    }
    if depth > micro_batches as usize {
        found.push(format!(
            "its {depth} stages need at least {depth} micro-batches, not {micro_batches}"
        ));
    }
    found
}

/// The file can have an edge that the graph lacks, such as the one that gives `CastLike` its type.
fn backward_edge(nodes: &Nodes, places: &[Place]) -> Option<String> {
    places.iter().enumerate().find_map(|(node, place)| {
        let &later = nodes.awaited(node).iter().find(|&&at| places[at].stage > place.stage)?;
        let (reader, producer) = (nodes.describe(node), nodes.describe(later));
        Some(format!("{reader} reads {producer}, which is in a later stage"))
    })
}

fn shared_weights(model: &Model, nodes: &Nodes, places: &[Place]) -> Result<Option<String>> {
    let mut readers: HashMap<&[u8], BTreeSet<u32>> = HashMap::new();
    for (proto, place) in
        nodes.protos.iter().zip(places).filter(|(proto, _)| !proto.reads_only_shape())
    {
        for name in &proto.input {
            readers.entry(name).or_default().insert(place.ipu);
        }
    }
    let mut shared = Vec::new();
    for encoded in &model.graph.initializer {
        let tensor: TensorProto = decode(encoded)?;
        let is_weight = !tensor.dims.is_empty()
            && types::dtype(tensor.data_type.into()).is_ok_and(DType::is_float);
        if let Some(ipus) = readers.get(&tensor.name[..]).filter(|ipus| is_weight && ipus.len() > 1)
        {
            shared.push((tensor.name, ipus));
        }
    }
    Ok(shared.first().map(|(name, ipus)| {
        let ipus = Vec::from_iter(ipus.iter().map(u32::to_string)).join(", ");
        let more = match shared.len() - 1 {
            0 => String::new(),
            others => format!(" ({others} more are shared too)"),
        };
        format!(
            "the weight {:?} is read on IPUs {ipus}{more}, but a pipeline cannot copy a weight; give each IPU its own, or pin its readers to one",
            text(name)
        )
    }))
}

//! The JSON plan. Its types are the wire format, apart from the program's own.

use std::io;

use cranelift_entity::EntitySet;
use serde::{Serialize, Serializer};

use super::Totals;
use crate::ir::{Names, Provenance, TensorId};
use crate::layout::VariableId;
use crate::program::{Program, Step, Timing};
use crate::target::TileSet;
use crate::tensor::DType;

const FORMAT: u32 = 1;

/// Writes the plan of one replica. It holds no timing or path, so it is the same on every run.
pub fn write_json(program: &Program, mut writer: impl io::Write) -> io::Result<()> {
    let (graph, target) = (&program.graph, program.device.target());
    let (names, totals) = (Names::new(graph), Totals::new(program));
    // An input or output on the host is the port itself, which the plan leaves out.
    let mut ports = EntitySet::new();
    ports.extend(graph.inputs().iter().chain(graph.outputs()).map(|port| port.tensor));
    let is_listed = |tensor: &&TensorId| !ports.contains(**tensor);
    let tensor_names = |tensors: &[TensorId]| {
        tensors.iter().filter(is_listed).map(|&tensor| names.tensors[tensor].as_str()).collect()
    };
    let op = |step: &Step| {
        let (op, origin) = (&graph[step.op], &graph[graph[step.op].origin]);
        OpEntry {
            name: &names.ops[step.op],
            origin: (!matches!(origin.provenance, Provenance::Pass { .. }))
                .then_some(origin.name.as_str()),
            kind: op.operator.kind(),
            ipu: op.placed.ipu.unwrap_or(0),
            stage: op.placed.stage.unwrap_or(0),
            tile_set: tile_set_name(op.placed.tile_set.unwrap_or_default()),
            inputs: tensor_names(&op.inputs),
            outputs: tensor_names(&op.outputs),
            once: step.timing == Timing::Once,
            bytes: step.action.link_bytes(),
        }
    };
    let mut named = EntitySet::new();
    let ops = program.steps.iter().map(|step| &graph[step.op]);
    let tensors: Vec<_> = ops
        .flat_map(|op| op.inputs.iter().chain(&op.outputs))
        .filter(is_listed)
        .filter(|&&tensor| named.insert(tensor))
        .collect();
    let tensor = |&&id: &&TensorId| {
        let ty = graph.type_of(id);
        let variables = Seq(program.views[id].variables().map(VariableName));
        (
            names.tensors[id].as_str(),
            TensorEntry { dtype: ty.dtype, shape: &ty.shape, bytes: ty.bytes(), variables },
        )
    };
    let variables = program.variables().map(|(id, storage)| {
        let graph = program.layouts[id].graph;
        let (tile_set, category) = (tile_set_name(graph.tile_set), storage.category.name());
        (
            VariableName(id),
            VariableEntry {
                ipu: graph.ipu,
                tile_set,
                category,
                live: &storage.live,
                blocks: Seq(program.blocks(id)),
            },
        )
    });
    let plan = Plan {
        format: FORMAT,
        target: TargetEntry {
            ipus: program.ipus,
            tiles_per_ipu: target.tiles_per_ipu,
            io_tiles: program.device.io_tiles(),
            bytes_per_tile: target.bytes_per_tile,
            reserved_bytes_per_tile: target.reserved_bytes_per_tile,
        },
        pipelined: program.batching.micro_batches.is_some(),
        ops: Seq(program.steps.iter().map(op)),
        tensors: Map(tensors.iter().map(tensor)),
        variables: Map(variables),
        summary: SummaryEntry {
            fits: program.fits(),
            peak_tile_bytes: &program.peaks,
            ipu_copy_bytes: totals.ipu_copy_bytes,
            rearranged_bytes: totals.rearranged_bytes,
            rearranged_weight_bytes: totals.rearranged_weight_bytes,
            stage_cycles: match program.batching.micro_batches {
                Some(_) => totals.stage_cycles,
                None => totals.ipus.iter().map(|ipu| ipu.cycles).collect(),
            },
        },
    };
    serde_json::to_writer(&mut writer, &plan)?;
    writeln!(writer)
}

fn tile_set_name(set: TileSet) -> &'static str {
    if set == TileSet::Io { "io" } else { "compute" }
}

#[derive(Serialize)]
struct Plan<'a, Ops, Tensors, Variables> {
    format: u32,
    target: TargetEntry,
    pipelined: bool,
    ops: Ops,
    tensors: Tensors,
    variables: Variables,
    summary: SummaryEntry<'a>,
}

#[derive(Serialize)]
struct TargetEntry {
    ipus: u32,
    tiles_per_ipu: u32,
    io_tiles: u32,
    bytes_per_tile: u64,
    reserved_bytes_per_tile: u64,
}

#[derive(Serialize)]
struct OpEntry<'a> {
    name: &'a str,
    origin: Option<&'a str>,
    kind: &'a str,
    ipu: u32,
    stage: u32,
    tile_set: &'static str,
    inputs: Vec<&'a str>,
    outputs: Vec<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    bytes: Option<u64>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    once: bool,
}

#[derive(Serialize)]
struct TensorEntry<'a, Variables> {
    dtype: DType,
    shape: &'a [usize],
    bytes: u64,
    variables: Variables,
}

#[derive(Serialize)]
struct VariableEntry<'a, Blocks> {
    ipu: u32,
    tile_set: &'static str,
    category: &'static str,
    live: &'a [(u32, u32)],
    blocks: Blocks,
}

#[derive(Serialize)]
struct SummaryEntry<'a> {
    fits: bool,
    peak_tile_bytes: &'a [u64],
    ipu_copy_bytes: u64,
    rearranged_bytes: u64,
    rearranged_weight_bytes: u64,
    stage_cycles: Vec<u64>,
}

struct VariableName(VariableId);

impl Serialize for VariableName {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&self.0)
    }
}

/// An array that is written as it is made.
struct Seq<I>(I);

impl<I: Iterator<Item: Serialize> + Clone> Serialize for Seq<I> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.0.clone())
    }
}

/// An object that is written as it is made.
struct Map<I>(I);

impl<K: Serialize, V: Serialize, I: Iterator<Item = (K, V)> + Clone> Serialize for Map<I> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.clone())
    }
}

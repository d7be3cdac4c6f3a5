//! Gives every op a virtual graph, and in a pipeline a stage. A user's pin never moves.
//!
//! Views take no part in the choice: one stands with the data that it views, so a pin on it is
//! only a hint.

mod choose;
mod complete;
mod dataflow;
mod groups;
mod locations;
mod oversized;
mod owners;
mod patterns;
mod stages;
mod training;

use cranelift_entity::SecondaryMap;

use self::choose::{Choice, Chooser};
use self::dataflow::Dataflow;
use self::groups::Groups;
pub use self::patterns::NamePattern;
use self::stages::Staging;
use super::Options;
use crate::error::report_all;
use crate::ir::{Graph, Op, OpId, Placement, Source, TensorId};
use crate::layout::Planner;
use crate::ops::{Access, HostLoad, IoTileCopy, IpuCopy};
use crate::program::SplitReason;
use crate::solve::Stop;
use crate::solve::partition::Goal;
use crate::target::{MAX_IPUS, TileSet};
use crate::{Error, Result};

/// The share of an IPU's memory that the estimate may fill. The rest is for padding and gaps.
const FILL: f64 = 0.98;

/// What `place` is given beyond the options, and what it found.
#[derive(Clone, Debug, Default)]
pub(super) struct Placed {
    /// The IPUs that the pins name. A pin counts even if its op is a view or folds away.
    pub pinned_ipus: u32,
    /// The bytes that the estimate may give each IPU. With none, it fills each.
    pub budgets: Vec<u64>,
    /// The estimate, and why its search ended, if the solver chose the split.
    pub memory: Option<Vec<u64>>,
    pub stop: Option<Stop>,
    pub reason: SplitReason,
    /// A sentence on an op that no IPU can hold.
    pub too_large: Option<String>,
}

/// One more than the highest IPU that an op is pinned to or placed on.
pub(super) fn ipus_named(graph: &Graph) -> u32 {
    let ipus = graph.order().iter().flat_map(|&op| [graph[op].pinned.ipu, graph[op].placed.ipu]);
    ipus.flatten().max().map_or(0, |ipu| ipu.saturating_add(1))
}

pub(super) fn run(
    graph: &mut Graph,
    options: &Options,
    placed: &mut Placed,
    planner: &mut Planner,
) -> Result<()> {
    let (device, is_pipelined) = (&options.device, options.batching.micro_batches.is_some());
    let stated =
        device.ipus().or((placed.pinned_ipus > 0).then_some(placed.pinned_ipus.min(MAX_IPUS)));
    let capacity = device.capacity(TileSet::Compute);
    patterns::apply_pins(graph, &options.pins)?;
    check_pins(graph, stated.unwrap_or(MAX_IPUS))?;
    graph.check_phases(options.batching)?;
    let is_stale = |op: &Op| {
        op.placed.ipu.is_none()
            || op.placed.stage.is_some() != is_pipelined
            || (op.moves_as::<IoTileCopy>() && device.io_tiles() == 0)
    };
    if graph.order().iter().any(|&op| graph[op].is_bridge() && is_stale(&graph[op])) {
        remove_bridges(graph);
    }
    training::separate_phases(graph)?;
    locations::resolve(graph, options)?;
    oversized::split_weights(graph, capacity)?;
    placed.too_large = oversized::too_large(graph, capacity).filter(|&(op, _)| !oversized::only_pins_prevent_split(graph, op)).map(|(op, bytes)| {
        let op = graph.describe(op);
        format!("No remedy fits: {op} alone needs {bytes} bytes, and an IPU has {capacity}. Make its tensors smaller, or cut it into several ops.")
    });
    placed.budgets.resize(stated.unwrap_or(MAX_IPUS) as usize, (capacity as f64 * FILL) as u64);

    let (mut flow, phases) = (Dataflow::new(graph, options, planner), graph.phases());
    let together = groups::matches(graph, &flow, &options.keep_together)?;
    let has_stages = is_pipelined
        && flow
            .pins
            .iter()
            .zip(&flow.leaders)
            .any(|(pin, &op)| pin.stage.is_some() && !phases.once.contains(op));
    let chosen: Vec<Placement> = if has_stages {
        Staging::new(graph, &flow, &phases).complete(placed.budgets.len() as u32)?
    } else {
        let goal = match (is_pipelined, stated) {
            (false, _) => Goal::FewestParts,
            (true, None) => Goal::FewestPartsBalanced,
            (true, Some(_)) => Goal::Balanced,
        };
        let chooser = Chooser { budgets: &placed.budgets, goal, effort: options.effort };
        let training = Groups::training(graph, &flow, &phases);
        let Choice { ipus, estimate } = chooser.choose_all(&mut flow, training, together.values());
        (placed.memory, placed.stop) = estimate.unzip();
        placed.reason = match (placed.stop, goal) {
            (None, _) => SplitReason::Pins,
            (_, Goal::FewestParts) => SplitReason::Memory,
            _ => SplitReason::Balance,
        };
        match is_pipelined {
            true => Staging::new(graph, &flow, &phases).infer(&ipus),
            false => ipus.into_iter().map(Placement::ipu).collect(),
        }
    };
    for (text, nodes) in together {
        if let Some(&other) =
            nodes.iter().find(|&&node| chosen[node as usize].ipu != chosen[nodes[0] as usize].ipu)
        {
            let [first, other] =
                [nodes[0], other].map(|node| graph.describe(flow.leaders[node as usize]));
            return Err(Error::Placement(format!(
                "{text:?} cannot be kept together: the pins put {first} and {other} on different IPUs"
            )));
        }
    }
    let is_done = |placed: Placement| {
        placed.ipu.is_some()
            && placed.stage.is_some() == is_pipelined
            && (device.io_tiles() > 0 || !placed.is_on_io_tiles())
    };
    let is_op_done = |&op: &OpId| {
        is_done(graph[op].placed)
            && graph[op].inputs.iter().all(|&input| is_done(graph.placement_of(input)))
    };
    if graph.order().iter().all(is_op_done)
        && graph.outputs().iter().all(|port| is_done(graph.placement_of(port.tensor)))
    {
        return Ok(());
    }
    for &(op, node) in &flow.members {
        let op = &mut graph.ops[op];
        let is_io = op.placed.or(op.pinned).is_on_io_tiles() || op.moves_as::<HostLoad>();
        op.placed = chosen[node as usize].on_io_tiles(is_io && device.io_tiles() > 0);
    }
    let nowhere = Placement { stage: is_pipelined.then_some(0), ..Placement::ipu(0) };
    place_views_and_sources(graph, chosen.first().copied().unwrap_or(nowhere));
    Ok(())
}

/// Undoes the copies and stashes of a graph that was lowered with other choices of pipelining or IO
/// tiles.
fn remove_bridges(graph: &mut Graph) {
    let mut sources: SecondaryMap<TensorId, Option<TensorId>> = SecondaryMap::new();
    graph.order.retain(|&op| {
        let op = &mut graph.ops[op];
        op.inputs.iter_mut().for_each(|input| *input = sources[*input].unwrap_or(*input));
        if op.is_bridge() {
            op.outputs
                .iter()
                .zip(&op.inputs)
                .for_each(|(&output, &input)| sources[output] = Some(input));
        }
        !op.is_bridge()
    });
    graph
        .outputs
        .iter_mut()
        .for_each(|port| port.tensor = sources[port.tensor].unwrap_or(port.tensor));
}

fn check_pins(graph: &Graph, ipus: u32) -> Result<()> {
    let outside = graph.order().iter().filter_map(|&op| {
        let ipu = graph[op].placed.or(graph[op].pinned).ipu.filter(|&ipu| ipu >= ipus)?;
        Some(format!(
            "{} is pinned to IPU {ipu}, but the device has IPUs 0 to {}; change the pin or --ipus",
            graph.describe(op),
            ipus - 1
        ))
    });
    report_all(Error::Placement, outside.collect())
}

/// An input or weight goes to its earliest reader. So does a view of weights alone; any other view
/// stands with the latest of the tensors that it views.
fn place_views_and_sources(graph: &mut Graph, fallback: Placement) {
    let mut first_use: SecondaryMap<TensorId, Option<Placement>> =
        SecondaryMap::with_capacity(graph.tensors.len());
    for &op in graph.order.iter().rev() {
        let op = &mut graph.ops[op];
        if op.access == Access::View {
            let Some(placed) = first_use[op.outputs[0]] else { continue };
            op.placed = placed;
        }
        for &input in op.inputs.iter().filter(|_| !op.moves_as::<IpuCopy>()) {
            if first_use[input].is_none_or(|other| op.placed.stage <= other.stage) {
                first_use[input] = Some(op.placed);
            }
        }
    }
    for (id, tensor) in
        graph.tensors.iter_mut().filter(|(_, tensor)| !matches!(tensor.source, Source::Op(_)))
    {
        tensor.placed = first_use[id].unwrap_or(tensor.placed.or(fallback));
    }
    let is_static = graph.static_tensors();
    for at in 0..graph.order.len() {
        let op = graph.order[at];
        if graph[op].access == Access::View {
            let moving = graph[op].inputs.iter().filter(|&&input| !is_static.contains(input));
            let latest =
                moving.map(|&input| graph.placement_of(input)).max_by_key(|placed| placed.stage);
            let first = graph.placement_of(graph[op].inputs[0]);
            graph.ops[op].placed = latest.or(first_use[graph[op].outputs[0]]).unwrap_or(first);
        }
    }
}

/// A rank for each IPU, which never falls along one of `edges`. IPUs on a cycle share one. An
/// IPU past the end of the list has its own number as its rank.
pub(super) fn ipu_ranks(edges: impl Iterator<Item = (u32, u32)>) -> Vec<u32> {
    let mut crossing: Vec<_> = edges.filter(|(from, to)| from != to).collect();
    crossing.sort_unstable();
    crossing.dedup();
    if crossing.iter().all(|(from, to)| from < to) {
        return Vec::new();
    }
    // Components come out after all that they reach, so reversed edges give the earliest first.
    let upstream = petgraph::graph::DiGraph::<(), ()>::from_edges(
        crossing.iter().map(|&(from, to)| (to, from)),
    );
    let mut ranks = vec![0; upstream.node_count()];
    for (rank, component) in petgraph::algo::kosaraju_scc(&upstream).into_iter().enumerate() {
        component.into_iter().for_each(|ipu| ranks[ipu.index()] = rank as u32);
    }
    ranks
}

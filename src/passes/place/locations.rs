//! Gives tensors their classes' locations, and checks that every location and collective has a
//! meaning for this many replicas.

use cranelift_entity::{EntitySet, SecondaryMap};

use crate::error::report_all;
use crate::ir::{Cut, Graph, ReplicatedTensorSharding, TensorId};
use crate::ops::{Access, Collective};
use crate::passes::{LocationSettings, Options};
use crate::{Error, Result};

pub(super) fn resolve(graph: &mut Graph, options: &Options) -> Result<()> {
    let usual = LocationSettings::default();
    if options.weights != usual || options.optimizer_state != usual {
        locate_weights(graph, options);
    }
    if options.activations.location.sharding == ReplicatedTensorSharding::On {
        return Err(Error::Model("activations cannot be sharded, since each replica has its own; keep them on-chip or off-chip".into()));
    }
    if options.activations != usual {
        locate_activations(graph, &options.activations);
    }
    check(graph, options.batching.replica_count())
}

/// A weight that only once-per-step ops read is optimiser state. Constants stay on chip.
fn locate_weights(graph: &mut Graph, options: &Options) {
    let (once, mut read_in_cycle) = (graph.phases().once, EntitySet::new());
    for &op in graph.order().iter().filter(|&&op| !once.contains(op)) {
        read_in_cycle.extend(graph[op].inputs.iter().copied());
    }
    for (tensor, weight) in graph.weight_tensors() {
        if graph[tensor].location.is_none() && !graph[weight].is_constant {
            let settings = if read_in_cycle.contains(tensor) {
                &options.weights
            } else {
                &options.optimizer_state
            };
            graph.tensors[tensor].location =
                settings.for_elements(graph.type_of(tensor).elements());
        }
    }
}

/// Only an activation that has to wait for a reader is worth putting away.
fn locate_activations(graph: &mut Graph, settings: &LocationSettings) {
    let mut made_at: SecondaryMap<TensorId, Option<u32>> = SecondaryMap::new();
    let (mut ops_run, mut waiting) = (0, Vec::new());
    for op in graph.order().iter().map(|&op| &graph[op]).filter(|op| op.placed.ipu.is_none()) {
        waiting.extend(
            op.inputs
                .iter()
                .copied()
                .filter(|&input| made_at[input].is_some_and(|made| made < ops_run)),
        );
        if !matches!(op.access, Access::View | Access::Transfer) {
            ops_run += 1;
            op.outputs.iter().for_each(|&output| made_at[output] = Some(ops_run));
        }
    }
    for tensor in waiting {
        let location =
            graph[tensor].location.or(settings.for_elements(graph.type_of(tensor).elements()));
        graph.tensors[tensor].location = location;
    }
}

fn check(graph: &Graph, replicas: u32) -> Result<()> {
    let mut problems = Vec::new();
    for (id, tensor) in graph.tensors.iter() {
        let Some(location) =
            tensor.location.filter(|location| location.sharding == ReplicatedTensorSharding::On)
        else {
            continue;
        };
        let cause = match (location.sharding_domain.members(replicas), graph.cut_of(id)) {
            (Err(cause), _) => cause,
            (Ok(2..), _) if graph.weight_of(id).is_none() => {
                "it is not a weight, so each replica has a value of its own".into()
            }
            (Ok(members), Some(Cut::Shard { .. }))
                if graph.whole_of(id).is_some_and(|(whole, _)| {
                    graph.type_of(whole).elements().div_ceil(members as usize)
                        != graph.type_of(id).elements()
                }) =>
            {
                format!("it was cut for another number of replicas than {replicas}")
            }
            _ => continue,
        };
        problems.push(format!("{} cannot be sharded: {cause}", graph.mention(id)));
    }
    for &op in graph.order().iter().filter(|&&op| graph[op].access == Access::Transfer) {
        if let Some(Err(cause)) = Collective::of(&*graph[op].operator)
            .map(|collective| collective.check(graph.type_of(graph[op].inputs[0]), replicas))
        {
            problems.push(format!("{}: {cause}", graph.describe(op)));
        }
    }
    report_all(Error::Model, problems)
}

//! Distinct names for the tensors and ops of a graph. Only output forms need them, so lowering
//! never pays for them, and a generated name can never take a user's.

use compact_str::{CompactString, format_compact};
use cranelift_entity::{EntityRef, EntitySet, SecondaryMap};
use foldhash::{HashMap, HashSet};

use super::{Graph, OpId, TensorId};

/// A distinct name for each tensor and op that is in use.
pub(crate) struct Names {
    pub tensors: SecondaryMap<TensorId, CompactString>,
    pub ops: SecondaryMap<OpId, CompactString>,
}

impl Names {
    pub(crate) fn new(graph: &Graph) -> Self {
        Self { tensors: Self::of_tensors(graph), ops: Self::of_ops(graph) }
    }

    /// A tensor with no name is named after its op's kind.
    pub(crate) fn of_tensors(graph: &Graph) -> SecondaryMap<TensorId, CompactString> {
        let mut used = EntitySet::with_capacity(graph.tensors.len());
        let ports = graph.inputs.iter().chain(&graph.outputs).map(|port| port.tensor);
        let ops = graph.order.iter().map(|&op| &graph[op]);
        for tensor in ops.flat_map(|op| op.inputs.iter().chain(&op.outputs).copied()).chain(ports) {
            used.insert(tensor);
        }
        let wholes: Vec<_> = used.iter().filter_map(|tensor| graph.whole_of(tensor)).collect();
        used.extend(wholes.into_iter().map(|whole| whole.0));
        let stem = |tensor: TensorId| match graph.producer(tensor) {
            Some(op) => graph[op].operator.kind().to_ascii_lowercase().into(),
            None => "constant".into(),
        };
        distinct(used.iter().map(|tensor| (tensor, graph[tensor].name.as_str())), stem)
    }

    fn of_ops(graph: &Graph) -> SecondaryMap<OpId, CompactString> {
        let given = graph.order.iter().map(|&op| (op, graph[graph[op].origin].name.as_str()));
        distinct(given, |op| graph[op].operator.kind().to_ascii_lowercase().into())
    }
}

/// The first holder of each name keeps it. The others get the lowest free suffix `.1`, `.2`, ...
fn distinct<'a, K: EntityRef>(
    given: impl Iterator<Item = (K, &'a str)>,
    stem: impl Fn(K) -> CompactString,
) -> SecondaryMap<K, CompactString> {
    let mut names = SecondaryMap::new();
    let mut taken: HashSet<CompactString> = HashSet::default();
    let mut waiting = Vec::new();
    for (key, name) in given {
        if !name.is_empty() && taken.insert(name.into()) {
            names[key] = name.into();
        } else {
            waiting.push((key, if name.is_empty() { stem(key) } else { name.into() }));
        }
    }
    let mut suffixes: HashMap<CompactString, u32> = HashMap::default();
    for (key, stem) in waiting {
        let suffix = suffixes.entry(stem.clone()).or_default();
        let mut name = stem.clone();
        while !taken.insert(name.clone()) {
            *suffix += 1;
            name = format_compact!("{stem}.{suffix}");
        }
        names[key] = name;
    }
    names
}

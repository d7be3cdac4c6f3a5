//! A graph as both baselines see it: one node for each ONNX node that does not just view weights.

use std::collections::{HashMap, HashSet};

use tilewright::Graph;
use tilewright::ir::{OpId, Source, TensorId};
use tilewright::ops::Access;

#[derive(Default)]
pub struct Node {
    pub ops: Vec<OpId>,
    /// Its own name, then those of the weights that it is the first to read.
    pub names: Vec<String>,
    /// The bytes of the weights and constants that it is the first to read.
    pub weight_bytes: u64,
    /// The bytes of its last op's results.
    pub output_bytes: u64,
    /// The graph's inputs that it reads.
    pub inputs: Vec<TensorId>,
    /// The later nodes that read it, in order.
    pub consumers: Vec<usize>,
}

/// The nodes, in the graph's order.
pub fn nodes(graph: &Graph) -> Vec<Node> {
    let mut nodes: Vec<Node> = Vec::new();
    let mut makers: HashMap<TensorId, usize> = HashMap::new();
    let mut viewed: HashMap<TensorId, Vec<TensorId>> = HashMap::new();
    let (mut counted, mut origin) = (HashSet::new(), None);
    for &id in graph.order() {
        let op = &graph[id];
        let weights_of = |&tensor: &TensorId| match graph[tensor].source {
            Source::Weight(_) => Some(vec![tensor]),
            _ => viewed.get(&tensor).cloned(),
        };
        let weights: Vec<_> = op.inputs.iter().filter_map(weights_of).collect();
        if op.access == Access::View && weights.len() == op.inputs.len() {
            viewed.insert(op.outputs[0], weights.concat());
            continue;
        }
        if origin.replace(op.origin) != Some(op.origin) {
            nodes.push(Node { names: vec![graph[op.origin].name.to_string()], ..Node::default() });
        }
        let at = nodes.len() - 1;
        for &producer in op.inputs.iter().filter_map(|input| makers.get(input)) {
            if producer != at && nodes[producer].consumers.last() != Some(&at) {
                nodes[producer].consumers.push(at);
            }
        }
        makers.extend(op.outputs.iter().map(|&output| (output, at)));
        let node = &mut nodes[at];
        node.ops.push(id);
        node.output_bytes = op.outputs.iter().map(|&output| graph.type_of(output).bytes()).sum();
        node.inputs.extend(op.inputs.iter().filter(|&&input| graph[input].source == Source::Input));
        for weight in weights.concat().into_iter().filter(|&weight| counted.insert(weight)) {
            node.weight_bytes += graph.type_of(weight).bytes();
            node.names.push(graph[weight].name.to_string());
        }
    }
    nodes
}

//! Ordering the nodes of a file that does not list each after those that it reads.

use std::collections::{HashMap, HashSet};

use bytes::Bytes;

use super::proto::{GraphProto, NodeProto, TensorProto, decode, text};
use super::{bail, require_depth};
use crate::Result;

#[derive(Clone, Copy, PartialEq)]
enum State {
    Unseen,
    Waiting,
    Done,
}

impl NodeProto {
    /// The names from around the node that its subgraphs read.
    pub(super) fn captures(&self) -> Result<Vec<Bytes>> {
        self.captures_at(1)
    }

    fn captures_at(&self, depth: usize) -> Result<Vec<Bytes>> {
        let mut captures = Vec::new();
        for attribute in self.attribute.iter().filter(|attribute| !attribute.graph.is_empty()) {
            require_depth(depth)?;
            let graph: GraphProto = decode(&attribute.graph)?;
            let mut read = Vec::from_iter(graph.output.into_iter().map(|output| output.name));
            let mut own: HashSet<_> = graph.input.into_iter().map(|input| input.name).collect();
            let sparse = graph.sparse_initializer.iter().map(|sparse| &sparse.values);
            for encoded in graph.initializer.iter().chain(sparse) {
                own.insert(decode::<TensorProto>(encoded)?.name);
            }
            for encoded in &graph.node {
                let node: NodeProto = decode(encoded)?;
                read.extend(node.captures_at(depth + 1)?.into_iter().chain(node.input));
                own.extend(node.output);
            }
            captures
                .extend(read.into_iter().filter(|name| !name.is_empty() && !own.contains(name)));
        }
        Ok(captures)
    }
}

/// A node whose inputs are all the names that it reads.
pub(super) fn decode_with_captures(encoded: &Bytes) -> Result<NodeProto> {
    let mut node: NodeProto = decode(encoded)?;
    node.input.extend(node.captures()?);
    Ok(node)
}

/// An order for the `encoded` nodes from index `first` on, given which tensors already exist.
pub(super) fn sort(
    encoded: &[Bytes],
    first: usize,
    exists: impl Fn(&[u8]) -> bool,
) -> Result<Vec<usize>> {
    let nodes: Vec<NodeProto> =
        encoded[first..].iter().map(decode_with_captures).collect::<Result<_>>()?;
    let made = nodes
        .iter()
        .enumerate()
        .flat_map(|(at, node)| node.output.iter().map(move |name| (name, at)));
    let producers: HashMap<&Bytes, usize> = made.collect();
    let (mut states, mut order) = (vec![State::Unseen; nodes.len()], Vec::new());
    // Each entry is a node and the number of its inputs that have been visited.
    let mut stack: Vec<_> = (0..nodes.len()).rev().map(|at| (at, 0)).collect();
    while let Some((at, visited)) = stack.pop() {
        if states[at] == State::Done {
            continue;
        }
        let Some(input) = nodes[at].input.get(visited) else {
            states[at] = State::Done;
            order.push(first + at);
            continue;
        };
        states[at] = State::Waiting;
        stack.push((at, visited + 1));
        if input.is_empty() || exists(input) {
            continue;
        }
        let reader = || nodes[at].describe(first + at);
        let Some(&producer) = producers.get(input) else {
            bail!(
                "{} reads {:?}, which no input, initializer or node defines",
                reader(),
                text(input)
            );
        };
        if states[producer] == State::Waiting {
            bail!(
                "the graph has a cycle: {:?} depends on itself through {}",
                text(input),
                reader()
            );
        }
        stack.push((producer, 0));
    }
    Ok(order)
}

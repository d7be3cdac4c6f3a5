//! Ordering the nodes of a file that does not list each after those that it reads.

use std::collections::HashMap;

use bytes::Bytes;

use super::bail;
use super::proto::{NodeProto, decode, text};
use crate::Result;

#[derive(Clone, Copy, PartialEq)]
enum State {
    Unseen,
    Waiting,
    Done,
}

/// An order for the `encoded` nodes from index `first` on, given which tensors already exist.
pub(super) fn sort(
    encoded: &[Bytes],
    first: usize,
    exists: impl Fn(&[u8]) -> bool,
) -> Result<Vec<usize>> {
    let nodes: Vec<NodeProto> = encoded[first..].iter().map(decode).collect::<Result<_>>()?;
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

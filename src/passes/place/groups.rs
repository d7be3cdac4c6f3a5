//! Nodes that must share an IPU, and the smaller workload in which each group is one node.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use indexmap::IndexMap;
use petgraph::graph::DiGraph;

use super::NamePattern;
use super::dataflow::Dataflow;
use super::patterns::pick;
use crate::Result;
use crate::ir::{Graph, Phases};
use crate::ops::{Accumulate, Update};
use crate::solve::Lists;
use crate::solve::partition::{Node, Value, Workload};

/// Each node's group. Groups are numbered from 0 in the order in which they may take IPUs.
pub(super) struct Groups(pub Vec<u32>);

/// For each text that a pattern matches, the nodes that it picks.
pub(super) fn matches<'a>(
    graph: &'a Graph,
    flow: &Dataflow,
    patterns: &[NamePattern],
) -> Result<IndexMap<&'a str, Vec<u32>>> {
    let mut matches: IndexMap<&str, Vec<u32>> = IndexMap::new();
    let picked =
        pick(graph, &Vec::from_iter(patterns), flow.members.iter().map(|member| member.0))?;
    for (pattern, picked) in patterns.iter().zip(picked) {
        for (op, node) in picked.into_iter().map(|at| flow.members[at]) {
            matches.entry(pattern.find(graph, op).unwrap_or_default()).or_default().push(node);
        }
    }
    Ok(matches)
}

impl Groups {
    /// Joins each of `sets`, with every node that lies on a path between two of its members.
    pub(super) fn closed(workload: &Workload, sets: impl Iterator<Item = Vec<u32>>) -> Self {
        let edges = workload
            .reads
            .pairs()
            .map(|(node, value)| (workload.values[value as usize].producer, node));
        let mut graph = DiGraph::<(), ()>::new();
        for _ in &workload.nodes {
            graph.add_node(());
        }
        graph.extend_with_edges(edges.clone());
        for set in sets {
            graph.extend_with_edges(set.iter().copied().zip(set.iter().copied().cycle().skip(1)));
        }
        // A component goes by its first node, and the earliest that is ready comes next.
        let mut first = vec![0; workload.nodes.len()];
        for component in petgraph::algo::kosaraju_scc(&graph) {
            let least = component.iter().map(|node| node.index() as u32).min().unwrap_or(0);
            component.into_iter().for_each(|node| first[node.index()] = least);
        }
        let between = edges
            .map(|(from, to)| (first[from as usize], first[to as usize]))
            .filter(|(from, to)| from != to);
        let (successors, mut waiting) =
            (Lists::group(first.len(), between.clone()), vec![0; first.len()]);
        between.for_each(|(_, to)| waiting[to as usize] += 1);
        let mut ready: BinaryHeap<_> = (0..first.len() as u32)
            .filter(|&node| first[node as usize] == node && waiting[node as usize] == 0)
            .map(Reverse)
            .collect();
        let (mut number, mut count) = (vec![0; first.len()], 0);
        while let Some(Reverse(component)) = ready.pop() {
            (number[component as usize], count) = (count, count + 1);
            for &next in &successors[component] {
                waiting[next as usize] -= 1;
                ready.extend((waiting[next as usize] == 0).then_some(Reverse(next)));
            }
        }
        Self(first.into_iter().map(|first| number[first as usize]).collect())
    }

    /// Each node joins its host, which hosts itself.
    fn hosted(hosts: &[u32]) -> Self {
        let mut count = 0;
        let number = |(node, &host): (u32, &u32)| {
            count += u32::from(host == node);
            count.saturating_sub(1)
        };
        let numbers: Vec<u32> = (0..).zip(hosts).map(number).collect();
        Self(hosts.iter().map(|&host| numbers[host as usize]).collect())
    }

    /// The later readers of `weight` return to the IPU of its first reader.
    pub(super) fn returning(workload: &Workload, weight: u32) -> Self {
        let mut hosts: Vec<u32> = (0..workload.nodes.len() as u32).collect();
        let mut first = None;
        for (node, _) in workload.weight_reads.pairs().filter(|&(_, read)| read == weight) {
            hosts[node as usize] = *first.get_or_insert(node);
        }
        Self::hosted(&hosts)
    }

    /// Folds a training step onto its forward pass. An updated weight's readers, gradient, sum and
    /// update join its first reader, and the rest of the backward pass joins its earliest operand.
    pub(super) fn training(graph: &Graph, flow: &Dataflow, phases: &Phases) -> Option<Self> {
        let (workload, count) = (&flow.workload, flow.leaders.len());
        let readers = workload.weight_reads.inverted(workload.weights.len());
        let mut hosts: Vec<Option<u32>> = vec![None; count];
        for &(op, _) in flow.members.iter().filter(|&&(op, _)| graph[op].moves_as::<Update>()) {
            let readers = &readers[*flow.weight_numbers.get(&graph[op].inputs[0])?];
            let first = hosts[readers[0] as usize].unwrap_or(readers[0]);
            readers
                .iter()
                .for_each(|&node| hosts[node as usize] = hosts[node as usize].or(Some(first)));
        }
        hosts.iter().any(Option::is_some).then_some(())?;

        let mut is_forward: Vec<bool> =
            (0..).zip(&hosts).map(|(node, &host)| host == Some(node)).collect();
        let mut reader = vec![None; count];
        for node in (0..count).rev() {
            let leader = flow.leaders[node];
            let is_late = phases.once.contains(leader) || graph[leader].moves_as::<Accumulate>();
            for before in flow.operands(node as u32).map(|value| value.producer as usize) {
                is_forward[before] |= is_forward[node];
                reader[before] = Some(node);
                if is_late && !is_forward[before] {
                    hosts[before] = hosts[before].or(hosts[node]);
                }
            }
        }
        for node in 0..count {
            let earliest =
                flow.operands(node as u32).filter_map(|value| hosts[value.producer as usize]).min();
            hosts[node] =
                hosts[node].or(if is_forward[node] { Some(node as u32) } else { earliest });
        }
        for node in (0..count).rev() {
            hosts[node] =
                hosts[node].or(reader[node].and_then(|reader| hosts[reader])).or(Some(node as u32));
        }
        Some(Self::hosted(&hosts.into_iter().flatten().collect::<Vec<_>>()))
    }

    pub(super) fn len(&self) -> usize {
        self.0.iter().max().map_or(0, |&group| group as usize + 1)
    }

    /// A value that stays within its group becomes scratch. One that goes back to an earlier group
    /// is no edge, but costs both its link time.
    pub(super) fn fold(&self, workload: &Workload) -> Workload {
        let group = |node: u32| self.0[node as usize];
        let empty = Node { cycles: 0, scratch: 0, overwrites: true, parts: 0..=u32::MAX };
        let mut folded = Workload {
            nodes: vec![empty; self.len()],
            weights: workload.weights.clone(),
            is_pipelined: workload.is_pipelined,
            ..Workload::default()
        };
        let mut leaves = vec![false; workload.values.len()];
        for (node, value) in workload.reads.pairs() {
            leaves[value as usize] |= group(node) > group(workload.values[value as usize].producer);
        }
        let mut working: Vec<u64> = workload.nodes.iter().map(|node| node.scratch).collect();
        let (mut kept, inner): (Vec<usize>, Vec<usize>) =
            (0..leaves.len()).partition(|&value| leaves[value]);
        inner
            .into_iter()
            .map(|value| workload.values[value])
            .for_each(|value| working[value.producer as usize] += value.bytes);
        kept.sort_by_key(|&value| group(workload.values[value].producer));
        let mut numbers = vec![0; leaves.len()];
        for value in kept {
            numbers[value] = folded.values.len() as u32;
            folded.values.push(Value {
                producer: group(workload.values[value].producer),
                ..workload.values[value]
            });
        }
        let members = Lists::group(self.len(), self.0.iter().copied().zip(0..));
        let (mut reads, mut weight_reads) = (Vec::new(), Vec::new());
        for to in 0..self.len() as u32 {
            for &node in &members[to] {
                for &read in &workload.reads[node] {
                    let (value, from) = (
                        workload.values[read as usize],
                        group(workload.values[read as usize].producer),
                    );
                    if from < to {
                        reads.push(numbers[read as usize]);
                    } else if !workload.nodes[node as usize].overwrites {
                        working[node as usize] += value.bytes;
                    }
                    [from, to]
                        .into_iter()
                        .filter(|_| from > to)
                        .for_each(|end| folded.nodes[end as usize].cycles += value.link_cycles);
                }
                weight_reads.extend(&workload.weight_reads[node]);
                let (whole, part) =
                    (&mut folded.nodes[to as usize], &workload.nodes[node as usize]);
                whole.cycles += part.cycles;
                whole.scratch = whole.scratch.max(working[node as usize]);
                whole.overwrites &= part.overwrites;
            }
            folded.reads.push_set(&mut reads);
            folded.weight_reads.push_set(&mut weight_reads);
        }
        folded
    }
}

//! PopART's AutoVirtualGraph for inference, which balances the bytes of weights. Unlike PopART's,
//! it counts a shared weight once, compares costs exactly, and uses no cut twice.

use std::collections::{BTreeMap, BTreeSet};

use crate::nodes::Node;

#[derive(Default)]
struct Segment {
    cost: u64,
    pending: BTreeSet<usize>,
    /// By running cost, the earliest node after which nothing in the segment is pending.
    cuts: BTreeMap<u64, usize>,
    members: Vec<usize>,
}

/// Each node's IPU, or none where PopART fails because it does not reach the last IPU.
pub fn split(nodes: &[Node], ipus: u32) -> Option<Vec<u32>> {
    let segments = segments(nodes, ipus.into());
    let total: u64 = nodes.iter().map(|node| node.weight_bytes).sum();
    let target = |ipu: u32| total * u64::from(ipu + 1);
    let (mut placed, mut ipu, mut done) = (vec![0; nodes.len()], 0, 0);
    let count = segments.len();
    for (index, mut segment) in segments.into_iter().enumerate() {
        let (first_ipu, end, mut chosen) = (ipu, done + segment.cost, Vec::new());
        while ipu + 1 < ipus && segment.cost > 0 && end > target(ipu) {
            let wanted = target(ipu).saturating_sub(done);
            let Some((&above, _)) = segment.cuts.range(wanted..).next() else { break };
            let below = segment.cuts.range(..wanted).next_back().map(|(&cost, _)| cost);
            let nearest = below.filter(|below| wanted - below < above - wanted).unwrap_or(above);
            chosen.extend(segment.cuts.remove(&nearest));
            ipu += 1;
        }
        for &node in &segment.members {
            placed[node] = first_ipu + chosen.iter().filter(|&&cut| cut < node).count() as u32;
        }
        let is_full = segment.cost > 0 && end >= target(ipu);
        ipu += u32::from(is_full && ipu + 1 < ipus && index + 1 < count);
        done = end;
    }
    (ipu + 1 == ipus).then_some(placed)
}

/// The segments in order of creation. Costs are multiplied by `scale`, so that targets are whole.
fn segments(nodes: &[Node], scale: u64) -> Vec<Segment> {
    fn open(segments: &mut Vec<Segment>, node: usize) -> usize {
        segments.push(Segment { pending: [node].into(), ..Segment::default() });
        segments.len() - 1
    }
    let (mut segments, mut homes) = (Vec::new(), vec![None; nodes.len()]);
    let reads = nodes.iter().enumerate();
    let reads = reads.flat_map(|(at, node)| node.inputs.iter().map(move |&input| (input, at)));
    for (_, reader) in reads.collect::<BTreeSet<_>>() {
        homes[reader].get_or_insert(open(&mut segments, reader));
    }
    for (at, node) in nodes.iter().enumerate() {
        let home = homes[at].unwrap_or_else(|| open(&mut segments, at));
        let segment = &mut segments[home];
        segment.cost += node.weight_bytes * scale;
        segment.members.push(at);
        segment.pending.remove(&at);
        if segment.pending.is_empty() {
            segment.cuts.entry(segment.cost).or_insert(at);
        }
        for &consumer in &node.consumers {
            let joins = homes[consumer].is_none_or(|other: usize| {
                other == home || (segments[other].cost == 0 && segments[other].pending.len() == 1)
            });
            if joins {
                segments[home].pending.insert(consumer);
            }
            homes[consumer] = Some(if joins { home } else { open(&mut segments, consumer) });
        }
    }
    segments
}

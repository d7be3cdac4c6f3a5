//! Gives each node of a pipeline its stage: completed from stage pins, or inferred from IPUs.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};

use super::dataflow::Dataflow;
use super::ipu_ranks;
use super::owners::Owners;
use crate::error::report_all;
use crate::ir::{Graph, Phases, Placement};
use crate::solve::Lists;
use crate::{Error, Result};

pub(super) struct Staging<'a> {
    graph: &'a Graph,
    flow: &'a Dataflow,
    /// The nodes that run for every micro-batch. The others need no stage of their own.
    cyclic: Vec<u32>,
    predecessors: Lists,
    successors: Lists,
}

impl<'a> Staging<'a> {
    pub(super) fn new(graph: &'a Graph, flow: &'a Dataflow, phases: &Phases) -> Self {
        let count = flow.leaders.len();
        let cyclic: Vec<u32> = (0..count as u32)
            .filter(|&node| !phases.once.contains(flow.leaders[node as usize]))
            .collect();
        let edges = cyclic
            .iter()
            .flat_map(|&node| flow.operands(node).map(move |value| (node, value.producer)));
        let predecessors = Lists::group(count, edges);
        Self { graph, flow, cyclic, successors: predecessors.inverted(count), predecessors }
    }

    fn describe(&self, node: u32) -> String {
        self.graph.describe(self.flow.leaders[node as usize])
    }

    fn pin(&self, node: u32) -> Placement {
        self.flow.pins[node as usize]
    }

    /// Each stage runs all that is ready on one IPU. An IPU is visited again only if it must be.
    pub(super) fn infer(&self, ipus: &[u32]) -> Vec<Placement> {
        let ipu = |node: u32| ipus[node as usize];
        let ranks =
            ipu_ranks(self.predecessors.pairs().map(|(node, before)| (ipu(before), ipu(node))));
        let key = |node: u32| {
            Reverse((ranks.get(ipu(node) as usize).copied().unwrap_or(ipu(node)), node))
        };
        let mut waiting: Vec<usize> =
            (0..ipus.len() as u32).map(|node| self.predecessors[node].len()).collect();
        let mut ready = vec![Vec::new(); ipus.iter().max().map_or(0, |&ipu| ipu as usize + 1)];
        let mut next = BinaryHeap::new();
        for &node in self.cyclic.iter().filter(|&&node| waiting[node as usize] == 0) {
            ready[ipu(node) as usize].push(node);
            next.push(key(node));
        }
        let (mut stages, mut stage) = (vec![None; ipus.len()], 0);
        while let Some(Reverse((_, first))) = next.pop() {
            if stages[first as usize].is_some() {
                continue;
            }
            while let Some(node) = ready[ipu(first) as usize].pop() {
                stages[node as usize] = Some(stage);
                for &later in &self.successors[node] {
                    waiting[later as usize] -= 1;
                    if waiting[later as usize] == 0 {
                        ready[ipu(later) as usize].push(later);
                        next.extend((ipu(later) != ipu(first)).then(|| key(later)));
                    }
                }
            }
            stage += 1;
        }
        self.finish(ipus, &stages)
    }

    /// Completes stage pins, on at most `ipu_count` IPUs. A free node runs as early as it can.
    pub(super) fn complete(&self, ipu_count: u32) -> Result<Vec<Placement>> {
        let mut owners = self.check_pins()?;
        let count = self.flow.leaders.len();
        let mut latest = vec![u32::MAX; count];
        for &node in self.cyclic.iter().rev() {
            let bound = self.successors[node].iter().map(|&later| latest[later as usize]).min();
            latest[node as usize] = self.pin(node).stage.or(bound).unwrap_or(u32::MAX);
        }
        let first = owners.first().unwrap_or(0);
        let mut stages: Vec<Option<u32>> = self.flow.pins.iter().map(|pin| pin.stage).collect();
        for &node in self.cyclic.iter().filter(|&&node| self.pin(node).stage.is_none()) {
            let earliest =
                self.predecessors[node].iter().filter_map(|&before| stages[before as usize]).max();
            let latest = latest[node as usize];
            let stage = match self.pin(node).ipu {
                None => earliest.unwrap_or(if latest == u32::MAX { first } else { latest }),
                Some(ipu) => {
                    let first = earliest.unwrap_or(0);
                    owners.claim(ipu, first..=latest).ok_or_else(|| {
                        let op = self.describe(node);
                        Error::Placement(format!("{op} is pinned to IPU {ipu} and must run in stages {first} to {latest}, which are all on other IPUs; leave a gap in the stage numbers for it"))
                    })?
                }
            };
            stages[node as usize] = Some(stage);
        }
        let owners = owners.complete(ipu_count);
        let mut ipus: Vec<u32> = Vec::with_capacity(count);
        for (node, stage) in (0..).zip(&stages) {
            let of_stage = stage.and_then(|stage| owners.get(&stage).copied());
            let of_operand = || {
                self.flow
                    .operands(node)
                    .max_by_key(|value| value.bytes)
                    .map(|value| ipus[value.producer as usize])
            };
            ipus.push(self.pin(node).ipu.or(of_stage).or_else(of_operand).unwrap_or(0));
        }
        Ok(self.finish(&ipus, &stages))
    }

    /// Refuses a stage on two IPUs and an edge that runs back a stage. Gives each stage's IPU.
    fn check_pins(&self) -> Result<Owners> {
        let (mut problems, mut refused) = (Vec::new(), BTreeSet::new());
        let mut owners: BTreeMap<u32, Option<(u32, u32)>> = BTreeMap::new();
        // The latest pinned stage that each node follows, and the node that is pinned to it.
        let mut follows: Vec<Option<(u32, u32)>> = vec![None; self.flow.leaders.len()];
        for &node in &self.cyclic {
            let before =
                self.predecessors[node].iter().filter_map(|&before| follows[before as usize]).max();
            follows[node as usize] = self.pin(node).stage.map(|stage| (stage, node)).or(before);
            let Some(stage) = self.pin(node).stage else { continue };
            if let Some((later, source)) = before.filter(|before| before.0 > stage) {
                let (op, source) = (self.describe(node), self.describe(source));
                problems.push(format!("{op} is in stage {stage}, but needs the result of {source} in stage {later}; data cannot run back a stage"));
            }
            if self.graph[self.flow.leaders[node as usize]].is_bridge() {
                continue;
            }
            let owner = owners.entry(stage).or_default();
            *owner = owner.or(self.pin(node).ipu.map(|ipu| (ipu, node)));
            if let Some((ipu, (other, holder))) = self
                .pin(node)
                .ipu
                .zip(*owner)
                .filter(|&(ipu, owner)| ipu != owner.0 && refused.insert((stage, ipu)))
            {
                let (op, holder) = (self.describe(node), self.describe(holder));
                problems.push(format!("stage {stage} is on two IPUs: {holder} on IPU {other} and {op} on IPU {ipu}; give each IPU its own stage"));
            }
        }
        report_all(Error::Placement, problems)?;
        let mut pinned = Owners::default();
        owners.into_iter().for_each(|(stage, owner)| pinned.set(stage, owner.map(|owner| owner.0)));
        Ok(pinned)
    }

    /// A node that runs once per step stands in the last stage of its IPU.
    fn finish(&self, ipus: &[u32], stages: &[Option<u32>]) -> Vec<Placement> {
        let mut last = vec![0; ipus.iter().max().map_or(0, |&ipu| ipu as usize + 1)];
        ipus.iter().zip(stages).for_each(|(&ipu, stage)| {
            last[ipu as usize] = stage.unwrap_or(0).max(last[ipu as usize])
        });
        let place = |((&ipu, stage), pin): ((&u32, &Option<u32>), &Placement)| {
            Placement::ipu(ipu).with_stage(stage.or(pin.stage).unwrap_or(last[ipu as usize]))
        };
        ipus.iter().zip(stages).zip(&self.flow.pins).map(place).collect()
    }
}

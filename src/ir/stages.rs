//! The stages of a placed pipeline, and the cycle in which each gets its first micro-batch.

use std::collections::BTreeMap;

use super::{Graph, Phases};
use crate::ops::Access;

/// One stage of a pipeline.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stage {
    /// The number that pins and placements use. There may be gaps.
    pub number: u32,
    /// The IPU that runs it.
    pub ipu: u32,
    /// In cycle `c` it works on micro-batch `c - delay`. Neighbours on one IPU share a delay.
    pub delay: u32,
}

/// The stages in ascending order. A graph that is not pipelined has none.
#[derive(Clone, Debug, Default)]
pub(crate) struct Stages(pub Vec<Stage>);

impl Stages {
    pub(crate) fn new(graph: &Graph, phases: &Phases) -> Self {
        let mut ipus = BTreeMap::new();
        let ops =
            graph.order().iter().filter(|&&op| !phases.once.contains(op)).map(|&op| &graph[op]);
        for op in ops.filter(|op| op.access != Access::View && !op.is_bridge()) {
            ipus.extend(op.placed.stage.zip(op.placed.ipu));
        }
        let mut stages: Vec<Stage> = Vec::new();
        for (number, ipu) in ipus {
            let delay = stages.last().map_or(0, |last| last.delay + u32::from(last.ipu != ipu));
            stages.push(Stage { number, ipu, delay });
        }
        Self(stages)
    }

    /// The delay of `stage`, or of the nearest stage before it.
    pub(crate) fn delay(&self, stage: Option<u32>) -> u32 {
        self.0[..self.0.partition_point(|other| Some(other.number) <= stage)]
            .last()
            .map_or(0, |stage| stage.delay)
    }

    /// The first stage that runs a cycle after `stage`.
    pub(crate) fn after(&self, stage: Option<u32>) -> Option<u32> {
        let delay = self.delay(stage);
        self.0.get(self.0.partition_point(|other| other.delay <= delay)).map(|stage| stage.number)
    }
}

//! The sums that every report shares.

use std::collections::BTreeMap;

use cranelift_entity::EntitySet;

use crate::ir::Placement;
use crate::layout::Problem;
use crate::ops::Access;
use crate::program::{Action, Category, Program, Step, Timing};
use crate::target::Work;

/// A program's figures, for one replica and one micro-batch.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Totals {
    /// One entry for each IPU.
    pub ipus: Vec<IpuTotals>,
    /// For each of [`Program::stages`], its share of its IPU's cycles.
    pub stage_cycles: Vec<u64>,
    /// The cycles of the ops that run once per step.
    pub once_cycles: u64,
    /// The `IpuCopy` ops.
    pub copies: usize,
    /// The bytes that cross the links.
    pub ipu_copy_bytes: u64,
    /// The bytes of operands that do not lie as their readers want.
    pub rearranged_bytes: u64,
    /// The part of that which is weights, read by matmuls and convolutions.
    pub rearranged_weight_bytes: u64,
}

/// One IPU's figures.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct IpuTotals {
    /// Its ops, views included.
    pub ops: usize,
    /// The bytes of its weights and constants, without padding.
    pub weight_bytes: u64,
    /// The cycles of its ops, of its host traffic, and of each tensor that it sends or receives.
    pub cycles: u64,
}

/// The index of each stage, by its IPU and its number.
type StagesByIpu = BTreeMap<(u32, u32), usize>;

impl Totals {
    /// Adds up `program`.
    pub fn new(program: &Program) -> Self {
        let (graph, target) = (&program.graph, program.device.target());
        let mut totals =
            Self { ipus: vec![IpuTotals::default(); program.ipus as usize], ..Self::default() };
        totals.stage_cycles = vec![0; program.stages().len()];
        let mut prefetching = vec![0; totals.ipus.len()];
        let mut sent = EntitySet::new();
        let stages = program.stages().iter().enumerate();
        let stages: StagesByIpu =
            stages.map(|(at, stage)| ((stage.ipu, stage.number), at)).collect();
        let is_weight = |id| {
            program.storage[id].as_ref().is_some_and(|storage| storage.category == Category::Weight)
        };
        for step in &program.steps {
            let op = &graph[step.op];
            totals.ipus[op.placed.ipu.unwrap_or(0) as usize].ops += 1;
            match step.is_prefetch(op, &program.stages) {
                true => prefetching[op.placed.ipu.unwrap_or(0) as usize] += step.cycles,
                false => totals.charge(&stages, step, op.placed, step.cycles),
            }
            match &step.action {
                Action::Copy(pairs) => {
                    totals.copies += 1;
                    for (pair, &source) in pairs.iter().zip(&op.inputs) {
                        totals.ipu_copy_bytes += pair.bytes();
                        if sent.insert(source) {
                            let sender =
                                Placement { stage: op.placed.stage, ..graph.placement_of(source) };
                            totals.charge(
                                &stages,
                                step,
                                sender,
                                target.cycles(Work::Link(pair.bytes()), 1),
                            );
                        }
                    }
                }
                Action::Compute(compute) => {
                    for (&bytes, &input) in
                        compute.rearranged.iter().zip(&op.inputs).filter(|(bytes, _)| **bytes > 0)
                    {
                        totals.rearranged_bytes += bytes;
                        let is_product = || {
                            matches!(
                                op.operator.problem(&graph.signature(step.op)),
                                Some(Problem::Product { .. })
                            )
                        };
                        if op.access == Access::Creator
                            && program.views[input].variables().any(is_weight)
                            && is_product()
                        {
                            totals.rearranged_weight_bytes += bytes;
                        }
                    }
                }
                Action::View => {}
            }
        }
        // The IO tiles load the next micro-batch meanwhile, so only the longer of the two counts.
        totals
            .ipus
            .iter_mut()
            .zip(prefetching)
            .for_each(|(ipu, loading)| ipu.cycles = ipu.cycles.max(loading));
        for (id, _) in
            program.variables().filter(|(_, storage)| storage.category == Category::Weight)
        {
            totals.ipus[program.layouts[id].graph.ipu as usize].weight_bytes +=
                program.layouts.bytes(id);
        }
        totals
    }

    /// The cycles of one whole step. In a pipeline every cycle waits for the slowest IPU.
    pub(super) fn step_cycles(&self, program: &Program) -> u64 {
        let ipus = self.ipus.iter().map(|ipu| ipu.cycles);
        let cycle = if program.batching.micro_batches.is_some() {
            ipus.max().unwrap_or(0)
        } else {
            ipus.sum()
        };
        cycle.saturating_mul(program.cycles_per_step()).saturating_add(self.once_cycles)
    }

    /// A copy or a stash counts for the next stage of the IPU that it occupies.
    fn charge(&mut self, stages: &StagesByIpu, step: &Step, placement: Placement, cycles: u64) {
        let ipu = placement.ipu.unwrap_or(0);
        if step.timing == Timing::Once {
            self.once_cycles += cycles;
            return;
        }
        self.ipus[ipu as usize].cycles += cycles;
        let mut later = stages.range((ipu, placement.stage.unwrap_or(0))..=(ipu, u32::MAX));
        if let Some((_, &next)) = later.next() {
            self.stage_cycles[next] += cycles;
        }
    }
}

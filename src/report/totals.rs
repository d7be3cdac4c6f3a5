//! The sums that every report shares.

use cranelift_entity::EntitySet;

use crate::layout::Problem;
use crate::ops::Access;
use crate::program::{Action, Category, Program};
use crate::target::Work;

/// A program's figures, for one replica and one micro-batch.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Totals {
    /// One entry for each IPU.
    pub ipus: Vec<IpuTotals>,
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

impl Totals {
    /// Adds up `program`.
    pub fn new(program: &Program) -> Self {
        let (graph, target) = (&program.graph, program.device.target());
        let mut totals =
            Self { ipus: vec![IpuTotals::default(); program.ipus as usize], ..Self::default() };
        let mut sent = EntitySet::new();
        let is_weight = |id| {
            program.storage[id].as_ref().is_some_and(|storage| storage.category == Category::Weight)
        };
        for step in &program.steps {
            let op = &graph[step.op];
            let ipu = &mut totals.ipus[op.placed.ipu.unwrap_or(0) as usize];
            (ipu.ops, ipu.cycles) = (ipu.ops + 1, ipu.cycles + step.cycles);
            match &step.action {
                Action::Copy(pairs) => {
                    totals.copies += 1;
                    for (pair, &source) in pairs.iter().zip(&op.inputs) {
                        totals.ipu_copy_bytes += pair.bytes();
                        if sent.insert(source) {
                            let sender = graph.placement_of(source).ipu.unwrap_or(0);
                            totals.ipus[sender as usize].cycles +=
                                target.cycles(Work::Link(pair.bytes()), 1);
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
        for (id, _) in
            program.variables().filter(|(_, storage)| storage.category == Category::Weight)
        {
            totals.ipus[program.layouts[id].graph.ipu as usize].weight_bytes +=
                program.layouts.bytes(id);
        }
        totals
    }
}

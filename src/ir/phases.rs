//! Which ops run for every micro-batch, and which once per step.
//!
//! An op runs once if it reads a sum, or something made from one. An op that reads only weights
//! and per-step inputs could run at either time, and runs when its readers do.

use std::num::NonZeroU32;

use cranelift_entity::{EntitySet, SecondaryMap};
use indexmap::IndexMap;

use super::{Cut, Graph, OpId, Source, TensorId};
use crate::error::report_all;
use crate::ops::{Accumulate, Update};
use crate::tensor::TensorType;
use crate::{Error, Result};

/// The most replicas.
pub const MAX_REPLICAS: u32 = 4096;

/// How many copies of the model's inputs one step takes. A per-step input has one value for all of
/// them, and so gains no axis.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Batching {
    /// With some, the graph is a pipeline, and its arrays have a leading axis of this many. An
    /// output that is made once per step has no such axis.
    pub micro_batches: Option<NonZeroU32>,
    /// With some, this many copies of the program run side by side, and its arrays have an axis of
    /// this many after that of the micro-batches.
    pub replicas: Option<NonZeroU32>,
}

impl Batching {
    pub(crate) fn micro_batch_count(self) -> u64 {
        self.micro_batches.map_or(1, |count| count.get().into())
    }

    pub(crate) fn replica_count(self) -> u32 {
        self.replicas.map_or(1, NonZeroU32::get)
    }

    /// The axes that an array has before the model's own.
    pub(crate) fn leading_axes(self) -> impl Iterator<Item = usize> {
        [self.micro_batches, self.replicas].into_iter().flatten().map(|count| count.get() as usize)
    }

    fn array_type(self, ty: &TensorType) -> TensorType {
        TensorType {
            dtype: ty.dtype,
            shape: self.leading_axes().chain(ty.shape.iter().copied()).collect(),
        }
    }
}

/// When a tensor's value becomes known.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Known {
    #[default]
    AtStart,
    EachMicroBatch,
    AfterFlush,
}

/// When each op of a graph runs.
#[derive(Clone, Debug, Default)]
pub(crate) struct Phases {
    /// The ops that run once per step, after the flush.
    pub once: EntitySet<OpId>,
    /// The sums, and what those ops make.
    pub late: EntitySet<TensorId>,
    /// Ops that run for every micro-batch, but whose results are needed after the flush too.
    pub shared: EntitySet<OpId>,
}

impl Graph {
    /// Whether the graph sums over micro-batches or updates a weight.
    pub(crate) fn is_training(&self) -> bool {
        self.order
            .iter()
            .any(|&op| self[op].moves_as::<Accumulate>() || self[op].moves_as::<Update>())
    }

    pub(crate) fn phases(&self) -> Phases {
        let mut phases = Phases::default();
        if !self.is_training() {
            return phases;
        }
        let (_, known_at) = self.knowledge();
        let (mut read_in_cycle, mut read_once) = (EntitySet::new(), EntitySet::new());
        read_in_cycle.extend(self.outputs.iter().map(|port| port.tensor));
        for &id in self.order.iter().rev() {
            let op = &self[id];
            let is_read =
                |set: &EntitySet<TensorId>| op.outputs.iter().any(|&output| set.contains(output));
            let (in_cycle, once) = match known_at[id] {
                Known::AtStart => {
                    (is_read(&read_in_cycle) || !is_read(&read_once), is_read(&read_once))
                }
                known => (known == Known::EachMicroBatch, known == Known::AfterFlush),
            };
            for (runs, read) in [(in_cycle, &mut read_in_cycle), (once, &mut read_once)] {
                read.extend(op.inputs.iter().copied().filter(|_| runs));
            }
            if once {
                if in_cycle { &mut phases.shared } else { &mut phases.once }.insert(id);
            }
            if !in_cycle || op.moves_as::<Accumulate>() {
                phases.late.extend(op.outputs.iter().copied());
            }
        }
        phases
    }

    /// When each tensor is known, and when all of each op's operands are.
    fn knowledge(&self) -> (SecondaryMap<TensorId, Known>, SecondaryMap<OpId, Known>) {
        let (mut tensors, mut ops) = (SecondaryMap::new(), SecondaryMap::new());
        self.inputs
            .iter()
            .filter(|port| !port.is_per_step)
            .for_each(|port| tensors[port.tensor] = Known::EachMicroBatch);
        for &id in &self.order {
            let op = &self[id];
            let least = if op.operator.is_pure() { Known::AtStart } else { Known::EachMicroBatch };
            ops[id] = op.inputs.iter().map(|&input| tensors[input]).fold(least, Known::max);
            let known = if op.moves_as::<Accumulate>() { Known::AfterFlush } else { ops[id] };
            op.outputs.iter().for_each(|&output| tensors[output] = known);
        }
        (tensors, ops)
    }

    /// Checks that sums and updates have a meaning.
    pub(crate) fn check_phases(&self, batching: Batching) -> Result<()> {
        if batching.replica_count() > MAX_REPLICAS {
            return Err(Error::Limit(format!("there can be at most {MAX_REPLICAS} replicas")));
        }
        if !self.is_training() {
            return Ok(());
        }
        let (tensors, ops) = self.knowledge();
        let (mut problems, mut updated) = (Vec::new(), EntitySet::new());
        for &id in &self.order {
            let op = &self[id];
            let mut refuse =
                |cause: String| problems.push(format!("{} {cause}", self.describe(id)));
            if ops[id] == Known::AfterFlush {
                if let Some(&input) =
                    op.inputs.iter().find(|&&input| tensors[input] == Known::EachMicroBatch)
                {
                    refuse(format!(
                        "runs once per step, but reads {}, which differs for each micro-batch; sum that too",
                        self.mention(input)
                    ));
                } else if op.moves_as::<Accumulate>() {
                    refuse("sums a tensor that is made only once per step; remove it".into());
                }
            }
            if op.moves_as::<Update>() {
                let (weight, name) = (op.inputs[0], self.mention(op.inputs[0]));
                if !matches!(self[weight].source, Source::Weight(weight) if !self[weight].is_constant)
                    || matches!(self.cut_of(weight), Some(Cut::Range { .. }))
                {
                    refuse(format!("updates {name}, which is not a whole weight"));
                } else if !updated.insert(weight) {
                    refuse(format!("updates {name} a second time"));
                } else if batching.micro_batches.is_some() && ops[id] != Known::AfterFlush {
                    refuse(format!(
                        "updates {name} in a pipeline, so its value must follow a sum over micro-batches"
                    ));
                }
            }
        }
        report_all(Error::Model, problems)
    }

    /// The arrays that a step takes.
    pub(crate) fn input_types(&self, batching: Batching) -> IndexMap<&str, TensorType> {
        self.inputs
            .iter()
            .map(|port| {
                (
                    port.name.as_str(),
                    if port.is_per_step { Batching::default() } else { batching }
                        .array_type(self.type_of(port.tensor)),
                )
            })
            .collect()
    }

    /// The arrays that a step gives.
    pub(crate) fn output_types(&self, batching: Batching) -> IndexMap<&str, TensorType> {
        let late = self.phases().late;
        self.outputs
            .iter()
            .map(|port| {
                (
                    port.name.as_str(),
                    Batching {
                        micro_batches: batching
                            .micro_batches
                            .filter(|_| !late.contains(port.tensor)),
                        ..batching
                    }
                    .array_type(self.type_of(port.tensor)),
                )
            })
            .collect()
    }
}

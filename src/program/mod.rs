//! A lowered program: steps, and variables with addresses. It owns the lowered graph.

mod check;
mod mapper;
mod step;
mod storage;

use cranelift_entity::{EntityRef, SecondaryMap};
use indexmap::IndexMap;

pub use mapper::{CloneMethod, Intervals, MappedTensor, Mapper, Place};
pub use step::{Action, Compute, Step, Timing, emit_copy};
pub use storage::{Block, Category};
pub(crate) use storage::{LayoutReason, SplitReason, Storage};

use crate::ir::{Batching, Graph, Placement, Stage, Stages, TensorId};
use crate::layout::{Layouts, Planner, VariableId, View};
use crate::ops::Join;
use crate::solve::Stop;
use crate::target::Device;
use crate::tensor::TensorType;

/// What [`lower`](crate::lower) makes. It may not fit; see [`Program::fits`].
#[derive(Clone, Debug)]
pub struct Program {
    pub(crate) graph: Graph,
    pub(crate) device: Device,
    pub(crate) batching: Batching,
    pub(crate) ipus: u32,
    pub(crate) stages: Stages,
    pub(crate) layouts: Layouts,
    pub(crate) plans: Planner,
    pub(crate) views: SecondaryMap<TensorId, View>,
    pub(crate) split_reason: SplitReason,
    pub(crate) reasons: SecondaryMap<TensorId, LayoutReason>,
    pub(crate) storage: SecondaryMap<VariableId, Option<Storage>>,
    /// A step's index is its position, for lifetimes and in every report.
    pub(crate) steps: Vec<Step>,
    pub(crate) peaks: Vec<u64>,
    /// The off-chip memory that each IPU uses.
    pub(crate) remote_bytes: Vec<u64>,
    /// If it does not fit: sentences on what would help.
    pub(crate) advice: Vec<String>,
    /// Why the searches for the split and for the order ended, if they ran.
    pub(crate) stops: [Option<Stop>; 2],
}

impl Program {
    /// The lowered graph. Each step names one of its ops.
    pub fn graph(&self) -> &Graph {
        &self.graph
    }

    /// The device that it was lowered for.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// The IPUs of one replica, counting any that were asked for and left empty.
    pub fn ipus(&self) -> u32 {
        self.ipus
    }

    /// The arrays that a run takes.
    pub fn input_types(&self) -> IndexMap<&str, TensorType> {
        self.graph.input_types(self.batching)
    }

    /// The arrays that a run gives.
    pub fn output_types(&self) -> IndexMap<&str, TensorType> {
        self.graph.output_types(self.batching)
    }

    /// The stages of a pipeline, in order. Other programs have none.
    pub fn stages(&self) -> &[Stage] {
        &self.stages.0
    }

    /// The cycles of one step: the micro-batches, plus those that fill and flush the pipeline.
    pub fn cycles_per_step(&self) -> u64 {
        self.batching.micro_batch_count()
            + self.stages().last().map_or(0, |stage| u64::from(stage.delay))
    }

    /// One cycle's steps in order, then those that run once.
    pub fn steps(&self) -> &[Step] {
        &self.steps
    }

    /// Where a tensor's elements are. An empty or off-chip tensor has no variables.
    pub fn view(&self, tensor: TensorId) -> &View {
        &self.views[tensor]
    }

    /// For each IPU, the highest end address on any of its tiles.
    pub fn peak_tile_bytes(&self) -> &[u64] {
        &self.peaks
    }

    /// Whether every variable lies within its tiles' memory, and every IPU within its remote memory.
    pub fn fits(&self) -> bool {
        self.peaks.iter().all(|&peak| peak <= self.device.target().bytes_per_tile)
            && self
                .remote_bytes
                .iter()
                .all(|&bytes| bytes <= self.device.target().remote_bytes_per_ipu)
    }

    /// How many micro-batches' values the buffer of each tensor that is off the tiles must hold.
    pub(crate) fn off_tile_slots(&self) -> SecondaryMap<TensorId, u32> {
        let (graph, mut slots) = (&self.graph, SecondaryMap::with_default(1));
        let delay = |placed: Placement| self.stages.delay(placed.stage);
        for op in
            self.steps.iter().filter(|step| step.timing != Timing::Once).map(|step| &graph[step.op])
        {
            for &input in op
                .inputs
                .iter()
                .filter(|&&input| op.reads_off_tiles() && graph.producer(input).is_some())
            {
                slots[input] = slots[input]
                    .max(delay(op.placed).saturating_sub(delay(graph.placement_of(input))));
            }
        }
        // The pieces of a joined tensor are that tensor's own memory.
        for join in graph.order().iter().map(|&op| &graph[op]).filter(|op| op.moves_as::<Join>()) {
            join.inputs.iter().for_each(|&piece| slots[piece] = slots[join.outputs[0]]);
        }
        slots
    }

    /// The variables that take memory.
    pub(crate) fn variables(&self) -> impl Iterator<Item = (VariableId, &Storage)> + Clone {
        (0..self.layouts.variables.len())
            .map(VariableId::new)
            .filter_map(|id| Some((id, self.storage[id].as_ref()?)))
    }
}

//! The graph: arenas of ops and tensors, and one order of the ops.

use std::{ops::Index, sync::Arc};

use compact_str::CompactString;
use cranelift_entity::{PrimaryMap, SecondaryMap};
use smallvec::SmallVec;

use super::{
    Call, CallId, Origin, OriginId, Placement, Provenance, TensorLocation, Weight, WeightData,
    WeightId,
};
use crate::id::{Interner, id};
use crate::ops::{
    Access, HostLoad, HostStore, IoTileCopy, IpuCopy, Join, Operator, Piece, RemoteLoad,
    RemoteStore, Restore, Signature, Stash,
};
use crate::tensor::TensorType;

/// The most ops that a graph may have before it is lowered.
pub const MAX_OPS: usize = 1 << 23;

id!(
    /// Names an [`Op`] within its graph. Ids stay valid through every pass.
    pub OpId, "op"
);
id!(
    /// Names a [`Tensor`] within its graph. Ids stay valid through every pass.
    pub TensorId, "tensor"
);
id!(pub(crate) TypeId, "type");

/// One use of an operator.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Op {
    /// What it computes.
    pub operator: Arc<dyn Operator>,
    /// What it reads.
    pub inputs: SmallVec<[TensorId; 4]>,
    /// What it makes.
    pub outputs: SmallVec<[TensorId; 2]>,
    /// Where it came from.
    pub origin: OriginId,
    /// What the user asked for.
    pub pinned: Placement,
    /// What the passes chose. It agrees with `pinned`, unless the op is a view.
    pub placed: Placement,
    /// The user's advice to the scheduler and the planner.
    pub hints: Hints,
    /// The operator's access pattern, kept here because every pass asks for it.
    pub access: Access,
}

impl Op {
    /// Whether it is the transfer op `T`.
    pub(crate) fn moves_as<T: Operator>(&self) -> bool {
        self.access == Access::Transfer && self.operator.is::<T>()
    }

    /// Whether it only joins two IPUs, tile sets or cycles. Such an op does not tie its stage to its IPU.
    pub(crate) fn is_bridge(&self) -> bool {
        self.moves_as::<IpuCopy>()
            || self.moves_as::<IoTileCopy>()
            || self.moves_as::<Stash>()
            || self.moves_as::<Restore>()
    }

    /// Whether its operands are in host or remote memory.
    pub(crate) fn reads_off_tiles(&self) -> bool {
        self.moves_as::<HostLoad>()
            || self.moves_as::<RemoteLoad>()
            || self.moves_as::<Piece>()
            || self.moves_as::<Join>()
    }

    /// Whether its result is in host or remote memory.
    pub(crate) fn writes_off_tiles(&self) -> bool {
        self.moves_as::<HostStore>()
            || self.moves_as::<RemoteStore>()
            || self.moves_as::<Piece>()
            || self.moves_as::<Join>()
    }
}

/// The user's advice on one op.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Hints {
    /// Among ops that are ready, a higher priority runs earlier. It is finite.
    pub schedule_priority: f32,
    /// The share of a tile, in (0, 1], that the op's scratch may take.
    pub available_memory: Option<f32>,
}

impl Hints {
    /// Says what is out of range, if anything.
    pub(crate) fn check(self) -> Result<(), String> {
        let Self { schedule_priority: priority, available_memory } = self;
        match available_memory.filter(|&share| !(share > 0.0 && share <= 1.0)) {
            _ if !priority.is_finite() => Err(format!("schedule_priority cannot be {priority}")),
            Some(share) => Err(format!("available_memory must be in (0, 1], not {share}")),
            None => Ok(()),
        }
    }
}

/// A value with a static type.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Tensor {
    /// The user's name for it, or empty. Output forms make names distinct.
    pub name: CompactString,
    /// Where its value comes from.
    pub source: Source,
    /// Where it lies, if no op makes it. See [`Graph::placement_of`].
    pub placed: Placement,
    /// Where the user wants it kept between uses.
    pub location: Option<TensorLocation>,
    pub(crate) ty: TypeId,
}

/// Where a tensor's value comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Source {
    /// The host, as one of [`Graph::inputs`].
    Input,
    /// A weight or constant.
    Weight(WeightId),
    /// An op.
    Op(OpId),
}

/// An input or output of a graph.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Port {
    /// The name by which a run finds its array.
    pub name: CompactString,
    /// The tensor that it gives or takes.
    pub tensor: TensorId,
    /// Whether an input has one value for the whole step, not one for each micro-batch.
    pub is_per_step: bool,
}

/// A model: ops in an order in which each follows the ops that make its inputs.
///
/// The arenas only grow. An op that a pass removes just leaves [`Graph::order`].
#[derive(Clone, Debug, Default)]
pub struct Graph {
    pub(crate) ops: PrimaryMap<OpId, Op>,
    pub(crate) tensors: PrimaryMap<TensorId, Tensor>,
    pub(crate) weights: PrimaryMap<WeightId, Weight>,
    pub(crate) origins: PrimaryMap<OriginId, Origin>,
    /// A frontend's own calls, and the one that each origin was built within.
    pub(crate) calls: PrimaryMap<CallId, Call>,
    pub(crate) call_of: SecondaryMap<OriginId, Option<CallId>>,
    pub(crate) types: Interner<TypeId, TensorType>,
    pub(crate) order: Vec<OpId>,
    pub(crate) inputs: Vec<Port>,
    pub(crate) outputs: Vec<Port>,
}

impl Graph {
    /// The ops, in order.
    pub fn order(&self) -> &[OpId] {
        &self.order
    }

    /// What a run takes.
    pub fn inputs(&self) -> &[Port] {
        &self.inputs
    }

    /// What a run gives.
    pub fn outputs(&self) -> &[Port] {
        &self.outputs
    }

    /// A tensor's type.
    pub fn type_of(&self, tensor: TensorId) -> &TensorType {
        &self.types[self.tensors[tensor].ty]
    }

    /// The files that hold its weights' data.
    pub fn data_files(&self) -> impl Iterator<Item = &std::path::Path> {
        let files = self.weights.values().filter_map(|weight| match &weight.data {
            WeightData::File { file, .. } => Some(file.path()),
            _ => None,
        });
        files.collect::<indexmap::IndexSet<_>>().into_iter()
    }

    /// The op that makes a tensor.
    pub fn producer(&self, tensor: TensorId) -> Option<OpId> {
        match self.tensors[tensor].source {
            Source::Op(op) => Some(op),
            _ => None,
        }
    }

    /// Where a tensor lies: with the op that makes it, or where it was put.
    pub fn placement_of(&self, tensor: TensorId) -> Placement {
        self.producer(tensor).map_or(self.tensors[tensor].placed, |op| self.ops[op].placed)
    }

    /// The types that an op reads and makes.
    pub fn signature(&self, op: OpId) -> Signature<'_> {
        let op = &self.ops[op];
        Signature {
            inputs: op.inputs.iter().map(|&tensor| self.type_of(tensor)).collect(),
            outputs: op.outputs.iter().map(|&tensor| self.type_of(tensor)).collect(),
        }
    }

    /// How a message names an op: its kind, with its origin's name or else its output's.
    pub fn describe(&self, id: OpId) -> String {
        let op = &self.ops[id];
        let origin = &self.origins[op.origin];
        let kind = op.operator.kind();
        let output = op.outputs.first().map_or("", |&tensor| &self.tensors[tensor].name);
        match &origin.provenance {
            _ if !origin.name.is_empty() => format!("{kind} {:?}", origin.name),
            _ if !output.is_empty() => format!("{kind} that makes {output:?}"),
            Provenance::Builder(caller) => format!("{kind} built at {caller}"),
            Provenance::Text { line } => format!("{kind} on line {line}"),
            Provenance::Onnx { node, op_type } => format!("{kind} of node {node} ({op_type})"),
            Provenance::Pass { pass, .. } => format!("{kind} added by {pass}"),
        }
    }

    /// The weight tensors that an op or an output reads, in the order of their ids.
    pub(crate) fn weight_tensors(&self) -> Vec<(TensorId, WeightId)> {
        let mut read = cranelift_entity::EntitySet::with_capacity(self.tensors.len());
        let operands = self.order.iter().flat_map(|&op| self.ops[op].inputs.iter().copied());
        for tensor in operands.chain(self.outputs.iter().map(|port| port.tensor)) {
            read.insert(tensor);
        }
        let weight = |tensor: TensorId| match self.tensors[tensor].source {
            Source::Weight(weight) => Some((tensor, weight)),
            _ => None,
        };
        read.iter().filter_map(weight).collect()
    }

    pub(crate) fn add_tensor(
        &mut self,
        name: CompactString,
        ty: TensorType,
        source: Source,
    ) -> TensorId {
        let ty = self.types.intern(ty);
        self.tensors.push(Tensor { name, source, placed: Placement::default(), location: None, ty })
    }

    /// Adds an op with unnamed outputs of types `outputs`. The caller puts it in the order.
    pub(crate) fn add_op(
        &mut self,
        operator: Arc<dyn Operator>,
        inputs: &[TensorId],
        outputs: impl IntoIterator<Item = TensorType>,
        origin: OriginId,
    ) -> OpId {
        let source = Source::Op(self.ops.next_key());
        let outputs =
            outputs.into_iter().map(|ty| self.add_tensor("".into(), ty, source)).collect();
        self.ops.push(Op {
            access: operator.access(),
            operator,
            inputs: inputs.into(),
            outputs,
            origin,
            pinned: Placement::default(),
            placed: Placement::default(),
            hints: Hints::default(),
        })
    }
}

macro_rules! index_by {
    ($($id:ty => $field:ident: $item:ty),+) => {$(
        impl Index<$id> for Graph {
            type Output = $item;

            fn index(&self, id: $id) -> &$item {
                &self.$field[id]
            }
        }
    )+};
}
index_by!(OpId => ops: Op, TensorId => tensors: Tensor, WeightId => weights: Weight, OriginId => origins: Origin);

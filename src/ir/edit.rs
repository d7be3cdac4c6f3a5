//! The edits that passes make.

use std::sync::Arc;

use compact_str::{CompactString, format_compact};
use cranelift_entity::{EntityRef, EntitySet, PrimaryMap};
use smallvec::SmallVec;

use super::{
    Cut, Graph, Op, OpId, Origin, Placement, Provenance, ReplicatedTensorSharding, Source, Tensor,
    TensorId, TensorStorage, Weight, WeightData, WeightId,
};
use crate::ops::{Access, Operator};
use crate::target::CommGroup;
use crate::tensor::TensorType;
use crate::{Error, Result};

/// Why a pass adds an op: the pass's name, and the op that needs it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Cause {
    pub pass: &'static str,
    pub op: Option<OpId>,
}

impl Graph {
    /// Pins an op. What `placement` leaves open keeps any earlier pin.
    pub fn pin(&mut self, op: OpId, placement: Placement) {
        self.ops[op].pinned = placement.or(self[op].pinned);
    }

    /// A copy with room for what passes add. A plain clone has none, so the first op that a pass
    /// added would copy every arena again.
    pub(crate) fn clone_with_room(&self) -> Self {
        fn roomy<K: EntityRef, V: Clone>(arena: &PrimaryMap<K, V>) -> PrimaryMap<K, V> {
            let mut values = Vec::with_capacity(arena.len() + arena.len() / 2 + 64);
            values.extend_from_slice(arena.values().as_slice());
            values.into()
        }
        Self {
            ops: roomy(&self.ops),
            tensors: roomy(&self.tensors),
            origins: roomy(&self.origins),
            weights: self.weights.clone(),
            calls: self.calls.clone(),
            call_of: self.call_of.clone(),
            types: self.types.clone(),
            order: self.order.clone(),
            inputs: self.inputs.clone(),
            outputs: self.outputs.clone(),
        }
    }

    /// Adds an op on behalf of a pass. The caller puts it in the order.
    pub(crate) fn derive(
        &mut self,
        cause: Cause,
        operator: impl Operator,
        inputs: &[TensorId],
        placed: Placement,
    ) -> Result<OpId> {
        let types: SmallVec<[_; 2]> = inputs.iter().map(|&tensor| self.type_of(tensor)).collect();
        let outputs = operator.infer(&types);
        let outputs = outputs.map_err(|why| {
            Error::Fault(format!("{} made a bad {}: {why}", cause.pass, operator.kind()))
        })?;
        drop(types);
        let causes = cause.op.map(|op| self[op].origin).into_iter().collect();
        let provenance = Provenance::Pass { pass: cause.pass, causes };
        let origin = self.origins.push(Origin { name: "".into(), provenance });
        let op = self.add_op(Arc::new(operator), inputs, outputs, origin);
        self.ops[op].placed = placed;
        Ok(op)
    }

    /// Adds an op that turns `tensor` into one named after it with `suffix`, and appends it to `order`.
    pub(crate) fn derive_from(
        &mut self,
        cause: Cause,
        operator: impl Operator,
        (tensor, suffix): (TensorId, impl std::fmt::Display),
        placed: Placement,
        order: &mut Vec<OpId>,
    ) -> Result<TensorId> {
        let op = self.derive(cause, operator, &[tensor], placed)?;
        let output = self[op].outputs[0];
        if !self[tensor].name.is_empty() {
            self.tensors[output].name = format_compact!("{}.{suffix}", self[tensor].name);
        }
        order.push(op);
        Ok(output)
    }

    /// Adds a tensor that holds `cut` of the weight `whole`.
    pub(crate) fn add_weight_part(
        &mut self,
        name: CompactString,
        ty: TensorType,
        whole: TensorId,
        cut: Cut,
    ) -> TensorId {
        let is_constant = self.weight_of(whole).is_some_and(|weight| self[weight].is_constant);
        let weight = self.weights.push(Weight {
            name: "".into(),
            data: WeightData::Part { whole, cut },
            is_constant,
        });
        let part = self.add_tensor(name, ty, Source::Weight(weight));
        self.tensors[part].location = self[whole].location;
        part
    }

    /// The weight that a tensor holds.
    pub(crate) fn weight_of(&self, tensor: TensorId) -> Option<WeightId> {
        if let Source::Weight(weight) = self[tensor].source { Some(weight) } else { None }
    }

    /// The whole weight of which a tensor holds all or a part: a tensor of it, and its id.
    pub(crate) fn whole_of(&self, tensor: TensorId) -> Option<(TensorId, WeightId)> {
        let whole = self[self.weight_of(tensor)?].data.part().map_or(tensor, |part| part.0);
        Some((whole, self.weight_of(whole)?))
    }

    /// How a tensor's weight is cut from a whole one.
    pub(crate) fn cut_of(&self, tensor: TensorId) -> Option<Cut> {
        Some(self[self.weight_of(tensor)?].data.part()?.1)
    }

    /// The groups over which a whole weight is to be sharded, if they have several members.
    pub(crate) fn sharding_of(&self, tensor: TensorId, replicas: u32) -> Option<CommGroup> {
        let location = self[tensor]
            .location
            .filter(|location| location.sharding == ReplicatedTensorSharding::On)?;
        let is_whole = self[self.weight_of(tensor)?].data.part().is_none();
        (is_whole && location.sharding_domain.members(replicas).is_ok_and(|members| members > 1))
            .then_some(location.sharding_domain)
    }

    /// The shards that are in use, by their whole weight's tensor and their IPU.
    pub(crate) fn shard_holders(
        &self,
    ) -> impl Iterator<Item = ((TensorId, Option<u32>), TensorId)> + use<> {
        let shards = self.weight_tensors().into_iter().filter_map(|(tensor, weight)| {
            match self[weight].data.part()? {
                (whole, Cut::Shard { .. }) => Some(((whole, self[tensor].placed.ipu), tensor)),
                _ => None,
            }
        });
        shards.collect::<Vec<_>>().into_iter()
    }

    /// The weight tensors in use, after the whole ones of which they are parts.
    pub(crate) fn declared_weights(&self) -> indexmap::IndexMap<TensorId, WeightId> {
        let used = self.weight_tensors();
        let wholes = used
            .iter()
            .filter(|(_, weight)| self[*weight].data.part().is_some())
            .filter_map(|&(part, _)| self.whole_of(part));
        let mut declared: indexmap::IndexMap<_, _> = wholes.chain(used.iter().copied()).collect();
        declared.sort_keys();
        declared
    }

    /// What a short chain of views with one operand each is a view of.
    pub(crate) fn root_of(&self, tensor: TensorId) -> TensorId {
        let viewed = |&tensor: &TensorId| {
            let op = &self[self.producer(tensor)?];
            (op.access == Access::View && op.inputs.len() == 1).then(|| op.inputs[0])
        };
        std::iter::successors(Some(tensor), viewed).take(8).last().unwrap_or(tensor)
    }

    /// Adds a second use of an op, with outputs of the same names. The caller puts it in the order.
    pub(crate) fn duplicate_op(&mut self, op: OpId) -> OpId {
        let (mut twin, source) = (self[op].clone(), Source::Op(self.ops.next_key()));
        for output in &mut twin.outputs {
            *output = self.tensors.push(Tensor { source, ..self[*output].clone() });
        }
        self.ops.push(twin)
    }

    /// Keeps the ops that `is_kept` picks, those that an output needs, and those that they need.
    pub(crate) fn remove_dead(&mut self, is_kept: impl Fn(&Op) -> bool) {
        let mut needed = EntitySet::with_capacity(self.tensors.len());
        needed.extend(self.outputs.iter().map(|port| port.tensor));
        self.order.reverse();
        self.order.retain(|&op| {
            let op = &self.ops[op];
            let is_live = op.outputs.iter().any(|&tensor| needed.contains(tensor)) || is_kept(op);
            if is_live {
                needed.extend(op.inputs.iter().copied());
            }
            is_live
        });
        self.order.reverse();
    }

    /// The weights, and the views of weights alone. Any IPU can have its own.
    pub(crate) fn static_tensors(&self) -> EntitySet<TensorId> {
        let mut found = EntitySet::with_capacity(self.tensors.len());
        let weights =
            self.tensors.iter().filter(|(_, tensor)| matches!(tensor.source, Source::Weight(_)));
        found.extend(weights.map(|(id, _)| id));
        for op in self.order.iter().map(|&op| &self[op]).filter(|op| op.access == Access::View) {
            if op.inputs.iter().all(|&input| found.contains(input)) {
                found.insert(op.outputs[0]);
            }
        }
        found
    }

    /// Whether a tensor of a located graph lies in tile memory.
    pub(crate) fn is_on_tiles(&self, tensor: TensorId) -> bool {
        match self[tensor].source {
            Source::Input => false,
            Source::Weight(_) => self[tensor]
                .location
                .is_none_or(|location| location.storage == TensorStorage::OnChip),
            Source::Op(op) => !self[op].writes_off_tiles(),
        }
    }
}

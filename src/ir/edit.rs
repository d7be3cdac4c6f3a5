//! The edits that passes make.

use std::sync::Arc;

use compact_str::format_compact;
use cranelift_entity::EntitySet;
use smallvec::SmallVec;

use super::{Graph, Op, OpId, Origin, Placement, Provenance, Source, Tensor, TensorId};
use crate::ops::{Access, HostStore, Operator};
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
            Source::Weight(_) => true,
            Source::Op(op) => !self[op].moves_as::<HostStore>(),
        }
    }
}

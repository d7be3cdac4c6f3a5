//! The verifier's rules on where each op's operands may lie. Passes keep them by construction, but
//! text IR can arrange transfer ops in any way.

use super::{Graph, OpId, TensorId};
use crate::ops::{
    HostStore, IoTileCopy, Join, Operator, Piece, RemoteStore, Restore, Stash, Update,
};

impl Graph {
    fn is_made_by<T: Operator>(&self, tensor: TensorId) -> bool {
        self.producer(tensor).is_some_and(|op| self[op].moves_as::<T>())
    }

    /// Why the op cannot read `tensor`, if it cannot.
    pub(super) fn misread(&self, id: OpId, tensor: TensorId) -> Option<&'static str> {
        let op = &self[id];
        let is_ring = self.is_made_by::<Stash>(tensor);
        if op.moves_as::<Restore>() {
            let apart = op.placed.virtual_graph() != self.placement_of(tensor).virtual_graph();
            return match is_ring {
                true => apart.then_some("is a ring on other tiles"),
                false => Some("does not come from a Stash"),
            };
        }
        if op.moves_as::<Join>() {
            let alike = |store: fn(&Self, TensorId) -> bool| {
                store(self, tensor) && store(self, op.inputs[0])
            };
            let is_stored =
                alike(Self::is_made_by::<HostStore>) || alike(Self::is_made_by::<RemoteStore>);
            return (!is_stored)
                .then_some("does not come from a store of the same kind as the rest");
        }
        if op.reads_off_tiles() {
            return self.is_on_tiles(tensor).then_some("is not in host or remote memory");
        }
        if is_ring {
            return Some("is a ring, which only a Restore reads");
        }
        let ipus = op.placed.ipu.zip(self.placement_of(tensor).ipu);
        if op.moves_as::<IoTileCopy>() && ipus.is_some_and(|(to, from)| to != from) {
            return Some("is on another IPU");
        }
        // Inputs and off-chip weights get their loads from `locate`.
        let is_stored = self.producer(tensor).is_some() && !self.is_on_tiles(tensor);
        (is_stored && !op.moves_as::<Update>()).then_some("is off the tiles, and needs a load")
    }

    /// Whether `tensor` is a whole value, as an output must be.
    pub(super) fn can_be_output(&self, tensor: TensorId) -> bool {
        !(self.is_made_by::<Stash>(tensor) || self.is_made_by::<Piece>(tensor))
    }
}

//! The ops that move one tensor between the tiles and host or remote memory. They go on the end of
//! the graph's order.

use std::ops::Range;

use crate::Result;
use crate::ir::{Cause, Graph, OpId, Placement, TensorId};
use crate::ops::{
    Concat, HostLoad, HostStore, IoTileCopy, Join, Operator, Piece, RemoteLoad, RemoteStore,
    Reshape, Slice,
};
use crate::target::{Device, TileSet};

/// A tensor that takes more than this share of the IO tiles passes through them in pieces.
const IO_SHARE: u64 = 4;
/// With very small IO tiles, the pieces grow rather than multiply.
const MOST_PIECES: usize = 4096;

#[derive(Clone, Copy)]
pub(super) enum Memory {
    Host,
    Remote,
}

pub(super) struct Traffic<'a> {
    pub graph: &'a mut Graph,
    pub device: &'a Device,
    /// The op that needs the traffic.
    pub cause: Option<OpId>,
}

impl Traffic<'_> {
    pub(super) fn add(
        &mut self,
        operator: impl Operator,
        tensor: TensorId,
        suffix: &str,
        placed: Placement,
    ) -> Result<TensorId> {
        let mut order = std::mem::take(&mut self.graph.order);
        let made = self.graph.derive_from(
            Cause { pass: "locate", op: self.cause },
            operator,
            (tensor, suffix),
            placed,
            &mut order,
        );
        self.graph.order = order;
        made
    }

    fn add_many(
        &mut self,
        operator: impl Operator,
        tensors: &[TensorId],
        placed: Placement,
    ) -> Result<TensorId> {
        let op = self.graph.derive(
            Cause { pass: "locate", op: self.cause },
            operator,
            tensors,
            placed,
        )?;
        self.graph.order.push(op);
        Ok(self.graph[op].outputs[0])
    }

    /// `placed`, on the tiles that traffic takes: `set`, or with no preference the IO tiles.
    pub(super) fn through(&self, placed: Placement, set: TileSet) -> Placement {
        placed.on_io_tiles(self.device.io_tiles() > 0 && set != TileSet::Compute)
    }

    /// `tensor`, copied to the tile set of `to` unless it lies there.
    pub(super) fn bring(&mut self, tensor: TensorId, to: Placement) -> Result<TensorId> {
        match to.is_on_io_tiles() {
            is_io if is_io == self.graph.placement_of(tensor).is_on_io_tiles() => Ok(tensor),
            is_io => self.add(IoTileCopy, tensor, if is_io { "io" } else { "compute" }, to),
        }
    }

    /// The runs of elements in which `tensor` passes between `through` and `other`, if several.
    fn pieces(
        &self,
        tensor: TensorId,
        through: Placement,
        other: Placement,
    ) -> Option<Vec<Range<usize>>> {
        let ty = self.graph.type_of(tensor);
        let most = (self.device.capacity(TileSet::Io) / IO_SHARE).max(1);
        let count = (ty.bytes().div_ceil(most) as usize).min(ty.elements()).min(MOST_PIECES);
        let run = |at: usize| at * ty.elements() / count..(at + 1) * ty.elements() / count;
        (through.is_on_io_tiles() && !other.is_on_io_tiles() && count > 1)
            .then(|| (0..count).map(run).collect())
    }

    /// Loads `tensor` through the tiles `set`, and brings it to `to`.
    pub(super) fn load(
        &mut self,
        memory: Memory,
        tensor: TensorId,
        set: TileSet,
        to: Placement,
    ) -> Result<TensorId> {
        let through = self.through(to, set);
        let load = |this: &mut Self, tensor: TensorId| {
            let loaded = match memory {
                Memory::Host => this.add(HostLoad, tensor, "loaded", through),
                Memory::Remote => this.add(RemoteLoad, tensor, "loaded", through),
            };
            this.bring(loaded?, to)
        };
        let Some(pieces) = self.pieces(tensor, through, to) else { return load(self, tensor) };
        let load_piece = |run: Range<usize>| {
            let piece =
                self.add(Piece { start: run.start, length: run.len() }, tensor, "piece", through)?;
            load(self, piece)
        };
        let pieces = pieces.into_iter().map(load_piece).collect::<Result<Vec<_>>>()?;
        let flat = self.add_many(Concat { axis: 0 }, &pieces, to)?;
        self.add(Reshape { shape: self.graph.type_of(tensor).shape.clone() }, flat, "", to)
    }

    /// Stores `tensor` through the tiles `set`.
    pub(super) fn store(
        &mut self,
        memory: Memory,
        tensor: TensorId,
        set: TileSet,
    ) -> Result<TensorId> {
        let from = self.graph.placement_of(tensor);
        let through = self.through(from, set);
        let store = |this: &mut Self, tensor: TensorId| match memory {
            Memory::Host => this.add(HostStore, tensor, "host", through),
            Memory::Remote => this.add(RemoteStore, tensor, "remote", through),
        };
        // A whole tensor is brought by `insert-io-copies`, which sends it once for all its readers.
        let Some(pieces) = self.pieces(tensor, through, from) else { return store(self, tensor) };
        let ty = self.graph.type_of(tensor).clone();
        let flat = self.add(
            Reshape { shape: [ty.elements()].into_iter().collect() },
            tensor,
            "flat",
            from,
        )?;
        let store_piece = |run: Range<usize>| {
            let piece =
                self.add(Slice { spans: [run.into()].into_iter().collect() }, flat, "piece", from)?;
            let piece = self.bring(piece, through)?;
            store(self, piece)
        };
        let pieces = pieces.into_iter().map(store_piece).collect::<Result<Vec<_>>>()?;
        self.add_many(Join { shape: ty.shape }, &pieces, through)
    }
}

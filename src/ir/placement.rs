//! Where and when an op runs.

use crate::target::{TileSet, VirtualGraph};

/// An IPU, a tile set and a pipeline stage, each optional until the graph is placed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Placement {
    /// The IPU, within one replica.
    pub ipu: Option<u32>,
    /// The tile set. `Undefined` means the same as none.
    pub tile_set: Option<TileSet>,
    /// The pipeline stage.
    pub stage: Option<u32>,
}

impl Placement {
    /// On `ipu`, with the rest left open.
    pub fn ipu(ipu: u32) -> Self {
        Self { ipu: Some(ipu), ..Self::default() }
    }

    /// The same, in pipeline stage `stage`.
    pub fn with_stage(self, stage: u32) -> Self {
        Self { stage: Some(stage), ..self }
    }

    /// The same, on `tile_set`.
    ///
    /// ```
    /// use tilewright::{ir::Placement, target::TileSet};
    ///
    /// let graph = Placement::ipu(2).with_tile_set(TileSet::Io).virtual_graph().unwrap();
    /// assert_eq!((graph.ipu, graph.tile_set), (2, TileSet::Io));
    /// ```
    pub fn with_tile_set(self, tile_set: TileSet) -> Self {
        Self { tile_set: Some(tile_set), ..self }
    }

    /// Each part of `self`, or that of `fallback` where `self` leaves it open.
    pub fn or(self, fallback: Self) -> Self {
        Self {
            ipu: self.ipu.or(fallback.ipu),
            tile_set: self.tile_set.or(fallback.tile_set),
            stage: self.stage.or(fallback.stage),
        }
    }

    pub(crate) fn is_on_io_tiles(self) -> bool {
        self.tile_set == Some(TileSet::Io)
    }

    /// The same, on the IO tiles or else on the compute tiles, which go without saying.
    pub(crate) fn on_io_tiles(self, is_io: bool) -> Self {
        Self { tile_set: is_io.then_some(TileSet::Io), ..self }
    }

    /// The virtual graph, once there is an IPU. With no preference it is the compute tiles.
    pub fn virtual_graph(self) -> Option<VirtualGraph> {
        let tile_set = self.tile_set.filter(|&set| set != TileSet::Undefined).unwrap_or_default();
        Some(VirtualGraph { ipu: self.ipu?, tile_set })
    }
}

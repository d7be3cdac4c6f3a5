//! Chooses the tile at which each variable starts, so that tiles fill evenly.

use rustc_hash::FxHashMap;

use crate::layout::{Layouts, MappingId};
use crate::solve::pack::size_class;
use crate::target::VirtualGraph;
use crate::tensor::DType;

/// Variables of one height lie end to end around the tiles, as the allocator's shelves hold them.
#[derive(Default)]
pub(super) struct Cursors {
    by_class: FxHashMap<(VirtualGraph, bool, u32), u32>,
    /// Where the newest variable of each kind ended. A new class starts there.
    latest: FxHashMap<(VirtualGraph, bool), u32>,
}

impl Cursors {
    pub(super) fn next(
        &mut self,
        layouts: &Layouts,
        mapping: MappingId,
        dtype: DType,
        (graph, tiles): (VirtualGraph, u32),
        is_resident: bool,
    ) -> u32 {
        // Wide variables gain little by turning, and match each other's tiles if they do not.
        let used = layouts.tiles(mapping);
        if used >= tiles - tiles / 16 {
            return 0;
        }
        let latest = self.latest.entry((graph, is_resident)).or_default();
        let class = size_class(layouts.block_bytes(mapping, dtype));
        let cursor = self.by_class.entry((graph, is_resident, class)).or_insert(*latest);
        *latest = (*cursor + used) % tiles;
        std::mem::replace(cursor, *latest)
    }
}

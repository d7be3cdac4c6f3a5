//! Who wrote each byte of each tile, for the devices that stop at a stale or unwritten read.

use std::ops::Range;

use super::memory::Place;
use crate::layout::{Piece, VariableId};
use crate::program::{Category, Program};

/// Which value a write stores, or a read expects.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Stamp {
    pub batch: u64,
    /// The index of the tensor's producer in the graph's order.
    pub made_at: u32,
}

/// The writers of one IPU's bytes.
#[derive(Default)]
pub(super) struct Writers {
    /// For each tile's bytes, up to the highest written: an index in `writes`, from 1.
    tiles: Vec<Vec<u32>>,
    writes: Vec<(VariableId, Stamp)>,
}

impl Writers {
    pub(super) fn record(&mut self, program: &Program, piece: Piece, place: &Place, stamp: Stamp) {
        self.writes.push((piece.variable, stamp));
        self.tiles.resize_with(program.device.target().tiles_per_ipu as usize, Vec::new);
        for (tile, bytes) in (0..place.blocks()).map(|block| place.block(block)) {
            let writers = &mut self.tiles[tile];
            writers.resize(bytes.end.max(writers.len()), 0);
        }
        for_each_element(program, piece, place, |tile, bytes| {
            self.tiles[tile][bytes].fill(self.writes.len() as u32)
        });
    }

    pub(super) fn erase(&mut self, place: &Place) {
        for (tile, bytes) in (0..place.blocks()).map(|block| place.block(block)) {
            if let Some(writers) = self.tiles.get_mut(tile) {
                let end = bytes.end.min(writers.len());
                writers[bytes.start.min(end)..end].fill(0);
            }
        }
    }

    /// Fails unless every byte of the piece has the right writer.
    pub(super) fn check(
        &self,
        program: &Program,
        piece: Piece,
        place: &Place,
        expected: Stamp,
    ) -> Result<(), String> {
        let (variable, mut fault, mut approved) = (piece.variable, None, None);
        let ipu = program.layouts[variable].graph.ipu;
        for_each_element(program, piece, place, |tile, bytes| {
            let writers = self.tiles.get(tile).and_then(|writers| writers.get(bytes));
            for &writer in writers.unwrap_or(&[0]) {
                if approved.replace(writer) != Some(writer) && fault.is_none() {
                    fault = self
                        .objection(program, writer, variable, expected)
                        .map(|cause| format!("on tile {tile} of IPU {ipu}, {variable} {cause}"));
                }
            }
        });
        fault.map_or(Ok(()), Err)
    }

    /// What is wrong with finding `writer`'s byte where `variable`'s was expected.
    fn objection(
        &self,
        program: &Program,
        writer: u32,
        variable: VariableId,
        expected: Stamp,
    ) -> Option<String> {
        let Some(&(found, stamp)) = self.writes.get((writer as usize).wrapping_sub(1)) else {
            return Some("is unwritten".into());
        };
        let is_weight = program.storage[variable]
            .as_ref()
            .is_some_and(|storage| storage.category == Category::Weight);
        if found != variable {
            Some(format!("was overwritten by {found}"))
        } else if !is_weight && stamp.batch != expected.batch {
            Some("is stale: it holds another micro-batch's value".into())
        } else {
            (!is_weight && stamp.made_at > expected.made_at)
                .then(|| "was overwritten by a later op".into())
        }
    }
}

/// Visits the tile and addresses of each of a piece's elements.
fn for_each_element(
    program: &Program,
    piece: Piece,
    place: &Place,
    mut visit: impl FnMut(usize, Range<usize>),
) {
    let (layouts, variable) = (&program.layouts, &program.layouts[piece.variable]);
    let (mapping, size) = (&layouts[variable.site.mapping], variable.dtype.size());
    layouts[piece.pattern].for_each(|_, index| {
        let (block, offset) = mapping.locate(index);
        let (tile, bytes) = place.block(block as usize);
        let start = bytes.start + offset * size;
        visit(tile, start..start + size);
    });
}

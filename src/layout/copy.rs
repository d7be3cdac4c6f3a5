//! The first half of lowering a copy between IPUs: making its destination.

use super::{Layouts, Pattern, Piece, Site, Variable, View};
use crate::target::{Device, VirtualGraph};
use crate::tensor::DType;

/// What a copy moves: two views of the same list of elements, in which none is named twice.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CopyPair {
    pub(crate) source: View,
    pub(crate) destination: View,
    pub(crate) dtype: DType,
    pub(crate) elements: usize,
}

impl CopyPair {
    /// The bytes that cross the link.
    pub fn bytes(&self) -> u64 {
        (self.elements * self.dtype.size()) as u64
    }
}

/// A copy's destination, which exists before any step fills it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PreparedCopy {
    /// What the copy's readers see. It has the source's aliases.
    pub destination: View,
    /// What [`emit_copy`](crate::program::emit_copy) later turns into a step.
    pub pair: CopyPair,
}

impl Layouts {
    /// Makes the destination for a copy of `source` to `graph`, and moves nothing.
    ///
    /// The destination has the source's tile positions, and stores aliased elements once. A part
    /// of a variable would leave holes or pile on few tiles there, so it arrives packed and linear.
    pub fn prepare_copy(
        &mut self,
        source: &View,
        dtype: DType,
        graph: VirtualGraph,
        device: &Device,
    ) -> PreparedCopy {
        let mut pair =
            CopyPair { source: View::default(), destination: View::default(), dtype, elements: 0 };
        if self.covers(source) {
            let destination = self.duplicate(source, dtype, graph);
            for (from, to) in source.variables().zip(destination.variables()) {
                let pattern =
                    self.pattern(Pattern::identity(self.elements(from)).listed_at(pair.elements));
                pair.source.pieces.push(Piece { variable: from, pattern });
                pair.destination.pieces.push(Piece { variable: to, pattern });
                pair.elements += self.elements(from);
            }
            return PreparedCopy { destination, pair };
        }

        let tiles = device.tiles(graph.tile_set).count;
        let mapping = self.linear(self.stored_elements(source), dtype, tiles, device.target());
        let site = Site { mapping, first_tile: self[source.pieces[0].variable].site.first_tile };
        let variable = self.variables.push(Variable { graph, site, dtype, slots: 1 });
        let mut destination = View::default();
        let mut starts = Vec::new();
        for (at, piece) in source.pieces.iter().enumerate() {
            let start = starts.get(self.first_alike(source, at)).copied().unwrap_or(pair.elements);
            if start == pair.elements {
                let pattern = self.pattern(self[piece.pattern].listed_at(start));
                pair.source.pieces.push(Piece { pattern, ..*piece });
                pair.elements += self[pattern].elements();
            }
            starts.push(start);
            destination.pieces.push(Piece {
                variable,
                pattern: self.pattern(self[piece.pattern].stored_at(start)),
            });
        }
        pair.destination
            .pieces
            .push(Piece { variable, pattern: self.pattern(Pattern::identity(pair.elements)) });
        PreparedCopy { destination, pair }
    }
}

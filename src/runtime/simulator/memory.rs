//! An IPU's tile memory, by address.
//!
//! Memory is a plane of tiles by addresses, and one value of a variable takes a rectangle of it, or
//! two if its tiles wrap around. Only the places that were written have bytes on the host. All the
//! rest is garbage, so spoiling costs the same whatever the size. A place that is overlapped
//! anywhere turns to garbage as a whole.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::layout::VariableId;
use crate::program::Program;
use crate::tensor::{DType, HostTensor, TensorType};

/// As a float of any width, this is a NaN.
const GARBAGE: u8 = 0xFF;

/// Where one value of a variable lies. Addresses count from the end of the reserve.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Place {
    /// The lowest address, by which places sort.
    bottom: usize,
    /// The size of each tile's block, padding included.
    pub block_bytes: usize,
    areas: [Area; 2],
}

/// One address on consecutive tiles.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Area {
    address: usize,
    first_tile: usize,
    tiles: usize,
}

impl Place {
    /// That of the slot that micro-batch `batch` uses.
    pub(super) fn new(program: &Program, variable: VariableId, batch: u64) -> Self {
        let slots = u64::from(program.layouts[variable].slots);
        let reserved = program.device.target().reserved_bytes_per_tile;
        let bytes = program.layouts.bytes_per_tile(variable) / slots;
        let mut place = Self { block_bytes: bytes as usize, ..Self::default() };
        for (area, block) in place.areas.iter_mut().zip(program.blocks(variable)) {
            *area = Area {
                address: (block.offset - reserved + batch % slots * bytes) as usize,
                first_tile: block.first_tile as usize,
                tiles: block.tiles as usize,
            };
        }
        Self { bottom: place.areas().map(|area| area.address).min().unwrap_or(0), ..place }
    }

    pub(super) fn blocks(&self) -> usize {
        self.areas[0].tiles + self.areas[1].tiles
    }

    /// The tile and addresses of a block, as the variable's mapping numbers them.
    pub(super) fn block(&self, block: usize) -> (usize, Range<usize>) {
        let [first, second] = self.areas;
        let (area, block) =
            if block < first.tiles { (first, block) } else { (second, block - first.tiles) };
        (area.first_tile + block, area.address..area.address + self.block_bytes)
    }

    /// Room for its blocks, which holds anything.
    pub(super) fn blank(&self) -> HostTensor {
        HostTensor::blank(TensorType::new(DType::U8, [self.blocks(), self.block_bytes]))
    }

    pub(super) fn garbage(&self) -> HostTensor {
        let mut blocks = self.blank();
        blocks.bytes_mut().fill(GARBAGE);
        blocks
    }

    fn areas(&self) -> impl Iterator<Item = &Area> {
        self.areas.iter().filter(|area| area.tiles > 0)
    }

    fn top(&self) -> usize {
        self.areas().map(|area| area.address + self.block_bytes).fold(self.bottom, usize::max)
    }

    fn overlaps(&self, other: &Self) -> bool {
        let meet = |(a, a_length), (b, b_length)| a < b + b_length && b < a + a_length;
        self.areas().any(|ours| {
            other.areas().any(|theirs| {
                meet((ours.first_tile, ours.tiles), (theirs.first_tile, theirs.tiles))
                    && meet((ours.address, self.block_bytes), (theirs.address, other.block_bytes))
            })
        })
    }
}

#[derive(Default)]
pub(super) struct Memory {
    /// Each place's blocks, tile after tile. No two places overlap.
    written: BTreeMap<Place, HostTensor>,
    /// The most addresses that any of them has spanned, which bounds the search for overlaps.
    widest: usize,
}

impl Memory {
    /// The blocks at `place`, unless they are garbage.
    pub(super) fn get(&self, place: &Place) -> Option<&HostTensor> {
        self.written.get(place)
    }

    pub(super) fn set(&mut self, place: Place, blocks: HostTensor) {
        self.spoil(&place);
        self.widest = self.widest.max(place.top() - place.bottom);
        self.written.insert(place, blocks);
    }

    /// Takes out the blocks at `place`, to be changed and set again.
    pub(super) fn take(&mut self, place: &Place) -> Option<HostTensor> {
        self.written.remove(place)
    }

    /// Turns whatever overlaps `place` to garbage.
    pub(super) fn spoil(&mut self, place: &Place) {
        let first_at = |bottom| Place { bottom, ..Place::default() };
        let near = first_at(place.bottom.saturating_sub(self.widest))..first_at(place.top());
        self.written.extract_if(near, |other, _| other.overlaps(place)).for_each(drop);
    }
}

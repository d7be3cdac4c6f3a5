//! Each tile's bytes, and moving tensors between them and dense host memory.

use std::ops::Range;
use std::sync::Arc;

use crate::layout::{Mapping, Pattern, VariableId, View};
use crate::program::{Block, Category, Program};
use crate::tensor::strided::{self, Loop};
use crate::tensor::threads::share;
use crate::tensor::{HostTensor, Shape, TensorType, row_major_strides};

/// As a float of any width, this is a NaN.
const GARBAGE: u8 = 0xFF;
/// A piece this many times smaller than its variable moves element by element.
const SPARSE: usize = 32;

/// Which value a write stores, or a read expects.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Stamp {
    pub batch: u64,
    /// The index of the tensor's producer in the graph's order.
    pub made_at: u32,
}

#[derive(Clone, Default)]
struct Tile {
    /// From the end of the reserve up to the highest address touched.
    bytes: Vec<u8>,
    /// On a device that checks reads: for each byte, its index in `writes`, from 1.
    writers: Vec<u32>,
}

pub(super) struct Tiles {
    program: Arc<Program>,
    /// Each IPU's tiles, from when it is first touched.
    ipus: Vec<Vec<Tile>>,
    writes: Vec<(VariableId, Stamp)>,
    is_checked: bool,
}

/// Finds the tile and address of each of a variable's blocks.
#[derive(Clone, Copy)]
struct Addresses {
    ipu: usize,
    blocks: [Block; 2],
}

impl Addresses {
    /// Those of the slot that micro-batch `batch` uses.
    fn new(program: &Program, variable: VariableId, batch: u64) -> Self {
        let slots = u64::from(program.layouts[variable].slots);
        let reserved = program.device.target().reserved_bytes_per_tile;
        let mut blocks = [Block { first_tile: 0, tiles: 0, offset: 0, bytes: 0 }; 2];
        for (slot, block) in blocks.iter_mut().zip(program.blocks(variable)) {
            let bytes = block.bytes / slots;
            *slot =
                Block { offset: block.offset - reserved + batch % slots * bytes, bytes, ..block };
        }
        Self { ipu: program.layouts[variable].graph.ipu as usize, blocks }
    }

    fn of(&self, tile: u32) -> (usize, usize) {
        let [first, second] = self.blocks;
        let (block, tile) =
            if tile < first.tiles { (first, tile) } else { (second, tile - first.tiles) };
        ((block.first_tile + tile) as usize, block.offset as usize)
    }

    fn all(self) -> impl Iterator<Item = (usize, Range<usize>)> {
        let bytes = self.blocks[0].bytes as usize;
        (0..self.blocks[0].tiles + self.blocks[1].tiles)
            .map(move |tile| self.of(tile))
            .map(move |(tile, at)| (tile, at..at + bytes))
    }

    /// Visits each block's number, tile and bytes, with the IPU's tiles shared among threads.
    fn for_each_block(
        self,
        tiles: &mut [Tile],
        work: usize,
        visit: impl Fn(u32, &mut Tile, Range<usize>) + Sync,
    ) {
        share(tiles, 1, work, |first, tiles| {
            for (block, (tile, range)) in (0..).zip(self.all()) {
                if let Some(tile) = tiles.get_mut(tile.wrapping_sub(first)) {
                    visit(block, tile, range);
                }
            }
        });
    }
}

impl Tiles {
    pub(super) fn new(program: Arc<Program>) -> Self {
        let (ipus, is_checked) =
            (vec![Vec::new(); program.ipus as usize], program.device.kind().checks_reads());
        Self { program, ipus, writes: Vec::new(), is_checked }
    }

    /// The most host memory that the tiles can come to take.
    pub(super) fn bytes_needed(program: &Program) -> u64 {
        let target = program.device.target();
        let per_byte =
            if program.device.kind().checks_reads() { 1 + size_of::<u32>() as u64 } else { 1 };
        let used = program
            .peaks
            .iter()
            .map(|peak| peak - target.reserved_bytes_per_tile)
            .fold(0, u64::saturating_add);
        used.saturating_mul(per_byte * u64::from(target.tiles_per_ipu))
    }

    /// Makes room for a variable on its tiles.
    fn touch(&mut self, variable: VariableId, batch: u64) -> Addresses {
        let addresses = Addresses::new(&self.program, variable, batch);
        let peak = (self.program.peaks[addresses.ipu]
            - self.program.device.target().reserved_bytes_per_tile) as usize;
        let tiles = &mut self.ipus[addresses.ipu];
        tiles.resize_with(self.program.device.target().tiles_per_ipu as usize, Tile::default);
        let missing = addresses
            .all()
            .map(|(tile, range)| range.end.saturating_sub(tiles[tile].bytes.len()))
            .sum();
        if missing > 0 {
            addresses.for_each_block(tiles, missing, |_, tile, range| {
                if tile.bytes.len() < range.end {
                    // Room up to the IPU's peak is only address space until it is touched.
                    tile.bytes.reserve_exact(peak.max(range.end) - tile.bytes.len());
                    tile.bytes.resize(range.end, GARBAGE);
                    tile.writers.resize(if self.is_checked { range.end } else { 0 }, 0);
                }
            });
        }
        addresses
    }

    pub(super) fn spoil(&mut self, variable: VariableId, batch: u64) {
        let (addresses, work) = (self.touch(variable, batch), self.program.layouts.bytes(variable));
        addresses.for_each_block(&mut self.ipus[addresses.ipu], work as usize, |_, tile, range| {
            tile.bytes[range.clone()].fill(GARBAGE);
            if self.is_checked {
                tile.writers[range].fill(0);
            }
        });
    }

    /// Gathers a tensor. A device that checks reads stops unless every byte has the right writer.
    pub(super) fn read(
        &self,
        view: &View,
        ty: &TensorType,
        expected: Stamp,
    ) -> Result<HostTensor, String> {
        let (layouts, size) = (&self.program.layouts, ty.dtype.size());
        let mut tensor = HostTensor::zeros(ty.clone());
        for piece in &view.pieces {
            let (variable, pattern) = (piece.variable, &layouts[piece.pattern]);
            let addresses = Addresses::new(&self.program, variable, expected.batch);
            let tiles = &self.ipus[addresses.ipu];
            if addresses.all().any(|(tile, range)| {
                tiles.get(tile).is_none_or(|tile| tile.bytes.len() < range.end)
            }) {
                return Err(format!("nothing wrote {variable}"));
            }
            let (mapping, to) = (&layouts[layouts[variable].site.mapping], tensor.bytes_mut());
            if self.moves_singly(variable, pattern) {
                let (mut fault, mut approved) = (None, None);
                pattern.for_each(|element, index| {
                    let (tile, offset) = mapping.locate(index);
                    let (tile, start) = addresses.of(tile);
                    let at = start + offset * size;
                    to[element * size..][..size].copy_from_slice(&tiles[tile].bytes[at..][..size]);
                    for &writer in tiles[tile].writers.get(at..at + size).unwrap_or_default() {
                        if approved.replace(writer) != Some(writer) && fault.is_none() {
                            fault = self.objection(writer, variable, expected).map(|cause| {
                                format!(
                                    "on tile {tile} of IPU {}, {variable} {cause}",
                                    addresses.ipu
                                )
                            });
                        }
                    }
                });
                fault.map_or(Ok(()), Err)?;
            } else if is_plain(pattern, mapping.elements()) {
                self.gather(variable, addresses, &mut to[pattern.tensor as usize * size..]);
            } else {
                let mut dense = vec![0; mapping.elements() * size];
                self.gather(variable, addresses, &mut dense);
                let loops = pattern.dims.iter().map(|dim| Loop {
                    extent: dim.extent as usize,
                    to: dim.tensor,
                    from: dim.variable,
                });
                strided::copy(size, (to, pattern.tensor), (&dense, pattern.variable), loops);
            }
        }
        Ok(tensor)
    }

    /// Scatters a tensor.
    pub(super) fn write(&mut self, view: &View, tensor: &HostTensor, stamp: Stamp) {
        let program = self.program.clone();
        let (layouts, size, from) = (&program.layouts, tensor.ty().dtype.size(), tensor.bytes());
        for piece in &view.pieces {
            let (variable, pattern) = (piece.variable, &layouts[piece.pattern]);
            let (addresses, mapping) =
                (self.touch(variable, stamp.batch), &layouts[layouts[variable].site.mapping]);
            if self.moves_singly(variable, pattern) {
                self.writes.extend(self.is_checked.then_some((variable, stamp)));
                pattern.for_each(|element, index| {
                    let (tile, offset) = mapping.locate(index);
                    let (tile, start) = addresses.of(tile);
                    let (tile, at) = (&mut self.ipus[addresses.ipu][tile], start + offset * size);
                    tile.bytes[at..][..size].copy_from_slice(&from[element * size..][..size]);
                    tile.writers
                        .get_mut(at..at + size)
                        .unwrap_or_default()
                        .fill(self.writes.len() as u32);
                });
            } else if is_plain(pattern, mapping.elements()) {
                self.scatter(variable, addresses, &from[pattern.tensor as usize * size..]);
            } else {
                let mut dense = vec![0; mapping.elements() * size];
                if pattern.elements() < mapping.elements() {
                    self.gather(variable, addresses, &mut dense);
                }
                let loops = pattern.dims.iter().map(|dim| Loop {
                    extent: dim.extent as usize,
                    to: dim.variable,
                    from: dim.tensor,
                });
                strided::copy(size, (&mut dense, pattern.variable), (from, pattern.tensor), loops);
                self.scatter(variable, addresses, &dense);
            }
        }
    }

    fn moves_singly(&self, variable: VariableId, pattern: &Pattern) -> bool {
        self.is_checked || pattern.elements() * SPARSE < self.program.layouts.elements(variable)
    }

    /// What is wrong with finding `writer`'s byte where `variable`'s was expected.
    fn objection(&self, writer: u32, variable: VariableId, expected: Stamp) -> Option<String> {
        let Some(&(found, stamp)) = self.writes.get((writer as usize).wrapping_sub(1)) else {
            return Some("is unwritten".into());
        };
        let is_weight = self.program.storage[variable]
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

    fn gather(&self, variable: VariableId, addresses: Addresses, dense: &mut [u8]) {
        let runs = Runs::new(&self.program, variable);
        share(&mut dense[..runs.bytes], 1, runs.bytes, |first, dense| {
            for (block, (tile, range)) in (0..runs.mapping.tiles()).zip(addresses.all()) {
                let bytes = &self.ipus[addresses.ipu][tile].bytes[range];
                runs.for_each(block, first..first + dense.len(), |offset, range| {
                    dense[range.start - first..range.end - first]
                        .copy_from_slice(&bytes[offset..][..range.len()]);
                });
            }
        });
    }

    fn scatter(&mut self, variable: VariableId, addresses: Addresses, dense: &[u8]) {
        let runs = Runs::new(&self.program, variable);
        addresses.for_each_block(
            &mut self.ipus[addresses.ipu],
            runs.bytes,
            |block, tile, range| {
                let bytes = &mut tile.bytes[range];
                runs.for_each(block, 0..runs.bytes, |offset, range| {
                    bytes[offset..][..range.len()].copy_from_slice(&dense[range]);
                });
            },
        );
    }
}

/// Whether the pattern is the whole variable, in order.
fn is_plain(pattern: &Pattern, elements: usize) -> bool {
    pattern.elements() == elements
        && pattern.dims.iter().all(|dim| dim.tensor == 1 && dim.variable == 1)
}

/// The contiguous runs of a variable's bytes.
struct Runs<'a> {
    mapping: &'a Mapping,
    bytes: usize,
    /// In bytes, up to the last axis that is cut. Later axes only lengthen the runs.
    strides: Shape,
}

impl<'a> Runs<'a> {
    fn new(program: &'a Program, variable: VariableId) -> Self {
        let layouts = &program.layouts;
        let (mapping, size) =
            (&layouts[layouts[variable].site.mapping], layouts[variable].dtype.size());
        let extents: Shape = mapping.axes.iter().map(|axis| axis.extent).collect();
        let cut = mapping.axes.iter().rposition(|axis| axis.parts > 1).map_or(0, |last| last + 1);
        let strides =
            row_major_strides(&extents)[..cut].iter().map(|&by| by as usize * size).collect();
        Self { mapping, bytes: mapping.elements() * size, strides }
    }

    /// Visits what lies `within` the dense variable of each of a block's runs: its offset in the
    /// block, and its range in the dense variable.
    fn for_each(
        &self,
        block: u32,
        within: Range<usize>,
        mut visit: impl FnMut(usize, Range<usize>),
    ) {
        let Some(last) = self.strides.len().checked_sub(1) else {
            return visit(within.start, within);
        };
        let (block, strides) = (self.mapping.block(block), &self.strides[..]);
        let (length, rows) = (block[last].len() * strides[last], last.checked_sub(1));
        let (rows, row_stride) =
            rows.map_or((0..1, 0), |axis| (block[axis].clone(), strides[axis]));
        let outer = &block[..last.saturating_sub(1)];
        let mut offset = 0;
        for mut count in 0..outer.iter().map(ExactSizeIterator::len).product() {
            let mut start = block[last].start * strides[last];
            for (axis, range) in outer.iter().enumerate().rev() {
                start += (range.start + count % range.len()) * strides[axis];
                count /= range.len();
            }
            for start in rows.clone().map(|row| start + row * row_stride) {
                let run = start.max(within.start)..(start + length).min(within.end);
                if !run.is_empty() {
                    visit(offset + run.start - start, run);
                }
                offset += length;
            }
        }
    }
}

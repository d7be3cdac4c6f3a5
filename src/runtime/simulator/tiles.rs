//! One replica's tiles, and moving tensors between them and dense host memory.

use std::sync::Arc;

use super::memory::{Memory, Place};
use super::route::{Layout, Routes};
use super::writers::{Stamp, Writers};
use crate::layout::{Piece, RegionMap, VariableId, View};
use crate::program::Program;
use crate::tensor::{HostTensor, TensorType};

struct Ipu {
    memory: Memory,
    /// On a device that checks reads.
    writers: Option<Writers>,
}

pub(super) struct Tiles {
    program: Arc<Program>,
    pub routes: Arc<Routes>,
    ipus: Vec<Ipu>,
}

impl Tiles {
    pub(super) fn new(program: Arc<Program>, routes: Arc<Routes>) -> Self {
        let is_checked = program.device.kind().checks_reads();
        let ipu = |_| Ipu { memory: Memory::default(), writers: is_checked.then(Writers::default) };
        Self { ipus: (0..program.ipus).map(ipu).collect(), program, routes }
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

    fn locate(&self, variable: VariableId, batch: u64) -> (usize, Place) {
        let ipu = self.program.layouts[variable].graph.ipu;
        (ipu as usize, Place::new(&self.program, variable, batch))
    }

    pub(super) fn spoil(&mut self, variable: VariableId, batch: u64) {
        let (ipu, place) = self.locate(variable, batch);
        let Ipu { memory, writers } = &mut self.ipus[ipu];
        memory.spoil(&place);
        if let Some(writers) = writers {
            writers.erase(&place);
        }
    }

    /// Gathers a tensor.
    pub(super) fn read(
        &self,
        view: &View,
        ty: &TensorType,
        expected: Stamp,
    ) -> Result<HostTensor, String> {
        let mut tensor = HostTensor::blank(ty.clone());
        for &piece in &view.pieces {
            let (layout, blocks) =
                (Layout::new(&self.program.layouts, piece), self.read_blocks(piece, expected)?);
            self.routes.gather(layout, blocks.bytes(), tensor.bytes_mut());
        }
        Ok(tensor)
    }

    /// Gathers a stack of matrices of `shape` with each of them transposed, if they lie that way.
    pub(super) fn read_turned(
        &self,
        view: &View,
        ty: &TensorType,
        shape @ [count, rows, cols]: [usize; 3],
        expected: Stamp,
    ) -> Option<HostTensor> {
        let [piece] = view.pieces[..] else { return None };
        let mut layout = Layout::new(&self.program.layouts, piece);
        let turn = RegionMap::Transpose([0, 2, 1][..].into());
        let turned = turn.forward(&layout.pattern, &shape, &[count, cols, rows], 0)?;
        [layout.pattern] = turned.into_inner().ok().filter(|[only]| only.is_identity())?;
        let (blocks, mut tensor) =
            (self.read_blocks(piece, expected).ok()?, HostTensor::blank(ty.clone()));
        self.routes.gather(layout, blocks.bytes(), tensor.bytes_mut());
        Some(tensor)
    }

    /// Scatters a tensor.
    pub(super) fn write(&mut self, view: &View, tensor: &HostTensor, stamp: Stamp) {
        for &piece in &view.pieces {
            let (ipu, place) = self.locate(piece.variable, stamp.batch);
            let layout = Layout::new(&self.program.layouts, piece);
            let mut blocks = match self.ipus[ipu].memory.take(&place) {
                Some(blocks) => blocks,
                None if layout.is_whole() => place.blank(),
                None => place.garbage(),
            };
            self.routes.scatter(layout, tensor.bytes(), blocks.bytes_mut());
            self.write_blocks(piece, blocks, stamp);
        }
    }

    /// The blocks of a piece's variable, tile after tile. A device that checks reads stops unless
    /// every byte of the piece has the right writer.
    pub(super) fn read_blocks(&self, piece: Piece, expected: Stamp) -> Result<HostTensor, String> {
        let (ipu, place) = self.locate(piece.variable, expected.batch);
        let Ipu { memory, writers } = &self.ipus[ipu];
        let blocks = memory.get(&place).cloned();
        let Some(writers) = writers else { return Ok(blocks.unwrap_or_else(|| place.garbage())) };
        writers.check(&self.program, piece, &place, expected)?;
        blocks.ok_or_else(|| format!("a part of {} was overwritten", piece.variable))
    }

    /// Replaces the blocks of a piece's variable with some in which only that piece is new.
    pub(super) fn write_blocks(&mut self, piece: Piece, blocks: HostTensor, stamp: Stamp) {
        let (ipu, place) = self.locate(piece.variable, stamp.batch);
        let Ipu { memory, writers } = &mut self.ipus[ipu];
        memory.set(place, blocks);
        if let Some(writers) = writers {
            writers.record(&self.program, piece, &place, stamp);
        }
    }
}

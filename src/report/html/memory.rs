//! What each IPU's tiles hold. Figures are run-length coded, so the page stays small.

use serde::Serialize;
use serde_json::{Value, json};

use crate::ir::Names;
use crate::program::Program;
use crate::report::fullest::{ByCategory, Held, Ipu, Moment};
use crate::report::units::visible;

/// How many of the variables that are live at a peak are named.
const LARGEST: usize = 12;

/// One IPU. All but `runs`, `top` and `steps` is about its fullest tile.
#[derive(Serialize)]
pub(super) struct Memory {
    /// Runs of tiles: how many, and their highest end address.
    runs: Vec<(usize, u64)>,
    top: u64,
    steps: usize,
    tile: u32,
    live: Vec<Live>,
    /// An index into `live`.
    peak: usize,
    largest: Vec<Value>,
    /// How many smaller variables are live at the peak, and their bytes on the tile.
    rest: (usize, u64),
}

#[derive(Serialize)]
struct Live {
    at: usize,
    op: String,
    bytes: ByCategory,
}

pub(super) fn of_ipus(program: &Program, names: &Names) -> Vec<Memory> {
    let live = |&Moment { at, op, bytes }: &Moment| Live { at, op: visible(&names.ops[op]), bytes };
    let named = |&Held { tensor, category, here, all }: &Held| {
        let name = tensor.map_or_else(String::new, |tensor| visible(&names.tensors[tensor]));
        json!({ "name": name, "category": category, "here": here, "all": all })
    };
    let memory = |(ipu, &top): (Ipu, &u64)| {
        let (runs, steps) = (runs(program, &ipu), ipu.positions.len());
        let fullest = ipu.fullest();
        let (largest, rest) = fullest.largest(LARGEST);
        Memory {
            runs,
            top,
            steps,
            tile: fullest.tile,
            live: fullest.moments.iter().map(live).collect(),
            peak: fullest.peak,
            largest: largest.iter().map(named).collect(),
            rest,
        }
    };
    Ipu::all(program).into_iter().zip(&program.peaks).map(memory).collect()
}

fn runs(program: &Program, ipu: &Ipu) -> Vec<(usize, u64)> {
    let mut ends = vec![0; program.device.target().tiles_per_ipu as usize];
    for (.., block) in &ipu.blocks {
        for end in &mut ends[block.first_tile as usize..][..block.tiles as usize] {
            *end = (block.offset + block.bytes).max(*end);
        }
    }
    ends.chunk_by(|a, b| a == b).map(|run| (run.len(), run[0])).collect()
}

//! Lowers until the real allocator agrees that the program fits.
//!
//! `place` works from an estimate. When that was too hopeful, the lowering starts again with the
//! overflowing IPUs' budgets cut by the measured shortfall.

use super::place::Placed;
use super::{Lowering, Observer, Pass};
use crate::Result;
use crate::program::Program;
use crate::target::TileSet;

/// The most times that a lowering starts again.
const RETRIES: u32 = 8;

/// One lowering, with what `place` expected of it.
pub(super) struct Attempt {
    pub program: Program,
    placed: Placed,
}

impl Attempt {
    /// Runs every pass after `simplify`.
    pub(super) fn new(mut lowering: Lowering<'_>, observer: &mut dyn Observer) -> Result<Self> {
        Pass::ALL[1..].iter().try_for_each(|&pass| lowering.run_observed(pass, observer))?;
        let mut placed = lowering.placed.clone();
        let mut program = lowering.finish()?;
        program.advice.extend(placed.too_large.take().filter(|_| !program.fits()));
        Ok(Self { program, placed })
    }
}

/// The first attempt, from `attempt` on, that fits, or else the nearest miss.
pub(super) fn fit(
    simplified: &Lowering<'_>,
    mut attempt: Attempt,
    observer: &mut dyn Observer,
) -> Result<Program> {
    let mut best: Option<Program> = None;
    let peak = |program: &Program| program.peaks.iter().copied().max();
    for retry in 0.. {
        let Attempt { program, placed } = attempt;
        let is_final = program.fits() || !program.advice.is_empty() || retry == RETRIES;
        let budgets = placed
            .memory
            .filter(|_| !is_final)
            .and_then(|memory| tightened(placed.budgets, &memory, &program, retry));
        let program = best
            .take()
            .filter(|best| peak(best) <= peak(&program) && !program.fits())
            .unwrap_or(program);
        if budgets.is_none() {
            return Ok(program);
        }
        (best, attempt) = (Some(program), Attempt::new(simplified.restart(budgets), observer)?);
    }
    unreachable!("the last retry returns")
}

/// Lower budgets, unless the estimate could not meet these.
fn tightened(
    mut budgets: Vec<u64>,
    memory: &[u64],
    program: &Program,
    retry: u32,
) -> Option<Vec<u64>> {
    if budgets.len() == 1
        || program.peaks.iter().all(|&peak| peak <= program.device.target().bytes_per_tile)
        || memory.iter().zip(&budgets).any(|(bytes, budget)| bytes > budget)
    {
        return None;
    }
    let (room, tiles) =
        (program.device.target().bytes_per_tile, program.device.tiles(TileSet::Compute).count);
    for (ipu, (&peak, &bytes)) in
        program.peaks.iter().zip(memory).enumerate().filter(|(_, (peak, _))| **peak > room)
    {
        let cut = bytes.saturating_sub((peak - room).saturating_mul(tiles.into())).max(bytes / 2);
        // What one IPU gives up, the next takes on. If that keeps happening, all later ones yield.
        let end = if retry < 2 { ipu + 1 } else { budgets.len() };
        budgets[ipu..end]
            .iter_mut()
            .for_each(|budget| *budget = cut.max(*budget - *budget / 16).min(*budget));
        budgets[ipu] = budgets[ipu].min(cut);
    }
    Some(budgets)
}

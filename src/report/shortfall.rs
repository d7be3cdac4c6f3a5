//! Where and why a program does not fit.

use std::cmp::Reverse;
use std::fmt;

use super::fullest::{Held, Ipu};
use super::units::{bytes, grouped};
use crate::ir::TensorId;
use crate::program::Program;
use crate::{Error, Result};

/// How many of the variables that are live at the peak are named.
const LARGEST: usize = 5;

/// An [`Error::DoesNotFit`] with the [`Shortfall`], unless `program` fits.
pub fn require_fit(program: &Program) -> Result<()> {
    if program.fits() {
        return Ok(());
    }
    let message = format!("the model does not fit\n{}", Shortfall(program));
    Err(Error::DoesNotFit(message.trim_end().into()))
}

/// Prints where and why a program does not fit, and what would help. For one that fits it prints
/// nothing.
#[derive(Clone, Copy, Debug)]
pub struct Shortfall<'a>(pub &'a Program);

impl fmt::Display for Shortfall<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (program, target) = (self.0, self.0.device.target());
        if let Some((ipu, needed)) = worst(&program.peaks, target.bytes_per_tile) {
            self.write_tile(f, ipu, needed)?;
        }
        if let Some((ipu, needed)) = worst(&program.remote_bytes, target.remote_bytes_per_ipu) {
            let (needed, room) = (bytes(needed), bytes(target.remote_bytes_per_ipu));
            writeln!(f, "IPU {ipu} needs {needed} of off-chip memory, and has {room}.")?;
        }
        program.advice.iter().try_for_each(|advice| writeln!(f, "{advice}"))
    }
}

/// The first IPU that needs the most, if that is more than `room`.
fn worst(needs: &[u64], room: u64) -> Option<(usize, u64)> {
    let over = needs.iter().copied().enumerate().filter(|&(_, needed)| needed > room);
    over.min_by_key(|&(_, needed)| Reverse(needed))
}

impl Shortfall<'_> {
    fn write_tile(&self, f: &mut fmt::Formatter<'_>, ipu: usize, needed: u64) -> fmt::Result {
        let (program, room) = (self.0, self.0.device.target().bytes_per_tile);
        let fullest = Ipu::all(program).swap_remove(ipu).fullest();
        let (tile, over) = (fullest.tile, bytes(needed - room));
        let (needed, room) = (grouped(needed), grouped(room));
        writeln!(
            f,
            "Tile {tile} of IPU {ipu} needs {needed} of its {room} bytes: {over} too many."
        )?;
        if let Some(peak) = fullest.moments.get(fullest.peak) {
            let op = program.graph.describe(peak.op);
            writeln!(f, "The peak is at {op}. The largest of what is live there:")?;
        }
        let (largest, (others, their_bytes)) = fullest.largest(LARGEST);
        for &Held { tensor, category, here, all } in largest {
            let (here, all, name) = (bytes(here), bytes(all), self.holding(tensor));
            writeln!(f, "  {here:>9} on this tile, {all:>9} in all: {category} {name}")?;
        }
        if others > 0 {
            let (here, others) = (bytes(their_bytes), grouped(others as u64));
            writeln!(f, "  {here:>9} on this tile: {others} smaller ones")?;
        }
        Ok(())
    }

    /// What a variable holds, in the user's words.
    fn holding(&self, tensor: Option<TensorId>) -> String {
        let graph = &self.0.graph;
        match tensor.map(|tensor| (graph[tensor].name.as_str(), graph.producer(tensor))) {
            None => "of this op".into(),
            Some(("", Some(op))) => format!("from {}", graph.describe(op)),
            Some((name, _)) => format!("{name:?}"),
        }
    }
}

//! The one-screen answer.

use std::fmt;

use super::Totals;
use super::units::{bytes, counted, grouped};
use crate::program::{Action, Program, Step};
use crate::solve::Stop;
use crate::target::DeviceType;

/// With more IPUs than this, only the first, the last, the fullest and the slowest have rows.
const MOST_ROWS: usize = 16;

/// Prints each IPU's load, the copies, and whether the program fits.
#[derive(Clone, Copy, Debug)]
pub struct Summary<'a>(pub &'a Program);

impl fmt::Display for Summary<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (program, totals) = (self.0, Totals::new(self.0));
        let (device, target) = (&program.device, program.device.target());
        let (ipus, tiles) = (counted(program.ipus, "IPU"), counted(target.tiles_per_ipu, "tile"));
        let replicas = program.batching.replica_count();
        let each =
            if replicas > 1 { format!(", for each of {replicas} replicas") } else { String::new() };
        let reserve = counted((program.ipus * replicas).next_power_of_two(), "IPU");
        writeln!(f, "{}: {ipus} of {tiles}{each}; reserve a device of {reserve}\n", device.kind())?;
        self.write_ipus(f, &totals)?;
        writeln!(
            f,
            "\nCopies: {} in {}",
            bytes(totals.ipu_copy_bytes),
            counted(totals.copies, "op")
        )?;
        writeln!(f, "Rearranged on chip: {}", bytes(totals.rearranged_bytes))?;
        if let Some(&most) = program.remote_bytes.iter().max().filter(|&&most| most > 0) {
            writeln!(
                f,
                "Off chip: at most {} of an IPU's {}",
                bytes(most),
                bytes(target.remote_bytes_per_ipu)
            )?;
        }
        self.write_pipeline(f, &totals)?;
        if program.stops.contains(&Some(Stop::BudgetSpent)) {
            let searches = ["split", "order"]
                .into_iter()
                .zip(program.stops)
                .filter_map(|(what, stop)| Some(format!("for the {what} {}", stop?)));
            writeln!(
                f,
                "The search {}; --effort buys more.",
                searches.collect::<Vec<_>>().join(", and ")
            )?;
        }
        self.write_fit(f)
    }
}

impl Summary<'_> {
    fn write_ipus(&self, f: &mut fmt::Formatter<'_>, totals: &Totals) -> fmt::Result {
        let (peaks, count) = (&self.0.peaks, totals.ipus.len());
        let fullest = (0..count).max_by_key(|&ipu| peaks[ipu]);
        let slowest = (0..count).max_by_key(|&ipu| totals.ipus[ipu].cycles);
        let is_shown = |ipu: usize| {
            count <= MOST_ROWS
                || ipu < 3
                || ipu + 3 >= count
                || [fullest, slowest].contains(&Some(ipu))
        };
        writeln!(f, " IPU      ops    weights  fullest tile         cycles")?;
        for (ipu, row) in totals.ipus.iter().enumerate() {
            if is_shown(ipu) {
                let (ops, weights, peak) =
                    (grouped(row.ops as u64), bytes(row.weight_bytes), bytes(peaks[ipu]));
                writeln!(
                    f,
                    "{ipu:>4} {ops:>8} {weights:>10} {peak:>13} {:>14}",
                    grouped(row.cycles)
                )?;
            } else if is_shown(ipu - 1) {
                writeln!(f, " ...")?;
            }
        }
        Ok(())
    }

    fn write_pipeline(&self, f: &mut fmt::Formatter<'_>, totals: &Totals) -> fmt::Result {
        let (program, cycles) = (self.0, totals.step_cycles(self.0));
        let Some(count) = program.batching.micro_batches.map(|count| u64::from(count.get())) else {
            writeln!(
                f,
                "Pipelined: no; the IPUs run in turn, in an estimated {} cycles",
                grouped(cycles)
            )?;
            if program.graph.order().iter().any(|&op| program.graph[op].pinned.stage.is_some()) {
                writeln!(f, "  The stage pins were ignored; --micro-batches uses them.")?;
            }
            return Ok(());
        };
        writeln!(
            f,
            "Pipelined: yes, over {}, with --micro-batches {count}",
            counted(program.stages().len(), "stage")
        )?;
        let slowest = (0..totals.stage_cycles.len()).max_by_key(|&at| totals.stage_cycles[at]);
        for (at, (stage, &cycles)) in program.stages().iter().zip(&totals.stage_cycles).enumerate()
        {
            if program.stages().len() <= MOST_ROWS || Some(at) == slowest {
                let note = if Some(at) == slowest { " (the slowest)" } else { "" };
                writeln!(
                    f,
                    "  Stage {} on IPU {}: {} cycles{note}",
                    stage.number,
                    stage.ipu,
                    grouped(cycles)
                )?;
            }
        }
        if let Some((ipu, load)) = totals.ipus.iter().enumerate().max_by_key(|(_, ipu)| ipu.cycles)
        {
            writeln!(
                f,
                "  Bottleneck: IPU {ipu}, at {} cycles a micro-batch",
                grouped(load.cycles)
            )?;
        }
        let bubble = 100.0 * (1.0 - count as f64 / program.cycles_per_step() as f64);
        let rate = count as f64 * program.device.target().clock_hz as f64 / cycles.max(1) as f64;
        writeln!(f, "  Bubble: {bubble:.1}% of the pipeline's cycles go to filling and flushing")?;
        writeln!(f, "  Estimated micro-batches a second: {rate:.1}")
    }

    fn write_fit(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let target = self.0.device.target();
        let (peak, room) = (self.0.peaks.iter().copied().max().unwrap_or(0), target.bytes_per_tile);
        if self.0.device.kind() == DeviceType::Cpu {
            return writeln!(f, "Fits: yes; Cpu has unbounded memory");
        }
        match room.checked_sub(peak) {
            Some(_) if !self.0.fits() => writeln!(f, "Fits: NO; the off-chip memory is too small")?,
            Some(spare) => writeln!(
                f,
                "Fits: yes, with {} of {} free on the fullest tile",
                bytes(spare),
                bytes(room)
            )?,
            None => writeln!(
                f,
                "Fits: NO; the fullest tile is {} over its {}",
                bytes(peak - room),
                bytes(room)
            )?,
        }
        let is_serial = |step: &&Step| matches!(&step.action, Action::Compute(compute) if compute.serial_factor > 1);
        match self.0.steps.iter().filter(is_serial).count() {
            0 => {}
            count => writeln!(
                f,
                "  Scratch takes what is free, and makes {} run in pieces.",
                counted(count, "op")
            )?,
        }
        let reserve = bytes(target.reserved_bytes_per_tile);
        writeln!(
            f,
            "This is tilewright's layout, with {reserve} a tile for code; Poplar may need more."
        )
    }
}

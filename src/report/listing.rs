//! The program as text, with its layouts and addresses. It is for reading, and is never parsed.

use std::fmt;

use compact_str::CompactString;
use cranelift_entity::SecondaryMap;

use crate::ir::{Names, TensorId, tensor_name};
use crate::layout::VariableId;
use crate::program::{Action, Program, Step, Storage, Timing};

/// Prints a program's variables, then its steps.
#[derive(Clone, Copy, Debug)]
pub struct Listing<'a>(pub &'a Program);

impl fmt::Display for Listing<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut printer = Printer { program: self.0, names: Names::of_tensors(&self.0.graph), f };
        writeln!(printer.f, "variables:")?;
        self.0.variables().try_for_each(|(id, storage)| printer.variable(id, storage))?;
        writeln!(printer.f, "steps:")?;
        self.0.steps.iter().enumerate().try_for_each(|(at, step)| printer.step(at, step))
    }
}

struct Printer<'a, 'f> {
    program: &'a Program,
    names: SecondaryMap<TensorId, CompactString>,
    f: &'a mut fmt::Formatter<'f>,
}

impl Printer<'_, '_> {
    fn variable(&mut self, id: VariableId, storage: &Storage) -> fmt::Result {
        let variable = &self.program.layouts[id];
        write!(self.f, "  {id} {} on {}:", storage.category, variable.graph)?;
        if let Some(owner) = storage.owner {
            write!(
                self.f,
                " {} {}{},",
                tensor_name(&self.names[owner]),
                variable.dtype,
                self.program.layouts[variable.site.mapping]
            )?;
        }
        if variable.slots > 1 {
            write!(self.f, " {} slots,", variable.slots)?;
        }
        for block in self.program.blocks(id) {
            let last = block.first_tile + block.tiles - 1;
            write!(
                self.f,
                " {} B at {} on tiles {}-{last},",
                block.bytes, block.offset, block.first_tile
            )?;
        }
        write!(self.f, " live")?;
        storage.live.iter().try_for_each(|(first, last)| write!(self.f, " {first}-{last}"))?;
        writeln!(self.f)
    }

    fn step(&mut self, at: usize, step: &Step) -> fmt::Result {
        let op = &self.program.graph[step.op];
        write!(self.f, "  {at} ipu {}", op.placed.ipu.unwrap_or(0))?;
        match step.timing {
            Timing::Once => write!(self.f, " once: ")?,
            Timing::Cycle { delay } if op.placed.stage.is_some() => {
                write!(self.f, " delay {delay}: ")?
            }
            Timing::Cycle { .. } => write!(self.f, ": ")?,
        }
        self.tensors(&op.outputs)?;
        write!(
            self.f,
            "{}{}(",
            if op.outputs.is_empty() { "" } else { " = " },
            op.operator.kind()
        )?;
        self.tensors(&op.inputs)?;
        write!(self.f, ")")?;
        match &step.action {
            Action::View => {}
            copy @ Action::Copy(_) => {
                write!(self.f, " sends {} B", copy.link_bytes().unwrap_or(0))?
            }
            Action::Compute(compute) => {
                for (&bytes, &input) in
                    compute.rearranged.iter().zip(&op.inputs).filter(|(bytes, _)| **bytes > 0)
                {
                    write!(self.f, " rearranges {bytes} B of {}", tensor_name(&self.names[input]))?;
                }
                if let Some(scratch) = compute.scratch {
                    write!(self.f, " scratch {scratch}")?;
                }
                if compute.serial_factor > 1 {
                    write!(self.f, " in {} pieces", compute.serial_factor)?;
                }
            }
        }
        writeln!(self.f)
    }

    fn tensors(&mut self, tensors: &[TensorId]) -> fmt::Result {
        for (at, &tensor) in tensors.iter().enumerate() {
            write!(
                self.f,
                "{}{}",
                if at > 0 { ", " } else { "" },
                tensor_name(&self.names[tensor])
            )?;
            for (at, variable) in self.program.views[tensor].variables().enumerate() {
                write!(self.f, "{}{variable}", if at > 0 { "+" } else { ":" })?;
            }
        }
        Ok(())
    }
}

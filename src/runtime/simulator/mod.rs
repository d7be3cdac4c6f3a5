//! Runs a lowered program on each tile's own bytes, at the allocated addresses. It never falls
//! back on the graph's values, so a missing copy or an overlap gives wrong numbers.

mod elementwise;
mod machine;
mod memory;
mod route;
mod steps;
#[cfg(test)]
mod tests;
mod tiles;
mod wanted;
mod weights;
mod writers;

use std::ops::ControlFlow;
use std::sync::{Arc, Mutex, PoisonError};

use self::machine::Machine;
pub use self::machine::Traffic;
use super::arrays::check_ports;
use super::{Buffer, Executor, Session};
use crate::program::Program;
use crate::target::DeviceType;
use crate::tensor::{Arrays, HostTensor, Spares, threads};
use crate::{Error, Result};

/// The most tile memory that one simulation may touch, with the tags of `Sim2` and `Sim21`.
pub const MAX_SIMULATED_BYTES: u64 = 16 << 30;

type Progress = dyn FnMut(u64, u64) -> ControlFlow<()> + Send;

/// The session for every device but `Hw`.
#[derive(Default)]
pub struct Simulator {
    machine: Option<Machine>,
    spares: Spares,
    /// The lock is never taken: it keeps the simulator `Sync` though the callback is not.
    progress: Option<Mutex<Box<Progress>>>,
}

impl Simulator {
    /// A session with no program loaded.
    pub fn new() -> Self {
        Self::default()
    }

    /// Calls `progress(done, total)` after each step of every later run, up to the weight updates,
    /// which it neither counts nor interrupts. `Break` ends the run with [`Error::Cancelled`], and
    /// leaves the weights and the output buffers as they were. It may be called on another thread.
    pub fn on_progress(
        &mut self,
        progress: impl FnMut(u64, u64) -> ControlFlow<()> + Send + 'static,
    ) {
        self.progress = Some(Mutex::new(Box::new(progress)));
    }

    /// What the last run really moved. Only `Sim2` and `Sim21` count it.
    pub fn traffic(&self) -> Option<Traffic> {
        self.machine.as_ref()?.traffic()
    }

    fn machine(&mut self) -> Result<&mut Machine> {
        self.machine.as_mut().ok_or_else(not_loaded)
    }
}

fn not_loaded() -> Error {
    Error::Data("no program is loaded".into())
}

impl Session for Simulator {}

impl Executor for Simulator {
    fn load(&mut self, program: Arc<Program>, weights: &Arrays) -> Result<()> {
        if program.device().kind() == DeviceType::Hw {
            return Err(Error::Device(
                "a program for Hw needs the frontend's own session, not the simulator".into(),
            ));
        }
        if !program.fits() {
            let (needed, room) = (
                program.peak_tile_bytes().iter().max().unwrap_or(&0),
                program.device().target().bytes_per_tile,
            );
            return Err(Error::DoesNotFit(format!(
                "the program does not fit: it needs {needed} bytes on a tile of {room}"
            )));
        }
        self.machine = Some(Machine::load(program, weights)?);
        Ok(())
    }

    fn program(&self) -> Option<&Program> {
        self.machine.as_ref().map(Machine::program)
    }

    fn run(&mut self, inputs: &[(&str, &Buffer)], outputs: &[(&str, &Buffer)]) -> Result<()> {
        let machine = self.machine.as_mut().ok_or_else(not_loaded)?;
        let read = |&(name, buffer): &(&str, &Buffer)| {
            Ok((
                name.to_owned(),
                buffer.read().map_err(|error| Error::Data(format!("{name:?}: {error}")))?,
            ))
        };
        let (given, taken): (Arrays, Arrays) = (
            inputs.iter().map(read).collect::<Result<_>>()?,
            outputs.iter().map(read).collect::<Result<_>>()?,
        );
        check_ports("input", &machine.program().input_types(), &given)?;
        check_ports("output", &machine.program().output_types(), &taken)?;
        let progress = self
            .progress
            .as_mut()
            .map(|lock| &mut **lock.get_mut().unwrap_or_else(PoisonError::into_inner));
        let program = machine.program();
        let largest = program.variables().map(|(id, _)| program.layouts.bytes(id)).max();
        let results = threads::enter(largest.unwrap_or(0) as usize, || {
            self.spares.lend(|| machine.run(&given, progress))
        })?;
        outputs.iter().try_for_each(|(name, buffer)| buffer.write(&results[*name]))
    }

    fn read_weight(&mut self, name: &str) -> Result<HostTensor> {
        self.machine()?.read_weight(name)
    }

    fn write_weight(&mut self, name: &str, value: &HostTensor) -> Result<()> {
        self.machine()?.write_weight(name, value)
    }
}

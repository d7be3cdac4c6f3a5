//! Sessions, which allocate buffers and move data between them and the host.

use std::sync::Arc;

use super::Buffer;
use crate::program::Program;
use crate::tensor::{Arrays, HostTensor, TensorType};
use crate::{Error, Result};

/// Allocates [`Buffer`]s and copies whole tensors. Both ends of a copy must have the same element
/// type and shape, and a copy that fails changes nothing.
///
/// The provided methods keep buffers in host memory, so `impl Session for T {}` is complete.
pub trait Session {
    /// A zero-filled buffer of at most [`MAX_BUFFER_BYTES`](super::MAX_BUFFER_BYTES).
    fn allocate(&self, ty: &TensorType) -> Result<Buffer> {
        Buffer::zeros(ty)
    }

    /// Fills a buffer from the host.
    fn copy_from_host(&self, from: &HostTensor, to: &Buffer) -> Result<()> {
        to.write(from)
    }

    /// Brings a buffer's value to the host.
    fn copy_to_host(&self, from: &Buffer) -> Result<HostTensor> {
        from.read()
    }

    /// Fills one buffer from another, or from itself.
    fn copy_on_device(&self, from: &Buffer, to: &Buffer) -> Result<()> {
        to.write(&from.read()?)
    }
}

/// A session that can also run programs.
pub trait Executor: Session {
    /// Loads a program in place of any other. `weights` binds the declared weights, and may give
    /// others another first value.
    fn load(&mut self, program: Arc<Program>, weights: &Arrays) -> Result<()>;

    /// The loaded program.
    fn program(&self) -> Option<&Program>;

    /// Runs the program once, from and to buffers of [`Program::input_types`] and
    /// [`Program::output_types`].
    fn run(&mut self, inputs: &[(&str, &Buffer)], outputs: &[(&str, &Buffer)]) -> Result<()>;

    /// A weight's present value, on the first replica.
    fn read_weight(&mut self, name: &str) -> Result<HostTensor>;

    /// Sets a weight, on every IPU and replica that holds it.
    fn write_weight(&mut self, name: &str, value: &HostTensor) -> Result<()>;

    /// [`Executor::run`], from and to host arrays.
    fn run_arrays(&mut self, inputs: &Arrays) -> Result<Arrays> {
        fn named(buffers: &[(String, Buffer)]) -> Vec<(&str, &Buffer)> {
            buffers.iter().map(|(name, buffer)| (name.as_str(), buffer)).collect()
        }
        let program = self.program().ok_or_else(|| Error::Data("no program is loaded".into()))?;
        let (mut given, mut taken) = (Vec::new(), Vec::new());
        for (name, value) in inputs {
            let buffer = self.allocate(value.ty())?;
            self.copy_from_host(value, &buffer)?;
            given.push((name.clone(), buffer));
        }
        for (name, ty) in program.output_types() {
            taken.push((name.to_owned(), self.allocate(&ty)?));
        }
        self.run(&named(&given), &named(&taken))?;
        taken.into_iter().map(|(name, buffer)| Ok((name, self.copy_to_host(&buffer)?))).collect()
    }
}

/// A session that only holds buffers in host memory, and runs nothing.
#[derive(Clone, Copy, Debug, Default)]
pub struct HostSession;

impl Session for HostSession {}

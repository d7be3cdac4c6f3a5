//! Sessions, which allocate buffers and move data between them and the host.

use super::Buffer;
use crate::Result;
use crate::tensor::{HostTensor, TensorType};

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

/// A session that only holds buffers in host memory, and runs nothing.
#[derive(Clone, Copy, Debug, Default)]
pub struct HostSession;

impl Session for HostSession {}

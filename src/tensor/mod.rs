//! Element types, shapes and tensors in host memory. Nothing here knows of ops or devices.

mod dtype;
mod host;
mod shape;
mod spares;
pub(crate) mod strided;
pub(crate) mod threads;

pub use dtype::{DType, Element};
pub use host::{Arrays, HostTensor};
pub use shape::{MAX_RANK, MAX_TENSOR_BYTES, Shape, Span, TensorType};
pub(crate) use shape::{broadcast_shapes, row_major_strides};
pub(crate) use spares::Spares;

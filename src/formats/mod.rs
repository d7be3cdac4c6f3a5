//! Files and text in and out. Each format resolves its own oddities; the core sees complete types.

#[cfg(feature = "files")]
mod mapped;
#[cfg(feature = "onnx")]
mod model_file;
#[cfg(feature = "files")]
mod npz;
#[cfg(feature = "onnx")]
pub mod onnx;
#[cfg(feature = "files")]
mod target_file;
pub mod text;

#[cfg(feature = "onnx")]
pub use model_file::ModelFile;
#[cfg(feature = "files")]
pub use npz::{read_npz, write_npz};
#[cfg(feature = "files")]
pub use target_file::read_device;

//! Lowers a model graph onto several IPUs, down to the address of every byte.

mod error;
pub mod formats;
mod id;
pub mod ir;
mod keyword;
pub mod layout;
pub mod ops;
pub mod passes;
pub mod program;
pub mod report;
pub mod runtime;
mod solve;
pub mod target;
pub mod tensor;

pub use error::{Error, Result};
pub use ir::{Builder, Graph};
pub use passes::{Options, lower};
pub use program::Program;

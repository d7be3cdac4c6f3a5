//! The passes, one module each, and the driver that runs them.
//!
//! A pass changes nothing when it runs twice. It never times, verifies or prints: the driver does.

mod allocate;
#[cfg(test)]
mod corruption_tests;
mod driver;
mod embedding;
mod emit;
mod fit;
mod io_copies;
mod ipu_copies;
mod localise;
mod locate;
mod lower;
mod merge_copies;
mod options;
mod pipeline;
mod place;
mod remedy;
mod schedule;
mod simplify;
mod unwind;

pub use driver::{Lowering, Observer, Pass};
pub use embedding::{Cancel, CustomPass};
#[cfg(feature = "onnx")]
pub(crate) use lower::lower_imported;
pub use lower::{lower, lower_observed};
pub use options::{LayoutMode, LocationSettings, Options, Residence};
pub use place::NamePattern;

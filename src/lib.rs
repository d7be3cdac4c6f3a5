//! Lowers a model graph onto several IPUs, down to the address of every byte.
//!
//! Build a [`Graph`] with a [`Builder`], or read one with [`formats`]. [`lower`] turns it into a
//! [`Program`], which [`report`] describes and [`runtime`] runs.
//!
//! ```
//! use tilewright::ir::Placement;
//! use tilewright::runtime::{Executor, Simulator};
//! use tilewright::tensor::{Arrays, DType, HostTensor, TensorType};
//! use tilewright::{Builder, Options, lower};
//!
//! let mut builder = Builder::new();
//! let x = builder.input("x", TensorType::new(DType::F32, [2]))?;
//! let double = builder.on(Placement::ipu(0), |b| b.add(x, x))?;
//! let square = builder.on(Placement::ipu(1), |b| b.mul(double, double))?;
//! builder.output("y", square);
//!
//! let mut options = Options::default();
//! options.batching.micro_batches = 2.try_into().ok();
//! let program = lower(builder.finish()?, &options)?;
//! assert!(program.fits() && program.stages().len() == 2);
//!
//! let mut session = Simulator::new();
//! session.load(program.into(), &Arrays::new())?;
//! let x = HostTensor::new([2, 2], &[1f32, 2.0, 3.0, 4.0])?;
//! let outputs = session.run_arrays(&Arrays::from([("x".into(), x)]))?;
//! assert_eq!(outputs["y"].values::<f32>(), [4.0, 16.0, 36.0, 64.0]);
//! # Ok::<(), tilewright::Error>(())
//! ```

mod error;
pub mod formats;
mod id;
pub mod ir;
mod keyword;
pub mod layout;
pub mod ops;
pub mod passes;
pub mod program;
#[cfg(feature = "python")]
mod python;
pub mod report;
pub mod runtime;
mod solve;
pub mod target;
pub mod tensor;

pub use error::{Error, Result};
pub use ir::{Builder, Graph};
pub use passes::{Cancel, Options, lower};
pub use program::Program;

/// The manual's Rust examples run as doctests.
#[cfg(all(doctest, feature = "onnx"))]
#[doc = include_str!("../docs/embedding.md")]
#[doc = include_str!("../docs/onnx.md")]
#[doc = include_str!("../docs/targets.md")]
mod manual {}

//! `tilewright._native`, which the Python package wraps. It converts values and decides nothing.

mod arrays;
mod interrupt;
mod lowered;
mod options;

use pyo3::prelude::*;

use crate::Error;

#[pymodule]
fn _native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    module.add_class::<options::Options>()?;
    module.add_class::<lowered::Lowered>()?;
    module.add_function(wrap_pyfunction!(lowered::lower, module)?)
}

impl From<Error> for PyErr {
    fn from(error: Error) -> Self {
        let class = match error {
            Error::Model(_) => "ModelError",
            Error::Unsupported(_) => "UnsupportedError",
            Error::Syntax { .. } => "ParseError",
            Error::Placement(_) => "PlacementError",
            Error::Device(_) => "DeviceError",
            Error::Data(_) => "DataError",
            Error::Io(_) => "FileError",
            Error::Limit(_) => "LimitError",
            Error::DoesNotFit(_) => "DoesNotFitError",
            Error::Fault(_) => "FaultError",
            Error::Cancelled => "CancelledError",
        };
        Python::attach(|py| {
            let errors = py.import("tilewright._errors");
            let raised = errors.and_then(|errors| errors.call_method1(class, (error.to_string(),)));
            raised.map_or_else(|failure| failure, Self::from_value)
        })
    }
}

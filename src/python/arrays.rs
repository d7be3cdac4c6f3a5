//! Arrays cross as an element type, a shape and bytes, which serves numpy and torch alike.

use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::PyByteArray;

use crate::tensor::{Arrays, HostTensor, TensorType};
use crate::{Error, Result};

/// An array from Python, after its name if it has one.
pub type Given = (Option<String>, String, Vec<usize>, PyBackedBytes);
/// A named array for Python. Its bytes are mutable so that the array made of them is.
pub type Taken<'py> = (String, &'static str, Vec<usize>, Bound<'py, PyByteArray>);

/// The arrays by name. One with no name takes that of the input at its position.
pub fn read(given: &[Given], inputs: &[&str]) -> Result<Arrays> {
    let mut arrays = Arrays::new();
    for (position, (name, dtype, shape, bytes)) in given.iter().enumerate() {
        let name = name.as_deref().or(inputs.get(position).copied()).ok_or_else(|| {
            Error::Data(format!("too many arrays were given: the model's inputs are {inputs:?}"))
        })?;
        let dtype = dtype.parse().map_err(|error| Error::Data(format!("{name:?}: {error}")))?;
        let array = HostTensor::from_bytes(TensorType::new(dtype, shape), bytes)?;
        if arrays.insert(name.to_owned(), array).is_some() {
            return Err(Error::Data(format!("input {name:?} was given twice")));
        }
    }
    Ok(arrays)
}

pub fn write(py: Python<'_>, arrays: Arrays) -> Vec<Taken<'_>> {
    let taken = |(name, array): (String, HostTensor)| {
        let ty = array.ty();
        (name, ty.dtype.name(), ty.shape.to_vec(), PyByteArray::new(py, array.bytes()))
    };
    arrays.into_iter().map(taken).collect()
}

//! A step's arrays, and the single values that lie along their leading axes.

use indexmap::IndexMap;

use super::buffer::check_size;
use crate::error::report_all;
use crate::ops::cast;
use crate::tensor::{Arrays, DType, HostTensor, TensorType};
use crate::{Error, Result};

/// Checks that `given` has each of `ports`, with its type, and nothing else. `what` is "input" or
/// "output".
pub(super) fn check_ports(
    what: &str,
    ports: &IndexMap<&str, TensorType>,
    given: &Arrays,
) -> Result<()> {
    let mut problems = Vec::new();
    for (&name, wanted) in ports {
        match given.get(name).map(HostTensor::ty) {
            None => problems.push(format!("{what} {name:?} ({wanted}) is missing")),
            Some(ty) if ty == wanted => {}
            Some(ty) => problems.push(format!("{what} {name:?} must be {wanted}, not {ty}")),
        }
    }
    let unknown = given.keys().filter(|name| !ports.contains_key(name.as_str()));
    problems.extend(unknown.map(|name| format!("the model has no {what} {name:?}")));
    report_all(Error::Data, problems)
}

/// Gives each array the element type that `types` has for its name, if both are floats or both
/// integers. Floats are rounded, and a value that is out of range is an error. Any other mismatch is
/// left for the run to report.
pub fn convert_arrays(arrays: &mut Arrays, types: &IndexMap<&str, TensorType>) -> Result<()> {
    for (name, array) in arrays {
        let Some(to) = types.get(name.as_str()).map(|ty| ty.dtype) else { continue };
        let from = array.ty().dtype;
        if from == to || (from.is_float(), from.is_integer()) != (to.is_float(), to.is_integer()) {
            continue;
        }
        let converted = cast(array, to);
        if let Some(value) = first_lost(array, &converted) {
            return Err(Error::Data(format!("array {name:?}: {value} is out of range for {to}")));
        }
        *array = converted;
    }
    Ok(())
}

/// The first value that overflowed on its way from `before` to `after`.
fn first_lost(before: &HostTensor, after: &HostTensor) -> Option<String> {
    if before.ty().dtype.is_float() {
        let [before, after] = [before, after].map(|array| cast(array, DType::F32));
        let mut pairs = before.values::<f32>().iter().zip(after.values::<f32>());
        pairs.find(|(old, new)| old.is_finite() && !new.is_finite()).map(|(old, _)| old.to_string())
    } else {
        let [before, after] = [before, after].map(|array| cast(array, DType::I64));
        let mut pairs = before.values::<i64>().iter().zip(after.values::<i64>());
        pairs.find(|(old, new)| old != new).map(|(old, _)| old.to_string())
    }
}

/// Zero-filled arrays of `types`.
pub(super) fn zeros(types: IndexMap<&str, TensorType>) -> Result<Arrays> {
    let array = |(name, ty): (&str, TensorType)| {
        check_size(&ty).map_err(|cause| Error::Limit(format!("output {name:?}: {cause}")))?;
        Ok((name.to_owned(), HostTensor::zeros(ty)))
    };
    types.into_iter().map(array).collect()
}

/// Where value `index` of type `ty` lies in `array`. An array that lacks a leading axis repeats
/// along it.
fn bytes_of(array: &HostTensor, ty: &TensorType, index: u64) -> std::ops::Range<usize> {
    let start = (index * ty.bytes()).checked_rem(array.ty().bytes()).unwrap_or(0);
    start as usize..(start + ty.bytes()) as usize
}

pub(super) fn item(array: &HostTensor, ty: &TensorType, index: u64) -> HostTensor {
    let mut value = HostTensor::zeros(ty.clone());
    value.bytes_mut().copy_from_slice(&array.bytes()[bytes_of(array, ty, index)]);
    value
}

pub(super) fn set_item(array: &mut HostTensor, value: &HostTensor, index: u64) {
    let range = bytes_of(array, value.ty(), index);
    array.bytes_mut()[range].copy_from_slice(value.bytes());
}

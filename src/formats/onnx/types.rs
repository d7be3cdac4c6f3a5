//! Element types, and the types that a model declares for its tensors.

use smallvec::SmallVec;

use super::proto::{TypeProto, ValueInfo, decode, text};
use super::{Dims, bail, within};
use crate::tensor::{DType, Shape, TensorType};
use crate::{Error, Result};

pub(super) const INT64: i64 = 7;
pub(super) const DOUBLE: i64 = 11;
pub(super) const UINT64: i64 = 13;

/// The refusal of the element type with ONNX's number `code`.
pub(super) fn lacking(code: i64) -> Error {
    let name = match code {
        8 => "string",
        DOUBLE => "double (float64)",
        UINT64 => "uint64",
        14 | 15 => "complex",
        17..=20 | 24 => "float8",
        21 => "uint4",
        22 => "int4",
        23 => "float4",
        _ => &format!("number {code}"),
    };
    Error::Unsupported(format!("IPUs have no element type {name}; convert the model"))
}

/// The element type with ONNX's number `code`.
pub(super) fn dtype(code: i64) -> Result<DType> {
    Ok(match code {
        1 => DType::F32,
        2 => DType::U8,
        3 => DType::I8,
        4 => DType::U16,
        5 => DType::I16,
        6 => DType::I32,
        INT64 => DType::I64,
        9 => DType::Bool,
        10 => DType::F16,
        12 => DType::U32,
        16 => DType::BF16,
        _ => return Err(lacking(code)),
    })
}

/// Integers that must not be negative. `what` names them in the error.
pub(super) fn sizes(what: &str, values: &[i64]) -> Result<Shape> {
    if values.iter().any(|&value| value < 0) {
        bail!("its {what} cannot be negative, as in {values:?}");
    }
    Ok(values.iter().map(|&value| value as usize).collect())
}

pub(super) enum Extent {
    Fixed(usize),
    Symbol(String),
}

/// A declared type, whose extents may be symbolic.
pub(super) struct Declared {
    dtype: DType,
    pub extents: SmallVec<[Extent; 4]>,
}

impl Declared {
    pub(super) fn of(value: &ValueInfo) -> Result<Self> {
        let name = || text(&value.name);
        let tensor = decode::<TypeProto>(&value.ty)?.tensor;
        let Some((code, shape)) = tensor.and_then(|tensor| Some((tensor.elem_type, tensor.shape?)))
        else {
            bail!("{:?} must be declared as a tensor with a shape", name());
        };
        let extents = shape.dim.iter().enumerate().map(|(axis, dim)| match dim.value {
            Some(size @ 0..) => Extent::Fixed(size as usize),
            _ if dim.param.is_empty() => Extent::Symbol(format!("{}.{axis}", name())),
            _ => Extent::Symbol(text(&dim.param).to_owned()),
        });
        let dtype = dtype(code.into())
            .map_err(|error| within(format_args!("tensor {:?}", name()), error))?;
        Ok(Self { dtype, extents: extents.collect() })
    }

    pub(super) fn symbols(&self) -> impl Iterator<Item = &str> {
        self.extents.iter().filter_map(|extent| match extent {
            Extent::Fixed(_) => None,
            Extent::Symbol(symbol) => Some(symbol.as_str()),
        })
    }

    pub(super) fn bind(&self, dims: &Dims) -> Result<TensorType> {
        let size = |extent: &Extent| match extent {
            Extent::Fixed(size) => Ok(*size),
            Extent::Symbol(symbol) => dims.get(symbol).copied().ok_or_else(|| {
                Error::Model(format!(
                    "dimension {symbol:?} is unbound; bind it with --dim {symbol}=N"
                ))
            }),
        };
        Ok(TensorType {
            dtype: self.dtype,
            shape: self.extents.iter().map(size).collect::<Result<_>>()?,
        })
    }
}

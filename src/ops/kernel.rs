//! What the compute kernels share. They know two types: floats compute in `f32`, and integers and
//! booleans in `i64`. The result is then rounded or wrapped to the output's type.

use half::{bf16, f16};

use super::OpResult;
use super::view::rearrange;
use crate::layout::RegionMap;
use crate::tensor::threads::share;
use crate::tensor::{DType, Element, HostTensor, Shape, TensorType};

/// Applies `f` to each element.
pub(super) fn map<A: Element, B: Element>(
    input: &HostTensor,
    dtype: DType,
    f: impl Fn(A) -> B + Sync,
) -> HostTensor {
    let mut output = HostTensor::blank(TensorType::new(dtype, &input.ty().shape));
    let values = input.values();
    share(output.values_mut(), 1, size_of_val(values), |start, output| {
        output.iter_mut().zip(&values[start..]).for_each(|(to, &from)| *to = f(from));
    });
    output
}

/// The tensor in the type that kernels compute in.
pub(super) fn widen(input: &HostTensor) -> HostTensor {
    match input.ty().dtype {
        DType::F32 | DType::I64 => input.clone(),
        DType::F16 => map(input, DType::F32, f16::to_f32),
        DType::BF16 => map(input, DType::F32, bf16::to_f32),
        DType::Bool | DType::U8 => map::<u8, i64>(input, DType::I64, i64::from),
        DType::I8 => map::<i8, i64>(input, DType::I64, i64::from),
        DType::I16 => map::<i16, i64>(input, DType::I64, i64::from),
        DType::U16 => map::<u16, i64>(input, DType::I64, i64::from),
        DType::I32 => map::<i32, i64>(input, DType::I64, i64::from),
        DType::U32 => map::<u32, i64>(input, DType::I64, i64::from),
    }
}

/// Converts as Rust's `as` does: integers wrap, and floats truncate and saturate.
pub(crate) fn cast(input: &HostTensor, to: DType) -> HostTensor {
    if input.ty().dtype == to {
        return input.clone();
    }
    let wide = widen(input);
    macro_rules! narrow {
        ($from:ty) => {
            match to {
                DType::Bool => map(&wide, to, |x: $from| u8::from(x != 0 as $from)),
                DType::I8 => map(&wide, to, |x: $from| x as i8),
                DType::U8 => map(&wide, to, |x: $from| x as u8),
                DType::I16 => map(&wide, to, |x: $from| x as i16),
                DType::U16 => map(&wide, to, |x: $from| x as u16),
                DType::I32 => map(&wide, to, |x: $from| x as i32),
                DType::U32 => map(&wide, to, |x: $from| x as u32),
                DType::I64 => map(&wide, to, |x: $from| x as i64),
                DType::F16 => map(&wide, to, |x: $from| f16::from_f32(x as f32)),
                DType::BF16 => map(&wide, to, |x: $from| bf16::from_f32(x as f32)),
                DType::F32 => map(&wide, to, |x: $from| x as f32),
            }
        };
    }
    match wide.ty().dtype {
        dtype if dtype == to => wide,
        DType::F32 => narrow!(f32),
        _ => narrow!(i64),
    }
}

/// A kernel's only result, as the type that the op promised.
pub(super) fn finish(result: &HostTensor, ty: &TensorType) -> OpResult<Vec<HostTensor>> {
    Ok(vec![cast(result, ty.dtype).reshaped(&ty.shape)])
}

/// The maximum, which unlike [`f32::max`] keeps a NaN.
#[inline]
pub(super) fn maximum(a: f32, b: f32) -> f32 {
    if a > b || a.is_nan() { a } else { b }
}

/// The minimum, which unlike [`f32::min`] keeps a NaN.
#[inline]
pub(super) fn minimum(a: f32, b: f32) -> f32 {
    if a < b || a.is_nan() { a } else { b }
}

/// The polynomial with these coefficients, from the highest power down.
pub(super) fn polynomial<const N: usize>(x: f32, coefficients: [f32; N]) -> f32 {
    coefficients[1..].iter().fold(coefficients[0], |sum, coefficient| sum * x + coefficient)
}

/// Folds in eight independent lanes, which vectorises and loses less to rounding.
pub(super) fn fold<T: Copy>(row: &[T], identity: T, f: impl Fn(T, T) -> T) -> T {
    map_fold(row, |value| value, identity, f)
}

/// [`fold`], on the `term` of each element.
pub(super) fn map_fold<T: Copy>(
    row: &[T],
    term: impl Fn(T) -> T,
    identity: T,
    f: impl Fn(T, T) -> T,
) -> T {
    let (chunks, rest) = row.as_chunks::<8>();
    let mut lanes = [identity; 8];
    for chunk in chunks {
        lanes = std::array::from_fn(|lane| f(lanes[lane], term(chunk[lane])));
    }
    lanes.into_iter().chain(rest.iter().map(|&value| term(value))).fold(identity, f)
}

/// The tensor with its axes reordered.
pub(super) fn permute(input: &HostTensor, order: Shape) -> HostTensor {
    let TensorType { dtype, shape } = input.ty();
    let ty = TensorType { dtype: *dtype, shape: order.iter().map(|&axis| shape[axis]).collect() };
    if order.iter().filter(|&&axis| shape[axis] != 1).is_sorted() {
        return input.clone().reshaped(&ty.shape);
    }
    rearrange(&RegionMap::Transpose(order), std::slice::from_ref(input), &ty)
}

/// Steps a row-major `index` within `extents`. Returns false once it has wrapped to the start.
pub(super) fn advance(index: &mut [usize], extents: &[usize]) -> bool {
    for (position, &extent) in index.iter_mut().zip(extents).rev() {
        *position += 1;
        if *position < extent {
            return true;
        }
        *position = 0;
    }
    false
}

pub(super) fn product(extents: &[usize]) -> usize {
    extents.iter().product()
}

pub(super) fn require_axis(ty: &TensorType, axis: usize) -> OpResult<()> {
    if axis < ty.rank() { Ok(()) } else { Err(format!("{ty} has no axis {axis}")) }
}

pub(super) fn require_float(ty: &TensorType) -> OpResult<()> {
    if ty.dtype.is_float() { Ok(()) } else { Err(format!("it takes floats, not {ty}")) }
}

pub(super) fn require_same_dtype(left: &TensorType, right: &TensorType) -> OpResult<()> {
    if left.dtype != right.dtype {
        return Err(format!("{left} and {right} differ in element type; cast one of them"));
    }
    Ok(())
}

/// The `kind` and `attributes` of an op that is named after its type and stores its fields.
macro_rules! described_by_fields {
    ($name:ident) => {
        fn kind(&self) -> &str {
            stringify!($name)
        }

        fn attributes(&self) -> $crate::ops::Attributes {
            $crate::ops::attributes_of(self)
        }
    };
}
pub(super) use described_by_fields;

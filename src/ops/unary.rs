//! Functions of one element, and casts.

use std::f32::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use serde::{Deserialize, Serialize};
use smallvec::smallvec;

use super::kernel::{described_by_fields, finish, map, polynomial, widen};
use super::operator::exactly;
use super::{Access, OpResult, Operator, Registry, Signature, Types};
use crate::keyword::keyword_enum;
use crate::target::Work;
use crate::tensor::{DType, HostTensor, TensorType};

pub(super) fn register(registry: &mut Registry) {
    Unary::ALL.iter().for_each(|&unary| registry.add_plain(unary));
    registry.add::<Cast>("Cast");
}

keyword_enum! {
    /// A function of each element.
    #[non_exhaustive]
    pub enum Unary ("unary op") {
        Identity = "Identity",
        Neg = "Neg",
        Abs = "Abs",
        Sign = "Sign",
        Relu = "Relu",
        Not = "Not",
        Floor = "Floor",
        Ceil = "Ceil",
        /// Halves go to the even neighbour.
        Round = "Round",
        Sqrt = "Sqrt",
        Reciprocal = "Reciprocal",
        Exp = "Exp",
        Log = "Log",
        Sin = "Sin",
        Cos = "Cos",
        Tan = "Tan",
        Asin = "Asin",
        Acos = "Acos",
        Atan = "Atan",
        Sinh = "Sinh",
        Cosh = "Cosh",
        Tanh = "Tanh",
        Asinh = "Asinh",
        Acosh = "Acosh",
        Atanh = "Atanh",
        Erf = "Erf",
        Sigmoid = "Sigmoid",
        Softplus = "Softplus",
        /// The exact form, with `erf`.
        Gelu = "Gelu",
        /// The approximation of `Gelu` with `tanh`.
        GeluTanh = "GeluTanh",
        IsNaN = "IsNaN",
        IsInf = "IsInf",
    }
}

/// XLA's rational approximation, which unlike libm's has no branches and so vectorises.
#[inline]
fn erf(x: f32) -> f32 {
    const ABOVE: [f32; 5] =
        [2.290_506_5e-4, 3.408_291e-3, 5.095_569_5e-2, 0.185_208_32, FRAC_2_SQRT_PI];
    const BELOW: [f32; 7] = [
        -1.179_160_3e-7,
        2.354_796_6e-5,
        1.017_962_5e-3,
        1.407_047e-2,
        0.110_985_05,
        0.497_469_25,
        1.0,
    ];
    let ratio = x * polynomial(x * x, ABOVE) / polynomial(x * x, BELOW);
    if x.abs() >= 3.832_507 { 1f32.copysign(x) } else { ratio.clamp(-1.0, 1.0) }
}

impl Unary {
    fn of_floats(self, input: &HostTensor) -> HostTensor {
        fn each(input: &HostTensor, f: impl Fn(f32) -> f32 + Sync) -> HostTensor {
            map(input, DType::F32, f)
        }
        // libm gives the same bits on every platform, which the standard library does not promise.
        let function: fn(f32) -> f32 = match self {
            Self::Identity | Self::Not => return input.clone(),
            Self::IsNaN => return map(input, DType::Bool, |x: f32| u8::from(x.is_nan())),
            Self::IsInf => return map(input, DType::Bool, |x: f32| u8::from(x.is_infinite())),
            Self::Neg => return each(input, |x| -x),
            Self::Abs => return each(input, f32::abs),
            Self::Relu => return each(input, |x| if x < 0.0 { 0.0 } else { x }),
            Self::Sqrt => return each(input, f32::sqrt),
            Self::Reciprocal => return each(input, f32::recip),
            Self::Sign => |x| if x == 0.0 { 0.0 } else { x.signum() },
            Self::Floor => f32::floor,
            Self::Ceil => f32::ceil,
            Self::Round => f32::round_ties_even,
            Self::Exp => libm::expf,
            Self::Log => libm::logf,
            Self::Sin => libm::sinf,
            Self::Cos => libm::cosf,
            Self::Tan => libm::tanf,
            Self::Asin => libm::asinf,
            Self::Acos => libm::acosf,
            Self::Atan => libm::atanf,
            Self::Sinh => libm::sinhf,
            Self::Cosh => libm::coshf,
            Self::Tanh => libm::tanhf,
            Self::Asinh => libm::asinhf,
            Self::Acosh => libm::acoshf,
            Self::Atanh => libm::atanhf,
            Self::Erf => return each(input, erf),
            Self::Sigmoid => |x| 1.0 / (1.0 + libm::expf(-x)),
            Self::Softplus => |x| x.max(0.0) + libm::log1pf(libm::expf(-x.abs())),
            Self::Gelu => return each(input, |x| 0.5 * x * (1.0 + erf(x * FRAC_1_SQRT_2))),
            Self::GeluTanh => {
                |x| 0.5 * x * (1.0 + libm::tanhf(0.797_884_6 * (x + 0.044_715 * x * x * x)))
            }
        };
        each(input, function)
    }

    fn of_integers(self, input: &HostTensor) -> HostTensor {
        let function: fn(i64) -> i64 = match self {
            Self::Neg => i64::wrapping_neg,
            Self::Abs => i64::wrapping_abs,
            Self::Sign => i64::signum,
            Self::Relu => |x| x.max(0),
            Self::Not => |x| i64::from(x == 0),
            _ => return input.clone(),
        };
        map(input, DType::I64, function)
    }
}

impl Operator for Unary {
    fn kind(&self) -> &str {
        self.name()
    }

    fn infer(&self, inputs: &[&TensorType]) -> OpResult<Types> {
        let [input] = exactly(inputs)?;
        let accepted = match self {
            Self::Identity => true,
            Self::Not => input.dtype == DType::Bool,
            Self::Neg | Self::Abs | Self::Sign | Self::Relu => input.dtype != DType::Bool,
            _ => input.dtype.is_float(),
        };
        if !accepted {
            return Err(format!("it cannot take {input}; cast it first"));
        }
        let is_test = matches!(self, Self::IsNaN | Self::IsInf);
        Ok(smallvec![TensorType::new(
            if is_test { DType::Bool } else { input.dtype },
            &input.shape
        )])
    }

    fn access(&self) -> Access {
        Access::Elementwise
    }

    fn work(&self, signature: &Signature<'_>) -> Work {
        let instructions = match self {
            Self::Identity | Self::Neg | Self::Abs | Self::Sign | Self::Relu | Self::Not => 1,
            Self::Floor | Self::Ceil | Self::Round | Self::IsNaN | Self::IsInf => 1,
            Self::Sqrt | Self::Reciprocal | Self::Exp | Self::Log | Self::Tanh | Self::Sigmoid => 4,
            _ => 8,
        };
        Work::Vector { bytes: instructions * signature.input_bytes(), exchanged: 0 }
    }

    fn run(&self, inputs: &[HostTensor], outputs: &[&TensorType]) -> OpResult<Vec<HostTensor>> {
        match &inputs[0] {
            input if *self == Self::Identity => Ok(vec![input.clone()]),
            input if input.ty().dtype.is_float() => {
                finish(&self.of_floats(&widen(input)), outputs[0])
            }
            input => finish(&self.of_integers(&widen(input)), outputs[0]),
        }
    }
}

/// Converts each element. Integers wrap; floats truncate and saturate, and a NaN becomes 0.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Cast {
    /// The output's element type.
    pub to: DType,
}

impl Operator for Cast {
    described_by_fields!(Cast);

    fn infer(&self, inputs: &[&TensorType]) -> OpResult<Types> {
        let [input] = exactly(inputs)?;
        Ok(smallvec![TensorType::new(self.to, &input.shape)])
    }

    fn access(&self) -> Access {
        Access::Elementwise
    }

    fn run(&self, inputs: &[HostTensor], outputs: &[&TensorType]) -> OpResult<Vec<HostTensor>> {
        finish(&inputs[0], outputs[0])
    }
}

#[test]
fn erf_is_close_to_libm() {
    for x in (-50_000..50_000).map(|step| step as f32 / 1e4).chain([f32::MIN, f32::INFINITY]) {
        assert!((erf(x) - libm::erff(x)).abs() <= 5e-7 * libm::erff(x).abs(), "{x}");
    }
    assert!(erf(f32::NAN).is_nan());
}

//! Functions of several elements, with numpy's broadcasting.

use smallvec::{SmallVec, smallvec};

use super::kernel::{advance, finish, maximum, minimum, require_same_dtype, widen};
use super::operator::exactly;
use super::view::rearrange;
use super::{Access, OpResult, Operator, Registry, Signature, Types};
use crate::keyword::keyword_enum;
use crate::layout::RegionMap;
use crate::target::Work;
use crate::tensor::threads::share;
use crate::tensor::{DType, Element, HostTensor, Shape, TensorType, broadcast_shapes};

pub(super) fn register(registry: &mut Registry) {
    Binary::ALL.iter().for_each(|&binary| registry.add_plain(binary));
    registry.add_plain(Select);
}

keyword_enum! {
    /// A function of two operands of one element type, which broadcast. Integers wrap.
    #[non_exhaustive]
    pub enum Binary ("binary op") {
        Add = "Add",
        Sub = "Sub",
        Mul = "Mul",
        /// Integers round towards zero, and give 0 for a divisor of 0.
        Div = "Div",
        /// The remainder with the divisor's sign.
        Mod = "Mod",
        /// The remainder with the dividend's sign.
        Rem = "Rem",
        Pow = "Pow",
        Min = "Min",
        Max = "Max",
        Equal = "Equal",
        Less = "Less",
        LessOrEqual = "LessOrEqual",
        Greater = "Greater",
        GreaterOrEqual = "GreaterOrEqual",
        And = "And",
        Or = "Or",
        Xor = "Xor",
    }
}

impl Binary {
    /// The kernel, on widened operands that broadcast to `shape`.
    pub(super) fn apply(
        self,
        left: &HostTensor,
        right: &HostTensor,
        shape: &[usize],
    ) -> HostTensor {
        let pair = Pair { left, right, shape };
        match left.ty().dtype {
            DType::F32 => self.of_floats(&pair),
            _ => self.of_integers(&pair),
        }
    }

    fn of_floats(self, pair: &Pair<'_>) -> HostTensor {
        match self {
            Self::Add => pair.zip(|a: f32, b| a + b),
            Self::Sub => pair.zip(|a: f32, b| a - b),
            Self::Mul => pair.zip(|a: f32, b| a * b),
            Self::Div => pair.zip(|a: f32, b| a / b),
            Self::Rem => pair.zip(|a: f32, b| a % b),
            Self::Mod => pair.zip(|a: f32, b| match a % b {
                rest if rest != 0.0 && (rest < 0.0) != (b < 0.0) => rest + b,
                rest => rest.copysign(b),
            }),
            // A loop that may call `powf` does not vectorise.
            Self::Pow if pair.right.values::<f32>() == [2.0] => pair.zip(|a: f32, _| a * a),
            Self::Pow => pair.zip(|a: f32, b| if b == 2.0 { a * a } else { libm::powf(a, b) }),
            Self::Min => pair.zip(minimum),
            Self::Max => pair.zip(maximum),
            _ => self.compare::<f32>(pair),
        }
    }

    fn of_integers(self, pair: &Pair<'_>) -> HostTensor {
        match self {
            Self::Add => pair.zip(i64::wrapping_add),
            Self::Sub => pair.zip(i64::wrapping_sub),
            Self::Mul => pair.zip(i64::wrapping_mul),
            Self::Div => pair.zip(|a: i64, b| if b == 0 { 0 } else { a.wrapping_div(b) }),
            Self::Rem => pair.zip(|a: i64, b| a.checked_rem(b).unwrap_or(0)),
            Self::Mod => pair.zip(|a: i64, b| match a.checked_rem(b).unwrap_or(0) {
                rest if rest != 0 && (rest < 0) != (b < 0) => rest + b,
                rest => rest,
            }),
            Self::Pow => pair.zip(integer_power),
            Self::Min | Self::And => pair.zip(i64::min),
            Self::Max | Self::Or => pair.zip(i64::max),
            Self::Xor => pair.zip(|a: i64, b| a ^ b),
            _ => self.compare::<i64>(pair),
        }
    }

    fn compare<T: Element + PartialOrd>(self, pair: &Pair<'_>) -> HostTensor {
        let swapped = Pair { left: pair.right, right: pair.left, shape: pair.shape };
        let pair =
            if matches!(self, Self::Greater | Self::GreaterOrEqual) { &swapped } else { pair };
        match self {
            Self::Less | Self::Greater => pair.zip(|a: T, b| u8::from(a < b)),
            Self::LessOrEqual | Self::GreaterOrEqual => pair.zip(|a: T, b| u8::from(a <= b)),
            _ => pair.zip(|a: T, b| u8::from(a == b)),
        }
    }
}

fn integer_power(mut base: i64, exponent: i64) -> i64 {
    if exponent < 0 && base.unsigned_abs() != 1 {
        return 0;
    }
    let (mut power, mut bits) = (1i64, exponent.unsigned_abs());
    while bits > 0 {
        if bits & 1 == 1 {
            power = power.wrapping_mul(base);
        }
        (base, bits) = (base.wrapping_mul(base), bits >> 1);
    }
    power
}

/// Two operands and the shape that they broadcast to.
struct Pair<'a> {
    left: &'a HostTensor,
    right: &'a HostTensor,
    shape: &'a [usize],
}

impl Pair<'_> {
    fn zip<A: Element, B: Element>(&self, f: impl Fn(A, A) -> B + Sync) -> HostTensor {
        let mut output = HostTensor::blank(TensorType::new(B::DTYPE, self.shape));
        let (left, right) = (self.left.values::<A>(), self.right.values::<A>());
        let work = output.bytes().len();
        share(output.values_mut::<B>(), 1, work, |start, mut rest| {
            self.for_each_row(
                start..start + rest.len(),
                &mut |length, [(a, a_step), (b, b_step)]| {
                    let row;
                    (row, rest) = std::mem::take(&mut rest).split_at_mut(length);
                    let (row, a, b) = (row.iter_mut(), &left[a..], &right[b..]);
                    match (a_step, b_step) {
                        (0, _) => row.zip(b).for_each(|(to, &b)| *to = f(a[0], b)),
                        (_, 0) => row.zip(a).for_each(|(to, &a)| *to = f(a, b[0])),
                        _ => row.zip(a).zip(b).for_each(|((to, &a), &b)| *to = f(a, b)),
                    }
                },
            );
        });
        output
    }

    /// Visits the longest runs of `part` of the output in which each operand is dense or one
    /// element, with the run's length and each operand's start and step.
    fn for_each_row(
        &self,
        mut part: std::ops::Range<usize>,
        visit: &mut dyn FnMut(usize, [(usize, usize); 2]),
    ) {
        if self.shape.contains(&0) {
            return;
        }
        let (mut extents, mut strides) = (Shape::new(), SmallVec::<[[usize; 2]; 4]>::new());
        let mut dense = [1, 1];
        for (depth, &extent) in self.shape.iter().rev().enumerate().filter(|(_, n)| **n > 1) {
            let own = [self.left, self.right]
                .map(|side| *side.ty().shape.iter().nth_back(depth).unwrap_or(&1));
            let stride = [0, 1].map(|side| if own[side] == 1 { 0 } else { dense[side] });
            dense = [0, 1].map(|side| dense[side] * own[side]);
            if strides.first().is_some_and(|inner| inner.map(|step| step * extents[0]) == stride) {
                extents[0] *= extent;
            } else {
                extents.insert(0, extent);
                strides.insert(0, stride);
            }
        }
        let (length, steps) = (extents.pop().unwrap_or(1), strides.pop().unwrap_or([1, 1]));
        let mut index: Shape = smallvec![0; extents.len()];
        let mut row = part.start / length;
        for (position, extent) in index.iter_mut().zip(&extents).rev() {
            (*position, row) = (row % extent, row / extent);
        }
        let mut skipped = part.start % length;
        while !part.is_empty() {
            let start = |side: usize| {
                index
                    .iter()
                    .zip(&strides)
                    .fold(skipped * steps[side], |at, (i, by)| at + i * by[side])
            };
            let length = part.len().min(length - skipped);
            visit(length, [(start(0), steps[0]), (start(1), steps[1])]);
            (part.start, skipped) = (part.start + length, 0);
            advance(&mut index, &extents);
        }
    }
}

fn common_shape(left: &[usize], right: &[usize]) -> OpResult<Shape> {
    broadcast_shapes(left, right)
        .ok_or_else(|| format!("shapes {left:?} and {right:?} do not broadcast"))
}

impl Operator for Binary {
    fn kind(&self) -> &str {
        self.name()
    }

    fn infer(&self, inputs: &[&TensorType]) -> OpResult<Types> {
        let [left, right] = exactly(inputs)?;
        require_same_dtype(left, right)?;
        let is_bool = left.dtype == DType::Bool;
        let dtype = match self {
            Self::Equal | Self::Less | Self::LessOrEqual | Self::Greater | Self::GreaterOrEqual => {
                DType::Bool
            }
            _ if is_bool == matches!(self, Self::And | Self::Or | Self::Xor) => left.dtype,
            _ => return Err(format!("it cannot take {left}; cast it first")),
        };
        Ok(smallvec![TensorType { dtype, shape: common_shape(&left.shape, &right.shape)? }])
    }

    fn access(&self) -> Access {
        Access::Elementwise
    }

    fn work(&self, signature: &Signature<'_>) -> Work {
        let instructions = match self {
            Self::Div | Self::Mod | Self::Rem => 4,
            Self::Pow => 8,
            _ => 1,
        };
        let bytes = signature.outputs[0].elements() * signature.inputs[0].dtype.size();
        Work::Vector { bytes: instructions * bytes as u64, exchanged: 0 }
    }

    fn run(&self, inputs: &[HostTensor], outputs: &[&TensorType]) -> OpResult<Vec<HostTensor>> {
        finish(&self.apply(&widen(&inputs[0]), &widen(&inputs[1]), &outputs[0].shape), outputs[0])
    }
}

/// Operand 1 where the boolean operand 0 holds, and operand 2 elsewhere. All three broadcast.
#[derive(Clone, Debug)]
pub struct Select;

impl Operator for Select {
    fn kind(&self) -> &str {
        "Select"
    }

    fn infer(&self, inputs: &[&TensorType]) -> OpResult<Types> {
        let [condition, yes, no] = exactly(inputs)?;
        if condition.dtype != DType::Bool {
            return Err(format!("its condition must be bool, not {condition}"));
        }
        require_same_dtype(yes, no)?;
        let shape = common_shape(&condition.shape, &common_shape(&yes.shape, &no.shape)?)?;
        Ok(smallvec![TensorType { dtype: yes.dtype, shape }])
    }

    fn access(&self) -> Access {
        Access::Elementwise
    }

    fn run(&self, inputs: &[HostTensor], outputs: &[&TensorType]) -> OpResult<Vec<HostTensor>> {
        fn overwrite<const N: usize>(to: &mut [u8], from: &[u8], condition: &[u8]) {
            let pairs = to.as_chunks_mut::<N>().0.iter_mut().zip(from.as_chunks::<N>().0);
            pairs
                .zip(condition)
                .for_each(|((to, from), &holds)| *to = if holds != 0 { *from } else { *to });
        }
        let [condition, yes, mut output] = [0, 1, 2].map(|operand| {
            let ty = TensorType::new(inputs[operand].ty().dtype, &outputs[0].shape);
            rearrange(&RegionMap::Broadcast, &inputs[operand..=operand], &ty)
        });
        let overwrite = match outputs[0].dtype.size() {
            1 => overwrite::<1>,
            2 => overwrite::<2>,
            4 => overwrite::<4>,
            _ => overwrite::<8>,
        };
        overwrite(output.bytes_mut(), yes.bytes(), condition.bytes());
        Ok(vec![output])
    }
}

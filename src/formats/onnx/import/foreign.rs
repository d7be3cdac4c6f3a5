//! Folding away constants of the element types that IPUs lack.
//!
//! A double or a uint64 is held as the `i64` with its bits, so the ordinary rules can rearrange it.
//! It must end in a cast to a type that IPUs have, or go unread.

use half::{bf16, f16};
use smallvec::smallvec;

use super::{Importer, Outputs};
use crate::formats::onnx::proto::{NodeProto, TensorProto, decode, text};
use crate::formats::onnx::types::{self, DOUBLE, INT64, UINT64, lacking};
use crate::formats::onnx::{bail, is_standard};
use crate::ir::{TensorId, Weight};
use crate::ops::cast;
use crate::tensor::{DType, HostTensor, broadcast_shapes};
use crate::{Error, Result};

impl Importer<'_> {
    /// A stand-in for a stored tensor whose element type IPUs lack.
    pub(super) fn foreign_constant(&mut self, mut proto: TensorProto) -> Result<TensorId> {
        let code = i64::from(std::mem::replace(&mut proto.data_type, INT64 as i32));
        let tensor = if matches!(code, DOUBLE | UINT64) {
            let bits = proto.double_data.iter().map(|value| value.to_bits());
            proto.int64_data = bits.chain(proto.uint64_data.clone()).map(|n| n as i64).collect();
            let (ty, data) = self.context.storage.locate(&proto)?;
            self.builder.stored(ty, Weight { name: "".into(), data, is_constant: true })?
        } else {
            self.builder.constant(&HostTensor::scalar(0i64))?
        };
        self.foreign.insert(tensor, code);
        Ok(tensor)
    }

    /// The outputs of a node that its rule refused with `error`, if it makes a foreign constant.
    pub(super) fn make_foreign(&mut self, node: &NodeProto, error: Error) -> Result<Outputs> {
        let tensor = match (text(&node.op_type), node.tensor("value"), &self.operands[..]) {
            ("Constant", Ok(Some(encoded)), []) => {
                let proto: TensorProto = decode(encoded)?;
                if types::dtype(proto.data_type.into()).is_ok() {
                    return Err(error);
                }
                self.foreign_constant(proto)?
            }
            ("Cast", _, &[Some(x)]) if node.int("to") == Ok(Some(DOUBLE)) => {
                self.fold_cast(x, DOUBLE)?
            }
            _ => return Err(error),
        };
        Ok(smallvec![tensor])
    }

    /// The element type of the first operand that has a foreign one.
    pub(super) fn foreign_operand(&self) -> Option<i64> {
        self.operands.iter().flatten().find_map(|tensor| self.foreign.get(tensor).copied())
    }

    /// The outputs of a node that reads a constant of the foreign type `code`.
    pub(super) fn read_foreign(&mut self, node: &NodeProto, code: i64) -> Result<Outputs> {
        let operands: Outputs = self.operands.iter().flatten().copied().collect();
        let is_foreign = |tensor| self.foreign.get(tensor) == Some(&code);
        let is_uniform = operands.iter().all(is_foreign);
        let only_first = !operands[1..].iter().any(|tensor| self.foreign.contains_key(tensor));
        if !matches!(code, DOUBLE | UINT64) || !is_standard(&node.domain) {
            return Err(lacking(code));
        }
        let tensor = match (text(&node.op_type), &operands[..]) {
            ("Shape" | "Size", _) => return self.apply_rule(node),
            ("Concat", _) if is_uniform => return self.rearrange(node, code),
            (
                "Expand" | "Flatten" | "Gather" | "Identity" | "Reshape" | "Slice" | "Split"
                | "Squeeze" | "Transpose" | "Unsqueeze",
                _,
            ) if only_first => return self.rearrange(node, code),
            ("Cast", &[x]) => self.fold_cast(x, node.required("to")?)?,
            ("CastLike", &[x, like]) => match self.foreign.get(&like) {
                Some(&to) => self.fold_cast(x, to)?,
                None => self.narrow(x, self.builder.type_of(like).dtype)?,
            },
            (name, _) if is_uniform && code == DOUBLE => self.fold_arithmetic(name, &operands)?,
            _ => return Err(lacking(code)),
        };
        Ok(smallvec![tensor])
    }

    fn rearrange(&mut self, node: &NodeProto, code: i64) -> Result<Outputs> {
        let outputs = self.apply_rule(node)?;
        self.foreign.extend(outputs.iter().map(|&tensor| (tensor, code)));
        Ok(outputs)
    }

    fn fold_arithmetic(&mut self, name: &str, operands: &[TensorId]) -> Result<TensorId> {
        let function: fn(f64, f64) -> f64 = match (name, operands.len()) {
            ("Abs", 1) => |x, _| x.abs(),
            ("Ceil", 1) => |x, _| x.ceil(),
            ("Floor", 1) => |x, _| x.floor(),
            ("Neg", 1) => |x, _| -x,
            ("Reciprocal", 1) => |x, _| x.recip(),
            ("Sqrt", 1) => |x, _| x.sqrt(),
            ("Add", 2) => |x, y| x + y,
            ("Div", 2) => |x, y| x / y,
            ("Mul", 2) => |x, y| x * y,
            ("Pow", 2) => libm::pow,
            ("Sub", 2) => |x, y| x - y,
            _ => return Err(lacking(DOUBLE)),
        };
        let pair = [operands[0], operands[operands.len() - 1]];
        let [left, right] = pair.map(|tensor| &self.builder.type_of(tensor).shape[..]);
        let Some(shape) = broadcast_shapes(left, right) else {
            bail!("the shapes {left:?} and {right:?} cannot be broadcast together");
        };
        let [left, right] = pair.map(|tensor| {
            let whole = self.builder.broadcast(tensor, &shape)?;
            self.foreign.insert(whole, DOUBLE);
            self.doubles(whole)
        });
        self.double_constant(&shape, left?.into_iter().zip(right?).map(|(x, y)| function(x, y)))
    }

    fn fold_cast(&mut self, x: TensorId, to: i64) -> Result<TensorId> {
        if to != DOUBLE {
            return self.narrow(x, types::dtype(to)?);
        }
        let (shape, values) = (self.builder.type_of(x).shape.clone(), self.doubles(x)?);
        self.double_constant(&shape, values.into_iter())
    }

    /// The foreign constant `x`, as an ordinary one.
    fn narrow(&mut self, x: TensorId, to: DType) -> Result<TensorId> {
        if self.foreign.get(&x) == Some(&UINT64) && !to.is_float() {
            let bits = self.known_value(x)?;
            return self.builder.constant(&cast(&bits, to));
        }
        let values = self.doubles(x)?.into_iter();
        let shape = &self.builder.type_of(x).shape;
        let value = match to {
            DType::F32 => HostTensor::new(shape, &Vec::from_iter(values.map(|x| x as f32))),
            DType::F16 => HostTensor::new(shape, &Vec::from_iter(values.map(f16::from_f64))),
            DType::BF16 => HostTensor::new(shape, &Vec::from_iter(values.map(bf16::from_f64))),
            DType::Bool => {
                HostTensor::new(shape, &Vec::from_iter(values.map(|x| u8::from(x != 0.0))))
            }
            _ => HostTensor::new(shape, &Vec::from_iter(values.map(|x| x as i64))),
        }?;
        self.builder.constant(&cast(&value, to))
    }

    /// The elements of a constant of any type.
    fn doubles(&mut self, x: TensorId) -> Result<Vec<f64>> {
        let value = self.known_value(x)?;
        if value.ty().dtype.is_float() {
            return Ok(cast(&value, DType::F32)
                .values::<f32>()
                .iter()
                .map(|&x| x.into())
                .collect());
        }
        let widen: fn(&i64) -> f64 = match self.foreign.get(&x) {
            None => |&n| n as f64,
            Some(&DOUBLE) => |&n| f64::from_bits(n as u64),
            Some(&UINT64) => |&n| n as u64 as f64,
            Some(&code) => return Err(lacking(code)),
        };
        Ok(cast(&value, DType::I64).values().iter().map(widen).collect())
    }

    fn known_value(&mut self, x: TensorId) -> Result<HostTensor> {
        // Each reading leaves a new constant behind, of up to eight bytes an element.
        self.context.evaluator.spend(8 * self.builder.type_of(x).elements() as u64)?;
        let value = self.context.evaluator.value(&self.builder.graph, x)?;
        value.ok_or_else(|| lacking(self.foreign.get(&x).copied().unwrap_or(DOUBLE)))
    }

    fn double_constant(
        &mut self,
        shape: &[usize],
        values: impl Iterator<Item = f64>,
    ) -> Result<TensorId> {
        let bits = Vec::from_iter(values.map(|value| value.to_bits() as i64));
        let tensor = self.builder.constant(&HostTensor::new(shape, &bits)?)?;
        self.foreign.insert(tensor, DOUBLE);
        Ok(tensor)
    }
}

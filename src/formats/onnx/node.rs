//! What a conversion rule sees of its node.

use bytes::Bytes;
use foldhash::fast::RandomState;
use indexmap::IndexMap;
use smallvec::SmallVec;

use super::proto::{NodeProto, ValueInfo, decode, text};
use super::tensors::Storage;
use super::types::Declared;
use super::{Dims, Model, bail};
use crate::Result;
use crate::ir::{Builder, Evaluator, TensorId};
use crate::ops::{Binary, cast};
use crate::tensor::{DType, Element, HostTensor, Shape, TensorType};

pub(super) type Ints = SmallVec<[i64; 6]>;

/// What the nodes of one import share.
pub(super) struct Context<'m> {
    pub storage: Storage<'m>,
    model: &'m Model,
    dims: &'m Dims,
    pub evaluator: Evaluator,
    /// The version of the standard ops in the current function, or else in the model.
    pub opset: i64,
    /// Each declared tensor's encoded type. Only `Opaque` needs these, so they are read on demand.
    declared: Option<IndexMap<Bytes, Bytes, RandomState>>,
}

impl<'m> Context<'m> {
    pub(super) fn new(model: &'m Model, dims: &'m Dims) -> Self {
        Self {
            storage: Storage::new(model),
            model,
            dims,
            evaluator: Evaluator::new(),
            opset: model.opset.unwrap_or_default(),
            declared: None,
        }
    }

    fn declared(&mut self) -> Result<&IndexMap<Bytes, Bytes, RandomState>> {
        if self.declared.is_none() {
            let graph = &self.model.graph;
            let inner = graph
                .value_info
                .iter()
                .map(|encoded| decode(encoded).map(|ValueInfo { name, ty }| (name, ty)));
            let outputs =
                graph.output.iter().map(|output| Ok((output.name.clone(), output.ty.clone())));
            self.declared = Some(outputs.chain(inner).collect::<Result<_>>()?);
        }
        Ok(self.declared.get_or_insert_default())
    }

    /// The type that `value_info` or the graph's outputs give `name`.
    pub(super) fn declared_type(&mut self, name: &Bytes) -> Result<TensorType> {
        let Some(ty) = self.declared()?.get(name).cloned() else {
            bail!("its output {:?} has no type; declare it in value_info", text(name));
        };
        Declared::of(&ValueInfo { name: name.clone(), ty })?.bind(self.dims)
    }

    /// Whether the type of an output or an inner tensor has the dimension `symbol`.
    pub(super) fn declares_symbol(&mut self, symbol: &str) -> Result<bool> {
        let values = self
            .declared()?
            .iter()
            .map(|(name, ty)| ValueInfo { name: name.clone(), ty: ty.clone() });
        Ok(values
            .flat_map(|value| Declared::of(&value))
            .any(|ty| ty.symbols().any(|own| own == symbol)))
    }
}

/// A node that is being converted.
pub(super) struct Node<'a, 'm> {
    pub proto: &'a NodeProto,
    /// An omitted input is `None`.
    pub operands: &'a [Option<TensorId>],
    pub builder: &'a mut Builder,
    pub context: &'a mut Context<'m>,
}

impl Node<'_, '_> {
    pub(super) fn opset(&self) -> i64 {
        self.context.opset
    }

    pub(super) fn optional(&self, index: usize) -> Option<TensorId> {
        self.operands.get(index).copied().flatten()
    }

    pub(super) fn input(&self, index: usize) -> Result<TensorId> {
        let Some(tensor) = self.optional(index) else { bail!("its input {index} is missing") };
        Ok(tensor)
    }

    /// All the inputs, of which there must be at least one.
    pub(super) fn inputs(&self) -> Result<SmallVec<[TensorId; 4]>> {
        (0..self.operands.len().max(1)).map(|index| self.input(index)).collect()
    }

    pub(super) fn shape(&self, tensor: TensorId) -> Shape {
        Shape::from_slice(&self.builder.type_of(tensor).shape)
    }

    pub(super) fn rank(&self, tensor: TensorId) -> usize {
        self.builder.type_of(tensor).rank()
    }

    pub(super) fn dtype(&self, tensor: TensorId) -> DType {
        self.builder.type_of(tensor).dtype
    }

    /// The `axis` attribute, as an axis of `tensor`.
    pub(super) fn axis(&self, tensor: TensorId, default: i64) -> Result<usize> {
        resolve_axis(self.proto.int("axis")?.unwrap_or(default), self.rank(tensor))
    }

    /// The value of an input that decides a shape.
    pub(super) fn value(&mut self, index: usize) -> Result<HostTensor> {
        let tensor = self.input(index)?;
        match self.context.evaluator.value(&self.builder.graph, tensor)? {
            Some(value) => Ok(value),
            None => Err(crate::Error::Unsupported(format!(
                "its input {:?} decides a shape but depends on run-time data; make it a constant",
                text(&self.proto.input[index])
            ))),
        }
    }

    /// The value of an optional input that is one number.
    pub(super) fn scalar(&mut self, index: usize) -> Result<Option<f32>> {
        let Some(tensor) = self.optional(index) else { return Ok(None) };
        if self.builder.type_of(tensor).elements() != 1 {
            bail!("its input {index} must be a scalar, not {}", self.builder.type_of(tensor));
        }
        Ok(Some(cast(&self.value(index)?, DType::F32).values()[0]))
    }

    /// Integers that older opsets give as the attribute `name`, and newer ones as input `index`.
    pub(super) fn ints(&mut self, name: &str, index: usize) -> Result<Option<Ints>> {
        if self.optional(index).is_none() {
            return Ok(self.proto.ints(name)?.map(Ints::from_slice));
        }
        let value = self.value(index)?;
        if !value.ty().dtype.is_integer() {
            bail!("its {name} must be integers, not {}", value.ty());
        }
        Ok(Some(Ints::from_slice(cast(&value, DType::I64).values())))
    }

    pub(super) fn required_ints(&mut self, name: &str, index: usize) -> Result<Ints> {
        let Some(values) = self.ints(name, index)? else { bail!("it needs its {name}") };
        Ok(values)
    }

    /// A constant of rank 0 with the element type of `like`.
    pub(super) fn scalar_like(&mut self, value: f32, like: TensorId) -> Result<TensorId> {
        self.builder.scalar(value.into(), self.dtype(like))
    }

    /// `function(x, value)`.
    pub(super) fn with_scalar(
        &mut self,
        function: Binary,
        x: TensorId,
        value: f32,
    ) -> Result<TensorId> {
        let value = self.scalar_like(value, x)?;
        self.builder.binary(function, x, value)
    }

    /// `x * factor`. Integers are scaled as floats.
    pub(super) fn scaled(&mut self, x: TensorId, factor: f32) -> Result<TensorId> {
        let dtype = self.dtype(x);
        if factor == 1.0 {
            return Ok(x);
        }
        let x = if dtype.is_float() { x } else { self.builder.cast(x, DType::F32)? };
        let factor = self.scalar_like(factor, x)?;
        let product = self.builder.mul(x, factor)?;
        self.builder.cast(product, dtype)
    }

    /// `x + term`, where only `term` may be broadcast.
    pub(super) fn add_onto(&mut self, x: TensorId, term: TensorId) -> Result<TensorId> {
        let sum = self.builder.add(x, term)?;
        let [x, term, result] = [x, term, sum].map(|tensor| self.builder.type_of(tensor));
        if result != x {
            bail!("{term} cannot be broadcast to {x}");
        }
        Ok(sum)
    }

    /// The constant `0, 1, ..` of the given shape.
    pub(super) fn iota(&mut self, shape: &[usize]) -> Result<TensorId> {
        self.table(shape, |at| at as i64)
    }

    /// The constant whose elements are a function of their row-major position.
    pub(super) fn table<T: Element>(
        &mut self,
        shape: &[usize],
        element: impl Fn(usize) -> T,
    ) -> Result<TensorId> {
        let ty = TensorType::new(T::DTYPE, shape);
        ty.check_limits().map_err(crate::Error::Limit)?;
        self.context.evaluator.spend(ty.bytes())?;
        let values: Vec<T> = (0..ty.elements()).map(element).collect();
        self.builder.constant(&HostTensor::new(shape, &values)?)
    }
}

/// An axis that counts from the end if it is negative.
pub(super) fn resolve_axis(axis: i64, rank: usize) -> Result<usize> {
    match usize::try_from(if axis < 0 { axis + rank as i64 } else { axis }) {
        Ok(resolved) if resolved < rank => Ok(resolved),
        _ => bail!("axis {axis} is out of range for {rank} axes"),
    }
}

/// Distinct axes, in their given order.
pub(super) fn resolve_axes(axes: &[i64], rank: usize) -> Result<Shape> {
    let mut resolved = Shape::new();
    for &axis in axes {
        let axis = resolve_axis(axis, rank)?;
        if resolved.contains(&axis) {
            bail!("the axes {axes:?} name axis {axis} twice");
        }
        resolved.push(axis);
    }
    Ok(resolved)
}

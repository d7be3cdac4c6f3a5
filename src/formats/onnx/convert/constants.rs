//! Nodes whose values are known at import.

use super::Rules;
use crate::formats::onnx::node::Node;
use crate::formats::onnx::proto::decode;
use crate::formats::onnx::{bail, types};
use crate::ir::{TensorId, Weight};
use crate::ops::cast;
use crate::tensor::{DType, HostTensor};
use crate::{Error, Result};

pub(super) fn register(rules: &mut Rules) {
    rules.one("Constant", 0, constant);
    rules.one("ConstantOfShape", 1, constant_of_shape);
    rules.one("Range", 3, range);
    rules.one("Shape", 1, shape);
    rules.one("Size", 1, |node| {
        let elements = node.builder.type_of(node.input(0)?).elements();
        node.builder.constant(&HostTensor::scalar(elements as i64))
    });
}

fn constant(node: &mut Node) -> Result<TensorId> {
    let proto = node.proto;
    if let Some(encoded) = proto.tensor("value")? {
        let (ty, data) = node.context.storage.locate(&decode(encoded)?)?;
        return node.builder.stored(ty, Weight { name: "".into(), data, is_constant: true });
    }
    let value = if let Some(value) = proto.int("value_int")? {
        HostTensor::scalar(value)
    } else if let Some(value) = proto.float("value_float")? {
        HostTensor::scalar(value)
    } else if let Some(values) = proto.ints("value_ints")? {
        HostTensor::new([values.len()], values)?
    } else if let Some(values) = proto.floats("value_floats")? {
        HostTensor::new([values.len()], values)?
    } else if let Some(encoded) = proto.sparse_tensor("sparse_value")? {
        node.context.storage.densify(&decode(encoded)?, &mut node.context.evaluator)?
    } else {
        return Err(Error::Unsupported("it has no numeric value, and IPUs have no strings".into()));
    };
    node.builder.constant(&value)
}

fn constant_of_shape(node: &mut Node) -> Result<TensorId> {
    let shape = types::sizes("shape", &node.required_ints("shape", 0)?)?;
    let value = match node.proto.tensor("value")? {
        Some(encoded) => node.context.storage.read(encoded)?,
        None => HostTensor::scalar(0f32),
    };
    if value.ty().elements() != 1 {
        bail!("its value must be one element, not {}", value.ty());
    }
    let scalar = node.builder.constant(&value.reshaped(&[]))?;
    node.builder.broadcast(scalar, &shape)
}

fn shape(node: &mut Node) -> Result<TensorId> {
    let shape = node.shape(node.input(0)?);
    let rank = shape.len() as i64;
    let clamp = |axis: i64| if axis < 0 { axis + rank } else { axis }.clamp(0, rank) as usize;
    let start = clamp(node.proto.int("start")?.unwrap_or(0));
    let end = clamp(node.proto.int("end")?.unwrap_or(rank)).max(start);
    let extents: Vec<i64> = shape[start..end].iter().map(|&extent| extent as i64).collect();
    node.builder.constant(&HostTensor::new([extents.len()], &extents)?)
}

fn range(node: &mut Node) -> Result<TensorId> {
    let bounds = [node.value(0)?, node.value(1)?, node.value(2)?];
    let dtype = bounds[0].ty().dtype;
    if bounds.iter().any(|bound| bound.ty().elements() != 1 || bound.ty().dtype != dtype) {
        bail!("its start, limit and delta must be scalars of one type");
    }
    if cast(&bounds[2], DType::F32).values::<f32>() == [0.0] {
        bail!("its delta cannot be 0");
    }
    let budget = &mut node.context.evaluator;
    let mut checked = |count: usize| budget.spend((count as u64).saturating_mul(8)).map(|()| count);
    let values = if dtype.is_float() {
        let [start, limit, delta] = bounds.map(|bound| cast(&bound, DType::F32).values::<f32>()[0]);
        let count = checked((f64::from(limit - start) / f64::from(delta)).ceil() as usize)?;
        HostTensor::new([count], &Vec::from_iter((0..count).map(|at| start + at as f32 * delta)))?
    } else {
        let [start, limit, delta] =
            bounds.map(|bound| i128::from(cast(&bound, DType::I64).values::<i64>()[0]));
        let count = checked(((limit - start + delta - delta.signum()) / delta).max(0) as usize)?;
        HostTensor::new(
            [count],
            &Vec::from_iter((0..count).map(|at| (start + at as i128 * delta) as i64)),
        )?
    };
    node.builder.constant(&cast(&values, dtype))
}

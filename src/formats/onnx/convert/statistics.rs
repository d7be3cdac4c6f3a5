//! Reductions, softmaxes and normalisations.

use smallvec::smallvec;

use super::{Outputs, Rules};
use crate::Result;
use crate::formats::onnx::node::{Node, resolve_axes};
use crate::formats::onnx::types;
use crate::ir::TensorId;
use crate::ops::{ArgReduce, Binary, Norm, Reduction, Softmax, Unary};
use crate::tensor::{DType, Shape};

pub(super) fn register(rules: &mut Rules) {
    rules.one("ReduceSum", 2, |node| reduce(node, Reduction::Sum));
    rules.one("ReduceMean", 2, |node| reduce(node, Reduction::Mean));
    rules.one("ReduceProd", 2, |node| reduce(node, Reduction::Product));
    rules.one("ReduceMin", 2, |node| reduce(node, Reduction::Min));
    rules.one("ReduceMax", 2, |node| reduce(node, Reduction::Max));
    rules.one("ReduceL2", 2, euclidean_norm);
    rules.one("GlobalAveragePool", 1, |node| global_pool(node, Reduction::Mean));
    rules.one("GlobalMaxPool", 1, |node| global_pool(node, Reduction::Max));
    rules.one("ArgMin", 1, |node| arg_reduce(node, false));
    rules.one("ArgMax", 1, |node| arg_reduce(node, true));
    rules.one("Softmax", 1, |node| softmax(node, false));
    rules.one("LogSoftmax", 1, |node| softmax(node, true));
    rules.many("LayerNormalization", 3, layer_norm);
    rules.one("RMSNormalization", 2, rms_norm);
}

fn reduce(node: &mut Node, reduction: Reduction) -> Result<TensorId> {
    reduce_axes(node, reduction, node.input(0)?)
}

fn euclidean_norm(node: &mut Node) -> Result<TensorId> {
    let x = node.input(0)?;
    let wide = node.builder.cast(x, DType::F32)?;
    let squares = node.builder.mul(wide, wide)?;
    let total = reduce_axes(node, Reduction::Sum, squares)?;
    let root = node.builder.unary(Unary::Sqrt, total)?;
    node.builder.cast(root, node.dtype(x))
}

fn reduce_axes(node: &mut Node, reduction: Reduction, x: TensorId) -> Result<TensorId> {
    let axes = match node.ints("axes", 1)?.filter(|axes| !axes.is_empty()) {
        Some(axes) => resolve_axes(&axes, node.rank(x))?,
        None if node.proto.flag("noop_with_empty_axes", false)? => return Ok(x),
        None => (0..node.rank(x)).collect(),
    };
    node.builder.reduce(reduction, x, &axes, node.proto.flag("keepdims", true)?)
}

fn global_pool(node: &mut Node, reduction: Reduction) -> Result<TensorId> {
    let x = node.input(0)?;
    node.builder.reduce(reduction, x, &Shape::from_iter(2..node.rank(x)), true)
}

fn arg_reduce(node: &mut Node, largest: bool) -> Result<TensorId> {
    let x = node.input(0)?;
    let (keep_axis, last) =
        (node.proto.flag("keepdims", true)?, node.proto.flag("select_last_index", false)?);
    node.builder.op(ArgReduce { axis: node.axis(x, 0)?, keep_axis, largest, last }, &[x])
}

fn softmax(node: &mut Node, log: bool) -> Result<TensorId> {
    // Before opset 13 it spans the axis and all later ones.
    let (x, flattens) = (node.input(0)?, node.opset() < 13);
    let (axis, shape) = (node.axis(x, if flattens { 1 } else { -1 })?, node.shape(x));
    if !flattens || axis + 1 == shape.len() {
        return node.builder.op(Softmax { axis, log }, &[x]);
    }
    let rows = node
        .builder
        .reshape(x, &[shape[..axis].iter().product(), shape[axis..].iter().product()])?;
    let rows = node.builder.op(Softmax { axis: 1, log }, &[rows])?;
    node.builder.reshape(rows, &shape)
}

fn norm(node: &Node, centered: bool) -> Result<Norm> {
    Ok(Norm {
        axis: node.axis(node.input(0)?, -1)?,
        epsilon: node.proto.float("epsilon")?.unwrap_or(1e-5),
        centered,
    })
}

fn layer_norm(node: &mut Node) -> Result<Outputs> {
    let (x, norm @ Norm { axis, epsilon, .. }) = (node.input(0)?, norm(node, true)?);
    let operands: Outputs = [x, node.input(1)?].into_iter().chain(node.optional(2)).collect();
    let y = node.builder.op(norm, &operands)?;
    if node.proto.output.len() < 2 {
        return Ok(smallvec![y]);
    }
    let stash = types::dtype(node.proto.int("stash_type")?.unwrap_or(1))?;
    let [mean, variance] = moments(node, x, &Shape::from_iter(axis..node.rank(x)))?;
    let inverse = inverse_deviation(node, variance, epsilon)?;
    Ok(smallvec![y, node.builder.cast(mean, stash)?, node.builder.cast(inverse, stash)?])
}

/// The mean and the variance in `f32`, with `axes` kept.
pub(super) fn moments(node: &mut Node, x: TensorId, axes: &[usize]) -> Result<[TensorId; 2]> {
    let builder = &mut *node.builder;
    let x = builder.cast(x, DType::F32)?;
    let mean = builder.reduce(Reduction::Mean, x, axes, true)?;
    let centered = builder.sub(x, mean)?;
    let squares = builder.mul(centered, centered)?;
    Ok([mean, builder.reduce(Reduction::Mean, squares, axes, true)?])
}

pub(super) fn inverse_deviation(
    node: &mut Node,
    variance: TensorId,
    epsilon: f32,
) -> Result<TensorId> {
    let variance = node.with_scalar(Binary::Add, variance, epsilon)?;
    let deviation = node.builder.unary(Unary::Sqrt, variance)?;
    node.builder.unary(Unary::Reciprocal, deviation)
}

fn rms_norm(node: &mut Node) -> Result<TensorId> {
    let (x, scale, norm) = (node.input(0)?, node.input(1)?, norm(node, false)?);
    if node.dtype(x) == node.dtype(scale) {
        return node.builder.op(norm, &[x, scale]);
    }
    let normalised = node.builder.op(norm, &[x])?;
    let normalised = node.builder.cast(normalised, node.dtype(scale))?;
    node.builder.mul(normalised, scale)
}

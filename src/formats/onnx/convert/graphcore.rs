//! The `ai.graphcore` nodes that PopART and PopTorch write for inference.

use super::{Rules, norms, views};
use crate::formats::onnx::node::{Node, resolve_axes};
use crate::formats::onnx::{bail, types};
use crate::ir::TensorId;
use crate::ops::{AllReduce, Binary, GatherElements, Reduction, Slice, Unary};
use crate::target::{CommGroup, CommGroupType};
use crate::tensor::{DType, HostTensor, Shape, Span};
use crate::{Error, Result};

pub(super) fn register(rules: &mut Rules) {
    rules.same("Gelu", Unary::GeluTanh);
    rules.same("GeluErf", Unary::Gelu);
    rules.one("Swish", 1, |node| {
        let gate = node.builder.unary(Unary::Sigmoid, node.input(0)?)?;
        node.builder.mul(node.input(0)?, gate)
    });
    rules.many("GroupNormalization", 3, norms::group_norm);
    rules.one("Scale", 1, |node| scaled(node, node.input(0)?, "scale"));
    rules.one("ScaledAdd", 4, scaled_add);
    rules.one("Nop", 1, |node| node.input(0));
    rules.one("Detach", 1, |node| node.input(0));
    rules.one("Subsample", 1, subsample);
    rules.one("Reshape", 1, views::reshape);
    rules.one("DynamicSlice", 2, dynamic_slice);
    rules.one("IdentityLoss", 1, |node| reduce_loss(node, node.input(0)?));
    rules.one("L1", 1, |node| {
        let magnitudes = node.builder.unary(Unary::Abs, node.input(0)?)?;
        let loss = reduce_loss(node, magnitudes)?;
        scaled(node, loss, "lambda")
    });
    rules.one("Nll", 2, negative_log_likelihood);
    rules.one("ReplicatedAllReduce", 1, all_reduce);
}

fn scaled(node: &mut Node, x: TensorId, attribute: &str) -> Result<TensorId> {
    node.scaled(x, node.proto.float(attribute)?.unwrap_or(1.0))
}

fn scaled_add(node: &mut Node) -> Result<TensorId> {
    let mut term = |index: usize, attribute| {
        let x = node.input(index)?;
        let Some(scale) = node.optional(index + 2) else { return scaled(node, x, attribute) };
        let scale = node.builder.cast(scale, node.dtype(x))?;
        node.builder.mul(x, scale)
    };
    let (a, b) = (term(0, "scale0")?, term(1, "scale1")?);
    node.builder.add(a, b)
}

fn subsample(node: &mut Node) -> Result<TensorId> {
    let (x, strides) = (node.input(0)?, node.required_ints("strides", 1)?);
    let shape = node.shape(x);
    if strides.len() > shape.len() || strides.iter().any(|&stride| stride < 1) {
        bail!("its strides {strides:?} do not suit {}", node.builder.type_of(x));
    }
    let span = |(axis, &extent): (usize, &usize)| {
        let step = strides.get(axis).map_or(1, |&stride| stride.min(extent.max(1) as i64));
        Span { start: 0, len: extent.div_ceil(step as usize), step }
    };
    node.builder.op(Slice { spans: shape.iter().enumerate().map(span).collect() }, &[x])
}

fn dynamic_slice(node: &mut Node) -> Result<TensorId> {
    let (mut x, starts) = (node.input(0)?, node.input(1)?);
    let axes = resolve_axes(&node.required_ints("axes", 2)?, node.rank(x))?;
    let sizes = types::sizes("sizes", &node.required_ints("sizes", 2)?)?;
    if sizes.len() != axes.len() {
        bail!("its axes {axes:?} and sizes {sizes:?} must match");
    }
    let starts = node.builder.reshape(starts, &[axes.len()])?;
    let starts = node.builder.cast(starts, DType::I64)?;
    for (at, (&axis, &size)) in axes.iter().zip(&sizes).enumerate() {
        let (start, steps) = (node.builder.slice(starts, 0, at..at + 1)?, node.iota(&[size])?);
        let indices = node.builder.add(start, steps)?;
        x = node.builder.gather(x, indices, axis)?;
    }
    Ok(x)
}

fn loss_reduction(node: &Node) -> Result<Option<Reduction>> {
    Ok(match node.proto.string("reduction")?.unwrap_or("Mean") {
        "Sum" => Some(Reduction::Sum),
        "Mean" => Some(Reduction::Mean),
        "None" => None,
        other => bail!("its reduction must be Sum, Mean or None, not {other:?}"),
    })
}

fn reduce_all(node: &mut Node, reduction: Reduction, x: TensorId) -> Result<TensorId> {
    node.builder.reduce(reduction, x, &Shape::from_iter(0..node.rank(x)), false)
}

fn reduce_loss(node: &mut Node, losses: TensorId) -> Result<TensorId> {
    loss_reduction(node)?.map_or(Ok(losses), |reduction| reduce_all(node, reduction, losses))
}

fn negative_log_likelihood(node: &mut Node) -> Result<TensorId> {
    let (scores, labels) = (node.input(0)?, node.input(1)?);
    let labels = node.builder.cast(labels, DType::I64)?;
    let Some(ignored) = node.proto.int("ignoreIndex")? else {
        let losses = label_losses(node, scores, labels)?;
        return reduce_loss(node, losses);
    };
    let ignored = node.builder.constant(&HostTensor::scalar(ignored))?;
    let is_ignored = node.builder.binary(Binary::Equal, labels, ignored)?;
    let (first, zero) = (node.scalar_like(0.0, labels)?, node.scalar_like(0.0, scores)?);
    let labels = node.builder.select(is_ignored, first, labels)?;
    let losses = label_losses(node, scores, labels)?;
    let losses = node.builder.select(is_ignored, zero, losses)?;
    if loss_reduction(node)? != Some(Reduction::Mean) {
        return reduce_loss(node, losses);
    }
    let counted = node.builder.unary(Unary::Not, is_ignored)?;
    let counted = node.builder.cast(counted, DType::F32)?;
    let count = reduce_all(node, Reduction::Sum, counted)?;
    let count = node.with_scalar(Binary::Max, count, 1.0)?;
    let losses = node.builder.cast(losses, DType::F32)?;
    let total = reduce_all(node, Reduction::Sum, losses)?;
    let mean = node.builder.div(total, count)?;
    node.builder.cast(mean, node.dtype(scores))
}

fn label_losses(node: &mut Node, scores: TensorId, labels: TensorId) -> Result<TensorId> {
    let (shape, mut column) = (node.shape(labels), node.shape(scores));
    if column.pop().is_none() || column != shape {
        bail!("labels of {shape:?} do not suit {}", node.builder.type_of(scores));
    }
    column.push(1);
    let labels = node.builder.reshape(labels, &column)?;
    let chosen = node.builder.op(GatherElements { axis: shape.len() }, &[scores, labels])?;
    let mut chosen = node.builder.reshape(chosen, &shape)?;
    if !node.proto.flag("inputIsLogProbability", false)? {
        chosen = node.builder.unary(Unary::Log, chosen)?;
    }
    node.builder.unary(Unary::Neg, chosen)
}

fn all_reduce(node: &mut Node) -> Result<TensorId> {
    if node.proto.flag("__collectiveOperator", false)? {
        return Err(Error::Unsupported("its __collectiveOperator must be 0, a sum".into()));
    }
    let group = match node.proto.ints("__collectiveCommGroup")?.unwrap_or_default() {
        [] => CommGroup { kind: CommGroupType::All, size: 0 },
        &[kind @ 0..4, size @ 0..=0xffff_ffff] => {
            CommGroup { kind: CommGroupType::ALL[kind as usize], size: size as u32 }
        }
        other => bail!("its __collectiveCommGroup must be a type and a size, not {other:?}"),
    };
    node.builder.op(AllReduce { group }, &[node.input(0)?])
}

//! Nodes that only rearrange elements.

use smallvec::smallvec;

use super::{ANY, Outputs, Rules};
use crate::Result;
use crate::formats::onnx::node::{Node, resolve_axes, resolve_axis};
use crate::formats::onnx::{bail, types};
use crate::ir::TensorId;
use crate::ops::Slice;
use crate::tensor::{MAX_RANK, Shape, Span, broadcast_shapes};

pub(super) fn register(rules: &mut Rules) {
    rules.one("Reshape", 2, reshape);
    rules.one("Flatten", 1, flatten);
    rules.one("Squeeze", 2, squeeze);
    rules.one("Unsqueeze", 2, unsqueeze);
    rules.one("Transpose", 1, transpose);
    rules.one("Expand", 2, expand);
    rules.one("Slice", 5, slice);
    rules.many("Split", 2, split);
    rules.one("Concat", ANY, |node| {
        let parts = node.inputs()?;
        node.builder
            .concat(&parts, resolve_axis(node.proto.required("axis")?, node.rank(parts[0]))?)
    });
}

pub(super) fn reshape(node: &mut Node) -> Result<TensorId> {
    let (x, wanted) = (node.input(0)?, node.required_ints("shape", 1)?);
    let (ty, zero_copies) = (node.builder.type_of(x), !node.proto.flag("allowzero", false)?);
    let free = wanted.iter().position(|&extent| extent == -1);
    let extent = |(axis, &extent): (usize, &i64)| match extent {
        0 if zero_copies => ty.shape.get(axis).copied(),
        _ if free == Some(axis) => Some(1),
        _ => usize::try_from(extent).ok(),
    };
    let resolve = || {
        let mut shape: Shape = wanted.iter().enumerate().map(extent).collect::<Option<_>>()?;
        let known =
            shape.iter().try_fold(1usize, |product, &extent| product.checked_mul(extent))?;
        if let Some(axis) = free {
            shape[axis] = ty.elements().checked_div(known)?;
        }
        (known * free.map_or(1, |axis| shape[axis]) == ty.elements()).then_some(shape)
    };
    let Some(shape) = resolve() else { bail!("{ty} cannot be reshaped to {wanted:?}") };
    node.builder.reshape(x, &shape)
}

fn flatten(node: &mut Node) -> Result<TensorId> {
    let x = node.input(0)?;
    let (shape, axis) = (node.shape(x), node.proto.int("axis")?.unwrap_or(1));
    let axis =
        if axis == shape.len() as i64 { shape.len() } else { resolve_axis(axis, shape.len())? };
    node.builder.reshape(x, &[shape[..axis].iter().product(), shape[axis..].iter().product()])
}

fn squeeze(node: &mut Node) -> Result<TensorId> {
    let x = node.input(0)?;
    let shape = node.shape(x);
    let axes = match node.ints("axes", 1)? {
        Some(axes) => resolve_axes(&axes, shape.len())?,
        None => (0..shape.len()).filter(|&axis| shape[axis] == 1).collect(),
    };
    if let Some(axis) = axes.iter().find(|&&axis| shape[axis] != 1) {
        bail!("axis {axis} of {} is not of extent 1", node.builder.type_of(x));
    }
    let kept = (0..shape.len()).filter(|axis| !axes.contains(axis));
    node.builder.reshape(x, &kept.map(|axis| shape[axis]).collect::<Shape>())
}

fn unsqueeze(node: &mut Node) -> Result<TensorId> {
    let (x, axes) = (node.input(0)?, node.required_ints("axes", 1)?);
    if axes.len() > MAX_RANK {
        bail!("it adds {} axes, and the limit is {MAX_RANK}", axes.len());
    }
    let mut shape = node.shape(x);
    let mut axes = resolve_axes(&axes, shape.len() + axes.len())?;
    axes.sort_unstable();
    axes.iter().for_each(|&axis| shape.insert(axis, 1));
    node.builder.reshape(x, &shape)
}

fn transpose(node: &mut Node) -> Result<TensorId> {
    let x = node.input(0)?;
    let permutation = match node.proto.ints("perm")? {
        Some(axes) => resolve_axes(axes, node.rank(x))?,
        None => (0..node.rank(x)).rev().collect(),
    };
    node.builder.transpose(x, &permutation)
}

fn expand(node: &mut Node) -> Result<TensorId> {
    let (x, wanted) = (node.input(0)?, types::sizes("shape", &node.required_ints("shape", 1)?)?);
    let ty = node.builder.type_of(x);
    let Some(shape) = broadcast_shapes(&ty.shape, &wanted) else {
        bail!("{ty} cannot be expanded to {wanted:?}")
    };
    node.builder.broadcast(x, &shape)
}

fn slice(node: &mut Node) -> Result<TensorId> {
    let x = node.input(0)?;
    let (starts, ends) = (node.required_ints("starts", 1)?, node.required_ints("ends", 2)?);
    let axes = node.ints("axes", 3)?.unwrap_or_else(|| (0..starts.len() as i64).collect());
    let steps = node.ints("steps", 4)?.unwrap_or_else(|| smallvec![1; starts.len()]);
    if [&ends, &axes, &steps].iter().any(|list| list.len() != starts.len()) || steps.contains(&0) {
        bail!(
            "its starts {starts:?}, ends {ends:?}, axes {axes:?} and non-zero steps {steps:?} must match"
        );
    }
    let shape = node.shape(x);
    let mut slice = Slice { spans: shape.iter().map(|&extent| Span::from(0..extent)).collect() };
    for (at, axis) in resolve_axes(&axes, shape.len())?.into_iter().enumerate() {
        slice.spans[axis] = span(starts[at], ends[at], steps[at], shape[axis] as i64);
    }
    node.builder.op(slice, &[x])
}

/// The indices from `start` up to `end`, which count from the end if negative and are clamped.
fn span(start: i64, end: i64, step: i64, extent: i64) -> Span {
    let [start, end] = [start, end].map(|index| if index < 0 { index + extent } else { index });
    let (start, distance) = if step > 0 {
        (start.max(0), end.clamp(0, extent) - start.max(0))
    } else {
        let start = start.max(0).min(extent - 1);
        (start, start - end.clamp(-1, extent))
    };
    match (distance.max(0) as u64).div_ceil(step.unsigned_abs()) as usize {
        0 => Span::from(0..0),
        len => Span { start: start as usize, len, step: if len == 1 { 1 } else { step } },
    }
}

fn split(node: &mut Node) -> Result<Outputs> {
    let x = node.input(0)?;
    let (axis, parts) = (node.axis(x, 0)?, node.proto.output.len());
    let (extent, asked) = (node.shape(x)[axis], node.proto.count::<usize>("num_outputs")?);
    let sizes = match node.ints("split", 1)?.filter(|sizes| !sizes.is_empty()) {
        Some(sizes) => types::sizes("split", &sizes)?,
        None if parts == 0 || (node.opset() < 18 && extent % parts != 0) => {
            bail!("an axis of {extent} cannot be split into {parts} equal parts");
        }
        None => {
            let size = extent.div_ceil(parts);
            (0..parts).map(|part| extent.saturating_sub(part * size).min(size)).collect()
        }
    };
    if sizes.len() != parts || asked.is_some_and(|asked| asked != parts) {
        bail!("it has {parts} outputs for {} parts", asked.unwrap_or(sizes.len()));
    }
    Ok(node.builder.split(x, axis, &sizes)?.into())
}

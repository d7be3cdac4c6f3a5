//! Nodes whose result depends on each element's position.

use super::{Rules, pad};
use crate::Result;
use crate::formats::onnx::node::{Node, resolve_axis};
use crate::formats::onnx::{bail, types};
use crate::ir::TensorId;
use crate::ops::{Binary, Combine, CumSum, Operator, ScatterElements, ScatterNd};
use crate::tensor::{DType, HostTensor};

pub(super) fn register(rules: &mut Rules) {
    rules.one("Pad", 4, pad::convert);
    for name in ["Scatter", "ScatterElements"] {
        rules.one(name, 3, |node| {
            let axis = node.axis(node.input(0)?, 0)?;
            scatter(node, |combine| ScatterElements { axis, combine })
        });
    }
    rules.one("ScatterND", 3, |node| scatter(node, |combine| ScatterNd { combine }));
    rules.one("CumSum", 2, cumulative_sum);
    rules.one("Trilu", 2, triangle);
    rules.one("Tile", 2, tile);
    rules.one("DepthToSpace", 1, depth_to_space);
    rules.one("SpaceToDepth", 1, space_to_depth);
}

fn scatter<S: Operator>(node: &mut Node, make: impl Fn(Combine) -> S) -> Result<TensorId> {
    let combine = match node.proto.string("reduction")?.unwrap_or("none") {
        "none" => Combine::Replace,
        "add" => Combine::Add,
        "mul" => Combine::Mul,
        "min" => Combine::Min,
        "max" => Combine::Max,
        "mean" => return scatter_mean(node, || make(Combine::Add)),
        other => bail!("its reduction cannot be {other:?}"),
    };
    node.builder.op(make(combine), &node.inputs()?)
}

/// The mean of each element and its updates. Integers round down.
fn scatter_mean<S: Operator>(node: &mut Node, add: impl Fn() -> S) -> Result<TensorId> {
    let (table, indices, updates) = (node.input(0)?, node.input(1)?, node.input(2)?);
    let (dtype, shapes) = (node.dtype(table), [node.shape(table), node.shape(updates)]);
    let (wide, builder) =
        (if dtype.is_float() { DType::F32 } else { DType::I64 }, &mut *node.builder);
    let values = [builder.cast(table, wide)?, indices, builder.cast(updates, wide)?];
    let one = builder.scalar(1.0, wide)?;
    let ones = [builder.broadcast(one, &shapes[0])?, indices, builder.broadcast(one, &shapes[1])?];
    let (mut sums, counts) = (builder.op(add(), &values)?, builder.op(add(), &ones)?);
    if !dtype.is_float() {
        let rest = builder.binary(Binary::Mod, sums, counts)?;
        sums = builder.sub(sums, rest)?;
    }
    let means = builder.div(sums, counts)?;
    builder.cast(means, dtype)
}

fn cumulative_sum(node: &mut Node) -> Result<TensorId> {
    let x = node.input(0)?;
    let [axis] = node.required_ints("axis", 1)?[..] else { bail!("it takes exactly one axis") };
    let sum = CumSum {
        axis: resolve_axis(axis, node.rank(x))?,
        exclusive: node.proto.flag("exclusive", false)?,
        reverse: node.proto.flag("reverse", false)?,
    };
    node.builder.op(sum, &[x])
}

fn triangle(node: &mut Node) -> Result<TensorId> {
    let x = node.input(0)?;
    let [.., rows, columns] = node.shape(x)[..] else {
        bail!("it takes matrices, not {}", node.builder.type_of(x))
    };
    let (mut diagonal, column) = (node.iota(&[rows, 1])?, node.iota(&[columns])?);
    if let Some(offset) = node.optional(1) {
        // Clamping keeps the sum from wrapping.
        let mut offset = node.builder.reshape(offset, &[])?;
        for (function, bound) in [(Binary::Min, columns as i64), (Binary::Max, -(rows as i64))] {
            let bound = node.builder.constant(&HostTensor::scalar(bound))?;
            offset = node.builder.binary(function, offset, bound)?;
        }
        diagonal = node.builder.add(diagonal, offset)?;
    }
    let is_upper = node.proto.flag("upper", true)?;
    let side = if is_upper { Binary::GreaterOrEqual } else { Binary::LessOrEqual };
    let (kept, zero) = (node.builder.binary(side, column, diagonal)?, node.scalar_like(0.0, x)?);
    node.builder.select(kept, x, zero)
}

fn tile(node: &mut Node) -> Result<TensorId> {
    let mut x = node.input(0)?;
    let repeats = types::sizes("repeats", &node.required_ints("repeats", 1)?)?;
    if repeats.len() != node.rank(x) {
        bail!("it needs {} repeats, not {}", node.rank(x), repeats.len());
    }
    for (axis, &times) in repeats.iter().enumerate().filter(|(_, times)| **times != 1) {
        let mut shape = node.shape(x);
        let (outer, inner) = shape.split_at(axis);
        let (outer, inner) = (outer.iter().product(), inner.iter().product());
        x = node.builder.reshape(x, &[outer, 1, inner])?;
        x = node.builder.broadcast(x, &[outer, times, inner])?;
        shape[axis] = shape[axis].saturating_mul(times);
        x = node.builder.reshape(x, &shape)?;
    }
    Ok(x)
}

/// The input's shape, the block's side, and whether a block's elements are neighbouring channels.
fn blocks(node: &Node) -> Result<([usize; 4], usize, bool)> {
    let ty = node.builder.type_of(node.input(0)?);
    let Ok(shape) = ty.shape[..].try_into() else { bail!("it takes 4 axes, not {ty}") };
    let Some(side @ 1..) = node.proto.count::<u16>("blocksize")? else {
        bail!("it needs a blocksize of at least 1")
    };
    match node.proto.string("mode")?.unwrap_or("DCR") {
        mode @ ("DCR" | "CRD") => Ok((shape, side.into(), mode == "CRD")),
        other => bail!("its mode cannot be {other:?}"),
    }
}

fn shuffle(
    node: &mut Node,
    split: [usize; 6],
    order: [usize; 6],
    joined: [usize; 4],
) -> Result<TensorId> {
    let x = node.builder.reshape(node.input(0)?, &split)?;
    let x = node.builder.transpose(x, &order)?;
    node.builder.reshape(x, &joined)
}

fn depth_to_space(node: &mut Node) -> Result<TensorId> {
    let ([batch, channels, height, width], side, channels_first) = blocks(node)?;
    let depth = channels / (side * side);
    let (split, order) = if channels_first {
        ([batch, depth, side, side, height, width], [0, 1, 4, 2, 5, 3])
    } else {
        ([batch, side, side, depth, height, width], [0, 3, 4, 1, 5, 2])
    };
    shuffle(node, split, order, [batch, depth, height * side, width * side])
}

fn space_to_depth(node: &mut Node) -> Result<TensorId> {
    let ([batch, channels, height, width], side, channels_first) = blocks(node)?;
    let (rows, columns, depth) =
        (height / side, width / side, channels.saturating_mul(side * side));
    let order = if channels_first { [0, 1, 3, 5, 2, 4] } else { [0, 3, 5, 1, 2, 4] };
    shuffle(
        node,
        [batch, channels, rows, side, columns, side],
        order,
        [batch, depth, rows, columns],
    )
}

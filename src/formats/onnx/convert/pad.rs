//! Padding and cropping.

use crate::Result;
use crate::formats::onnx::bail;
use crate::formats::onnx::node::{Node, resolve_axes};
use crate::ir::TensorId;

/// The element that stands at a position, which may lie outside an axis of the given extent.
type Source = fn(i64, i64) -> i64;

pub(super) fn convert(node: &mut Node) -> Result<TensorId> {
    let (mut x, pads) = (node.input(0)?, node.required_ints("pads", 1)?);
    let shape = node.shape(x);
    let axes = match node.ints("axes", 3)? {
        Some(axes) => resolve_axes(&axes, shape.len())?,
        None => (0..shape.len()).collect(),
    };
    if pads.len() != 2 * axes.len() {
        bail!("it needs {} pads, not {}", 2 * axes.len(), pads.len());
    }
    let mut added = vec![(0, 0); shape.len()];
    for (at, &axis) in axes.iter().enumerate() {
        let sides = [pads[at], pads[at + axes.len()]];
        let [front, back] = sides.map(|pad| pad.min(0).unsigned_abs() as usize);
        let [before, after] = sides.map(|pad| pad.max(0) as usize);
        let extent = shape[axis];
        if front.saturating_add(back) > extent.saturating_add(before + after) {
            bail!("its pads {sides:?} crop more than an axis of {extent}");
        }
        if front + back > 0 {
            x = node.builder.slice(x, axis, front.min(extent)..extent.saturating_sub(back))?;
        }
        // A crop that passes the far end takes from the padding there.
        added[axis] = (before - back.saturating_sub(extent), after - front.saturating_sub(extent));
    }
    let source: Source = match node.proto.string("mode")?.unwrap_or("constant") {
        "constant" => return constant(node, x, &added),
        "edge" => |at, extent| at.clamp(0, extent - 1),
        "wrap" => i64::rem_euclid,
        "reflect" => |at, extent| {
            let last = extent - 1;
            last - (at.rem_euclid((2 * last).max(1)) - last).abs()
        },
        other => bail!("its mode cannot be {other:?}"),
    };
    for (axis, (before, after)) in added.into_iter().enumerate().filter(|pads| pads.1 != (0, 0)) {
        let extent = node.shape(x)[axis];
        if extent == 0 {
            bail!("axis {axis} has no elements to repeat");
        }
        let padded = extent.saturating_add(before + after);
        let indices =
            node.table(&[padded], |at| source(at as i64 - before as i64, extent as i64))?;
        x = node.builder.gather(x, indices, axis)?;
    }
    Ok(x)
}

fn constant(node: &mut Node, x: TensorId, pads: &[(usize, usize)]) -> Result<TensorId> {
    let filler = match node.optional(2) {
        Some(value) => node.builder.reshape(value, &[])?,
        None => node.scalar_like(node.proto.float("value")?.unwrap_or(0.0), x)?,
    };
    node.builder.pad_with(x, pads, filler)
}

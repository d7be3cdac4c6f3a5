//! Resampling, one axis at a time, by tables of indices and weights that are computed here.

use super::Rules;
use crate::Result;
use crate::formats::onnx::node::{Node, resolve_axes};
use crate::formats::onnx::{bail, types};
use crate::ir::TensorId;
use crate::ops::{Reduction, Unary, cast};
use crate::tensor::{DType, MAX_RANK, Shape};

pub(super) fn register(rules: &mut Rules) {
    rules.one("Resize", 4, |node| resize(node, node.opset() < 11));
    rules.one("Upsample", 2, |node| resize(node, true));
}

/// What happens to one axis.
struct Stretch {
    axis: usize,
    from: usize,
    to: usize,
    scale: f64,
    /// The part of the input that `tf_crop_and_resize` takes, as fractions.
    region: [f64; 2],
}

/// Where an element of the output lies in the input.
type Transform = fn(&Stretch, f64) -> f64;

fn transform(name: &str) -> Result<Transform> {
    Ok(match name {
        "asymmetric" => |s, x| x / s.scale,
        "half_pixel" => |s, x| (x + 0.5) / s.scale - 0.5,
        "pytorch_half_pixel" => |s, x| if s.to > 1 { (x + 0.5) / s.scale - 0.5 } else { 0.0 },
        "tf_half_pixel_for_nn" => |s, x| (x + 0.5) / s.scale,
        "half_pixel_symmetric" => {
            |s, x| (s.from as f64 - s.to as f64 / s.scale) / 2.0 + (x + 0.5) / s.scale - 0.5
        }
        "align_corners" => |s, x| x * (s.from - 1) as f64 / (s.to - 1).max(1) as f64,
        "tf_crop_and_resize" => |s, x| {
            let ([start, end], last) = (s.region, (s.from - 1) as f64);
            let (x, steps) = if s.to > 1 { (x, (s.to - 1) as f64) } else { (1.0, 2.0) };
            start * last + x * (end - start) * last / steps
        },
        other => bail!("its coordinate_transformation_mode cannot be {other:?}"),
    })
}

#[derive(Clone, Copy)]
enum Filter {
    Linear,
    Cubic { a: f64 },
}

impl Filter {
    fn radius(self) -> f64 {
        if matches!(self, Self::Linear) { 1.0 } else { 2.0 }
    }

    fn weight(self, distance: f64) -> f64 {
        match (self, distance.abs()) {
            (_, x) if x >= self.radius() => 0.0,
            (Self::Linear, x) => 1.0 - x,
            (Self::Cubic { a }, x) if x <= 1.0 => ((a + 2.0) * x - (a + 3.0)) * x * x + 1.0,
            (Self::Cubic { a }, x) => a * (((x - 5.0) * x + 8.0) * x - 4.0),
        }
    }
}

/// The old form has only scales, and counts coordinates from the corner.
fn resize(node: &mut Node, is_old: bool) -> Result<TensorId> {
    let (input, proto) = (node.input(0)?, node.proto);
    let default = if is_old { "asymmetric" } else { "half_pixel" };
    let coordinates = proto.string("coordinate_transformation_mode")?.unwrap_or(default);
    let (transform, crops) = (transform(coordinates)?, coordinates == "tf_crop_and_resize");
    let filter = match proto.string("mode")?.unwrap_or("nearest") {
        "nearest" => None,
        "linear" | "bilinear" => Some(Filter::Linear),
        "cubic" => Some(Filter::Cubic { a: proto.float("cubic_coeff_a")?.unwrap_or(-0.75).into() }),
        other => bail!("its mode cannot be {other:?}"),
    };
    let dtype = node.dtype(input);
    let rounds = filter.is_some() && !dtype.is_float();
    let mut x = if rounds { node.builder.cast(input, DType::F32)? } else { input };
    let mut stretches = stretches(node, is_old, crops)?;
    stretches.retain(|s| s.from != s.to || s.scale != 1.0 || s.region != [0.0, 1.0]);
    // Shrinking first keeps the intermediates small.
    stretches.sort_by(|a, b| a.scale.total_cmp(&b.scale));
    for stretch in &stretches {
        let source = |at: usize| transform(stretch, at as f64);
        x = match filter {
            _ if stretch.to == 0 => node.builder.slice(x, stretch.axis, 0..0)?,
            _ if stretch.from == 0 => bail!("axis {} has no elements to resize", stretch.axis),
            Some(filter) => interpolate(node, x, stretch, source, filter)?,
            None => nearest(node, x, stretch, source, is_old)?,
        };
    }
    for stretch in stretches.iter().filter(|stretch| crops && stretch.to > 0) {
        let image = 0.0..=(stretch.from - 1) as f64;
        let inside = node.table(&lined_up(node, x, stretch.axis, &[stretch.to]), |at| {
            u8::from(image.contains(&transform(stretch, at as f64)))
        })?;
        let inside = node.builder.cast(inside, DType::Bool)?;
        let outside = node.scalar_like(proto.float("extrapolation_value")?.unwrap_or(0.0), x)?;
        x = node.builder.select(inside, x, outside)?;
    }
    if rounds {
        x = node.builder.unary(Unary::Round, x)?;
    }
    node.builder.cast(x, dtype)
}

/// Input `index`, which is empty if it is omitted.
fn floats(node: &mut Node, index: usize) -> Result<Vec<f32>> {
    let Some(list) = node.optional(index) else { return Ok(Vec::new()) };
    if node.builder.type_of(list).elements() > 2 * MAX_RANK {
        bail!("its input {index} cannot be {}", node.builder.type_of(list));
    }
    Ok(cast(&node.value(index)?, DType::F32).values().to_vec())
}

fn stretches(node: &mut Node, is_old: bool, crops: bool) -> Result<Vec<Stretch>> {
    let shape = node.shape(node.input(0)?);
    let axes = match node.proto.ints("axes")? {
        Some(axes) => resolve_axes(axes, shape.len())?,
        None => (0..shape.len()).collect(),
    };
    let scales = match node.proto.floats("scales")? {
        Some(scales) => scales.to_vec(),
        None => floats(node, if is_old { 1 } else { 2 })?,
    };
    let sizes = types::sizes("sizes", &node.ints("sizes", 3)?.unwrap_or_default())?;
    if ![(axes.len(), 0), (0, axes.len())].contains(&(scales.len(), sizes.len())) {
        bail!("it needs either scales or sizes, one for each of {} axes", axes.len());
    }
    if !scales.iter().all(|&scale| scale > 0.0 && scale.is_finite()) {
        bail!("its scales must be positive and finite, not {scales:?}");
    }
    let roi = if crops { floats(node, 1)? } else { Vec::new() };
    if crops && (roi.len() != 2 * axes.len() || !roi.iter().all(|bound| bound.is_finite())) {
        bail!("its roi must be {} finite numbers, not {roi:?}", 2 * axes.len());
    }
    let ratios = axes.iter().zip(&sizes).map(|(&axis, &to)| to as f64 / shape[axis].max(1) as f64);
    let common = match node.proto.string("keep_aspect_ratio_policy")?.unwrap_or("stretch") {
        "stretch" => None,
        "not_larger" => ratios.reduce(f64::min),
        "not_smaller" => ratios.reduce(f64::max),
        other => bail!("its keep_aspect_ratio_policy cannot be {other:?}"),
    };
    let stretch = |(at, &axis): (usize, &usize)| {
        let from = shape[axis];
        let (to, scale) = match (scales.get(at), common) {
            (Some(&1.0), _) => (from, 1.0),
            (Some(&scale), _) => ((from as f32 * scale) as usize, scale.into()),
            (None, Some(scale)) => ((from as f64 * scale).round() as usize, scale),
            (None, None) => (sizes[at], sizes[at] as f64 / from.max(1) as f64),
        };
        let region = if crops { [roi[at], roi[at + axes.len()]] } else { [0.0, 1.0] };
        Stretch { axis, from, to, scale, region: region.map(f64::from) }
    };
    Ok(axes.iter().enumerate().map(stretch).collect())
}

/// `extents`, followed by a 1 for each axis of `x` after `axis`.
fn lined_up(node: &Node, x: TensorId, axis: usize, extents: &[usize]) -> Shape {
    extents.iter().copied().chain((axis + 1..node.rank(x)).map(|_| 1)).collect()
}

fn nearest(
    node: &mut Node,
    x: TensorId,
    stretch: &Stretch,
    source: impl Fn(usize) -> f64,
    is_old: bool,
) -> Result<TensorId> {
    let default = match is_old {
        true if stretch.scale < 1.0 => "ceil",
        true => "floor",
        false => "round_prefer_floor",
    };
    let round: fn(f64) -> f64 = match node.proto.string("nearest_mode")?.unwrap_or(default) {
        "round_prefer_floor" => |x| (x - 0.5).ceil(),
        "round_prefer_ceil" => |x| (x + 0.5).floor(),
        "floor" => f64::floor,
        "ceil" => f64::ceil,
        other => bail!("its nearest_mode cannot be {other:?}"),
    };
    let last = stretch.from as i64 - 1;
    let indices = node.table(&[stretch.to], |at| (round(source(at)) as i64).clamp(0, last))?;
    node.builder.gather(x, indices, stretch.axis)
}

fn interpolate(
    node: &mut Node,
    x: TensorId,
    &Stretch { axis, from, to, scale, .. }: &Stretch,
    source: impl Fn(usize) -> f64,
    filter: Filter,
) -> Result<TensorId> {
    let squeeze = if node.proto.flag("antialias", false)? { scale.min(1.0) } else { 1.0 };
    let excludes_outside = node.proto.flag("exclude_outside", false)?;
    let reach = (filter.radius() / squeeze).ceil();
    let (taps, last) = ((2.0 * reach) as usize, (from - 1) as f64);
    // The totals take as long to work out as one of the tables.
    node.context.evaluator.spend((taps as u64).saturating_mul(to as u64).saturating_mul(8))?;
    let pixel = |tap: usize, at: usize| source(at).floor() - reach + 1.0 + tap as f64;
    let weight = |tap: usize, at: usize| match pixel(tap, at) {
        pixel if excludes_outside && !(0.0..=last).contains(&pixel) => 0.0,
        pixel => filter.weight((pixel - source(at)) * squeeze),
    };
    let totals: Vec<f64> = (0..to).map(|at| (0..taps).map(|tap| weight(tap, at)).sum()).collect();
    let indices = node.table(&[taps, to], |at| pixel(at / to, at % to).clamp(0.0, last) as i64)?;
    let weights =
        node.table(&lined_up(node, x, axis, &[taps, to]), |at| match totals[at % to] {
            0.0 => 0.0,
            total => (weight(at / to, at % to) / total) as f32,
        })?;
    let weights = node.builder.cast(weights, node.dtype(x))?;
    let neighbours = node.builder.gather(x, indices, axis)?;
    let terms = node.builder.mul(neighbours, weights)?;
    node.builder.reduce(Reduction::Sum, terms, &[axis], false)
}

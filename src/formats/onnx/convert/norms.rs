//! Normalisations of images `[n, channels, ..]`.

use smallvec::smallvec;

use super::statistics::{inverse_deviation, moments};
use super::{Outputs, Rules};
use crate::Result;
use crate::formats::onnx::bail;
use crate::formats::onnx::node::Node;
use crate::ir::TensorId;
use crate::ops::{Binary, Norm, Pool, Pooling, Window};
use crate::tensor::{DType, Shape};

pub(super) fn register(rules: &mut Rules) {
    rules.many("BatchNormalization", 5, batch_norm);
    rules.many("GroupNormalization", 3, group_norm);
    rules.many("InstanceNormalization", 3, |node| norm_groups(node, images(node)?[1] as i64));
    rules.one("LRN", 1, local_response_norm);
}

/// The first input's batch, channels and pixels.
fn images(node: &Node) -> Result<[usize; 3]> {
    let ty = node.builder.type_of(node.input(0)?);
    match &ty.shape[..] {
        [batch, channels, image @ ..] if ty.dtype.is_float() => {
            Ok([*batch, *channels, image.iter().product()])
        }
        _ => bail!("it takes floats with a batch and channels, not {ty}"),
    }
}

fn epsilon(node: &Node) -> Result<f32> {
    Ok(node.proto.float("epsilon")?.unwrap_or(1e-5))
}

/// Input `index` in `f32`, lined up with the channels of the first.
fn per_channel(node: &mut Node, index: usize) -> Result<TensorId> {
    let (x, parameter) = (node.input(0)?, node.input(index)?);
    let (whole, mut shape) = (node.shape(x), node.shape(parameter));
    if shape.is_empty() || !whole.get(1..).unwrap_or(&[1]).starts_with(&shape) {
        bail!("its input {index} of {shape:?} does not suit the channels of {whole:?}");
    }
    shape.resize(whole.len().max(2) - 1, 1);
    let parameter = node.builder.reshape(parameter, &shape)?;
    node.builder.cast(parameter, DType::F32)
}

fn batch_norm(node: &mut Node) -> Result<Outputs> {
    let x = node.input(0)?;
    let (scale, bias) = (per_channel(node, 1)?, per_channel(node, 2)?);
    let mut statistics = [per_channel(node, 3)?, per_channel(node, 4)?];
    let mut outputs = Outputs::new();
    if node.proto.flag("training_mode", false)? {
        let axes: Shape = (0..node.rank(x)).filter(|&axis| axis != 1).collect();
        let running = std::mem::replace(&mut statistics, moments(node, x, &axes)?);
        let momentum = node.proto.float("momentum")?.unwrap_or(0.9);
        for (at, (old, new)) in running.into_iter().zip(statistics).enumerate() {
            let (old, new) = (node.scaled(old, momentum)?, node.scaled(new, 1.0 - momentum)?);
            let (blend, given) = (node.builder.add(old, new)?, node.input(3 + at)?);
            let blend = node.builder.reshape(blend, &node.shape(given))?;
            outputs.push(node.builder.cast(blend, node.dtype(given))?);
        }
    }
    // Folding the four parameters into two leaves two passes over the images.
    let [mean, variance] = statistics;
    let inverse = inverse_deviation(node, variance, epsilon(node)?)?;
    let (dtype, builder) = (node.dtype(x), &mut *node.builder);
    let factor = builder.mul(scale, inverse)?;
    let center = builder.mul(mean, factor)?;
    let shift = builder.sub(bias, center)?;
    let (factor, shift) = (builder.cast(factor, dtype)?, builder.cast(shift, dtype)?);
    let scaled = builder.mul(x, factor)?;
    outputs.insert(0, builder.add(scaled, shift)?);
    Ok(outputs)
}

/// Graphcore's form also gives each group's mean and inverse standard deviation.
pub(super) fn group_norm(node: &mut Node) -> Result<Outputs> {
    norm_groups(node, node.proto.required("num_groups")?)
}

fn norm_groups(node: &mut Node, groups: i64) -> Result<Outputs> {
    let (x, [batch, channels, pixels]) = (node.input(0)?, images(node)?);
    if !(1..=channels as i64).contains(&groups) || channels as i64 % groups != 0 {
        bail!("{channels} channels cannot form {groups} groups");
    }
    let (groups, epsilon) = (groups as usize, epsilon(node)?);
    let grouped = node.builder.reshape(x, &[batch, groups, channels / groups, pixels])?;
    let mut operands = vec![grouped];
    for parameter in [node.input(1)?, node.input(2)?] {
        // Before opset 21 a group's channels share their scale and bias.
        let width = if node.shape(parameter)[..] == [groups] { 1 } else { channels / groups };
        operands.push(node.builder.reshape(parameter, &[groups, width, 1])?);
    }
    let y = node.builder.op(Norm { axis: 2, epsilon, centered: true }, &operands)?;
    let mut outputs: Outputs = smallvec![node.builder.reshape(y, &node.shape(x))?];
    if node.proto.output.len() > 1 {
        let [mean, variance] = moments(node, grouped, &[2, 3])?;
        for statistic in [mean, inverse_deviation(node, variance, epsilon)?] {
            let flat = node.builder.reshape(statistic, &[batch * groups])?;
            outputs.push(node.builder.cast(flat, node.dtype(x))?);
        }
    }
    Ok(outputs)
}

fn local_response_norm(node: &mut Node) -> Result<TensorId> {
    let (x, [batch, channels, pixels]) = (node.input(0)?, images(node)?);
    let Some(size @ 1..) = node.proto.count::<usize>("size")? else {
        bail!("it needs a size of at least 1")
    };
    // Squares overflow a half.
    let wide = node.builder.cast(x, DType::F32)?;
    let squares = node.builder.mul(wide, wide)?;
    let squares = node.builder.reshape(squares, &[batch, 1, channels, pixels])?;
    let mut window = Window::unit(2);
    (window.pads_before[0], window.pads_after[0]) = ((size - 1) / 2, size / 2);
    let pool =
        Pool { pooling: Pooling::PaddedMean, kernel: smallvec![size, 1], window, ceil: false };
    let means = node.builder.op(pool, &[squares])?;
    let mut divisor = node.builder.reshape(means, &node.shape(x))?;
    for (function, name, default) in
        [(Binary::Mul, "alpha", 1e-4), (Binary::Add, "bias", 1.0), (Binary::Pow, "beta", 0.75)]
    {
        let value = node.proto.float(name)?.unwrap_or(default);
        divisor = node.with_scalar(function, divisor, value)?;
    }
    let y = node.builder.div(wide, divisor)?;
    node.builder.cast(y, node.dtype(x))
}

//! Convolutions and pools.

use smallvec::smallvec;

use super::{Outputs, Rules};
use crate::formats::onnx::node::Node;
use crate::formats::onnx::{bail, types};
use crate::ir::TensorId;
use crate::ops::{Binary, ConvTranspose, Pool, Pooling, Window};
use crate::tensor::{HostTensor, Shape};
use crate::{Error, Result};

pub(super) fn register(rules: &mut Rules) {
    rules.one("Conv", 3, conv);
    rules.one("ConvTranspose", 3, conv_transpose);
    rules.many("MaxPool", 1, max_pool);
    rules.one("AveragePool", 1, average_pool);
}

#[derive(Clone, Copy, PartialEq)]
enum AutoPad {
    NotSet,
    Valid,
    SameUpper,
    SameLower,
}

/// A node's window, before any automatic padding.
struct Geometry {
    image: Shape,
    kernel: Shape,
    window: Window,
    auto_pad: AutoPad,
}

fn list(node: &Node, name: &str) -> Result<Option<Shape>> {
    let values = node.proto.ints(name)?.filter(|values| !values.is_empty());
    values.map(|values| types::sizes(name, values)).transpose()
}

impl Geometry {
    fn of(node: &Node) -> Result<Self> {
        let spatial = |tensor| node.shape(tensor).into_iter().skip(2).collect::<Shape>();
        let image = spatial(node.input(0)?);
        let kernel = match (node.optional(1).map(spatial), list(node, "kernel_shape")?) {
            (Some(own), Some(stated)) if own != stated => {
                bail!("its kernel_shape is {stated:?}, but its weights' is {own:?}")
            }
            (own, stated) => own.or(stated).unwrap_or_default(),
        };
        if image.is_empty() || kernel.len() != image.len() {
            bail!("a kernel of {kernel:?} does not suit {}", node.builder.type_of(node.input(0)?));
        }
        let auto_pad = match node.proto.string("auto_pad")? {
            None | Some("NOTSET" | "") => AutoPad::NotSet,
            Some("VALID") => AutoPad::Valid,
            Some("SAME_UPPER") => AutoPad::SameUpper,
            Some("SAME_LOWER") => AutoPad::SameLower,
            Some(other) => bail!("its auto_pad cannot be {other:?}"),
        };
        let mut window = Window::unit(image.len());
        window.strides = list(node, "strides")?.unwrap_or(window.strides);
        window.dilations = list(node, "dilations")?.unwrap_or(window.dilations);
        if let Some(pads) = list(node, "pads")?.filter(|_| auto_pad == AutoPad::NotSet) {
            let (before, after) = pads.split_at(pads.len() / 2);
            (window.pads_before, window.pads_after) = (before.into(), after.into());
        }
        window.check(&kernel).map_err(Error::Model)?;
        Ok(Self { image, kernel, window, auto_pad })
    }

    fn is_same(&self) -> bool {
        matches!(self.auto_pad, AutoPad::SameUpper | AutoPad::SameLower)
    }

    fn share_padding(&mut self, axis: usize, total: usize) {
        let before =
            if self.auto_pad == AutoPad::SameUpper { total / 2 } else { total.div_ceil(2) };
        (self.window.pads_before[axis], self.window.pads_after[axis]) = (before, total - before);
    }

    /// The extent that the window covers along `axis` when it takes so many `positions`.
    fn covered(&self, axis: usize, positions: usize) -> usize {
        positions.saturating_sub(1) * self.window.strides[axis]
            + self.window.reach(&self.kernel, axis)
    }

    /// With the automatic padding of a convolution or a pool.
    fn padded(mut self) -> Self {
        if self.is_same() {
            for (axis, extent) in self.image.clone().into_iter().enumerate() {
                let covered = self.covered(axis, extent.div_ceil(self.window.strides[axis]));
                self.share_padding(axis, covered.saturating_sub(extent));
            }
        }
        self
    }
}

fn add_bias(node: &mut Node, images: TensorId) -> Result<TensorId> {
    let Some(bias) = node.optional(2) else { return Ok(images) };
    let mut shape: Shape = smallvec![1; node.rank(images) - 1];
    shape[0] = node.shape(images)[1];
    let bias = node.builder.reshape(bias, &shape)?;
    node.builder.add(images, bias)
}

fn conv(node: &mut Node) -> Result<TensorId> {
    let (x, kernels, groups) =
        (node.input(0)?, node.input(1)?, node.proto.count("group")?.unwrap_or(1));
    let window = Geometry::of(node)?.padded().window;
    let images = node.builder.conv(x, kernels, groups, window)?;
    add_bias(node, images)
}

fn conv_transpose(node: &mut Node) -> Result<TensorId> {
    let (operands, groups) =
        ([node.input(0)?, node.input(1)?], node.proto.count("group")?.unwrap_or(1));
    let mut geometry = Geometry::of(node)?;
    let rank = geometry.image.len();
    let mut output_padding = list(node, "output_padding")?.unwrap_or_else(|| smallvec![0; rank]);
    let same = || {
        geometry
            .image
            .iter()
            .zip(&geometry.window.strides)
            .map(|(extent, stride)| extent * stride)
            .collect()
    };
    if let Some(wanted) = list(node, "output_shape")?.or_else(|| geometry.is_same().then(same)) {
        // Some exporters put the batch and the channels in `output_shape` too.
        if ![rank, rank + 2].contains(&wanted.len()) || output_padding.len() != rank {
            bail!("its output_shape and output_padding must have {rank} axes");
        }
        for (axis, &wanted) in wanted[wanted.len() - rank..].iter().enumerate() {
            let full = geometry.covered(axis, geometry.image[axis]) + output_padding[axis];
            geometry.share_padding(axis, full.saturating_sub(wanted));
            output_padding[axis] += wanted.saturating_sub(full);
        }
    }
    let images = node
        .builder
        .op(ConvTranspose { groups, window: geometry.window, output_padding }, &operands)?;
    add_bias(node, images)
}

fn pool(node: &mut Node, pooling: Pooling) -> Result<TensorId> {
    let Geometry { kernel, window, auto_pad, .. } = Geometry::of(node)?.padded();
    let ceil = auto_pad == AutoPad::NotSet && node.proto.flag("ceil_mode", false)?;
    node.builder.op(Pool { pooling, kernel, window, ceil }, &[node.input(0)?])
}

fn average_pool(node: &mut Node) -> Result<TensorId> {
    if !node.proto.flag("count_include_pad", false)? {
        return pool(node, Pooling::Mean);
    }
    let (means, geometry) = (pool(node, Pooling::PaddedMean)?, Geometry::of(node)?.padded());
    let (window, positions) = (&geometry.window, &node.shape(means)[2..]);
    let overhangs = (0..positions.len()).any(|axis| {
        let padded = window.pads_before[axis] + geometry.image[axis] + window.pads_after[axis];
        geometry.covered(axis, positions[axis]) > padded
    });
    // ONNX's reference counts an overhang as padding, and onnxruntime does not. PyTorch settles it
    // for the pools that it exports, but it has no dilated ones.
    if overhangs && window.dilations.iter().any(|&dilation| dilation > 1) {
        return Err(Error::Unsupported(
            "runtimes disagree on count_include_pad where a dilated ceil_mode window overhangs the padding; add to its pads instead".into(),
        ));
    }
    Ok(means)
}

fn max_pool(node: &mut Node) -> Result<Outputs> {
    let maxima = pool(node, Pooling::Max)?;
    if node.proto.output.len() < 2 {
        return Ok(smallvec![maxima]);
    }
    let mut indices = pool(node, Pooling::ArgMax)?;
    if node.proto.flag("storage_order", false)? {
        indices = column_major(node, indices)?;
    }
    Ok(smallvec![maxima, indices])
}

/// Renumbers row-major indices into the input, so that its first spatial axis runs fastest.
fn column_major(node: &mut Node, indices: TensorId) -> Result<TensorId> {
    let (shape, builder) = (node.shape(node.input(0)?), &mut *node.builder);
    let (mut rest, mut digits) = (indices, Vec::new());
    for &extent in shape[2..].iter().rev() {
        let extent = builder.constant(&HostTensor::scalar(extent as i64))?;
        digits.push((builder.binary(Binary::Rem, rest, extent)?, extent));
        rest = builder.div(rest, extent)?;
    }
    digits.into_iter().try_fold(rest, |flat, (digit, extent)| {
        let shifted = builder.mul(flat, extent)?;
        builder.add(shifted, digit)
    })
}

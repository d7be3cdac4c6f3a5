//! Activations that are made of several elementwise ops.

use smallvec::smallvec;

use super::{Outputs, Rules};
use crate::Result;
use crate::formats::onnx::bail;
use crate::formats::onnx::node::Node;
use crate::ir::TensorId;
use crate::ops::{Binary, Unary};
use crate::tensor::DType;

pub(super) fn register(rules: &mut Rules) {
    rules.one("Elu", 1, |node| {
        let exponential = node.builder.unary(Unary::Exp, node.input(0)?)?;
        let shifted = node.with_scalar(Binary::Sub, exponential, 1.0)?;
        let negative = node.scaled(shifted, node.proto.float("alpha")?.unwrap_or(1.0))?;
        where_negative(node, negative)
    });
    rules.one("LeakyRelu", 1, |node| {
        let negative = node.scaled(node.input(0)?, node.proto.float("alpha")?.unwrap_or(0.01))?;
        where_negative(node, negative)
    });
    rules.one("PRelu", 2, |node| {
        let (x, slope) = (node.input(0)?, node.input(1)?);
        let slope = node.builder.broadcast(slope, &node.shape(x))?;
        let negative = node.builder.mul(x, slope)?;
        where_negative(node, negative)
    });
    rules.one("HardSigmoid", 1, |node| {
        let (alpha, beta) = (node.proto.float("alpha")?, node.proto.float("beta")?);
        hard_sigmoid(node, alpha.unwrap_or(0.2), beta.unwrap_or(0.5))
    });
    rules.one("HardSwish", 1, |node| {
        let gate = hard_sigmoid(node, 1.0 / 6.0, 0.5)?;
        node.builder.mul(node.input(0)?, gate)
    });
    rules.many("Dropout", 3, dropout);
}

/// The input, with `negative` in place of its negative elements.
fn where_negative(node: &mut Node, negative: TensorId) -> Result<TensorId> {
    let x = node.input(0)?;
    let is_negative = node.with_scalar(Binary::Less, x, 0.0)?;
    node.builder.select(is_negative, negative, x)
}

fn hard_sigmoid(node: &mut Node, slope: f32, offset: f32) -> Result<TensorId> {
    [(Binary::Mul, slope), (Binary::Add, offset), (Binary::Min, 1.0), (Binary::Max, 0.0)]
        .into_iter()
        .try_fold(node.input(0)?, |x, (function, value)| node.with_scalar(function, x, value))
}

fn dropout(node: &mut Node) -> Result<Outputs> {
    let x = node.input(0)?;
    let is_training = node.scalar(2)?.is_some_and(|mode| mode != 0.0);
    if is_training && node.scalar(1)? != Some(0.0) {
        bail!("it is in training mode; export the model for inference");
    }
    let mut outputs = smallvec![x];
    if node.proto.output.len() > 1 {
        let dtype = if node.opset() < 10 { node.dtype(x) } else { DType::Bool };
        let kept = node.builder.scalar(1.0, dtype)?;
        outputs.push(node.builder.broadcast(kept, &node.shape(x))?);
    }
    Ok(outputs)
}

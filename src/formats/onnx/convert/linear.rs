//! Matrix products and look-ups.

use std::sync::Arc;

use super::{Rules, einsum};
use crate::Result;
use crate::formats::onnx::bail;
use crate::formats::onnx::node::Node;
use crate::ir::TensorId;
use crate::ops::{Gather, GatherElements, GatherNd, MatMul, Operator};
use crate::tensor::Shape;

pub(super) fn register(rules: &mut Rules) {
    let matmul: Arc<dyn Operator> = Arc::new(MatMul);
    rules.one("MatMul", 2, move |node| match (node.input(0)?, node.input(1)?) {
        (a, b) if node.rank(a) == 1 || node.rank(b) == 1 => node.builder.matmul(a, b),
        (a, b) => Ok(node.builder.multi_op(matmul.clone(), &[a, b])?[0]),
    });
    rules.one("Einsum", einsum::MOST_OPERANDS, einsum::convert);
    rules.one("Gemm", 3, gemm);
    rules.one("Gather", 2, |node| {
        node.builder.op(Gather { axis: node.axis(node.input(0)?, 0)? }, &node.inputs()?)
    });
    rules.one("GatherElements", 2, |node| {
        node.builder.op(GatherElements { axis: node.axis(node.input(0)?, 0)? }, &node.inputs()?)
    });
    rules.one("GatherND", 2, |node| {
        let batch_axes = node.proto.count("batch_dims")?.unwrap_or(0);
        node.builder.op(GatherNd { batch_axes }, &node.inputs()?)
    });
}

fn gemm(node: &mut Node) -> Result<TensorId> {
    let (a, b) = (operand(node, 0, "transA")?, operand(node, 1, "transB")?);
    if node.rank(b) != 2 {
        bail!("its input B must be a matrix, not {}", node.builder.type_of(b));
    }
    let product = node.builder.matmul(a, b)?;
    let product = node.scaled(product, node.proto.float("alpha")?.unwrap_or(1.0))?;
    let beta = node.proto.float("beta")?.unwrap_or(1.0);
    let Some(bias) = node.optional(2).filter(|_| beta != 0.0) else { return Ok(product) };
    let bias = node.scaled(bias, beta)?;
    node.add_onto(product, bias)
}

/// Input `index`, with its last two axes swapped if it has them and `transposed` is set.
fn operand(node: &mut Node, index: usize, transposed: &str) -> Result<TensorId> {
    let x = node.input(index)?;
    let rank = node.rank(x);
    if rank < 2 || !node.proto.flag(transposed, false)? {
        return Ok(x);
    }
    node.builder.transpose(x, &(0..rank - 2).chain([rank - 1, rank - 2]).collect::<Shape>())
}

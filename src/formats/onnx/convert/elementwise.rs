//! Elementwise nodes.

use super::{ANY, Rules};
use crate::Result;
use crate::formats::onnx::node::Node;
use crate::formats::onnx::{bail, types};
use crate::ir::TensorId;
use crate::ops::{Binary, Select, Unary};
use crate::tensor::DType;

pub(super) fn register(rules: &mut Rules) {
    // Most core ops have ONNX's names. The rules after these replace those that need more.
    for &unary in Unary::ALL.iter().filter(|&&unary| unary != Unary::GeluTanh) {
        rules.same(unary.name(), unary);
    }
    for &binary in Binary::ALL.iter().filter(|&&binary| binary != Binary::Rem) {
        rules.same(binary.name(), binary);
    }
    rules.same("Where", Select);
    rules.one("Identity", 1, |node| node.input(0));
    rules.one("Cast", 1, |node| {
        node.builder.cast(node.input(0)?, types::dtype(node.proto.required("to")?)?)
    });
    rules.one("CastLike", 2, |node| node.builder.cast(node.input(0)?, node.dtype(node.input(1)?)));
    rules.one("Sum", ANY, |node| chain(node, Binary::Add));
    rules.one("Min", ANY, |node| chain(node, Binary::Min));
    rules.one("Max", ANY, |node| chain(node, Binary::Max));
    rules.one("Mean", ANY, |node| {
        let sum = chain(node, Binary::Add)?;
        node.scaled(sum, (node.operands.len() as f32).recip())
    });
    rules.one("Mod", 2, |node| {
        let function = if node.proto.flag("fmod", false)? { Binary::Rem } else { Binary::Mod };
        node.builder.binary(function, node.input(0)?, node.input(1)?)
    });
    rules.one("Pow", 2, pow);
    rules.one("Gelu", 1, gelu);
    rules.one("IsInf", 1, is_inf);
    rules.one("Clip", 3, clip);
}

fn chain(node: &mut Node, function: Binary) -> Result<TensorId> {
    let inputs = node.inputs()?;
    inputs[1..]
        .iter()
        .try_fold(inputs[0], |total, &next| node.builder.binary(function, total, next))
}

fn pow(node: &mut Node) -> Result<TensorId> {
    let (base, exponent) = (node.input(0)?, node.input(1)?);
    let common = match (node.dtype(base), node.dtype(exponent)) {
        (a, b) if a == b => a,
        (a, b) if a.is_float() || b.is_float() => DType::F32,
        _ => DType::I64,
    };
    let operands = [node.builder.cast(base, common)?, node.builder.cast(exponent, common)?];
    let power = node.builder.op(Binary::Pow, &operands)?;
    node.builder.cast(power, node.dtype(base))
}

fn gelu(node: &mut Node) -> Result<TensorId> {
    let function = match node.proto.string("approximate")? {
        None | Some("none") => Unary::Gelu,
        Some("tanh") => Unary::GeluTanh,
        Some(other) => bail!("its approximate must be \"none\" or \"tanh\", not {other:?}"),
    };
    node.builder.unary(function, node.input(0)?)
}

fn is_inf(node: &mut Node) -> Result<TensorId> {
    let x = node.input(0)?;
    let sought = match (
        node.proto.flag("detect_negative", true)?,
        node.proto.flag("detect_positive", true)?,
    ) {
        (true, true) => return node.builder.unary(Unary::IsInf, x),
        (true, false) => f32::NEG_INFINITY,
        (false, true) => f32::INFINITY,
        (false, false) => f32::NAN,
    };
    let sought = node.scalar_like(sought, x)?;
    node.builder.binary(Binary::Equal, x, sought)
}

fn clip(node: &mut Node) -> Result<TensorId> {
    let mut x = node.input(0)?;
    for (name, index, function) in [("min", 1, Binary::Max), ("max", 2, Binary::Min)] {
        let attribute =
            node.proto.float(name)?.map(|bound| node.scalar_like(bound, x)).transpose()?;
        if let Some(bound) = node.optional(index).or(attribute) {
            x = node.builder.binary(function, x, bound)?;
        }
    }
    Ok(x)
}

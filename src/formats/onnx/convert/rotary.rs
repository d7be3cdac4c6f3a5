//! Rotary position embeddings.

use crate::Result;
use crate::formats::onnx::bail;
use crate::formats::onnx::node::Node;
use crate::ir::TensorId;

pub(super) fn convert(node: &mut Node) -> Result<TensorId> {
    let input = node.input(0)?;
    let (heads_axis, shape) = match (&node.shape(input)[..], node.proto.count("num_heads")?) {
        (&[batch, heads, length, size], _) => (1, [batch, heads, length, size]),
        (&[batch, length, hidden], Some(heads @ 1..)) => {
            (2, [batch, length, heads, hidden / heads])
        }
        (other, _) => bail!("it takes 4 axes, or 3 and num_heads, not {other:?}"),
    };
    let [batch, second, third, size] = shape;
    let rotated = node.proto.count("rotary_embedding_dim")?.filter(|&n| n > 0).unwrap_or(size);
    if rotated > size || rotated % 2 != 0 {
        bail!("it cannot rotate {rotated} of a head's {size} elements in pairs");
    }
    // The two elements of a pair lie along an axis of their own.
    let (pair_axis, pairs) = match node.proto.flag("interleaved", false)? {
        true => (4, [batch, second, third, rotated / 2, 2]),
        false => (3, [batch, second, third, 2, rotated / 2]),
    };
    let mut halves = pairs;
    halves[pair_axis] = 1;
    let mut angles = |index| {
        let mut cache = node.input(index)?;
        if let Some(positions) = node.optional(3) {
            cache = node.builder.gather(cache, positions, 0)?;
        }
        let mut shape = node.shape(cache);
        if shape.len() != 3 || shape[2] != rotated / 2 {
            bail!("it needs {} angles for each token, not {shape:?}", rotated / 2);
        }
        shape.insert(heads_axis, 1);
        shape.insert(pair_axis, 1);
        let cache = node.builder.reshape(cache, &shape)?;
        node.builder.broadcast(cache, &halves)
    };
    let (cos, sin) = (angles(1)?, angles(2)?);
    let (original, builder) = (node.shape(input), &mut *node.builder);
    let x = builder.reshape(input, &shape)?;
    let front = builder.slice(x, 3, 0..rotated)?;
    let front = builder.reshape(front, &pairs)?;
    let (a, b) = (builder.slice(front, pair_axis, 0..1)?, builder.slice(front, pair_axis, 1..2)?);
    let (a_cos, b_sin) = (builder.mul(a, cos)?, builder.mul(b, sin)?);
    let (a_sin, b_cos) = (builder.mul(a, sin)?, builder.mul(b, cos)?);
    let turned = [builder.sub(a_cos, b_sin)?, builder.add(a_sin, b_cos)?];
    let turned = builder.concat(&turned, pair_axis)?;
    let mut y = builder.reshape(turned, &[batch, second, third, rotated])?;
    if rotated < size {
        let rest = builder.slice(x, 3, rotated..size)?;
        y = builder.concat(&[y, rest], 3)?;
    }
    builder.reshape(y, &original)
}

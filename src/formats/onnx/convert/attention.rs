//! `Attention`, as two matmuls around a masked softmax.

use smallvec::smallvec;

use super::Outputs;
use crate::Result;
use crate::formats::onnx::node::Node;
use crate::formats::onnx::{bail, types};
use crate::ir::TensorId;
use crate::ops::{Binary, Reduction, Unary};
use crate::tensor::{DType, HostTensor};

const MASK: usize = 3;
const PAST_KEYS: usize = 4;
const PAST_VALUES: usize = 5;
const KEY_COUNTS: usize = 6;

pub(super) fn convert(node: &mut Node) -> Result<Outputs> {
    let queries = split_heads(node, 0, "q_num_heads")?;
    let keys = split_heads(node, 1, "kv_num_heads")?;
    let values = split_heads(node, 2, "kv_num_heads")?;
    let new_keys = node.shape(keys)[2];
    let (keys, values) =
        match (node.optional(PAST_KEYS), node.optional(PAST_VALUES), node.optional(KEY_COUNTS)) {
            (None, None, _) => (keys, values),
            (Some(past_keys), Some(past_values), None) => (
                node.builder.concat(&[past_keys, keys], 2)?,
                node.builder.concat(&[past_values, values], 2)?,
            ),
            _ => bail!("past_key and past_value go together, and without nonpad_kv_seqlen"),
        };
    let (q, k, v) = (node.shape(queries), node.shape(keys), node.shape(values));
    let (batch, heads, rows, depth, key_heads, cols) = (q[0], q[1], q[2], q[3], k[1], k[2]);
    if heads.checked_rem(key_heads) != Some(0) || k[0] != batch || k[..3] != v[..3] {
        bail!("its queries {q:?}, keys {k:?} and values {v:?} do not match");
    }
    // The heads that share keys become more rows of one matmul, so no key is repeated.
    let grouped = |last: usize| [batch, key_heads, heads / key_heads * rows, last];
    let scale = node.proto.float("scale")?.unwrap_or((depth as f32).sqrt().recip());
    let queries = node.scaled(queries, scale)?;
    let queries = node.builder.reshape(queries, &grouped(depth))?;
    let transposed = node.builder.transpose(keys, &[0, 1, 3, 2])?;
    let scores = node.builder.matmul(queries, transposed)?;
    let scores = node.builder.reshape(scores, &[batch, heads, rows, cols])?;

    let capped = soft_cap(node, scores)?;
    let bias = bias(node, scores, cols - new_keys)?;
    let biased = bias.map_or(Ok(capped), |bias| node.add_onto(capped, bias))?;
    let weights = softmax(node, biased, bias)?;
    let mode = node.proto.count("qk_matmul_output_mode")?.unwrap_or(0usize);
    let Some(&shown) = [scores, capped, biased, weights].get(mode) else {
        bail!("its qk_matmul_output_mode must be 0 to 3, not {mode}");
    };

    let weights = node.builder.cast(weights, node.dtype(values))?;
    let weights = node.builder.reshape(weights, &grouped(cols))?;
    let y = node.builder.matmul(weights, values)?;
    let y = node.builder.cast(y, node.dtype(scores))?;
    let mut y = node.builder.reshape(y, &[batch, heads, rows, v[3]])?;
    if node.rank(node.input(0)?) == 3 {
        y = node.builder.transpose(y, &[0, 2, 1, 3])?;
        y = node.builder.reshape(y, &[batch, rows, heads * v[3]])?;
    }
    Ok(smallvec![y, keys, values, shown])
}

/// Input `index` as `[batch, heads, sequence, size]`.
fn split_heads(node: &mut Node, index: usize, attribute: &str) -> Result<TensorId> {
    let x = node.input(index)?;
    match (&node.shape(x)[..], node.proto.count::<usize>(attribute)?) {
        ([_, _, _, _], _) => Ok(x),
        (&[batch, sequence, hidden], Some(heads @ 1..)) => {
            let split = node.builder.reshape(x, &[batch, sequence, heads, hidden / heads])?;
            node.builder.transpose(split, &[0, 2, 1, 3])
        }
        _ => bail!("{} must have 4 axes, or 3 with {attribute}", node.builder.type_of(x)),
    }
}

fn soft_cap(node: &mut Node, scores: TensorId) -> Result<TensorId> {
    let Some(cap) = node.proto.float("softcap")?.filter(|&cap| cap > 0.0) else {
        return Ok(scores);
    };
    let cap = node.scalar_like(cap, scores)?;
    let ratio = node.builder.div(scores, cap)?;
    let ratio = node.builder.unary(Unary::Tanh, ratio)?;
    node.builder.mul(ratio, cap)
}

/// What the masks add to the scores: minus infinity wherever a key is hidden.
fn bias(node: &mut Node, scores: TensorId, past: usize) -> Result<Option<TensorId>> {
    let (shape, mut bias) = (node.shape(scores), None);
    let mut conditions = visibility(node, shape[2], shape[3], past)?;
    if let Some(mut mask) = node.optional(MASK) {
        let (extents, is_bool) = (node.shape(mask), node.dtype(mask) == DType::Bool);
        if let Some(&short) = extents.last().filter(|&&extent| extent < shape[3]) {
            let mut pads = vec![(0, 0); extents.len()];
            pads[extents.len() - 1].1 = shape[3] - short;
            mask = node.builder.pad(mask, &pads, if is_bool { 0.0 } else { f64::NEG_INFINITY })?;
        }
        if is_bool {
            conditions.push(mask);
        } else {
            bias = Some(node.builder.cast(mask, node.dtype(scores))?);
        }
    }
    for visible in conditions {
        let kept = bias.map_or_else(|| node.scalar_like(0.0, scores), Ok)?;
        let hidden = node.scalar_like(f32::NEG_INFINITY, scores)?;
        bias = Some(node.builder.select(visible, kept, hidden)?);
    }
    Ok(bias)
}

/// The conditions on position that a key must meet for a query to see it.
fn visibility(node: &mut Node, rows: usize, cols: usize, past: usize) -> Result<Vec<TensorId>> {
    let window = |name: &str| match node.proto.int(name)? {
        Some(size @ ..-1) => bail!("its {name} cannot be {size}"),
        size => Ok(size.filter(|&size| size >= 0)),
    };
    let (behind, ahead) = (window("left_window_size")?, window("right_window_size")?);
    let ahead = if node.proto.flag("is_causal", false)? { Some(0) } else { ahead };
    let (mut conditions, counts) = (Vec::new(), node.optional(KEY_COUNTS));
    if behind.is_none() && ahead.is_none() && counts.is_none() {
        return Ok(conditions);
    }
    let (mut query, key) = (node.iota(&[rows, 1])?, node.iota(&[cols])?);
    let (builder, mut offset) = (&mut *node.builder, past as i64);
    if let Some(counts) = counts {
        let counts = builder.reshape(counts, &[builder.type_of(counts).elements(), 1, 1, 1])?;
        conditions.push(builder.binary(Binary::Less, key, counts)?);
        (query, offset) = (builder.add(query, counts)?, -(rows as i64));
    }
    for (size, sign, test) in
        [(behind, -1, Binary::GreaterOrEqual), (ahead, 1, Binary::LessOrEqual)]
    {
        let Some(size) = size else { continue };
        let shift = builder.constant(&HostTensor::scalar(offset + sign * size.min(1 << 60)))?;
        let bound = builder.add(query, shift)?;
        conditions.push(builder.binary(test, key, bound)?);
    }
    Ok(conditions)
}

/// The softmax over the keys. A query that sees none gets zeros.
fn softmax(node: &mut Node, scores: TensorId, bias: Option<TensorId>) -> Result<TensorId> {
    let precision = match node.proto.int("softmax_precision")? {
        None => node.dtype(scores),
        Some(types::DOUBLE) => DType::F32,
        Some(code) => types::dtype(code)?,
    };
    let precise = node.builder.cast(scores, precision)?;
    let weights = node.builder.softmax(precise, 3)?;
    let weights = node.builder.cast(weights, node.dtype(scores))?;
    // A causal mask alone always leaves the first key visible.
    let can_hide_all = node.optional(MASK).or(node.optional(KEY_COUNTS)).is_some()
        || node.proto.int("left_window_size")?.is_some_and(|size| size >= 0);
    let Some(bias) = bias.filter(|_| can_hide_all) else { return Ok(weights) };
    let last_axis = node.rank(bias).checked_sub(1);
    let best = node.builder.reduce(Reduction::Max, bias, last_axis.as_slice(), true)?;
    let (hidden, zero) = (node.scalar_like(f32::NEG_INFINITY, bias)?, node.scalar_like(0.0, bias)?);
    let sees_none = node.builder.binary(Binary::Equal, best, hidden)?;
    node.builder.select(sees_none, zero, weights)
}

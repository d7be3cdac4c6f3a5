//! Families of graphs that grow in one direction each.

use tilewright::ir::TensorId;
use tilewright::ops::Unary;
use tilewright::target::CommGroup;
use tilewright::tensor::{DType, TensorType};
use tilewright::{Builder, Graph, Result};

const ROWS: usize = 8;
const WIDTH: usize = 16;

/// Adds a graph of the given size between the input and the tensor that it returns.
type Grow = fn(&mut Builder, TensorId, usize) -> Result<TensorId>;

pub struct Family {
    pub name: &'static str,
    /// The larger of the two sizes that are timed.
    pub size: usize,
    grow: Grow,
}

pub const FAMILIES: [Family; 9] = [
    Family { name: "blocks", size: 20_000, grow: blocks },
    Family { name: "readers", size: 100_000, grow: readers },
    Family { name: "outputs", size: 100_000, grow: outputs },
    Family { name: "concat", size: 10_000, grow: concat },
    Family { name: "experts", size: 10_000, grow: experts },
    Family { name: "tied", size: 50_000, grow: tied },
    Family { name: "skips", size: 20_000, grow: skips },
    Family { name: "tangle", size: 100_000, grow: tangle },
    Family { name: "training", size: 10_000, grow: training },
];

impl Family {
    pub fn graph(&self, size: usize) -> Result<Graph> {
        let mut b = Builder::new();
        let x = b.input("x", TensorType::new(DType::F32, [ROWS, WIDTH]))?;
        let y = (self.grow)(&mut b, x, size)?;
        b.output("y", y);
        b.finish()
    }
}

fn weight(b: &mut Builder, name: String, shape: [usize; 2]) -> Result<TensorId> {
    b.declare_weight(&name, TensorType::new(DType::F32, shape))
}

fn layer(b: &mut Builder, x: TensorId, name: String) -> Result<TensorId> {
    let weight = weight(b, name, [WIDTH, WIDTH])?;
    b.matmul(x, weight)
}

fn scaled(b: &mut Builder, x: TensorId, by: usize) -> Result<TensorId> {
    let factor = b.scalar(by as f64, DType::F32)?;
    b.mul(x, factor)
}

/// A stack of residual blocks, whose widths vary.
fn blocks(b: &mut Builder, x: TensorId, count: usize) -> Result<TensorId> {
    (0..count).try_fold(x, |x, block| {
        let hidden = 8 + 4 * (block % 11);
        let up = weight(b, format!("up{block}"), [WIDTH, hidden])?;
        let down = weight(b, format!("down{block}"), [hidden, WIDTH])?;
        let wide = b.matmul(x, up)?;
        let active = b.unary(Unary::Tanh, wide)?;
        let narrow = b.matmul(active, down)?;
        b.add(x, narrow)
    })
}

/// One tensor with many readers, whose results are then summed.
fn readers(b: &mut Builder, x: TensorId, count: usize) -> Result<TensorId> {
    let shared = b.unary(Unary::Tanh, x)?;
    let terms = (0..count).map(|by| scaled(b, shared, by)).collect::<Result<Vec<_>>>()?;
    terms.into_iter().try_fold(x, |sum, term| b.add(sum, term))
}

/// One tensor with many readers, each of which makes an output.
fn outputs(b: &mut Builder, x: TensorId, count: usize) -> Result<TensorId> {
    let shared = b.unary(Unary::Tanh, x)?;
    for by in 0..count {
        let output = scaled(b, shared, by)?;
        b.output(&format!("y{by}"), output);
    }
    Ok(shared)
}

/// A concat of many operands, which a matmul reads.
fn concat(b: &mut Builder, x: TensorId, count: usize) -> Result<TensorId> {
    let parts = (0..count).map(|by| scaled(b, x, by)).collect::<Result<Vec<_>>>()?;
    let joined = b.concat(&parts, 0)?;
    layer(b, joined, "w".into())
}

/// A tensor cut into slices, each with a matmul of its own, and joined again.
fn experts(b: &mut Builder, x: TensorId, count: usize) -> Result<TensorId> {
    let spread = weight(b, "spread".into(), [WIDTH, WIDTH * count])?;
    let wide = b.matmul(x, spread)?;
    let slices = b.split(wide, 1, &vec![WIDTH; count])?.into_iter().enumerate();
    let parts = slices.map(|(at, slice)| layer(b, slice, format!("w{at}")));
    let parts = parts.collect::<Result<Vec<_>>>()?;
    b.concat(&parts, 1)
}

/// An unrolled recurrence: every step reads one weight.
fn tied(b: &mut Builder, x: TensorId, steps: usize) -> Result<TensorId> {
    let weight = weight(b, "w".into(), [WIDTH, WIDTH])?;
    (0..steps).try_fold(x, |state, _| {
        let product = b.matmul(state, weight)?;
        b.unary(Unary::Tanh, product)
    })
}

/// A U: every layer on the way down is read again on the way up.
fn skips(b: &mut Builder, mut x: TensorId, depth: usize) -> Result<TensorId> {
    let mut kept = Vec::new();
    for level in 0..depth {
        kept.push(x);
        x = layer(b, x, format!("down{level}"))?;
    }
    kept.into_iter().enumerate().rev().try_fold(x, |x, (level, skip)| {
        let sum = b.add(x, skip)?;
        layer(b, sum, format!("up{level}"))
    })
}

/// Each op reads the one 7 before it, and one of the last 1,000 that looks random.
fn tangle(b: &mut Builder, x: TensorId, count: usize) -> Result<TensorId> {
    let mut made = vec![x];
    for at in 0..count {
        let [near, far] = [6, at * at % 997].map(|back| made[at.saturating_sub(back)]);
        made.push(b.add(near, far)?);
    }
    b.concat(&made[made.len() - 7..], 0)
}

/// A deep MLP with its backward pass and its updates.
fn training(b: &mut Builder, mut x: TensorId, layers: usize) -> Result<TensorId> {
    let mut tape = Vec::new();
    for layer in 0..layers {
        let weight = weight(b, format!("w{layer}"), [WIDTH, WIDTH])?;
        tape.push((x, weight));
        x = b.matmul(x, weight)?;
    }
    tape.into_iter().rev().try_fold(x, |error, (input, weight)| {
        let columns = b.transpose(input, &[1, 0])?;
        let gradient = b.matmul(columns, error)?;
        let sum = b.accumulate(gradient)?;
        let total = b.all_reduce(sum, CommGroup::default())?;
        let value = b.sub(weight, total)?;
        b.update(weight, value)?;
        let back = b.transpose(weight, &[1, 0])?;
        b.matmul(error, back)
    })
}

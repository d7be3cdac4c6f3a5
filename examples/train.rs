//! Trains a three-layer MLP in a pipeline whose stages run on IPUs 0, 1, 2, 1, 0, and compares its
//! weights with those of the reference interpreter, which runs one micro-batch after another.

use std::sync::Arc;

use tilewright::ir::{Placement, TensorId};
use tilewright::ops::{Reduction, Unary};
use tilewright::report::Summary;
use tilewright::runtime::{Executor, Interpreter, Simulator};
use tilewright::target::{Device, DeviceType};
use tilewright::tensor::{Arrays, DType, HostTensor, TensorType};
use tilewright::{Builder, Graph, Options, Result, lower};

const WIDTHS: [usize; 4] = [8, 16, 16, 4];
const BATCH: usize = 4;
const MICRO_BATCHES: usize = 8;
const STEPS: usize = 20;

/// Arbitrary but repeatable values in [-scale, scale].
fn noise(shape: &[usize], seed: f32, scale: f32) -> Result<HostTensor> {
    let value = |index: usize| scale * (seed + 0.37 * (index * index % 1009) as f32).sin();
    HostTensor::new(shape, &(0..shape.iter().product()).map(value).collect::<Vec<_>>())
}

/// Sums a layer's gradient over the micro-batches, and takes one step against it.
fn descend(
    b: &mut Builder,
    weight: TensorId,
    input: TensorId,
    error: TensorId,
    rate: TensorId,
) -> Result<()> {
    let columns = b.transpose(input, &[1, 0])?;
    let gradient = b.matmul(columns, error)?;
    let sum = b.accumulate(gradient)?;
    let change = b.mul(sum, rate)?;
    let value = b.sub(weight, change)?;
    b.update(weight, value)
}

fn training_step(on: impl Fn(usize) -> Placement) -> Result<Graph> {
    let mut b = Builder::new();
    let x = b.input("x", TensorType::new(DType::F32, [BATCH, WIDTHS[0]]))?;
    let target = b.input("target", TensorType::new(DType::F32, [BATCH, WIDTHS[3]]))?;
    let rate = b.step_input("rate", TensorType::new(DType::F32, []))?;

    let (mut weights, mut activations) = (Vec::new(), vec![x]);
    for layer in 0..3 {
        let weight =
            b.weight(&format!("w{layer}"), &noise(&WIDTHS[layer..layer + 2], layer as f32, 0.4)?)?;
        let output = b.on(on(layer), |b| {
            let product = b.matmul(activations[layer], weight)?;
            b.unary(Unary::Tanh, product)
        })?;
        weights.push(weight);
        activations.push(output);
    }

    let mut error = b.on(on(2), |b| {
        let error = b.sub(activations[3], target)?;
        let squares = b.mul(error, error)?;
        let loss = b.reduce(Reduction::Sum, squares, &[0, 1], false)?;
        let total = b.accumulate(loss)?;
        b.output("loss", total);
        Ok::<_, tilewright::Error>(error)
    })?;
    for layer in (0..3).rev() {
        error = b.on(on(layer), |b| {
            let (one, square) = (
                b.scalar(1.0, DType::F32)?,
                b.mul(activations[layer + 1], activations[layer + 1])?,
            );
            let slope = b.sub(one, square)?;
            let error = b.mul(error, slope)?;
            descend(b, weights[layer], activations[layer], error, rate)?;
            let back = b.transpose(weights[layer], &[1, 0])?;
            b.matmul(error, back)
        })?;
    }
    b.finish()
}

fn train(graph: Graph) -> Result<()> {
    let mut options = Options::new(Device::new(DeviceType::Sim2, Some(3), Some(8))?);
    options.batching.micro_batches = (MICRO_BATCHES as u32).try_into().ok();
    let program = Arc::new(lower(graph.clone(), &options)?);
    println!("{}", Summary(&program));
    assert_eq!(program.stages().iter().map(|stage| stage.ipu).collect::<Vec<_>>(), [0, 1, 2, 1, 0]);

    let mut simulator = Simulator::new();
    simulator.load(program, &Arrays::new())?;
    let mut reference = Interpreter::new(&graph, options.batching)?;
    let inputs = Arrays::from([
        ("x".into(), noise(&[MICRO_BATCHES, BATCH, WIDTHS[0]], 5.0, 1.0)?),
        ("target".into(), noise(&[MICRO_BATCHES, BATCH, WIDTHS[3]], 7.0, 0.5)?),
        ("rate".into(), HostTensor::scalar(0.01f32)),
    ]);
    let mut losses = Vec::new();
    for _ in 0..STEPS {
        losses.push(simulator.run_arrays(&inputs)?["loss"].values::<f32>()[0]);
        reference.step(&inputs)?;
    }
    println!("The loss fell from {:.3} to {:.3} in {STEPS} steps.", losses[0], losses[STEPS - 1]);
    assert!(losses[STEPS - 1] < 0.8 * losses[0]);
    for name in ["w0", "w1", "w2"] {
        assert_eq!(simulator.read_weight(name)?, reference.read_weight(name)?);
    }
    println!("The weights equal the reference's, bit for bit.");
    Ok(())
}

fn main() -> Result<()> {
    println!("With each layer pinned to an IPU:\n");
    train(training_step(|layer| Placement::ipu(layer as u32))?)?;
    println!("\nWith no pins:\n");
    train(training_step(|_| Placement::default())?)
}

#[test]
fn it_trains() -> Result<()> {
    main()
}

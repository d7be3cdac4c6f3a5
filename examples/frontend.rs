//! A small tracing tensor frontend, with an op and a pass of its own.
//!
//! Arithmetic on a `Tensor` computes nothing: it records ops. The pass fuses `x * sigmoid(x)` into
//! the custom `Swish`, and the traced model then runs, pipelined over two IPUs, through a session.

use std::cell::RefCell;
use std::ops::Mul;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tilewright::ir::{Placement, TensorId};
use tilewright::ops::{
    Access, Attributes, Binary, OpResult, Operator, Registry, Types, Unary, attributes_of,
};
use tilewright::passes::CustomPass;
use tilewright::report::Totals;
use tilewright::runtime::{Executor, Session, Simulator, interpret};
use tilewright::target::{Device, DeviceType};
use tilewright::tensor::{Arrays, DType, HostTensor, TensorType};
use tilewright::{Builder, Graph, Options, Result, formats, lower};

/// `x * sigmoid(beta * x)`. It is elementwise, so layouts unwind through it.
#[derive(Debug, Serialize, Deserialize)]
struct Swish {
    beta: f32,
}

impl Operator for Swish {
    fn kind(&self) -> &str {
        "Swish"
    }

    fn attributes(&self) -> Attributes {
        attributes_of(self)
    }

    fn infer(&self, inputs: &[&TensorType]) -> OpResult<Types> {
        match inputs {
            [x] if x.dtype == DType::F32 => Ok([(*x).clone()].into()),
            _ => Err("it takes one f32 tensor".into()),
        }
    }

    fn access(&self) -> Access {
        Access::Elementwise
    }

    fn run(&self, inputs: &[HostTensor], _: &[&TensorType]) -> OpResult<Vec<HostTensor>> {
        let mut output = inputs[0].clone();
        output.values_mut::<f32>().iter_mut().for_each(|x| *x /= 1.0 + (-self.beta * *x).exp());
        Ok(vec![output])
    }
}

fn fuse_swish(graph: &mut Graph) -> Result<()> {
    graph.rewrite(|builder, op| {
        let graph = builder.graph();
        let ("Mul", &[x, gate]) = (graph[op].operator.kind(), graph[op].inputs.as_slice()) else {
            return Ok(None);
        };
        let is_gate = graph
            .producer(gate)
            .is_some_and(|op| graph[op].operator.kind() == "Sigmoid" && graph[op].inputs[0] == x);
        is_gate.then(|| Ok(vec![builder.op(Swish { beta: 1.0 }, &[x])?])).transpose()
    })
}

/// A traced value. An error travels with it, so that model code needs no `?`.
#[derive(Clone)]
struct Tensor<'t> {
    trace: &'t RefCell<Builder>,
    id: Result<TensorId>,
    ipu: u32,
}

impl Tensor<'_> {
    fn record(&self, op: impl FnOnce(&mut Builder, TensorId) -> Result<TensorId>) -> Self {
        let id = self.id.clone().and_then(|id| {
            self.trace.borrow_mut().on(Placement::ipu(self.ipu), |builder| op(builder, id))
        });
        Self { id, ..*self }
    }

    /// What is computed from this tensor runs on `ipu`.
    fn to(self, ipu: u32) -> Self {
        Self { ipu, ..self }
    }

    fn linear(&self, name: &str, shape: [usize; 2]) -> Self {
        let values: Vec<f32> = (0..shape[0] * shape[1]).map(|at| (at as f32).sin() / 4.0).collect();
        self.record(|builder, x| {
            let weight = builder.weight(name, &HostTensor::new(shape, &values)?)?;
            builder.matmul(x, weight)
        })
    }

    fn sigmoid(&self) -> Self {
        self.record(|builder, x| builder.unary(Unary::Sigmoid, x))
    }
}

impl Mul for Tensor<'_> {
    type Output = Self;

    fn mul(self, other: Self) -> Self {
        self.record(|builder, x| builder.binary(Binary::Mul, x, other.id?))
    }
}

fn trace(input: TensorType, model: impl FnOnce(Tensor<'_>) -> Tensor<'_>) -> Result<Graph> {
    let trace = RefCell::new(Builder::new());
    let id = trace.borrow_mut().input("x", input);
    let output = model(Tensor { trace: &trace, id, ipu: 0 }).id?;
    let mut builder = trace.into_inner();
    builder.output("y", output);
    builder.finish()
}

fn main() -> Result<()> {
    let graph = trace(TensorType::new(DType::F32, [8, 16]), |x| {
        (x.clone() * x.sigmoid()).to(1).linear("w", [16, 24])
    })?;
    let mut options = Options::new(Device::new(DeviceType::Sim2, Some(2), Some(6))?);
    options.batching.micro_batches = 3.try_into().ok();
    options.passes.push(CustomPass::new("fuse-swish", fuse_swish));
    let program = Arc::new(lower(graph.clone(), &options)?);

    // The matmul's wish went back through the copy and the custom op, to the input.
    assert_eq!(Totals::new(&program).rearranged_bytes, 0);
    let (text, mut registry) = (program.graph().to_string(), Registry::default());
    registry.register::<Swish>("Swish")?;
    assert!(text.contains("Swish(%x) {beta=1") && !text.contains("Sigmoid"), "{text}");
    assert_eq!(formats::text::parse_with(&text, &registry, ".".as_ref())?.to_string(), text);

    let mut session = Simulator::new();
    session.load(program.clone(), &Arrays::new())?;
    let (x, y) = (
        session.allocate(&program.input_types()["x"])?,
        session.allocate(&program.output_types()["y"])?,
    );
    let values: Vec<f32> = (0..3 * 8 * 16).map(|at| (at as f32).cos()).collect();
    session.copy_from_host(&HostTensor::new([3, 8, 16], &values)?, &x)?;
    session.run(&[("x", &x)], &[("y", &y)])?;

    let expected = interpret(
        &graph,
        &Arrays::from([("x".into(), HostTensor::new([8, 16], &values[..8 * 16])?)]),
    )?;
    let actual = session.copy_to_host(&y)?;
    let pairs = expected["y"].values::<f32>().iter().zip(actual.values::<f32>());
    let difference = pairs.map(|(expected, actual)| (expected - actual).abs()).fold(0.0, f32::max);
    println!("The fused pipeline is within {difference:e} of the traced graph.");
    assert!(difference < 1e-5);
    Ok(())
}

#[test]
fn it_runs() -> Result<()> {
    main()
}

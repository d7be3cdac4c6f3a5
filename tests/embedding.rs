//! What a frontend relies on. `examples/frontend.rs` has a custom elementwise op and a pass.

mod common;

use common::{checked, graph, sim2};
use serde::{Deserialize, Serialize};
use tilewright::formats::onnx::{Dims, Model};
use tilewright::layout::RegionMap;
use tilewright::ops::{
    Access, Attributes, OpResult, Operator, Registry, Transpose, Types, attributes_of,
};
use tilewright::passes::CustomPass;
use tilewright::report::Totals;
use tilewright::runtime::Simulator;
use tilewright::tensor::{DType, HostTensor, TensorType};
use tilewright::{Builder, Error, Graph, Options, Program, lower};

/// Swaps the first axis with another.
#[derive(Debug, Serialize, Deserialize)]
struct Swap {
    axis: usize,
}

impl Swap {
    fn transpose(&self) -> Transpose {
        Transpose {
            permutation: (0..=self.axis)
                .map(|axis| if axis == 0 { self.axis } else { axis % self.axis })
                .collect(),
        }
    }
}

impl Operator for Swap {
    fn kind(&self) -> &str {
        "Swap"
    }

    fn attributes(&self) -> Attributes {
        attributes_of(self)
    }

    fn infer(&self, inputs: &[&TensorType]) -> OpResult<Types> {
        self.transpose().infer(inputs)
    }

    fn access(&self) -> Access {
        Access::View
    }

    fn region_map(&self) -> Option<RegionMap> {
        self.transpose().region_map()
    }

    fn run(&self, inputs: &[HostTensor], outputs: &[&TensorType]) -> OpResult<Vec<HostTensor>> {
        self.transpose().run(inputs, outputs)
    }
}

#[test]
fn layouts_unwind_through_a_custom_view() {
    let mut builder = Builder::new();
    let x = builder.input("x", TensorType::new(DType::F32, [8, 16])).unwrap();
    let w = builder.input("w", TensorType::new(DType::F32, [24, 16])).unwrap();
    let swapped = builder.op(Swap { axis: 1 }, &[w]).unwrap();
    let y = builder.matmul(x, swapped).unwrap();
    builder.output("y", y);
    assert_eq!(
        Totals::new(&lower(builder.finish().unwrap(), &sim2(None, 6)).unwrap()).rearranged_bytes,
        0
    );
}

#[test]
fn a_custom_op_has_an_onnx_name_and_registers_once() {
    let mut registry = Registry::default();
    assert!(registry.register_onnx("acme", "Swap", "Swap").is_err());
    registry.register::<Swap>("Swap").unwrap();
    registry.register_onnx("acme", "Swap", "Swap").unwrap();
    assert!(
        registry.register::<Swap>("Swap").is_err() && registry.register::<Swap>("Add").is_err()
    );
    assert!(
        registry.register_onnx("acme", "Swap", "Swap").is_err()
            && registry.register_onnx("", "Add", "Swap").is_err()
    );

    let model = Model::open("tests/data/custom-op.onnx").unwrap();
    assert!(model.import(&Dims::new()).unwrap_err().to_string().contains("Swap"));
    let text = model.import_with(&Dims::new(), &registry).unwrap().to_string();
    assert!(text.contains("%y = Swap(%x) {axis=1} : f32[3, 2] pin(ipu=1)"), "{text}");
}

const SOURCE: &str =
    "input %x: f32[4]\n%a = Sin(%x) pin(ipu=0)\n%out = Cos(%a) pin(ipu=1)\noutput %out";

#[test]
fn a_frontend_snapshots_in_three_lines() {
    let graph = graph(SOURCE);
    let program = lower(graph, &Options::default()).unwrap();
    snapshot!(program.graph());
}

#[test]
fn a_bad_rewrite_is_an_error_and_leaves_the_graph_whole() {
    let mut graph = graph(SOURCE);
    let error =
        graph.rewrite(|builder, _| Ok(Some(vec![builder.scalar(1.0, DType::F32)?]))).unwrap_err();
    assert!(error.to_string().contains("cannot replace"), "{error}");
    assert_eq!(checked(&graph, &sim2(None, 2)).ipus(), 2);
}

#[test]
fn a_lowering_stops_when_it_is_cancelled() {
    let mut options = Options::default();
    let cancel = options.cancel.clone();
    options.passes.push(CustomPass::new("cancel", move |_| {
        cancel.cancel();
        Ok(())
    }));
    assert_eq!(lower(graph(SOURCE), &options).unwrap_err(), Error::Cancelled);
}

const _: () = {
    const fn shared<T: Send + Sync>() {}
    const fn sent<T: Send>() {}
    shared::<(Graph, Options, Program, Error, Registry, Model)>();
    sent::<Simulator>();
};

#[test]
fn the_builder_refuses_what_the_verifier_does() {
    let mut b = Builder::new();
    let x = b.input("x", TensorType::new(DType::F32, [2])).unwrap();
    let hints = tilewright::ir::Hints { schedule_priority: f32::NAN, available_memory: None };
    let y = b.hinted(hints, |b| b.add(x, x)).unwrap();
    b.output("y", y);
    assert!(b.finish().unwrap_err().to_string().contains("schedule_priority cannot be NaN"));
}

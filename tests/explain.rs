//! `explain`, and debug info.

mod common;

use std::collections::HashSet;
use std::sync::atomic::{AtomicU32, Ordering};

use common::{graph, pipelined, sim2};
use tilewright::ir::{Call, DebugValue, Placement, ToDebugValue};
use tilewright::ops::Unary;
use tilewright::program::CloneMethod;
use tilewright::report::{DebugInfo, explain};
use tilewright::tensor::{DType, TensorType};
use tilewright::{Builder, Program, lower};

fn program() -> Program {
    let source = r#"input %"a/b:0": f32[16, 8]
        weight %"</script>": f32[16, 24]
        %"say \"é\"\n" = Sin(%"a/b:0") pin(ipu=0) from "first"
        %t = Transpose(%"say \"é\"\n") {permutation=[1, 0]}
        %h = MatMul(%t, %"</script>") pin(ipu=1) from "layer/fc"
        %p = Softmax(%h) {axis=1, log=false} pin(ipu=2)
        %q = Softmax(%p) {axis=0, log=false}
        %out = MatMul(%"say \"é\"\n", %q) pin(ipu=0)
        output %out"#;
    lower(graph(source), &pipelined(sim2(None, 6), 4)).unwrap()
}

#[test]
fn tensors_and_ops_are_explained() {
    let names = ["a/b:0", "say \"é\"\n", "</script>", "layer/fc", "p", "layer/fx"];
    snapshot!(
        names
            .map(|name| explain(&program(), name).unwrap_or_else(|error| error.to_string()))
            .join("\n")
    );
}

#[test]
fn debug_info_exports_as_json() {
    let source = "input %x: f32[4]\ninput %y: f32[4]\n%a = Sin(%x) pin(ipu=0)\n%b = Cos(%y) pin(ipu=1)\n%out = Add(%a, %b) pin(ipu=2) from \"sum\"\noutput %out";
    let mut json = Vec::new();
    DebugInfo::new(&lower(graph(source), &sim2(None, 2)).unwrap()).write_json(&mut json).unwrap();
    serde_json::from_slice::<serde_json::Value>(&json).unwrap();
    snapshot!(String::from_utf8(json).unwrap());
}

#[test]
fn every_context_follows_its_parents_and_says_what_it_is() {
    let (program, mut seen) = (program(), HashSet::new());
    let contexts: Vec<_> = DebugInfo::new(&program).contexts().collect();
    for context in &contexts {
        assert!(
            context.parents.iter().all(|parent| seen.contains(parent))
                && seen.insert(context.id.clone()),
            "{context:?}"
        );
    }
    assert_eq!(
        contexts.iter().filter(|context| context.id.starts_with("step")).count(),
        program.steps().len()
    );
    for suffix in ["/copy", "/prepared-destination", "</script>/unwound"] {
        assert!(contexts.iter().any(|context| context.name.ends_with(suffix)), "{suffix}");
    }
}

static CONVERSIONS: AtomicU32 = AtomicU32::new(0);

struct Seed;

impl ToDebugValue for Seed {
    fn to_debug_value(&self) -> DebugValue {
        CONVERSIONS.fetch_add(1, Ordering::Relaxed);
        u64::MAX.to_debug_value()
    }
}

#[test]
fn a_frontends_arguments_are_converted_only_when_asked_for() {
    let mut builder = Builder::new();
    let x = builder.input("x", TensorType::new(DType::F32, [2])).unwrap();
    let call = Call::new("myframe", "wiggle")
        .argument("seed", Seed)
        .argument("seed", CloneMethod::CreateNewOrder)
        .argument("options", sim2(None, 2));
    let y = builder.within(call, |b| b.on(Placement::ipu(0), |b| b.unary(Unary::Sin, x))).unwrap();
    builder.output("y", y);
    let program = lower(builder.finish().unwrap(), &sim2(None, 2)).unwrap();
    assert_eq!(CONVERSIONS.load(Ordering::Relaxed), 0);

    let contexts: Vec<_> = DebugInfo::new(&program).contexts().collect();
    let arguments = serde_json::to_string(&contexts[0].arguments).unwrap();
    assert!(
        arguments.starts_with(
            r#"{"seed":18446744073709551615,"seed'":"CREATE_NEW_ORDER","options":{"device":"Sim2""#
        ),
        "{arguments}"
    );
    assert_eq!(
        (contexts[1].layer.as_str(), &contexts[1].parents),
        ("builder", &vec![contexts[0].id.clone()])
    );
    assert!(contexts[1].location.as_ref().unwrap().contains("explain.rs"));
}

#[test]
fn every_operand_of_a_merged_copy_is_explained() {
    let source = "input %x: f32[16]
        %a = Sin(%x) pin(ipu=0)
        %p = Slice(%a) {spans=[[0, 4, 1]]}
        %q = Slice(%a) {spans=[[8, 4, 1]]}
        %y = Add(%p, %q) pin(ipu=1)
        output %y";
    let program = lower(graph(source), &sim2(None, 4)).unwrap();
    assert_eq!(tilewright::report::Totals::new(&program).copies, 1);
    let text = explain(&program, "a").unwrap();
    assert!(text.contains("p.ipu1") && text.contains("q.ipu1"), "{text}");
}

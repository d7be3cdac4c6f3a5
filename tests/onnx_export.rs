//! Writing an ONNX model back with its split.
#![cfg(feature = "cli")]

mod protobuf;

use std::fs;
use std::num::NonZeroU32;
use std::path::Path;
use std::process::Command;

use protobuf::*;
use tilewright::formats::onnx::{Annotated, Dims, Model};
use tilewright::{Options, lower};

const BERT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/tiny-bert");

fn on(ipu: i64, line: &str) -> Fields {
    node(line, &[("__ipu_number", &[ipu])])
}

fn at(ipu: i64, stage: i64, line: &str) -> Fields {
    node(line, &[("__ipu_number", &[ipu]), ("__pipeline_stage", &[stage])])
}

/// With 0 micro-batches it is not pipelined.
fn annotate(file: Vec<u8>, micro_batches: u32) -> Annotated {
    let (model, mut options) = (Model::from_bytes(file.into()).unwrap(), Options::default());
    options.batching.micro_batches = NonZeroU32::new(micro_batches);
    model.annotate(&lower(model.import(&Dims::new()).unwrap(), &options).unwrap()).unwrap()
}

fn bytes(annotated: &Annotated) -> Vec<u8> {
    let mut file = Vec::new();
    annotated.write(&mut file).unwrap();
    file
}

/// Runs the binary in `folder`, and gives its exit code, output and errors.
fn tilewright(folder: &Path, arguments: &str) -> (i32, Vec<u8>, String) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_tilewright"));
    let done = command.current_dir(folder).args(arguments.split_whitespace()).output().unwrap();
    (done.status.code().unwrap(), done.stdout, String::from_utf8(done.stderr).unwrap())
}

#[test]
fn only_the_two_attributes_change() {
    let file = |attributes: &[(&str, &[i64])]| {
        let graph = [nest(99, "unknown"), node("y = Relu x", attributes), int(98, 7)];
        [int(1, 4), nest(97, "unknown"), encode(11, &["2"], &graph), nest(6, "doc")].concat()
    };
    let before = file(&[("__pipeline_stage", &[300]), ("__ipu_number", &[1]), ("other", &[5])]);
    let after = file(&[("other", &[5]), ("__ipu_number", &[1]), ("__pipeline_stage", &[0])]);
    assert_eq!(bytes(&annotate(before, 0)), after);
}

#[test]
fn views_and_dead_nodes_join_stages_that_never_run_backwards() {
    // The nodes are out of order, and the data returns to IPU 0.
    let nodes = [
        (0, 2, "y = Neg c"),
        (0, 0, "a = Relu x"),
        (0, 0, "view = Transpose a"),
        (1, 1, "late = Identity bias"),
        (1, 1, "c = Add view late"),
        (1, 1, "dead = Mul a c"),
        (1, 1, "shape = Shape c"),
    ];
    let file = |node: &dyn Fn(i64, i64, &str) -> Fields| {
        let nodes = nodes.iter().flat_map(|&(ipu, stage, line)| node(ipu, stage, line));
        encode(11, &["2"], &[external_bias("bias.bin"), nodes.collect()])
    };
    let pinned = file(&|ipu, _, line| match &line[..2] {
        "y " | "a " | "c " => on(ipu, line),
        _ => node(line, &[]),
    });
    for micro_batches in [0, 3] {
        let annotated = annotate(pinned.clone(), micro_batches);
        assert_eq!(bytes(&annotated), file(&at));
        assert!(annotated.popart_objections().is_empty(), "{annotated:?}");
    }
}

#[test]
fn each_of_poparts_rules_is_checked() {
    let check = |opset, micro_batches, nodes: &[Fields], words: &[&str]| {
        let file = encode(opset, &["2"], &[external_bias("bias.bin"), nodes.concat()]);
        let annotated = annotate(file, micro_batches);
        let found = annotated.popart_objections();
        assert_eq!(found.len(), words.len(), "{found:?}");
        assert!(found.iter().zip(words).all(|(found, word)| found.contains(word)), "{found:?}");
    };
    let chain = [on(0, "a = Relu x"), on(1, "y = Neg a")];
    check(11, 2, &chain, &[]);
    check(12, 1, &chain, &["opset 12", "at least 2 micro-batches"]);
    check(11, 2, &[on(0, "y = Neg x")], &["one IPU"]);
    check(11, 2, &[at(0, 0, "a = Relu x"), at(1, 2, "y = Neg a")], &["stage 1 is empty"]);
    check(11, 0, &[on(0, "y = tilewright.Opaque x")], &["domain"]);
    let tied = [on(0, "a = Add x bias"), on(1, "y = Add a bias")];
    check(11, 2, &tied, &["\"bias\" is read on IPUs 0, 1"]);
    check(11, 0, &tied, &[]);
}

#[test]
fn a_node_on_several_ipus_or_another_models_program_is_refused() {
    let open = |line| Model::from_bytes(encode(11, &["2"], &[node(line, &[])]).into()).unwrap();
    let model = open("y = Sum x x x");
    let mut graph = model.import(&Dims::new()).unwrap();
    for (ipu, op) in (0..).zip(graph.order().to_vec()) {
        graph.pin(op, tilewright::ir::Placement::ipu(ipu));
    }
    let program = lower(graph, &Options::default()).unwrap();
    let refusal = |model: Model| model.annotate(&program).unwrap_err().to_string();
    assert!(refusal(model).contains("\"make_y\" (Sum) was split over several IPUs"));
    assert!(refusal(open("y = Neg x")).contains("not lowered from this model"));
}

#[test]
fn lowering_the_output_gives_the_same_plan() {
    let folder = tempfile::tempdir().unwrap();
    fs::copy(format!("{BERT}/model.onnx"), folder.path().join("model.onnx")).unwrap();
    fs::copy(format!("{BERT}/target.toml"), folder.path().join("target.toml")).unwrap();
    for pipelining in ["", "--micro-batches 8"] {
        let lower = |rest: &str| {
            let options = "--dim batch=2 --dim sequence=12 --ipus 6 --target target.toml";
            let (code, output, errors) =
                tilewright(folder.path(), &format!("lower {rest} {options} {pipelining}"));
            assert_eq!(code, 0, "{errors}");
            (output, errors)
        };
        let (_, errors) = lower("model.onnx --emit onnx -o split.onnx");
        assert!(errors.contains("PopART would not accept") && errors.contains("opset 14"));
        assert!(lower("split.onnx --emit json") == lower("model.onnx --emit json"));
        assert!(
            lower("split.onnx --emit onnx").0
                == fs::read(folder.path().join("split.onnx")).unwrap()
        );
    }
}

#[test]
fn external_data_follows_the_output_and_replaces_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let path = |name: &str| folder.path().join(name);
    let export = |output: &str| {
        let (code, _, errors) =
            tilewright(folder.path(), &format!("lower model.onnx --emit onnx -o {output}"));
        (code, errors)
    };
    let parts = [external_bias("data/bias.bin"), node("y = Add x bias", &[])];
    fs::write(path("model.onnx"), encode(11, &["2"], &parts)).unwrap();
    ["data", "out"].iter().for_each(|name| fs::create_dir(path(name)).unwrap());
    assert_eq!(export("out/absent.onnx").0, 0);
    assert!(!path("out/data").exists());

    fs::write(path("data/bias.bin"), "123456789").unwrap();
    assert!(export("out/first.onnx").1.contains("copied the external data"));
    assert_eq!(fs::read(path("out/data/bias.bin")).unwrap(), b"123456789");
    for output in ["out/again.onnx", "beside.onnx", "model.onnx"] {
        let (code, errors) = export(output);
        assert!(
            code == 0 && !errors.contains("copied") && errors.contains("would accept"),
            "{errors}"
        );
    }

    fs::write(path("out/data/bias.bin"), "different").unwrap();
    assert!(export("out/refused.onnx").1.contains("a different file is there"));
    assert!(export("data/bias.bin").1.contains("another name"));
    assert!(export("nowhere/model.onnx").1.contains("no folder"));
    assert!(!path("out/refused.onnx").exists() && !path("nowhere").exists());
    assert_eq!(fs::read(path("out/data/bias.bin")).unwrap(), b"different");
    assert_eq!(fs::read(path("data/bias.bin")).unwrap(), b"123456789");
}

#[test]
fn text_ir_cannot_be_written_as_onnx() {
    let folder = tempfile::tempdir().unwrap();
    let file = encode(11, &["2"], &[node("y = Neg x", &[])]);
    fs::write(folder.path().join("model.onnx"), file).unwrap();
    tilewright(folder.path(), "lower model.onnx --emit ir -o model.ir");
    let (code, output, errors) = tilewright(folder.path(), "lower model.ir --emit onnx");
    assert!(code == 1 && output.is_empty() && errors.contains("is text IR"), "{errors}");
}

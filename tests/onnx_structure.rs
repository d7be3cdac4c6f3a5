//! ONNX functions, subgraphs, element types that IPUs lack, and where external data may lie.
#![cfg(feature = "onnx")]

mod protobuf;

use protobuf::*;
use tilewright::formats::onnx::{Dims, Model};
use tilewright::runtime::interpret;
use tilewright::tensor::HostTensor;
use tilewright::{Options, lower};

/// Runs a model from `x = [1, 2]` to `y`, after checking that it can be written back.
fn run(parts: &[Fields], functions: &[Fields]) -> tilewright::Result<Vec<f32>> {
    let model = Model::from_bytes([encode(18, &["2"], parts), functions.concat()].concat().into())?;
    let graph = model.import(&Dims::new())?;
    model.annotate(&lower(graph.clone(), &Options::default())?)?;
    let x = HostTensor::new([2], &[1f32, 2.0])?;
    Ok(interpret(&graph, &[("x".to_owned(), x)].into())?["y"].values().to_vec())
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(result: tilewright::Result<T>, words: &[&str]) {
    let message = result.unwrap_err().to_string();
    assert!(words.iter().all(|word| message.contains(word)), "{message}");
}

/// The fields of a node with no name, from a line such as `y = Add a b` and encoded attributes.
fn bare(line: &str, attributes: &[Fields]) -> Fields {
    let words: Vec<_> = line.split(' ').collect();
    let (domain, op_type) = words[2].rsplit_once('.').unwrap_or(("", words[2]));
    let mut fields = vec![nest(2, words[0]), nest(4, op_type), nest(7, domain)];
    fields.extend(words[3..].iter().map(|input| nest(1, input)));
    fields.extend(attributes.iter().map(|attribute| nest(5, attribute)));
    fields.concat()
}

/// The function `my.NAME` from `a` to `b`. Its attribute `k` is 3 by default.
fn function(name: &str, nodes: &[Fields]) -> Fields {
    let default = nest(11, [nest(1, "k"), int(3, 3), int(20, 2)].concat());
    let body = nodes.iter().flat_map(|node| nest(7, node)).collect();
    nest(25, [nest(1, name), nest(10, "my"), nest(4, "a"), nest(5, "b"), default, body].concat())
}

fn subgraph(name: &str, parts: &[Fields]) -> Fields {
    [nest(1, name), nest(6, [parts.concat(), port(12, "r", &[])].concat())].concat()
}

fn scalar(name: &str, element_type: i64, data: Fields) -> Fields {
    nest(5, [nest(8, name), int(2, element_type), data].concat())
}

#[test]
fn functions_take_attributes_and_defaults() {
    let constant = bare("k = Constant", &[[nest(1, "value_int"), nest(21, "k")].concat()]);
    let scale =
        function("Scale", &[constant, bare("f = CastLike k a", &[]), bare("b = Mul a f", &[])]);
    let five = [nest(1, "k"), int(3, 5), int(20, 2)].concat();
    let calls = [nest(1, bare("a = my.Scale x", &[])), nest(1, bare("y = my.Scale a", &[five]))];
    assert_eq!(run(&calls, &[scale]).unwrap(), [15.0, 30.0]);
}

#[test]
fn functions_are_closed_and_bounded() {
    let call = [node("y = my.F0 x", &[])];
    assert_refused(run(&call, &[function("F0", &[bare("b = Add a x", &[])])]), &["\"x\""]);
    assert_refused(run(&call, &[function("F0", &[bare("b = my.F0 a", &[])])]), &["recursive"]);
    let twice = |level: usize| {
        let lines = [format!("t = my.F{} a", level + 1), format!("b = my.F{} t", level + 1)];
        function(&format!("F{level}"), &lines.map(|line| bare(&line, &[])))
    };
    let mut functions = Vec::from_iter((0..30).map(twice));
    functions
        .push(function("F30", &[[bare("b = Identity a", &[]), nest(6, [b'n'; 1 << 16])].concat()]));
    assert_refused(run(&call, &functions), &["inlining", "MiB"]);
}

#[test]
fn a_constant_if_takes_one_branch_and_sees_outer_names() {
    let branches = |then: Fields| {
        [subgraph("then_branch", &[then]), subgraph("else_branch", &[node("r = Neg later", &[])])]
    };
    let inner = nest(1, bare("r = If c", &branches(node("r = Mul x later", &[]))));
    let rest = [nest(1, bare("y = If c", &branches(inner))), node("later = Add x x", &[])].concat();
    assert_eq!(run(&[scalar("c", 9, int(5, 1)), rest.clone()], &[]).unwrap(), [2.0, 8.0]);
    assert_eq!(run(&[scalar("c", 9, int(5, 0)), rest.clone()], &[]).unwrap(), [-2.0, -4.0]);
    let dynamic = [node("m = ReduceMax x", &[]), node("c = IsNaN m", &[]), rest];
    assert_refused(run(&dynamic, &[]), &["If", "run-time"]);
    assert_refused(
        run(&[node("t = Loop x", &[]), node("y = Scan t", &[])], &[]),
        &["Loop", "Scan"],
    );
}

#[test]
fn a_call_binds_its_callees_inputs() {
    let callee = subgraph("callee", &[port(11, "p", &[]), node("r = Add p p", &[])]);
    assert_eq!(
        run(&[nest(1, bare("y = ai.graphcore.Call x", &[callee]))], &[]).unwrap(),
        [2.0, 4.0]
    );
}

#[test]
fn doubles_fold_in_full_precision_or_are_refused() {
    let big = scalar("big", 11, nest(10, (1e10f64 + 3.0).to_le_bytes()));
    let near = scalar("near", 11, nest(9, 1e10f64.to_le_bytes()));
    let stored =
        [big, near, scalar("unread", 8, nest(6, "text")), node("d = Sub big near", &[])].concat();
    let folded = [stored.clone(), node("f = Cast d", &[("to", &[1])]), node("y = Mul x f", &[])];
    assert_eq!(run(&folded, &[]).unwrap(), [3.0, 6.0]);
    assert_refused(run(&[stored.clone(), node("y = Mul x d", &[])], &[]), &["make_y", "float64"]);
    assert_refused(run(&[stored, node("y = Identity d", &[])], &[]), &["\"y\"", "float64"]);
    assert_refused(run(&[node("y = Cast x", &[("to", &[11])])], &[]), &["make_y", "float64"]);
}

#[test]
fn an_initializer_may_be_an_input_and_lie_in_a_typed_field() {
    let parts =
        [scalar("w", 1, nest(4, 4f32.to_le_bytes())), port(11, "w", &[]), node("y = Mul x w", &[])];
    assert_eq!(run(&parts, &[]).unwrap(), [4.0, 8.0]);
}

#[test]
#[cfg(unix)]
fn a_link_may_only_lead_to_where_the_model_is() {
    use std::{fs, os::unix::fs::symlink};
    let root = tempfile::tempdir().unwrap();
    let at = |path: &str| root.path().join(path);
    let model = encode(18, &["2"], &[external_bias("data"), node("y = Add x bias", &[])]);
    for folder in ["blobs", "snapshot", "plain"] {
        fs::create_dir(at(folder)).unwrap();
    }
    fs::write(at("blobs/1"), &model).unwrap();
    fs::write(at("blobs/2"), [0; 9]).unwrap();
    fs::write(at("plain/model.onnx"), &model).unwrap();
    symlink("../blobs/1", at("snapshot/model.onnx")).unwrap();
    symlink("../blobs/2", at("snapshot/data")).unwrap();
    symlink("../blobs/2", at("plain/data")).unwrap();
    let import = |path| Model::open(at(path))?.import(&Dims::new());
    import("snapshot/model.onnx").unwrap();
    assert_refused(import("plain/model.onnx"), &["bias", "folder"]);
}

#[test]
fn generated_constants_share_one_budget() {
    // Each of these is 96 MB of zeros, spelled in a few bytes.
    let sparse = |name: &str| {
        let empty = |dtype| [int(1, 0), int(2, dtype), nest(8, name)].concat();
        nest(15, [nest(1, empty(1)), nest(2, empty(7)), int(3, 24_000_000)].concat())
    };
    let parts = [sparse("a"), sparse("b"), sparse("c"), node("y = Neg x", &[])];
    assert_refused(run(&parts, &[]), &["\"c\"", "256 MiB"]);
}

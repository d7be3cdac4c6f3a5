//! The ONNX importer, on a real export and on small models that are encoded here.
#![cfg(feature = "onnx")]

mod protobuf;

use protobuf::*;
use tilewright::formats::onnx::{Dims, Model};
use tilewright::formats::{read_npz, text};
use tilewright::ir::{Graph, Placement};
use tilewright::runtime::interpret;
use tilewright::tensor::HostTensor;

const BERT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/tiny-bert");

fn import(opset: i64, dims: &[&str], parts: &[Fields]) -> tilewright::Result<Graph> {
    Model::from_bytes(encode(opset, dims, parts).into())?.import(&Dims::new())
}

fn run(graph: &Graph, x: &[f32]) -> tilewright::Result<Vec<f32>> {
    let x = HostTensor::new(&graph.type_of(graph.inputs()[0].tensor).shape, x)?;
    Ok(interpret(graph, &[("x".to_owned(), x)].into())?["y"].values().to_vec())
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(result: tilewright::Result<T>, words: &[&str]) {
    let message = result.unwrap_err().to_string();
    assert!(words.iter().all(|word| message.contains(word)), "{message}");
}

#[test]
fn bert_matches_onnxruntime_and_survives_the_text_form() {
    let model = Model::open(format!("{BERT}/model.onnx")).unwrap();
    let (inputs, mut dims) = (read_npz(format!("{BERT}/inputs.npz")).unwrap(), Dims::new());
    model.bind_dims(&inputs, 0, &mut dims).unwrap();
    let graph = text::parse(&model.import(&dims).unwrap().to_string()).unwrap();
    let outputs = interpret(&graph, &inputs).unwrap();
    for (name, expected) in read_npz(format!("{BERT}/expected.npz")).unwrap() {
        assert_eq!(outputs[&name].ty(), expected.ty());
        let mut pairs = outputs[&name].values::<f32>().iter().zip(expected.values::<f32>());
        assert!(pairs.all(|(a, b)| (a - b).abs() < 1e-4), "{name}");
    }
    dims["batch"] += 1;
    assert_refused(model.bind_dims(&inputs, 0, &mut dims), &["input_ids", "batch"]);
    dims.insert("bacth".into(), 1);
    assert_refused(model.import(&dims), &["bacth"]);
}

#[test]
fn older_opsets_keep_their_forms() {
    let softmax = |opset| import(opset, &["1", "2", "2"], &[node("y = Softmax x", &[])]).unwrap();
    assert_eq!(run(&softmax(11), &[0.0; 4]).unwrap(), [0.25; 4]);
    assert_eq!(run(&softmax(13), &[0.0; 4]).unwrap(), [0.5; 4]);
    let slice = node("y = Slice x", &[("starts", &[-2]), ("ends", &[i64::MAX])]);
    assert_eq!(run(&import(9, &["3"], &[slice]).unwrap(), &[1.0, 2.0, 3.0]).unwrap(), [2.0, 3.0]);
}

#[test]
fn shapes_are_computed_from_nodes_in_any_order() {
    let nodes = ["y = Reshape n s", "s = Shape t", "t = Transpose x", "n = Neg x"];
    let graph = import(18, &["2", "3"], &nodes.map(|line| node(line, &[]))).unwrap();
    graph.verify().unwrap();
    assert_eq!(graph.type_of(graph.outputs()[0].tensor).to_string(), "f32[3, 2]");
}

#[test]
fn annotations_pin_an_opaque_node() {
    let attributes: [(_, &[_]); 3] =
        [("__ipu_number", &[3]), ("__pipeline_stage", &[1]), ("cycles", &[70])];
    let graph = import(18, &["4"], &[node("y = tilewright.Opaque", &attributes)]).unwrap();
    let op = &graph[graph.order()[0]];
    assert_eq!(op.pinned, Placement::ipu(3).with_stage(1));
    assert_eq!(op.operator.attributes()["cycles"], 70);
    assert_eq!(graph[op.origin].name, "make_y");
}

#[test]
fn external_data_is_read_only_by_a_run() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("model.onnx");
    std::fs::write(
        &path,
        encode(18, &["2"], &[external_bias("data"), node("y = Add x bias", &[])]),
    )
    .unwrap();
    let graph = Model::open(&path).unwrap().import(&Dims::new()).unwrap();
    assert_refused(run(&graph, &[1.0, 2.0]), &["bias", "data"]);
    std::fs::write(
        folder.path().join("data"),
        [&[0][..], &10f32.to_le_bytes(), &20f32.to_le_bytes()].concat(),
    )
    .unwrap();
    assert_eq!(run(&graph, &[1.0, 2.0]).unwrap(), [11.0, 22.0]);
}

#[test]
fn bad_models_are_refused_by_name() {
    let plain = |dims: &[&str], lines: &[&str]| {
        import(18, dims, &Vec::from_iter(lines.iter().map(|line| node(line, &[]))))
    };
    assert_refused(plain(&["4"], &["ping = Add x y", "y = Sin ping"]), &["cycle", "ping"]);
    assert_refused(plain(&["4"], &["y = Add x ghost"]), &["make_y", "ghost"]);
    assert_refused(plain(&["4"], &["y = Sin x", "y = Cos x"]), &["twice"]);
    assert_refused(plain(&["4", "5"], &["y = MatMul x x"]), &["make_y", "f32[4, 5]"]);
    assert_refused(plain(&["4"], &["y = Reshape x x"]), &["make_y", "run-time"]);
    assert_refused(
        plain(&["rows"], &["a = Frob x", "y = Nitz a"]),
        &["Frob", "Nitz", "--dim rows"],
    );
    assert_refused(import(18, &["2"], &[external_bias("../data")]), &["bias", "folder"]);
    assert_refused(import(6, &["2"], &[]), &["opset 6"]);
    for name in ["__ipu_number", "__pipeline_stage", "__tile_set", "__available_memory"] {
        assert_refused(
            import(18, &["4"], &[node("y = Sin x", &[(name, &[1 << 32])])]),
            &["make_y", name],
        );
    }
}

#[test]
fn a_damaged_model_never_panics() {
    let parts = [
        node("c = Conv x x", &[("pads", &[1, 2]), ("strides", &[2]), ("group", &[1])]),
        node("t = ConvTranspose c x", &[("dilations", &[2])]),
        node("s = Shape x", &[("start", &[1])]),
        node("y = Slice t s s", &[]),
    ];
    let bytes = encode(18, &["2", "2", "3"], &parts);
    let import = |bytes: Vec<u8>| Model::from_bytes(bytes.into())?.import(&Dims::new());
    import(bytes.clone()).unwrap();
    for at in 0..bytes.len() {
        assert!(import(bytes[..at].to_vec()).is_err());
        for value in [0, 1, 3, 127, 255] {
            let _ = import([&bytes[..at], &[value], &bytes[at + 1..]].concat());
        }
    }
}

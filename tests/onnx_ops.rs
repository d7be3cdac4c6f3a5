//! ONNX ops that become several core ops, on small models that are encoded here.
#![cfg(feature = "onnx")]

#[allow(dead_code)]
mod protobuf;

use protobuf::{Fields, encode, int, nest};
use tilewright::formats::onnx::{Dims, Model};
use tilewright::formats::text;
use tilewright::runtime::interpret;
use tilewright::tensor::HostTensor;

fn attribute(name: &str, kind: i64, value: Fields) -> Fields {
    nest(5, [nest(1, name), value, int(20, kind)].concat())
}

fn number(name: &str, value: i64) -> Fields {
    attribute(name, 2, int(3, value))
}

fn numbers(name: &str, values: &[i64]) -> Fields {
    attribute(name, 7, values.iter().flat_map(|&value| int(8, value)).collect())
}

fn word(name: &str, value: &str) -> Fields {
    attribute(name, 3, nest(4, value))
}

/// Runs a node such as `Pad x k`, by way of the text form. `x` counts from 1, and `k` is constant.
fn run(
    line: &str,
    attributes: &[Fields],
    shape: &[usize],
    k: &[i64],
) -> tilewright::Result<Vec<f32>> {
    let words: Vec<_> = line.split(' ').collect();
    let (domain, op_type) = words[0].rsplit_once('.').unwrap_or(("", words[0]));
    let inputs = words[1..].iter().flat_map(|input| nest(1, input)).collect();
    let node = [inputs, nest(2, "y"), nest(4, op_type), nest(7, domain), attributes.concat()];
    let constant = [nest(2, "k"), nest(4, "Constant"), numbers("value_ints", k)];
    let dims: Vec<_> = shape.iter().map(usize::to_string).collect();
    let dims: Vec<_> = dims.iter().map(String::as_str).collect();
    let model = encode(21, &dims, &[nest(1, constant.concat()), nest(1, node.concat())]);
    let graph = text::parse(&Model::from_bytes(model.into())?.import(&Dims::new())?.to_string())?;
    let values: Vec<_> = (1..=shape.iter().product()).map(|value: usize| value as f32).collect();
    let inputs = [("x".to_owned(), HostTensor::new(shape, &values)?)].into();
    Ok(interpret(&graph, &inputs)?["y"].values().to_vec())
}

#[track_caller]
fn assert_gives(result: tilewright::Result<Vec<f32>>, expected: &[i16]) {
    assert_eq!(result.unwrap(), Vec::from_iter(expected.iter().map(|&value| f32::from(value))));
}

#[track_caller]
fn assert_refused(result: tilewright::Result<Vec<f32>>, words: &str) {
    let message = result.unwrap_err().to_string();
    assert!(message.contains(words), "{message}");
}

#[test]
fn pads_repeat_and_crop() {
    let pad = |mode, pads: [i64; 2]| run("Pad x k", &[word("mode", mode)], &[3], &pads);
    assert_gives(pad("constant", [-1, 2]), &[2, 3, 0, 0]);
    assert_gives(pad("constant", [-4, 2]), &[0]);
    assert_gives(pad("edge", [2, 1]), &[1, 1, 1, 2, 3, 3]);
    assert_gives(pad("wrap", [1, 1]), &[3, 1, 2, 3, 1]);
    assert_gives(pad("reflect", [4, 1]), &[1, 2, 3, 2, 1, 2, 3, 2]);
    assert_refused(pad("edge", [i64::MIN; 2]), "crop");
    assert_refused(pad("edge", [i64::MAX; 2]), "limit");
    assert_refused(pad("constant", [i64::MAX; 2]), "limit");
}

#[test]
fn resizing_interpolates_within_a_limit() {
    let linear = [word("mode", "linear"), word("coordinate_transformation_mode", "align_corners")];
    assert_gives(run("Resize x   k", &[], &[2], &[4]), &[1, 1, 2, 2]);
    assert_eq!(run("Resize x   k", &linear, &[2], &[3]).unwrap(), [1.0, 1.5, 2.0]);
    assert_refused(run("Resize x   k", &linear, &[2], &[i64::MAX]), "limit");
    assert_refused(run("Resize x   k", &[], &[2], &[1 << 32]), "limit");
}

#[test]
fn einsum_contracts_and_takes_diagonals() {
    let einsum = |line, equation| run(line, &[word("equation", equation)], &[2, 2], &[]);
    assert_gives(einsum("Einsum x x", "ij,jk"), &[7, 10, 15, 22]);
    assert_gives(einsum("Einsum x x x", "...i,...i,jj->..."), &[25, 125]);
    assert_gives(einsum("Einsum x", "ii->i"), &[1, 4]);
    assert_refused(einsum("Einsum x", "ij->k"), "distinct letters");
    assert_refused(einsum("Einsum x", "ijk"), "does not suit");
}

#[test]
fn scatters_combine_in_order_and_check_their_indices() {
    let scatter =
        |how, at: [i64; 3]| run("ScatterElements x k x", &[word("reduction", how)], &[3], &at);
    assert_gives(scatter("none", [0, 0, -2]), &[2, 3, 3]);
    assert_gives(scatter("add", [0, 0, -2]), &[4, 5, 3]);
    assert_gives(scatter("mean", [2, 2, 0]), &[2, 2, 2]);
    assert_refused(scatter("none", [0, 3, 0]), "index 3 is out of range");
    assert_refused(run("ScatterND x k x", &[], &[3], &[0]), "updates");
}

#[test]
fn sums_triangles_and_tiles_follow_positions() {
    assert_gives(run("CumSum x k", &[], &[2, 2], &[0]), &[1, 2, 4, 6]);
    let backwards = [number("exclusive", 1), number("reverse", 1)];
    assert_gives(run("CumSum x k", &backwards, &[3], &[-1]), &[5, 3, 0]);
    assert_gives(run("Trilu x", &[], &[2, 2], &[]), &[1, 2, 0, 4]);
    assert_gives(run("Trilu x k", &[], &[2, 2], &[i64::MAX]), &[0; 4]);
    assert_gives(run("Tile x k", &[], &[2, 1], &[2, 2]), &[1, 1, 2, 2, 1, 1, 2, 2]);
    assert_refused(run("Tile x k", &[], &[2], &[i64::MAX]), "limit");
}

#[test]
fn graphcore_ops_run() {
    assert_gives(run("ai.graphcore.Subsample x", &[numbers("strides", &[2])], &[3], &[]), &[1, 3]);
    assert_gives(run("ai.graphcore.ScaledAdd x x", &[number("scale1", 2)], &[2], &[]), &[3, 6]);
    let window = [numbers("axes", &[0]), numbers("sizes", &[2])];
    assert_gives(run("ai.graphcore.DynamicSlice x k", &window, &[4], &[1]), &[2, 3]);
    assert_refused(run("ai.graphcore.DynamicSlice x k", &window, &[4], &[3]), "out of range");
    let ignoring = [number("ignoreIndex", -100), number("inputIsLogProbability", 1)];
    assert_gives(run("ai.graphcore.Nll x k", &ignoring, &[3, 2], &[1, -100, 1]), &[-4]);
    assert_gives(run("ai.graphcore.L1 x", &[word("reduction", "Sum")], &[3], &[]), &[6]);
    assert_gives(run("ai.graphcore.ReplicatedAllReduce x", &[], &[2], &[]), &[1, 2]);
}

#[test]
fn an_ambiguous_average_is_refused() {
    let pool = |extent, dilation| {
        let window = [("kernel_shape", 2), ("strides", 2), ("dilations", dilation)];
        let mut attributes = Vec::from(window.map(|(name, value)| numbers(name, &[value])));
        attributes.extend([number("ceil_mode", 1), number("count_include_pad", 1)]);
        run("AveragePool x", &attributes, &[1, 1, extent], &[])
    };
    assert_eq!(pool(3, 1).unwrap(), [1.5, 3.0]);
    assert_gives(pool(5, 2), &[2, 4]);
    assert_refused(pool(4, 2), "count_include_pad");
}

//! Unwinding and allocation: one graph for each rule. `Sim2` fails any run in which an operand that
//! the plan calls in place is not.

mod common;

use common::{checked, graph, listed, sim2, small_tiles, with_weights};
use tilewright::passes::LayoutMode;
use tilewright::report::{Listing, Shortfall, Totals};
use tilewright::{Options, lower};

/// Lists `body`, which makes `%right: f32[16, 24]`, with a matmul that reads that.
fn into_matmul(body: &str, rearranged: u64) -> String {
    let source =
        format!("input %left: f32[8, 16]\n{body}\n%out = MatMul(%left, %right)\noutput %out");
    let mut options = sim2(None, 6);
    let program = checked(&with_weights(&source), &options);
    assert_eq!(Totals::new(&program).rearranged_bytes, rearranged, "{}", Listing(&program));
    options.layout = LayoutMode::Linear;
    assert!(Totals::new(&checked(&with_weights(&source), &options)).rearranged_bytes > rearranged);
    Listing(&program).to_string()
}

const WINDOW: &str =
    "{groups=1, window={strides=[1, 1], dilations=[1, 1], pads_before=[1, 1], pads_after=[1, 1]}}";

#[test]
fn case_14_full_cover() {
    let source = format!(
        "input %x: f32[1, 32]\ninput %k: f32[36]
         %xr = Reshape(%x) {{shape=[4, 4, 2, 1]}}
         %xt = Transpose(%xr) {{permutation=[3, 2, 1, 0]}}
         %kr = Reshape(%k) {{shape=[3, 3, 2, 2]}}
         %kt = Transpose(%kr) {{permutation=[3, 2, 1, 0]}}
         %out = Conv(%xt, %kt) {WINDOW}
         output %out"
    );
    snapshot!(listed(&source, &sim2(None, 4)));
}

#[test]
fn case_14_partial_cover() {
    let source = format!(
        "input %x: f32[2, 2, 4, 4]\ninput %k: f32[3, 2, 3, 3]
         %xs = Slice(%x) {{spans=[[0, 1, 1], [0, 2, 1], [0, 4, 1], [0, 4, 1]]}}
         %ks = Slice(%k) {{spans=[[0, 2, 1], [0, 2, 1], [0, 3, 1], [0, 3, 1]]}}
         %out = Conv(%xs, %ks) {WINDOW}
         output %out"
    );
    snapshot!(listed(&source, &sim2(None, 4)));
}

#[test]
fn case_14_two_slices_of_a_large_weight() {
    let source = "weight %big: f32[12, 1, 12, 518, 64]\nweight %small: f32[1, 1, 1, 64, 64]
         %one = Slice(%big) {spans=[[10, 1, 1], [0, 1, 1], [0, 12, 1], [0, 518, 1], [0, 64, 1]]}
         %most = Slice(%one) {spans=[[0, 1, 1], [0, 1, 1], [0, 12, 1], [0, 517, 1], [0, 64, 1]]}
         %out = MatMul(%most, %small)
         output %out";
    snapshot!(Listing(&lower(graph(source), &Options::default()).unwrap()).to_string());
}

#[test]
fn through_reshape_and_transpose() {
    snapshot!(into_matmul(
        "weight %w: f32[384]\n%r = Reshape(%w) {shape=[24, 16]}\n%right = Transpose(%r) {permutation=[1, 0]}",
        0
    ));
}

#[test]
fn through_a_strided_and_reversed_slice() {
    snapshot!(into_matmul(
        "weight %w: f32[33, 24]\n%right = Slice(%w) {spans=[[1, 16, 2], [23, 24, -1]]}",
        0
    ));
}

#[test]
fn through_cast_and_elementwise_ops_which_overwrite() {
    snapshot!(into_matmul(
        "input %h: f16[16, 24]\ninput %k: f32[16, 24]\n%c = Cast(%h) {to=\"f32\"}\n%m = Mul(%c, %k)\n%right = Relu(%m)",
        0
    ));
}

#[test]
fn through_copies_to_the_source_ipu() {
    snapshot!(into_matmul(
        "input %x: f32[24, 16]\n%a = Sin(%x) pin(ipu=0)\n%t = Transpose(%a) {permutation=[1, 0]}\n%right = Cos(%t) pin(ipu=1)",
        0
    ));
}

#[test]
fn a_concats_operands_are_made_in_place() {
    snapshot!(into_matmul(
        "input %u: f32[16, 10]\ninput %v: f32[16, 14]\n%s = Softmax(%v) {axis=1, log=false}\n%right = Concat(%u, %s) {axis=1}",
        0
    ));
}

#[test]
fn of_a_padded_tensor_only_the_padding_moves() {
    snapshot!(into_matmul(
        "input %u: f32[16, 22]\nweight %zero: f32[]\n%pad = Broadcast(%zero) {shape=[16, 2]}\n%right = Concat(%u, %pad) {axis=1}",
        4
    ));
}

#[test]
fn through_a_broadcast() {
    snapshot!(into_matmul("weight %w: f32[24]\n%right = Broadcast(%w) {shape=[16, 24]}", 0));
}

#[test]
fn creators_share_out_a_split_weight() {
    snapshot!(into_matmul(
        "weight %w: f32[16, 50]\ninput %other: f32[8, 16]
         %right = Slice(%w) {spans=[[0, 16, 1], [0, 24, 1]]}
         %next = Slice(%w) {spans=[[0, 16, 1], [24, 24, 1]]}
         %more = MatMul(%other, %next)
         output %more",
        0
    ));
}

#[test]
fn the_rival_that_saves_more_wins() {
    snapshot!(into_matmul(
        "weight %right: f32[16, 24]\ninput %other: f32[8, 24]
         %few = Slice(%right) {spans=[[0, 4, 1], [0, 24, 1]]}
         %turned = Transpose(%few) {permutation=[1, 0]}
         %more = MatMul(%other, %turned)
         output %more",
        4 * 24 * 4
    ));
}

#[test]
fn a_table_lies_for_its_gather_and_a_bias_with_its_sum() {
    let source = "input %ids: i32[8]\nweight %table: f32[40, 16]\nweight %w: f32[16, 24]\nweight %bias: f32[24]
         %rows = Gather(%table, %ids) {axis=0}
         %product = MatMul(%rows, %w)
         %out = Add(%product, %bias)
         output %out";
    assert_eq!(Totals::new(&checked(&with_weights(source), &sim2(None, 6))).rearranged_bytes, 0);
    snapshot!(listed(source, &sim2(None, 6)));
}

#[test]
fn a_wish_passes_a_thousand_diamonds() {
    let diamond = |at: usize| {
        format!("%a{at} = Sin(%x{at})\n%b{at} = Cos(%x{at})\n%x{} = Add(%a{at}, %b{at})\n", at + 1)
    };
    let diamonds: String = (0..1000).map(diamond).collect();
    let source = format!(
        "input %x0: f32[16, 24]\nweight %w: f32[8, 16]\n{diamonds}%out = MatMul(%w, %x1000)\noutput %out"
    );
    assert_eq!(Totals::new(&lower(graph(&source), &sim2(None, 6)).unwrap()).rearranged_bytes, 0);
}

#[test]
fn narrow_tensors_share_addresses_across_tiles() {
    let layer = |at: usize| {
        format!(
            "weight %w{at}: f32[768]\n%x{} = Opaque(%x{at}, %w{at}) {{outputs=[{{dtype=\"f32\", shape=[1]}}], cycles=1}}\n",
            at + 1
        )
    };
    let source =
        format!("input %x0: f32[1]\n{}output %x61", (0..61).map(layer).collect::<String>());
    // 61 weights of 24 tiles each fill one shelf of 128 bytes.
    assert_eq!(
        lower(graph(&source), &Options::default()).unwrap().peak_tile_bytes(),
        [65_536 + 128 + 8]
    );
}

#[test]
fn an_op_runs_in_pieces_when_its_scratch_does_not_fit() {
    let source = |hints: &str| {
        format!(
            "input %x: f32[32, 32]\nweight %w: f32[32, 32]\n%out = MatMul(%x, %w) {hints}\noutput %out"
        )
    };
    let runs = [("", 8000), ("", 2000), ("hints(available_memory=0.1)", 8000)];
    snapshot!(
        runs.map(|(hints, bytes)| listed(&source(hints), &small_tiles(Some(1), bytes))).join("\n")
    );
}

#[test]
fn a_shortfall_names_the_tile_the_op_the_tensors_and_a_remedy() {
    let source = "input %x: f32[4, 64]\nweight %first: f32[64, 64]\nweight %second: f32[64, 64]
         %hidden = MatMul(%x, %first) from \"fc1\"
         %logits = MatMul(%hidden, %second) from \"fc2\"
         output %logits";
    let shortfall =
        |bytes| Shortfall(&lower(graph(source), &small_tiles(Some(1), bytes)).unwrap()).to_string();
    snapshot!([3000, 200].map(shortfall).join("\n"));
}

#[test]
fn the_readers_of_one_small_tensor_do_not_pile_on_its_tiles() {
    let readers: String = (0..6000).map(|at| format!("%r{at} = Cos(%x)\n")).collect();
    let operands: Vec<String> = (0..6000).map(|at| format!("%r{at}")).collect();
    let source = format!(
        "input %x: f32[64]\n{readers}Opaque({}) {{outputs=[], cycles=1}}",
        operands.join(", ")
    );
    assert!(lower(graph(&source), &Options::default()).unwrap().peak_tile_bytes()[0] < 80_000);
}

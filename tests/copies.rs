//! Placement and copies between IPUs. The numbered cases are scenarios from PopART's tests.

mod common;

use common::{graph, listed, lowered, refusal, sim2};
use tilewright::passes::{Lowering, Pass};

fn lower(body: &str) -> String {
    lowered(
        &format!("input %x: f32[4, 4]\ninput %y: f32[4, 4]\n{body}\noutput %out"),
        &sim2(None, 4),
    )
}

#[test]
fn case_1_one_copy_per_tensor_and_destination() {
    snapshot!(lower(
        "%a = Add(%x, %y) pin(ipu=0)
         %b = Add(%x, %y) pin(ipu=0)
         %c = Add(%a, %b) pin(ipu=1)
         %d = Add(%a, %b) pin(ipu=1)
         %out = Add(%c, %d) pin(ipu=2)"
    ));
}

#[test]
fn case_1_one_copy_feeds_both_operands() {
    snapshot!(lower("%a = Add(%x, %y) pin(ipu=0)\n%out = Add(%a, %a) pin(ipu=1)"));
}

#[test]
fn case_2_inputs_needed_on_several_ipus() {
    snapshot!(lower(
        "%a = Add(%x, %y) pin(ipu=0)
         %b = Add(%x, %y) pin(ipu=2)
         %t = Transpose(%x) {permutation=[1, 0]} pin(ipu=2)
         %c = Add(%a, %b) pin(ipu=1)
         %out = Add(%c, %t) pin(ipu=1)"
    ));
}

#[test]
fn case_3_a_pin_outside_the_device() {
    let source =
        "input %x: f32[1]\n%a = Sin(%x) pin(ipu=0)\n%out = Add(%a, %a) pin(ipu=10)\noutput %out";
    snapshot!(refusal(source, &sim2(Some(3), 4)));
}

#[test]
fn case_3_partial_pins_are_completed() {
    snapshot!(lower(
        "%a = Add(%x, %y) pin(ipu=0)\n%b = Add(%x, %y) pin(ipu=1)\n%out = Add(%a, %b)"
    ));
}

#[test]
fn case_4_copies_with_a_common_first_reader_merge() {
    snapshot!(lower(
        "weight %w: f32[4, 4]
         %a = Add(%x, %w) pin(ipu=0)
         %b = Add(%x, %a) pin(ipu=1)
         %out = Add(%a, %b) pin(ipu=1)"
    ));
}

#[test]
fn case_4_a_concat_is_made_where_it_is_read() {
    snapshot!(lower(
        "weight %w: f32[4, 4]
         %s = Sin(%x) pin(ipu=0)
         %a = Concat(%s, %y) {axis=0} pin(ipu=0)
         %b = Concat(%s, %a, %w) {axis=0} pin(ipu=1)
         %out = Neg(%b) pin(ipu=1)"
    ));
}

#[test]
fn case_5_an_earlier_reader_prevents_merging() {
    snapshot!(lower(
        "weight %w1: f32[4, 4]
         weight %w2: f32[4, 4]
         %a = Add(%x, %w1) pin(ipu=0)
         %b = Add(%x, %w2) pin(ipu=1) hints(schedule_priority=1)
         %s = Add(%x, %a) pin(ipu=1)
         %c = Add(%s, %b) pin(ipu=1)
         %out = Add(%b, %c) pin(ipu=1)"
    ));
}

#[test]
fn case_6_merging_across_sources() {
    snapshot!(lower(
        "%a = Add(%x, %y) pin(ipu=0)\n%b = Add(%x, %y) pin(ipu=1)\n%out = Add(%a, %b) pin(ipu=2)"
    ));
}

#[test]
fn a_slice_is_cut_first_and_a_broadcast_expanded_last() {
    let source = "input %x: f32[4, 4]
         %a = Sin(%x) pin(ipu=0)
         %row = Slice(%a) {spans=[[1, 1, 1], [0, 4, 1]]} pin(ipu=1)
         %wide = Broadcast(%row) {shape=[8, 4]} pin(ipu=0)
         %out = Cos(%wide) pin(ipu=1)
         output %out";
    snapshot!(listed(source, &sim2(None, 4)));
}

#[test]
fn slices_that_outweigh_the_whole_share_one_copy() {
    snapshot!(lower(
        "%a = Sin(%x) pin(ipu=0)
         %top = Slice(%a) {spans=[[0, 3, 1], [0, 4, 1]]}
         %bottom = Slice(%a) {spans=[[1, 3, 1], [0, 4, 1]]}
         %out = Add(%top, %bottom) pin(ipu=1)"
    ));
}

#[test]
fn a_shared_weight_is_resident_on_each_ipu() {
    snapshot!(lower(
        "weight %w: f32[4, 4]
         %t = Transpose(%w) {permutation=[1, 0]} pin(ipu=0)
         %a = MatMul(%x, %w) pin(ipu=0)
         %out = MatMul(%a, %t) pin(ipu=1)"
    ));
}

#[test]
fn simplify_folds_composes_and_drops() {
    snapshot!(lower(
        "constant %two: f32[] = [2]
         %four = Mul(%two, %two)
         %dead = Exp(%y)
         %t = Transpose(%x) {permutation=[1, 0]}
         %back = Transpose(%t) {permutation=[1, 0]}
         %flat = Reshape(%back) {shape=[16]}
         %pairs = Reshape(%flat) {shape=[8, 2]}
         %out = Mul(%pairs, %four)"
    ));
}

#[test]
fn a_pass_says_which_pass_it_needs() {
    let (graph, options) = (graph("input %x: f32[1]\n%out = Sin(%x)\noutput %out"), sim2(None, 4));
    let mut lowering = Lowering::new(graph, &options);
    assert!(lowering.run(Pass::InsertIpuCopies).unwrap_err().to_string().contains("`place`"));
    lowering.run(Pass::Place).unwrap();
    assert!(lowering.run(Pass::Emit).unwrap_err().to_string().contains("`locate`"));
}

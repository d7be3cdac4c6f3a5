//! Pipelines and training steps. The numbered cases are scenarios from PopART's tests.

mod common;

use common::{checked, graph, listed, lowered, pipelined, refusal, sim2, with_weights};
use tilewright::report::Summary;
use tilewright::{Options, lower};

fn batches(count: u32) -> Options {
    pipelined(sim2(None, 4), count)
}

/// Checks fewer, as many and more micro-batches than there are stages.
fn lower_all(source: &str) -> String {
    [1, 2, 3].into_iter().for_each(|count| drop(checked(&with_weights(source), &batches(count))));
    lowered(source, &batches(8))
}

#[test]
fn case_7_a_skipping_tensor_goes_straight_to_each_reader() {
    snapshot!(lower_all(
        "input %x: f32[5]\ninput %y: f32[5]
         %a = Add(%x, %y) pin(ipu=0, stage=0)
         %b = Identity(%a) pin(ipu=1, stage=1)
         %c = Add(%b, %y) pin(ipu=2, stage=2)
         %d = Identity(%c) pin(ipu=3, stage=3)
         %out = Add(%d, %y) pin(ipu=4, stage=4)
         output %out"
    ));
}

fn four_ops(pins: [&str; 4]) -> String {
    let [a, b, c, d] = pins;
    format!(
        "input %x: f32[2]\n%a = Sin(%x) pin({a})\n%b = Mul(%a, %x) pin({b})\n%c = Exp(%b) pin({c})\n%d = Exp(%c) pin({d})\noutput %d"
    )
}

#[test]
fn case_8_stages_that_have_no_meaning() {
    let two_ipus =
        four_ops(["ipu=0, stage=0", "ipu=0, stage=0", "ipu=0, stage=1", "ipu=1, stage=1"]);
    let backwards = four_ops(["stage=2", "", "stage=1", ""]);
    let no_room = four_ops(["ipu=0, stage=0", "ipu=2", "ipu=1, stage=1", ""]);
    snapshot!(
        [two_ipus, backwards, no_room].map(|source| refusal(&source, &batches(2))).join("\n")
    );
}

#[test]
fn case_8_partial_stages_gaps_and_one_ipu_are_fine() {
    let partial = four_ops(["ipu=0, stage=0", "ipu=0, stage=0", "ipu=1", "ipu=1, stage=1"]);
    let gaps = four_ops(["ipu=3, stage=2", "ipu=1", "ipu=3, stage=7", ""]);
    let one_ipu = four_ops(["ipu=0, stage=0", "", "ipu=0, stage=1", ""]);
    let no_ipus = four_ops(["stage=0", "stage=1", "", "stage=2"]);
    snapshot!([partial, gaps, one_ipu, no_ipus].map(|source| lower_all(&source)).join("\n"));
}

#[test]
fn case_9_ipus_in_any_order() {
    let inferred = four_ops(["ipu=1", "ipu=0", "ipu=1", "ipu=0"]);
    let descending =
        four_ops(["ipu=1, stage=0", "ipu=1, stage=0", "ipu=0, stage=1", "ipu=0, stage=1"]);
    snapshot!([inferred, descending].map(|source| lower_all(&source)).join("\n"));
}

const CONV: &str = "input %x: f32[2, 2, 4, 4]
    weight %w: f32[2, 2, 3, 3]
    %a = Sin(%x) pin(ipu=0)
    %b = Exp(%a) pin(ipu=1)
    %c = Conv(%b, %w) {groups=1, window={strides=[1, 1], dilations=[1, 1], pads_before=[1, 1], pads_after=[1, 1]}} pin(ipu=1)
    %d = Reshape(%c) {shape=[2, 32]} pin(ipu=2)
    %out = Softmax(%d) {axis=1, log=false} pin(ipu=2)
    output %out";

#[test]
fn case_10_any_number_of_micro_batches() {
    let program = checked(&with_weights(CONV), &batches(8));
    assert_eq!(program.cycles_per_step(), 2 + 6 + 2);
    snapshot!(format!("{}\n{}", lower_all(CONV), Summary(&program)));
}

/// PopART's rings hold 5 of `x` and 3 of `b`. A matmul stands in for the convolution.
#[test]
fn case_11_stash_sizes_in_training() {
    snapshot!(lower_all(
        "input %x: f32[4, 4]\ninput %rate: f32[] per_step
         weight %w: f32[4, 4]
         %a = Sin(%x) pin(ipu=0)
         %b = Exp(%a) pin(ipu=1)
         %c = MatMul(%b, %w) pin(ipu=1)
         %dc = Tanh(%c) pin(ipu=2)
         %bt = Transpose(%b) {permutation=[1, 0]}
         %wt = Transpose(%w) {permutation=[1, 0]}
         %dw = MatMul(%bt, %dc) pin(ipu=1)
         %db = MatMul(%dc, %wt) pin(ipu=1)
         %da = Mul(%db, %b) pin(ipu=1)
         %slope = Cos(%x) pin(ipu=0)
         %dx = Mul(%da, %slope) pin(ipu=0)
         %sum = Accumulate(%dw)
         %change = Mul(%sum, %rate)
         %new = Sub(%w, %change)
         Update(%w, %new)
         output %dx"
    ));
}

#[test]
fn case_12_a_stash_in_a_forward_graph() {
    snapshot!(listed(
        "input %x: f32[2, 2]
         %a = Add(%x, %x) pin(ipu=0, stage=0)
         %b = Mul(%a, %a) pin(ipu=1, stage=1)
         %c = Mul(%b, %b) pin(ipu=0, stage=2)
         %p = Reshape(%b) {shape=[4]} pin(ipu=1, stage=3)
         %q = Reshape(%c) {shape=[4]} pin(ipu=1, stage=3)
         %out = Mul(%p, %q) pin(ipu=1, stage=3)
         output %out",
        &batches(4)
    ));
}

#[test]
fn case_12_a_weight_is_neither_copied_nor_stashed() {
    snapshot!(lower_all(
        "input %x: f32[2, 2]
         weight %w: f32[2, 2]
         %a = MatMul(%x, %w) pin(ipu=0, stage=0)
         %b = Sin(%a) pin(ipu=1, stage=1)
         %out = MatMul(%b, %w) pin(ipu=0, stage=2)
         output %out"
    ));
}

#[test]
fn case_13_an_aliased_tensor_is_sent_once() {
    let by_passes = "input %x: f32[1, 2, 1]
         %s = Sin(%x) pin(ipu=0, stage=0)
         %c = Concat(%s, %s) {axis=1} pin(ipu=0, stage=0)
         %out = Add(%c, %c) pin(ipu=1, stage=1)
         output %out";
    let by_hand = by_passes
        .replace("%out = Add(%c, %c)", "%d = IpuCopy(%c) on(ipu=1, stage=0)\n%out = Add(%d, %d)");
    let by_hand = by_hand.replace("pin(ipu=0", "on(ipu=0");
    snapshot!([by_passes, &by_hand].map(|source| listed(source, &batches(2))).join("\n"));
}

#[test]
fn a_copy_may_read_another_copys_destination() {
    snapshot!(listed(
        "input %x: f32[4]
         %a = Sin(%x) on(ipu=0, stage=0)
         %b = IpuCopy(%a) on(ipu=1, stage=0)
         %e = Exp(%b) on(ipu=1, stage=1)
         %c = IpuCopy(%b) on(ipu=2, stage=1)
         %out = Cos(%c) on(ipu=2, stage=2)
         output %out\noutput %e",
        &batches(5)
    ));
}

#[test]
fn updates_reach_every_holder_and_see_old_values() {
    let source = "input %x: f32[4]\ninput %scale: f32[] per_step
         weight %u: f32[4]
         weight %v: f32[4]
         weight %w: f32[4]
         %decayed = Mul(%w, %scale) pin(ipu=0)
         %a = Mul(%x, %decayed) pin(ipu=0)
         %b = Mul(%a, %w) pin(ipu=1)
         %sum = Accumulate(%b) pin(ipu=1)
         %new = Sub(%decayed, %sum) pin(ipu=1)
         Update(%w, %new) pin(ipu=1)
         output %b\noutput %sum\noutput %u";
    checked(&with_weights(&format!("{source}\nUpdate(%u, %v)\nUpdate(%v, %u)")), &sim2(None, 4));
    snapshot!(lower_all(source));
}

#[test]
fn steps_that_have_no_meaning() {
    let refuse = |body: &str| {
        refusal(
            &format!("input %x: f32[4]\nweight %w: f32[4]\n%sum = Accumulate(%x)\n{body}"),
            &batches(2),
        )
    };
    let bodies = [
        "%out = Add(%sum, %x)\noutput %out",
        "Update(%w, %x)",
        "Update(%sum, %sum)",
        "Update(%w, %sum)\nUpdate(%w, %sum)",
        "%again = Accumulate(%sum)",
    ];
    snapshot!(bodies.map(refuse).join("\n"));
}

#[test]
fn lowered_text_lowers_again_with_or_without_a_pipeline() {
    let source = four_ops(["ipu=1, stage=0", "ipu=0, stage=1", "ipu=1, stage=2", "ipu=0, stage=3"]);
    for (first, second) in [(0, 4), (4, 0), (4, 2)] {
        let once = lower(graph(&source), &batches(first)).unwrap();
        let twice = checked(once.graph(), &batches(second));
        assert_eq!(Summary(&twice).to_string().contains("stage pins were ignored"), second == 0);
    }
}

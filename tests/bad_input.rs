//! Text that parses, but that no pass would write. Much of it comes from fuzzing.

use tilewright::formats::text::parse;
use tilewright::{Error, Options, lower};

#[track_caller]
fn assert_refused(body: &str, words: &str) {
    let text = format!("tilewright 1\ninput %x: f32[4]\n{}\noutput %y\n", body.replace("; ", "\n"));
    let error = parse(&text).and_then(|graph| lower(graph, &Options::default())).expect_err(body);
    assert!(!matches!(error, Error::Fault(_)) && error.to_string().contains(words), "{error}");
}

#[test]
fn transfers_must_fit_together() {
    for (body, words) in [
        ("%y = Restore(%x)", "does not come from a Stash"),
        ("%y = Stash(%x) {depth=1}", "cannot be a ring"),
        ("%y = Stash(%x) {depth=0}", "depth"),
        ("%y = Stash(%x) {depth=4000000000}", "depth"),
        ("%r = Stash(%x) {depth=1}; %y = Add(%r, %r)", "only a Restore"),
        ("%r = Stash(%x) {depth=1} on(ipu=0); %y = Restore(%r) on(ipu=1)", "other tiles"),
        ("%a = Add(%x, %x); %y = HostLoad(%a)", "not in host or remote memory"),
        ("%a = Add(%x, %x); %y = Piece(%a) {start=0, length=1}", "not in host or remote memory"),
        ("%a = HostStore(%x); %y = Add(%a, %a)", "needs a load"),
        ("%a = Add(%x, %x) on(ipu=0); %y = IoTileCopy(%a) on(ipu=1)", "another IPU"),
        ("%y = Join(%x) {shape=[4]}", "does not come from a store"),
        ("%y = Join(%x) {shape=[4294967296, 4294967296]}", "limit"),
    ] {
        assert_refused(body, words);
    }
}

#[test]
fn a_copy_in_the_last_stage_never_arrives() {
    let text = "tilewright 1\ninput %x: f32[4]
        %a = Add(%x, %x) on(ipu=0, stage=0)
        %b = IpuCopy(%a) on(ipu=1, stage=1)
        %y = Add(%b, %b) on(ipu=1, stage=1)
        output %y";
    let mut options = Options::default();
    options.batching.micro_batches = std::num::NonZeroU32::new(4);
    let error = lower(parse(text).unwrap(), &options).err().unwrap();
    assert!(matches!(error, Error::Placement(_)), "{error}");
}

#[test]
fn a_carriage_return_ends_a_comment() {
    let graph = parse("tilewright 1\r# note\rinput %x: f32[4]\routput %x\r").unwrap();
    assert_eq!(graph.outputs().len(), 1);
}

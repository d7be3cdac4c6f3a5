//! Text that parses, but that no pass would write. Much of it comes from fuzzing.

use tilewright::formats::text::parse;
use tilewright::{Error, Options, lower};

#[track_caller]
fn assert_refused(body: &str, words: &str) {
    let text = format!("tilewright 1\ninput %x: f32[4]\n{}\noutput %y\n", body.replace("; ", "\n"));
    let error = parse(&text).and_then(|graph| lower(graph, &Options::default())).err().expect(body);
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
        ("%y = Join(%x) {shape=[4]}", "does not come from a store"),
        ("%y = Join(%x) {shape=[4294967296, 4294967296]}", "limit"),
    ] {
        assert_refused(body, words);
    }
}

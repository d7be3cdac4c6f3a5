//! Graphs in which one tensor has very many readers.

mod common;

use common::{graph, pipelined, sim2};
use tilewright::lower;
use tilewright::report::Totals;

fn lines(count: usize, line: impl Fn(usize) -> String) -> String {
    (0..count).map(|at| line(at) + "\n").collect()
}

#[test]
fn readers_that_are_all_listed_before_their_sum_are_split_beside_it() {
    let readers = lines(1000, |at| format!("%r{at} = Sin(%s0)"));
    let sums = lines(1000, |at| format!("%s{} = Add(%s{at}, %r{at})", at + 1));
    let source = format!("input %x: f32[64]\n%s0 = Cos(%x)\n{readers}{sums}output %s1000");
    // With no effort, only the orders that every graph gets are tried.
    let mut options = pipelined(sim2(Some(4), 8), 4);
    options.effort = 0;
    let program = lower(graph(&source), &options).unwrap();
    // Each later IPU needs the shared tensor and the sum so far, and perhaps one term.
    let totals = Totals::new(&program);
    assert_eq!(program.stages().len(), 4);
    assert!(totals.ipu_copy_bytes <= 3 * 3 * 256, "{totals:?}");
}

#[test]
fn slices_that_are_sent_apart_spread_over_the_tiles() {
    let slice = |at| {
        let span = format!("[{}, 32, 1]", 32 * at);
        format!("%p{at} = Slice(%a) {{spans=[{span}]}}\n%q{at} = Sin(%p{at}) pin(ipu=1)")
    };
    let (slices, outputs) = (lines(64, slice), lines(64, |at| format!("output %q{at}")));
    let source = format!("input %x: f32[4096]\n%a = Cos(%x) pin(ipu=0)\n{slices}{outputs}");
    let options = pipelined(sim2(Some(2), 64), 2);
    let program = lower(graph(&source), &options).unwrap();
    let used = program.peak_tile_bytes()[1] - options.device.target().reserved_bytes_per_tile;
    assert!(used <= 4 * 128, "{used} bytes");
}

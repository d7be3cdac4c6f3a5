//! Cuts one order into the fewest parts that are within given limits.
//!
//! The furthest end is not always the best for a part, since much may cross there. So each round
//! keeps the few furthest ends that no other beats in both reach and cost.

use std::cmp::Reverse;

use super::tally::{Line, Run, Tally};

#[derive(Clone, Copy)]
pub(super) struct Limits<'a> {
    /// The bytes of each part that may be used.
    pub budgets: &'a [u64],
    /// By how much a part may exceed its budget.
    pub overflow: u64,
    /// Without a limit on the load, the sweep prefers less traffic.
    pub load: Option<u64>,
    /// How many ends each round keeps.
    pub width: usize,
}

/// One part's end, linked to those before it.
#[derive(Clone, Copy, Default)]
struct Cut {
    run: Run,
    /// The link cycles that all the parts so far receive.
    traffic: u64,
    parts: u32,
    previous: usize,
    /// A cut further back. These form a skew-binary ladder, so a look back takes logarithmic time.
    leap: usize,
}

/// The parts of `line`, if it has any within `limits`. A node that no budget holds stands alone.
pub(super) fn sweep(tally: &mut Tally, line: &Line, limits: Limits) -> Option<Vec<Run>> {
    let total_cycles = line.cycles_before[line.len() as usize];
    let largest = limits.budgets.iter().max()?.saturating_add(limits.overflow);
    let most_load = limits.load.unwrap_or(u64::MAX);
    let cost = |end: u32, traffic: u64| {
        let ahead = total_cycles - line.cycles_before[end as usize];
        line.crossing[end as usize] + if limits.load.is_some() { ahead } else { traffic }
    };
    let mut cuts = vec![Cut::default()];
    let mut round = 0..1;
    let mut ends: Vec<(u64, Run, usize)> = Vec::new();
    for (part, budget) in (0..).zip(limits.budgets) {
        let budget = budget.saturating_add(limits.overflow);
        let later_load = most_load.saturating_mul(limits.budgets.len() as u64 - 1 - part as u64);
        let earliest = line.earliest_end(part);
        for from in round {
            let first_end = ends.len();
            let mut offer = |run: &Run| {
                let ahead = total_cycles - line.cycles_before[run.end as usize];
                if run.end >= earliest && run.load() <= most_load && ahead <= later_load {
                    let cost = cost(run.end, cuts[from].traffic + run.received_cycles);
                    while ends.len() > first_end && ends.pop_if(|end| end.0 >= cost).is_some() {}
                    ends.push((cost, *run, from));
                }
            };
            let mut run = tally.begin(cuts[from].run.end);
            let empty = run;
            while run.end < line.len() {
                let node = &tally.workload.nodes[line.order[run.end as usize] as usize];
                if *node.parts.start() > part {
                    offer(&empty);
                    break;
                }
                tally.grow(&mut run, line, |made| part - 1 - part_at(&cuts, from, made));
                if run.lasting_load() > most_load {
                    break;
                }
                if run.memory() > budget {
                    if run.end == run.start + 1 && run.memory() <= largest {
                        offer(&empty);
                    } else if run.end == run.start + 1 && run.memory() - run.ring_bytes > largest {
                        offer(&run);
                    }
                    break;
                }
                offer(&run);
            }
        }

        ends.sort_by_key(|&(cost, run, _)| (Reverse(run.end), cost));
        let (first, mut cheapest) = (cuts.len(), u64::MAX);
        for (cost, run, from) in ends.drain(..) {
            if cost < cheapest && cuts.len() - first < limits.width {
                cheapest = cost;
                cuts.push(follow(&cuts, from, run));
            }
        }
        round = first..cuts.len();
        if cuts.get(first)?.run.end == line.len() {
            let path = std::iter::successors(Some(first), |&cut| Some(cuts[cut].previous));
            let mut runs: Vec<_> = path.take(part as usize + 1).map(|cut| cuts[cut].run).collect();
            runs.reverse();
            return Some(runs);
        }
    }
    None
}

fn follow(cuts: &[Cut], previous: usize, run: Run) -> Cut {
    let near = &cuts[previous];
    let middle = &cuts[near.leap];
    let is_even = near.parts - middle.parts == middle.parts - cuts[middle.leap].parts;
    Cut {
        run,
        traffic: near.traffic + run.received_cycles,
        parts: near.parts + 1,
        previous,
        leap: if is_even { middle.leap } else { previous },
    }
}

/// The part that holds `position`, among those up to `cut`.
fn part_at(cuts: &[Cut], mut cut: usize, position: u32) -> u32 {
    while cuts[cut].run.start > position {
        let Cut { previous, leap, .. } = cuts[cut];
        cut = if cuts[leap].run.end > position { leap } else { previous };
    }
    cuts[cut].parts - 1
}

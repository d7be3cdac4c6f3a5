//! Chooses the orders and the limits to sweep with: first to fit, then to meet the goal.

use super::closed::ClosedSets;
use super::orders::Orders;
use super::sweep::{Limits, sweep};
use super::tally::{Line, Run, Tally};
use super::{Goal, Partition, Workload};
use crate::solve::Stop;

/// The budget for one unit of effort is this, plus `STEPS_PER_ITEM` for each node and read.
const BASE_STEPS: u64 = 4_000_000;
const STEPS_PER_ITEM: u64 = 12;
/// How many orders one unit of effort tries, when the graph is small enough.
const ORDERS: u64 = 8;
/// The given order and both depth-first ones are tried whatever they cost: a wide graph's given
/// order can be far from any good split.
const FEWEST_ORDERS: usize = 3;
/// Loads or overflows that differ by less than one in this many count as equal.
const PRECISION: u64 = 2048;

/// The parts of one of the lines.
struct Split {
    line: usize,
    runs: Vec<Run>,
}

impl Split {
    fn heaviest(&self) -> u64 {
        self.runs.iter().map(Run::load).max().unwrap_or(0)
    }

    fn overflow(&self, budgets: &[u64]) -> u64 {
        let parts = self.runs.iter().zip(budgets);
        parts.map(|(run, &budget)| run.memory().saturating_sub(budget)).max().unwrap_or(0)
    }

    fn traffic(&self) -> u64 {
        self.runs.iter().map(|run| run.received_cycles).sum()
    }
}

pub(super) struct Search<'a> {
    workload: &'a Workload,
    tally: Tally<'a>,
    limits: Limits<'a>,
    lines: Vec<Line>,
    most_lines: usize,
    most_steps: u64,
}

impl<'a> Search<'a> {
    pub(super) fn new(workload: &'a Workload, budgets: &'a [u64], effort: u32) -> Self {
        let size = (1 + workload.nodes.len() + workload.reads.pairs().count()) as u64;
        let effort = u64::from(effort);
        let most_steps = (BASE_STEPS + STEPS_PER_ITEM * size).saturating_mul(effort);
        let sweeps = most_steps / size;
        let width = (sweeps / 64).clamp(2, 6) as usize;
        Self {
            workload,
            tally: Tally::new(workload),
            limits: Limits { budgets, overflow: 0, load: None, width },
            lines: Vec::new(),
            most_lines: ((sweeps / 16).min(ORDERS * effort.min(16)) as usize).max(FEWEST_ORDERS),
            most_steps,
        }
    }

    pub(super) fn run(mut self, goal: Goal) -> Partition {
        if let Some(whole) = self.as_one_part(goal) {
            return whole;
        }
        let orders = Orders::new(self.workload);
        let mut best = self.fit(&orders, goal);
        let mut stop = Stop::BoundMet;
        if goal != Goal::Balanced {
            (best, stop) = self.shorten(&orders, best);
            self.limits.budgets = &self.limits.budgets[..best.runs.len()];
        }
        if goal == Goal::FewestParts {
            best = self.with_slack(best);
        } else {
            let balancing;
            (best, balancing) = self.balance(&orders, best);
            stop = stop.max(balancing);
        }
        if best.overflow(self.limits.budgets) > 0 {
            stop = if self.is_spent() { Stop::BudgetSpent } else { Stop::Exhausted };
        }
        describe(&self.lines[best.line], &best.runs, stop)
    }

    /// Everything in part 0, if there is no choice or no reason to split.
    fn as_one_part(&mut self, goal: Goal) -> Option<Partition> {
        let (nodes, budgets) = (&self.workload.nodes, self.limits.budgets);
        let has_choice = budgets.len() > 1 && !nodes.is_empty();
        if has_choice && (goal == Goal::Balanced || self.fewest_parts() > 1) {
            return None;
        }
        let line = Line::new(self.workload, (0..nodes.len() as u32).collect());
        let mut run = self.tally.begin(0);
        nodes.iter().for_each(|_| self.tally.grow(&mut run, &line, |_| 0));
        (!has_choice || run.memory() <= budgets[0]).then(|| describe(&line, &[run], Stop::BoundMet))
    }

    /// The fewest parts that fit, or else the nearest miss, whose overflow becomes the limit.
    fn fit(&mut self, orders: &Orders, goal: Goal) -> Split {
        let enough = if goal == Goal::Balanced { usize::MAX } else { self.fewest_parts() };
        let mut best: Option<Split> = None;
        for line in 0..self.most_lines {
            self.draw(orders, line);
            let Some(split) = self.cut(line, self.limits) else { continue };
            let rank = |split: &Split| (split.runs.len(), split.traffic());
            if best.as_ref().is_none_or(|best| rank(&split) < rank(best)) {
                best = Some(split);
            }
            // Once something fits, the order seldom saves a part, so only some are tried.
            let has_tried_enough = 3 * (line + 1) >= self.most_lines;
            if best.as_ref().is_some_and(|best| best.runs.len() <= enough || has_tried_enough) {
                break;
            }
        }
        best.unwrap_or_else(|| self.nearest_miss())
    }

    fn nearest_miss(&mut self) -> Split {
        let limits = self.limits;
        let overflow = |split: &Split| split.overflow(limits.budgets);
        let with = |overflow| Limits { overflow, ..limits };
        let mut best = self.cut(0, with(u64::MAX)).expect("the nodes' bounds can be met");
        for line in 0..self.lines.len() {
            best = self.lower(line, best, 1, with, overflow);
        }
        self.limits.overflow = overflow(&best);
        best
    }

    /// As many parts, with some of each left free if that costs little: the bytes are an estimate.
    fn with_slack(&mut self, best: Split) -> Split {
        let limits = self.limits;
        let roomier = |share: u64| {
            let budgets: Vec<_> = limits.budgets.iter().map(|&all| all - all / share).collect();
            let split = self.cut(best.line, Limits { budgets: &budgets, ..limits })?;
            let is_cheap = split.traffic() <= best.traffic() + best.traffic() / 4;
            (is_cheap && split.overflow(limits.budgets) == 0).then_some(split)
        };
        [8, 32].into_iter().find_map(roomier).unwrap_or(best)
    }

    /// Takes parts away for as long as the exact search finds how.
    fn shorten(&mut self, orders: &Orders, mut best: Split) -> (Split, Stop) {
        while best.runs.len() > self.fewest_parts() {
            let budgets = &self.limits.budgets[..best.runs.len() - 1];
            let fewer = self.draw_exact(orders, budgets, u64::MAX).and_then(|line| {
                self.cut(line, Limits { budgets, ..self.limits }).ok_or(Stop::Exhausted)
            });
            match fewer {
                Ok(fewer) => best = fewer,
                Err(stop) => return (best, stop),
            }
        }
        (best, Stop::BoundMet)
    }

    fn balance(&mut self, orders: &Orders, mut best: Split) -> (Split, Stop) {
        for line in 0..self.most_lines.max(self.lines.len()) {
            self.draw(orders, line);
            best = self.lighten(line, best);
            if is_near(best.heaviest(), self.least_load()) {
                return (best, Stop::BoundMet);
            } else if self.has_no_steps_for(line + 1) {
                return (best, Stop::BudgetSpent);
            }
        }
        match self.draw_exact(orders, self.limits.budgets, best.heaviest() - 1) {
            Ok(line) => (self.lighten(line, best), Stop::Exhausted),
            Err(stop) => (best, stop),
        }
    }

    fn lighten(&mut self, line: usize, best: Split) -> Split {
        let limits = self.limits;
        let with = |load| Limits { load: Some(load), ..limits };
        self.lower(line, best, self.least_load(), with, Split::heaviest)
    }

    /// Bisects for the split of `line` with the least `figure`, which is at least `low`, and
    /// returns it if it beats `best`. `with` gives the limits that hold the figure to a number.
    fn lower(
        &mut self,
        line: usize,
        mut best: Split,
        mut low: u64,
        with: impl Fn(u64) -> Limits<'a>,
        figure: impl Fn(&Split) -> u64,
    ) -> Split {
        // The first line tends to come near the bound, and most others improve on nothing.
        let mut stride = if line == 0 && low > 1 { low / PRECISION } else { u64::MAX };
        let mut is_promising = line == 0;
        loop {
            let high = figure(&best);
            if is_near(high, low) || self.has_no_steps_for(line) {
                return best;
            }
            let probe = match is_promising {
                true => low + stride.min((high - low) / 2),
                false => high - 1 - high / PRECISION,
            };
            match self.cut(line, with(probe)).filter(|split| figure(split) <= probe) {
                Some(split) => best = split,
                None => low = probe + 1,
            }
            (stride, is_promising) = (stride.saturating_mul(8).max(1), true);
        }
    }

    fn draw(&mut self, orders: &Orders, line: usize) {
        if line == self.lines.len() {
            self.lines.push(Line::new(self.workload, orders.variant(line as u32)));
        }
    }

    /// Adds the line that the exact search proposes.
    fn draw_exact(&mut self, orders: &Orders, budgets: &[u64], load: u64) -> Result<usize, Stop> {
        let steps = self.most_steps.saturating_sub(self.tally.steps);
        let order = ClosedSets::new(self.workload, steps)?.best_order(budgets, load)?;
        self.lines.push(Line::new(self.workload, orders.within_bounds(order)));
        Ok(self.lines.len() - 1)
    }

    fn cut(&mut self, line: usize, limits: Limits) -> Option<Split> {
        sweep(&mut self.tally, &self.lines[line], limits).map(|runs| Split { line, runs })
    }

    /// A lower bound, from the weights and the nodes' own bounds.
    fn fewest_parts(&self) -> usize {
        let mut left =
            self.workload.weights.iter().fold(0, |sum, &bytes| bytes.saturating_add(sum));
        let holds_the_rest = |&budget: &u64| {
            left = left.saturating_sub(budget);
            left == 0
        };
        let budgets = self.limits.budgets;
        let by_weights = budgets.iter().position(holds_the_rest).unwrap_or(budgets.len());
        let by_bounds = self.workload.nodes.iter().map(|node| *node.parts.start() as usize);
        1 + by_bounds.fold(by_weights, usize::max)
    }

    /// A lower bound on the heaviest part.
    fn least_load(&self) -> u64 {
        let cycles = self.workload.nodes.iter().map(|node| node.cycles);
        let even = cycles.clone().sum::<u64>().div_ceil(self.limits.budgets.len() as u64);
        cycles.fold(even, u64::max)
    }

    fn has_no_steps_for(&self, line: usize) -> bool {
        line >= FEWEST_ORDERS && self.is_spent()
    }

    fn is_spent(&self) -> bool {
        self.tally.steps >= self.most_steps
    }
}

fn is_near(figure: u64, bound: u64) -> bool {
    figure - figure / PRECISION <= bound
}

fn describe(line: &Line, runs: &[Run], stop: Stop) -> Partition {
    let mut parts = vec![0; line.order.len()];
    for (part, run) in (0..).zip(runs) {
        let nodes = &line.order[run.start as usize..run.end as usize];
        nodes.iter().for_each(|&node| parts[node as usize] = part);
    }
    let memory = runs.iter().map(Run::memory).collect();
    Partition { parts, memory, loads: runs.iter().map(Run::load).collect(), stop }
}

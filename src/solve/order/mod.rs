//! Orders tasks for a low peak of live bytes.
//!
//! ```text
//!   a(8) -> b(1) \              a b c d e peaks at 10 bytes
//!                 e(1)          a c b d e peaks at 17
//!   c(8) -> d(1) /
//! ```
//!
//! It tries a few near-linear orders and then anneals the best, until a lower bound is met.

mod anneal;
mod bound;
mod greedy;
mod merge;
mod problem;
#[cfg(test)]
mod tests;

use super::{Lists, Stop};
use bound::Cut;
pub(crate) use problem::Problem;
use problem::Schedule;

/// Memory that lives from the task that makes it to the last task that reads it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Buffer {
    pub bytes: u64,
    /// With none, it is live from the start.
    pub producer: Option<u32>,
    /// Whether it stays live to the end.
    pub outlives: bool,
}

/// Tasks, numbered in a valid order.
#[derive(Clone, Debug, Default)]
pub(crate) struct Tasks {
    /// The tasks that each must follow. A buffer's readers follow its producer, perhaps through
    /// other tasks.
    pub predecessors: Lists,
    /// The buffers that each task reads.
    pub reads: Lists,
    /// The bytes that each task needs only while it runs.
    pub scratch: Vec<u64>,
    /// Among ready tasks, a higher priority runs first, whatever that costs.
    pub priority: Vec<f32>,
    pub buffers: Vec<Buffer>,
}

/// The search takes this many steps for each task, times the square of the number of buffers that
/// might be moved off the peak: few in a chain of layers, and dozens in a wide graph.
const STEPS_PER_TASK: u64 = 64;
const MOST_AVOIDABLE_BUFFERS: u64 = 32;
/// The most steps at an effort of 1, for all the problems of one graph together.
const MOST_STEPS: u64 = 150_000_000;
/// A pilot search takes one part in this many. Only if it gains does the full search follow.
const PILOT_SHARE: u64 = 8;
/// At an effort of 1, a gap of one part in this many is not worth a search.
const TOLERANCE: u64 = 256;

pub(crate) struct Ordered {
    pub order: Vec<u32>,
    pub peak: u64,
    pub stop: Stop,
}

/// How long a search may go on.
#[derive(Clone, Copy)]
pub(crate) struct Budget {
    /// Multiplies the steps.
    pub effort: u32,
    /// The tasks of all the problems that share it.
    pub tasks: usize,
}

/// An order with a low peak. A peak of `enough` is as good as any lower one.
///
/// Without priorities, it is never worse than the given order.
pub(crate) fn order(problem: &Problem, enough: u64, budget: Budget) -> Ordered {
    let mut best = Best { problem, schedule: None, goal: enough as i64 };
    let stop = best.search(budget);
    let Schedule { order, peak, .. } = best.schedule.unwrap_or_default();
    Ordered { order, peak: peak as u64, stop }
}

/// The best order so far, and the peak at which to stop.
struct Best<'a> {
    problem: &'a Problem,
    schedule: Option<Schedule>,
    goal: i64,
}

impl Best<'_> {
    fn search(&mut self, budget: Budget) -> Stop {
        let problem = self.problem;
        let priorities = &problem.tasks.priority;
        let is_free = priorities.windows(2).all(|pair| pair[0].total_cmp(&pair[1]).is_eq());
        if is_free && self.offer(problem.given.clone()) {
            return Stop::BoundMet;
        }
        for ranking in [greedy::as_given, greedy::on_demand, greedy::by_level] {
            if self.offer(problem.measure(greedy::follow(problem, &ranking(problem)))) {
                return Stop::BoundMet;
            }
        }
        if !is_free {
            return Stop::Exhausted;
        }
        if merge::merged(problem).is_some_and(|order| self.offer(problem.measure(order))) {
            return Stop::BoundMet;
        }
        self.improve(budget)
    }

    /// Tightens the bound, and anneals if a real gap is left.
    fn improve(&mut self, budget: Budget) -> Stop {
        let (problem, start) = (self.problem, self.schedule.clone().unwrap_or_default());
        let (cut, peak) = (Cut::at_summit(problem, &start), start.peak);
        let width = cut.avoidable_buffers.min(MOST_AVOIDABLE_BUFFERS);
        let per_task = (STEPS_PER_TASK * width * width).min(MOST_STEPS / budget.tasks as u64);
        let effort = u64::from(budget.effort);
        let steps = per_task * problem.len() as u64 * effort;
        self.goal = self.goal.max(cut.least_bytes(problem, steps / PILOT_SHARE));
        if peak <= self.goal {
            return Stop::BoundMet;
        }
        if ((peak - self.goal) as u64).saturating_mul(TOLERANCE * effort) < peak as u64 {
            return Stop::BudgetSpent;
        }
        let pilot = anneal::anneal(problem, start, self.goal, steps / PILOT_SHARE);
        let found = if pilot.peak < peak && pilot.peak > self.goal {
            anneal::anneal(problem, pilot, self.goal, steps)
        } else {
            pilot
        };
        if self.offer(found) { Stop::BoundMet } else { Stop::BudgetSpent }
    }

    /// Keeps `schedule` if it is the best so far, and returns whether the goal is met.
    fn offer(&mut self, schedule: Schedule) -> bool {
        if self.schedule.as_ref().is_some_and(|best| best.peak <= schedule.peak) {
            return false;
        }
        if schedule.peak > self.goal {
            self.goal = self.goal.max(Cut::at_summit(self.problem, &schedule).forced_bytes);
        }
        self.schedule.insert(schedule).peak <= self.goal
    }
}

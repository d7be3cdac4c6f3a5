//! Starting orders: three ways to rank the tasks, and a list scheduler that follows a ranking.

use std::{cmp::Reverse, collections::BinaryHeap};

use super::Problem;

/// Runs the ready task of the highest priority. Among equals, it prefers one that gives back as
/// much as it keeps, and then the first in `ranking`.
pub(super) fn follow(problem: &Problem, ranking: &[u32]) -> Vec<u32> {
    let Problem { tasks, successors, readers, released, .. } = problem;
    let count = problem.len() as u32;
    let mut rank = vec![0; problem.len()];
    (0u32..).zip(ranking).for_each(|(at, &task)| rank[task as usize] = at);
    let mut waiting: Vec<u32> =
        (0..count).map(|task| tasks.predecessors[task].len() as u32).collect();
    let mut unread: Vec<u32> =
        (0..released.len() as u32).map(|buffer| readers[buffer].len() as u32).collect();
    let mut nets = problem.kept.clone();
    for buffer in (0..released.len()).filter(|&buffer| unread[buffer] == 1) {
        nets[readers[buffer as u32][0] as usize] -= released[buffer];
    }
    let entry = |task: u32, nets: &[i64]| {
        let task = task as usize;
        (total_order(tasks.priority[task]), nets[task] <= 0, Reverse(rank[task]))
    };
    let sources = (0..count).filter(|&task| waiting[task as usize] == 0);
    let mut ready: BinaryHeap<_> = sources.map(|task| entry(task, &nets)).collect();
    let mut is_done = vec![false; problem.len()];
    let mut order = Vec::with_capacity(problem.len());
    while let Some((.., Reverse(at))) = ready.pop() {
        let task = ranking[at as usize];
        if std::mem::replace(&mut is_done[task as usize], true) {
            continue;
        }
        order.push(task);
        for &buffer in &tasks.reads[task] {
            unread[buffer as usize] -= 1;
            if unread[buffer as usize] == 1
                && let Some(&last) = readers[buffer].iter().find(|&&task| !is_done[task as usize])
            {
                nets[last as usize] -= released[buffer as usize];
                if waiting[last as usize] == 0 && nets[last as usize] <= 0 {
                    ready.push(entry(last, &nets));
                }
            }
        }
        for &next in &successors[task] {
            waiting[next as usize] -= 1;
            if waiting[next as usize] == 0 {
                ready.push(entry(next, &nets));
            }
        }
    }
    order
}

/// An integer that compares as `f32::total_cmp` does.
fn total_order(value: f32) -> i32 {
    let bits = value.to_bits() as i32;
    if bits < 0 { bits ^ i32::MAX } else { bits }
}

pub(super) fn as_given(problem: &Problem) -> Vec<u32> {
    problem.given.order.clone()
}

/// Runs each task only when another needs it, the operand with the longest history first.
pub(super) fn on_demand(problem: &Problem) -> Vec<u32> {
    let predecessors = &problem.tasks.predecessors;
    let count = problem.len() as u32;
    let mut depth = vec![0u32; problem.len()];
    for (task, before) in predecessors.pairs() {
        depth[task as usize] = depth[task as usize].max(depth[before as usize] + 1);
    }
    let sinks = (0..count).rev().filter(|&task| problem.successors[task].is_empty());
    let mut stack: Vec<(u32, bool)> = sinks.map(|task| (task, false)).collect();
    let mut is_seen = vec![false; problem.len()];
    let mut order = Vec::with_capacity(problem.len());
    while let Some((task, is_expanded)) = stack.pop() {
        if is_expanded {
            order.push(task);
        } else if !std::mem::replace(&mut is_seen[task as usize], true) {
            stack.push((task, true));
            let start = stack.len();
            stack.extend(predecessors[task].iter().rev().map(|&before| (before, false)));
            stack[start..].sort_by_key(|&(before, _)| depth[before as usize]);
        }
    }
    order
}

/// Sweeps the graph as a front, the tasks furthest from the end first.
pub(super) fn by_level(problem: &Problem) -> Vec<u32> {
    let mut height = vec![0u32; problem.len()];
    for task in (0..problem.len() as u32).rev() {
        let above = problem.successors[task].iter().map(|&next| height[next as usize] + 1);
        height[task as usize] = above.max().unwrap_or(0);
    }
    let mut order = on_demand(problem);
    order.sort_by_key(|&task| Reverse(height[task as usize]));
    order
}

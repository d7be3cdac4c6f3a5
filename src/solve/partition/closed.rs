//! The exact search for a small graph, over its predecessor-closed sets of nodes (Tarnawski et al.,
//! "Efficient Algorithms for Device Placement of DNN Graph Operators", 2020).
//!
//! Of memory it counts only the weights, so it proposes an order, and a sweep has the last word.

use super::Workload;
use crate::solve::Stop;

/// One bit for each node.
type Set = u128;

/// What listing a closed set is charged, since each is then compared with many others.
const STEPS_PER_SET: u64 = 256;

pub(super) struct ClosedSets {
    /// Each set with its nodes' cycles, in ascending order of those.
    sets: Vec<(u64, Set)>,
    /// The nodes that make or read each value, with its link cycles.
    values: Vec<(Set, u64)>,
    /// The nodes that read each weight, with its bytes.
    weights: Vec<(Set, u64)>,
    steps_left: u64,
}

/// The best way found to split a closed set into some number of parts.
#[derive(Clone, Copy)]
struct Reached {
    cycles: u64,
    set: Set,
    heaviest: u64,
    /// Its place among the sets that one part fewer reached.
    from: usize,
}

impl ClosedSets {
    /// Fails if the graph is too large, or has more sets than `steps` can list.
    pub(super) fn new(workload: &Workload, mut steps: u64) -> Result<Self, Stop> {
        let count = workload.nodes.len();
        if count > Set::BITS as usize {
            return Err(Stop::Exhausted);
        }
        let mut needs: Vec<Set> = vec![0; count];
        let mut values: Vec<(Set, u64)> =
            workload.values.iter().map(|value| (1 << value.producer, value.link_cycles)).collect();
        for (node, value) in workload.reads.pairs() {
            needs[node as usize] |= 1 << workload.values[value as usize].producer;
            values[value as usize].0 |= 1 << node;
        }
        let mut weights: Vec<(Set, u64)> = workload.weights.iter().map(|&all| (0, all)).collect();
        for (node, weight) in workload.weight_reads.pairs() {
            weights[weight as usize].0 |= 1 << node;
        }

        // Nodes are numbered in a valid order, so each set is a smaller one plus its last node.
        let mut sets: Vec<(u64, Set)> = vec![(0, 0)];
        for (node, &needs) in needs.iter().enumerate() {
            for at in 0..sets.len() {
                let (cycles, set) = sets[at];
                if set & needs == needs {
                    steps = steps.checked_sub(STEPS_PER_SET).ok_or(Stop::BudgetSpent)?;
                    sets.push((cycles + workload.nodes[node].cycles, set | 1 << node));
                }
            }
        }
        sets.sort_unstable();
        Ok(Self { sets, values, weights, steps_left: steps })
    }

    /// The nodes, part by part, of the best split whose loads are at most `most_load`. If there is
    /// none, that is a bound met.
    pub(super) fn best_order(&mut self, budgets: &[u64], most_load: u64) -> Result<Vec<u32>, Stop> {
        let (total, all) = self.sets[self.sets.len() - 1];
        let mut rounds = vec![vec![Reached { cycles: 0, set: 0, heaviest: 0, from: 0 }]];
        for (later_parts, &budget) in (0..budgets.len() as u64).rev().zip(budgets) {
            let least = total.saturating_sub(most_load.saturating_mul(later_parts));
            let open = self.sets.partition_point(|&(cycles, _)| cycles < least);
            let mut round = Vec::new();
            for at in open..self.sets.len() {
                if later_parts > 0 || self.sets[at].1 == all {
                    round.extend(self.reach(at, &rounds[rounds.len() - 1], budget, most_load)?);
                }
            }
            rounds.push(round);
        }

        let mut order = Vec::new();
        let mut end = *rounds.pop().unwrap_or_default().first().ok_or(Stop::BoundMet)?;
        for round in rounds.iter().rev() {
            let part = end.set & !round[end.from].set;
            order.extend((0..Set::BITS).rev().filter(|node| part >> node & 1 == 1));
            end = round[end.from];
        }
        order.reverse();
        Ok(order)
    }

    /// The best way to reach set `at` by adding one part to any of `starts`.
    fn reach(
        &mut self,
        at: usize,
        starts: &[Reached],
        budget: u64,
        mut most_load: u64,
    ) -> Result<Option<Reached>, Stop> {
        let (cycles, set) = self.sets[at];
        let (mut best, mut steps) = (None, 1);
        for from in (0..starts.partition_point(|start| start.cycles <= cycles)).rev() {
            let start = &starts[from];
            if cycles - start.cycles > most_load {
                break;
            }
            steps += 1;
            if start.set & !set != 0 || start.heaviest > most_load {
                continue;
            }
            steps += (self.values.len() + self.weights.len()) as u64;
            let part = set & !start.set;
            let load = cycles - start.cycles + self.link_cycles(part);
            if load <= most_load && self.weight_bytes(part) <= budget {
                let heaviest = load.max(start.heaviest);
                best = Some(Reached { cycles, set, heaviest, from });
                let Some(lighter) = heaviest.checked_sub(1) else { break };
                most_load = lighter;
            }
        }
        self.steps_left = self.steps_left.checked_sub(steps).ok_or(Stop::BudgetSpent)?;
        Ok(best)
    }

    fn link_cycles(&self, part: Set) -> u64 {
        let crosses = |(users, _): &&(Set, u64)| users & part != 0 && users & !part != 0;
        self.values.iter().filter(crosses).map(|&(_, cycles)| cycles).sum()
    }

    fn weight_bytes(&self, part: Set) -> u64 {
        let held = self.weights.iter().filter(|(readers, _)| readers & part != 0);
        held.fold(0, |sum, &(_, bytes)| bytes.saturating_add(sum))
    }
}

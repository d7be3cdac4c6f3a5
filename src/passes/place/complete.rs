//! Completes partial pins by letting each free node follow its neighbours.

use rustc_hash::FxHashSet;

use crate::solve::partition::Workload;

/// Each node's IPU. A free node joins the producer of its largest operand, or else a reader, unless
/// its weights would overfill that IPU.
pub(super) fn around_pins(workload: &Workload, pins: &[Option<u32>], budgets: &[u64]) -> Vec<u32> {
    let mut memory =
        Memory { workload, budgets, used: vec![0; budgets.len()], held: FxHashSet::default() };
    let mut ipus: Vec<Option<u32>> = pins.to_vec();
    let operands =
        |node: u32| workload.reads[node].iter().map(|&value| workload.values[value as usize]);
    let nodes = 0..ipus.len() as u32;
    for node in nodes.clone() {
        ipus[node as usize].inspect(|&ipu| memory.add(node, ipu));
    }
    for node in nodes.clone().filter(|&node| pins[node as usize].is_none()) {
        let placed = operands(node).filter_map(|value| {
            Some((value.bytes, value.producer, ipus[value.producer as usize]?))
        });
        ipus[node as usize] = placed.max().map(|(_, _, ipu)| memory.settle(node, ipu));
    }
    // What is left has no pinned ancestor.
    let mut wanted = vec![0; ipus.len()];
    for node in nodes.rev() {
        let ipu =
            *ipus[node as usize].get_or_insert_with(|| memory.settle(node, wanted[node as usize]));
        operands(node).for_each(|value| wanted[value.producer as usize] = ipu);
    }
    ipus.into_iter().flatten().collect()
}

/// The weights on each IPU.
struct Memory<'a> {
    workload: &'a Workload,
    budgets: &'a [u64],
    used: Vec<u64>,
    held: FxHashSet<(u32, u32)>,
}

impl Memory<'_> {
    fn growth(&self, node: u32, ipu: u32) -> u64 {
        let workload = self.workload;
        let new = workload.weight_reads[node]
            .iter()
            .filter(|&&weight| !self.held.contains(&(weight, ipu)));
        new.map(|&weight| workload.weights[weight as usize]).sum()
    }

    fn add(&mut self, node: u32, ipu: u32) {
        self.used[ipu as usize] += self.growth(node, ipu);
        self.held.extend(self.workload.weight_reads[node].iter().map(|&weight| (weight, ipu)));
    }

    /// Puts `node` on the first IPU from `wanted` onwards that has room, or else on `wanted`.
    fn settle(&mut self, node: u32, wanted: u32) -> u32 {
        let has_room = |&ipu: &u32| {
            let growth = self.growth(node, ipu);
            growth == 0 || self.used[ipu as usize] + growth <= self.budgets[ipu as usize]
        };
        let ipu =
            (wanted..self.budgets.len() as u32).chain(0..wanted).find(has_room).unwrap_or(wanted);
        self.add(node, ipu);
        ipu
    }
}

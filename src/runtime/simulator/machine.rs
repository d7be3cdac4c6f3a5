//! A loaded program, and how each of its steps runs. Replicas run each step together.

use std::sync::Arc;

use cranelift_entity::SecondaryMap;
use rustc_hash::{FxHashMap, FxHashSet};

use super::tiles::{Stamp, Tiles};
use super::weights::{Holders, holders};
use super::{MAX_SIMULATED_BYTES, Progress, wanted};
use crate::ir::TensorId;
use crate::ops::{Accumulate, Update};
use crate::program::{Action, Compute, Program, Step, Timing};
use crate::runtime::arrays::{item, set_item, zeros};
use crate::runtime::reference::run_replicas;
use crate::tensor::{Arrays, HostTensor, TensorType};
use crate::{Error, Result};

/// The bytes that a run really moved.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Traffic {
    /// Between IPUs.
    pub link_bytes: u64,
    /// Between tiles, to bring operands to where their readers want them.
    pub rearranged_bytes: u64,
}

struct Replica {
    tiles: Tiles,
    /// The host and remote buffers, by tensor and slot.
    off_tiles: FxHashMap<(TensorId, u64), HostTensor>,
}

pub(super) struct Machine {
    pub program: Arc<Program>,
    pub holders: Holders,
    replicas: Vec<Replica>,
    slots: SecondaryMap<TensorId, u32>,
    /// Each tensor's producer's index in the graph's order, from 1.
    made_at: SecondaryMap<TensorId, u32>,
    /// The present micro-batch. It counts on through all runs, so none can pass for another.
    batch: u64,
    traffic: Traffic,
}

impl Machine {
    pub(super) fn load(program: Arc<Program>, weights: &Arrays) -> Result<Self> {
        let (graph, count) = (&program.graph, program.batching.replica_count());
        let bytes = program
            .remote_bytes
            .iter()
            .fold(Tiles::bytes_needed(&program), |sum, &bytes| sum.saturating_add(bytes))
            .saturating_mul(count.into());
        if bytes > MAX_SIMULATED_BYTES {
            let (needed, limit) = (bytes.div_ceil(1 << 30), MAX_SIMULATED_BYTES >> 30);
            return Err(Error::Limit(format!(
                "simulating this program takes {needed} GiB, and the limit is {limit} GiB"
            )));
        }
        let mut made_at = SecondaryMap::new();
        for (at, &op) in (1..).zip(graph.order()) {
            graph[op].outputs.iter().for_each(|&tensor| made_at[tensor] = at);
        }
        let replicas = (0..count)
            .map(|_| Replica {
                tiles: Tiles::new(program.clone()),
                off_tiles: FxHashMap::default(),
            })
            .collect();
        let (holders, slots) = (holders(graph), program.off_tile_slots());
        let mut machine = Self {
            program,
            holders,
            replicas,
            slots,
            made_at,
            batch: 0,
            traffic: Traffic::default(),
        };
        machine.load_weights(weights).map(|()| machine)
    }

    pub(super) fn program(&self) -> &Program {
        &self.program
    }

    pub(super) fn traffic(&self) -> Option<Traffic> {
        self.program.device.kind().checks_reads().then_some(self.traffic)
    }

    pub(super) fn run(
        &mut self,
        inputs: &Arrays,
        mut progress: Option<&mut Progress>,
    ) -> Result<Arrays> {
        let program = self.program.clone();
        self.traffic = Traffic::default();
        let (graph, count, replicas) = (
            &program.graph,
            program.batching.micro_batch_count(),
            program.batching.replica_count(),
        );
        let mut outputs = zeros(program.output_types())?;
        let (mut sources, mut sinks) = (FxHashMap::default(), FxHashMap::<_, Vec<_>>::default());
        sources
            .extend(graph.inputs().iter().map(|port| (port.tensor, &inputs[port.name.as_str()])));
        graph
            .outputs()
            .iter()
            .enumerate()
            .for_each(|(at, port)| sinks.entry(port.tensor).or_default().push(at));
        let first = self.batch + 1;
        // Updates come last. They go uncounted, so that no run can stop with only some of them done.
        let counted = program.steps.iter().take_while(|step| !graph[step.op].moves_as::<Update>());
        let total = counted.map(|step| if step.timing == Timing::Once { 1 } else { count }).sum();
        let mut done = 0;
        for cycle in 0..=program.cycles_per_step() {
            for step in &program.steps {
                let batch = match step.timing {
                    Timing::Cycle { delay } => {
                        cycle.checked_sub(delay.into()).filter(|&batch| batch < count)
                    }
                    Timing::Once => (cycle == program.cycles_per_step()).then_some(count - 1),
                };
                let Some(batch) = batch else { continue };
                self.batch = first + batch;
                let (op, items) =
                    (&graph[step.op], (0..replicas).zip(batch * u64::from(replicas)..));
                if let Some((&input, array)) =
                    op.inputs.first().and_then(|input| sources.get_key_value(input))
                {
                    items.clone().for_each(|(replica, index)| {
                        self.write(replica, input, item(array, graph.type_of(input), index))
                    });
                }
                self.step(&program, step, batch == 0)?;
                for &at in
                    op.outputs.first().and_then(|output| sinks.get(output)).into_iter().flatten()
                {
                    for (replica, index) in items.clone() {
                        set_item(
                            &mut outputs[at],
                            &self.read(replica, op.outputs[0]).map_err(Error::Fault)?,
                            index,
                        );
                    }
                }
                done += 1;
                if done <= total
                    && progress.as_mut().is_some_and(|report| report(done, total).is_break())
                {
                    self.batch = first + count;
                    return Err(Error::Cancelled);
                }
            }
        }
        self.batch = first + count;
        Ok(outputs)
    }

    fn step(&mut self, program: &Program, step: &Step, is_first_batch: bool) -> Result<()> {
        let (op, replicas) = (&program.graph[step.op], 0..self.replicas.len() as u32);
        let fault =
            |cause: String| Error::Fault(format!("{}: {cause}", program.graph.describe(step.op)));
        let read_all = |this: &Self, tensor: TensorId| {
            replicas
                .clone()
                .map(|replica| this.read(replica, tensor))
                .collect::<Result<Vec<_>, _>>()
                .map_err(fault)
        };
        match &step.action {
            Action::View => {}
            Action::Copy(pairs) => {
                for ((pair, &from), &to) in pairs.iter().zip(&op.inputs).zip(&op.outputs) {
                    let (ty, from, to) = (
                        TensorType::new(pair.dtype, [pair.elements]),
                        self.stamp(from),
                        self.stamp(to),
                    );
                    for Replica { tiles, .. } in &mut self.replicas {
                        let moved = tiles.read(&pair.source, &ty, from).map_err(fault)?;
                        tiles.write(&pair.destination, &moved, to);
                        self.traffic.link_bytes += pair.bytes();
                    }
                }
            }
            Action::Compute(_) if op.moves_as::<Update>() => {
                (0..)
                    .zip(read_all(self, op.inputs[1])?)
                    .for_each(|(replica, value)| self.write(replica, op.inputs[0], value));
            }
            Action::Compute(compute) => {
                let mut sums = None;
                if op.moves_as::<Accumulate>() && !is_first_batch {
                    self.batch -= 1;
                    let before = read_all(self, op.outputs[0]);
                    self.batch += 1;
                    sums = Some(before?);
                }
                self.spoil(program, step, compute);
                let operands = op
                    .inputs
                    .iter()
                    .map(|&input| read_all(self, input))
                    .chain(sums.map(Ok))
                    .collect::<Result<Vec<_>>>()?;
                if program.device.kind().checks_reads() {
                    self.traffic.rearranged_bytes += wanted::measure(program, step.op, compute)
                        .map_err(fault)?
                        * u64::from(replicas.end);
                }
                for (&output, values) in op.outputs.iter().zip(run_replicas(
                    &program.graph,
                    step.op,
                    &operands,
                    replicas.end,
                )?) {
                    (0..)
                        .zip(values)
                        .for_each(|(replica, value)| self.write(replica, output, value));
                }
            }
        }
        Ok(())
    }

    /// Fills a step's scratch, and its outputs that are not in place, with garbage.
    fn spoil(&mut self, program: &Program, step: &Step, compute: &Compute) {
        let op = &program.graph[step.op];
        let read: FxHashSet<_> =
            op.inputs.iter().flat_map(|&input| program.views[input].variables()).collect();
        // An output that is only a part of its variable shares it with values that are live.
        let whole = op
            .outputs
            .iter()
            .map(|&output| &program.views[output])
            .filter(|view| program.layouts.is_whole(view));
        for variable in whole
            .flat_map(|view| view.variables())
            .filter(|variable| !read.contains(variable))
            .chain(compute.scratch)
        {
            self.replicas.iter_mut().for_each(|replica| replica.tiles.spoil(variable, self.batch));
        }
    }

    fn stamp(&self, tensor: TensorId) -> Stamp {
        Stamp { batch: self.batch, made_at: self.made_at[tensor] }
    }

    fn slot(&self, tensor: TensorId) -> (TensorId, u64) {
        (tensor, self.batch % u64::from(self.slots[tensor]))
    }

    pub(super) fn read(&self, replica: u32, tensor: TensorId) -> Result<HostTensor, String> {
        let (graph, replica) = (&self.program.graph, &self.replicas[replica as usize]);
        if !graph.is_on_tiles(tensor) {
            return replica
                .off_tiles
                .get(&self.slot(tensor))
                .cloned()
                .ok_or_else(|| format!("nothing wrote {}", graph.mention(tensor)));
        }
        let value = replica.tiles.read(
            &self.program.views[tensor],
            graph.type_of(tensor),
            self.stamp(tensor),
        );
        value.map_err(|cause| format!("reading {}: {cause}", graph.mention(tensor)))
    }

    pub(super) fn write(&mut self, replica: u32, tensor: TensorId, value: HostTensor) {
        let (stamp, slot, replica) =
            (self.stamp(tensor), self.slot(tensor), &mut self.replicas[replica as usize]);
        match self.program.graph.is_on_tiles(tensor) {
            true => replica.tiles.write(&self.program.views[tensor], &value, stamp),
            false => drop(replica.off_tiles.insert(slot, value)),
        }
    }
}

//! A loaded program: its memories, and the order in which its steps run.

use std::sync::Arc;

use cranelift_entity::SecondaryMap;
use rustc_hash::FxHashMap;

use super::route::Routes;
use super::tiles::Tiles;
use super::weights::{Holders, holders};
use super::writers::Stamp;
use super::{MAX_SIMULATED_BYTES, Progress};
use crate::ir::TensorId;
use crate::ops::Update;
use crate::program::{Program, Timing};
use crate::runtime::arrays::{item, set_item, zeros};
use crate::tensor::{Arrays, HostTensor};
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

pub(super) struct Replica {
    pub tiles: Tiles,
    /// The host and remote buffers, by tensor and slot.
    off_tiles: FxHashMap<(TensorId, u64), HostTensor>,
}

pub(super) struct Machine {
    pub program: Arc<Program>,
    pub holders: Holders,
    pub replicas: Vec<Replica>,
    slots: SecondaryMap<TensorId, u32>,
    /// Each tensor's producer's index in the graph's order, from 1.
    made_at: SecondaryMap<TensorId, u32>,
    /// The present micro-batch. It counts on through all runs, so none can pass for another.
    pub batch: u64,
    pub traffic: Traffic,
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
        let routes = Arc::new(Routes::default());
        let replicas = (0..count)
            .map(|_| Replica {
                tiles: Tiles::new(program.clone(), routes.clone()),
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

    pub(super) fn stamp(&self, tensor: TensorId) -> Stamp {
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

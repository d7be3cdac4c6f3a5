//! A loaded program, and how each of its steps runs.

use std::sync::Arc;

use cranelift_entity::SecondaryMap;
use indexmap::IndexMap;
use rustc_hash::FxHashMap;

use super::tiles::{Stamp, Tiles};
use super::{MAX_SIMULATED_BYTES, wanted};
use crate::ir::{TensorId, WeightId};
use crate::ops::{Accumulate, Update};
use crate::program::{Action, Compute, Program, Step, Timing};
use crate::runtime::arrays::{item, set_item, zeros};
use crate::runtime::reference::run_kernel;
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

pub(super) struct Machine {
    program: Arc<Program>,
    tiles: Tiles,
    /// The values of the tensors that are not on the tiles.
    host: SecondaryMap<TensorId, Option<HostTensor>>,
    /// The tensors that hold all or a part of each weight that is in use.
    holders: IndexMap<WeightId, Vec<TensorId>>,
    /// Each tensor's producer's index in the graph's order, from 1.
    made_at: SecondaryMap<TensorId, u32>,
    /// The present micro-batch. It counts on through all runs, so none can pass for another.
    batch: u64,
    traffic: Traffic,
}

impl Machine {
    pub(super) fn load(program: Arc<Program>, given: &Arrays) -> Result<Self> {
        let graph = &program.graph;
        let bytes = Tiles::bytes_needed(&program);
        if bytes > MAX_SIMULATED_BYTES {
            let (needed, limit) = (bytes.div_ceil(1 << 30), MAX_SIMULATED_BYTES >> 30);
            return Err(Error::Limit(format!(
                "simulating this program takes {needed} GiB, and the limit is {limit} GiB"
            )));
        }
        let mut holders: IndexMap<WeightId, Vec<TensorId>> = IndexMap::new();
        for (tensor, _) in graph.weight_tensors() {
            holders
                .entry(graph.whole_of(tensor).expect("it is a weight").1)
                .or_default()
                .push(tensor);
        }
        let mut made_at = SecondaryMap::new();
        for (at, &op) in (1..).zip(graph.order()) {
            graph[op].outputs.iter().for_each(|&tensor| made_at[tensor] = at);
        }
        let tiles = Tiles::new(program.clone());
        let mut machine = Self {
            program: program.clone(),
            tiles,
            host: SecondaryMap::new(),
            holders,
            made_at,
            batch: 0,
            traffic: Traffic::default(),
        };
        // A weight that no op reads may still be bound.
        let writable: std::collections::HashSet<_> = graph
            .weights
            .values()
            .filter(|weight| !weight.is_constant)
            .map(|weight| weight.name.as_str())
            .collect();
        if let Some(name) = given.keys().find(|name| !writable.contains(name.as_str())) {
            return Err(Error::Data(format!("the model has no weight {name:?}")));
        }
        for at in 0..machine.holders.len() {
            let id = *machine.holders.get_index(at).expect("the index is in range").0;
            let value = match given.get(graph[id].name.as_str()).filter(|_| !graph[id].is_constant)
            {
                Some(value) => value.clone(),
                None => graph[id].read(machine.weight_type(id))?,
            };
            machine.store_weight(id, &value)?;
        }
        Ok(machine)
    }

    pub(super) fn program(&self) -> &Program {
        &self.program
    }

    pub(super) fn traffic(&self) -> Option<Traffic> {
        self.program.device.kind().checks_reads().then_some(self.traffic)
    }

    fn weight_named(&self, name: &str) -> Result<WeightId> {
        let graph = &self.program.graph;
        let found =
            self.holders.keys().find(|&&id| !graph[id].is_constant && graph[id].name == name);
        found.copied().ok_or_else(|| Error::Data(format!("the program holds no weight {name:?}")))
    }

    pub(super) fn read_weight(&mut self, name: &str) -> Result<HostTensor> {
        let (graph, id) = (&self.program.graph, self.weight_named(name)?);
        let mut whole = HostTensor::zeros(self.weight_type(id).clone());
        for &tensor in &self.holders[&id] {
            let value = self.read(tensor).map_err(Error::Fault)?;
            match graph.cut_of(tensor) {
                Some(cut) => cut.put(&mut whole, &value),
                None => return Ok(value),
            }
        }
        Ok(whole)
    }

    fn weight_type(&self, id: WeightId) -> &TensorType {
        let (graph, holder) = (&self.program.graph, self.holders[&id][0]);
        graph.type_of(graph.whole_of(holder).map_or(holder, |whole| whole.0))
    }

    pub(super) fn write_weight(&mut self, name: &str, value: &HostTensor) -> Result<()> {
        self.store_weight(self.weight_named(name)?, value)
    }

    fn store_weight(&mut self, id: WeightId, value: &HostTensor) -> Result<()> {
        let (program, tensors) = (self.program.clone(), self.holders[&id].clone());
        let graph = &program.graph;
        let (wanted, given) = (self.weight_type(id), value.ty());
        if wanted != given {
            return Err(Error::Data(format!(
                "weight {:?} must be {wanted}, not {given}",
                graph[id].name
            )));
        }
        for tensor in tensors {
            self.write(
                tensor,
                graph
                    .cut_of(tensor)
                    .map_or_else(|| value.clone(), |cut| cut.take(value, graph.type_of(tensor))),
            );
        }
        Ok(())
    }

    pub(super) fn run(&mut self, inputs: &Arrays) -> Result<Arrays> {
        let program = self.program.clone();
        self.traffic = Traffic::default();
        let (graph, count) = (&program.graph, program.batching.micro_batch_count());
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
                let op = &graph[step.op];
                if let Some((&input, array)) =
                    op.inputs.first().and_then(|input| sources.get_key_value(input))
                {
                    self.host[input] = Some(item(array, graph.type_of(input), batch));
                }
                self.step(&program, step, batch == 0)?;
                for &at in
                    op.outputs.first().and_then(|output| sinks.get(output)).into_iter().flatten()
                {
                    set_item(
                        &mut outputs[at],
                        &self.read(op.outputs[0]).map_err(Error::Fault)?,
                        batch,
                    );
                }
            }
        }
        self.batch = first + count;
        Ok(outputs)
    }

    fn step(&mut self, program: &Program, step: &Step, is_first_batch: bool) -> Result<()> {
        let op = &program.graph[step.op];
        let fault =
            |cause: String| Error::Fault(format!("{}: {cause}", program.graph.describe(step.op)));
        match &step.action {
            Action::View => {}
            Action::Copy(pairs) => {
                for ((pair, &from), &to) in pairs.iter().zip(&op.inputs).zip(&op.outputs) {
                    let ty = TensorType::new(pair.dtype, [pair.elements]);
                    let moved =
                        self.tiles.read(&pair.source, &ty, self.stamp(from)).map_err(fault)?;
                    self.tiles.write(&pair.destination, &moved, self.stamp(to));
                    self.traffic.link_bytes += pair.bytes();
                }
            }
            Action::Compute(_) if op.moves_as::<Update>() => {
                let value = self.read(op.inputs[1]).map_err(fault)?;
                self.write(op.inputs[0], value);
            }
            Action::Compute(_) if op.moves_as::<Accumulate>() => {
                let (term, output) = (self.read(op.inputs[0]).map_err(fault)?, op.outputs[0]);
                let before = Stamp { batch: self.batch - 1, ..self.stamp(output) };
                let sum = (!is_first_batch)
                    .then(|| self.tiles.read(&program.views[output], term.ty(), before));
                let mut sum =
                    Accumulate::add(sum.transpose().map_err(fault)?, &term).map_err(fault)?;
                self.write(output, sum.remove(0));
            }
            Action::Compute(compute) => {
                self.spoil(program, step, compute);
                let inputs = op
                    .inputs
                    .iter()
                    .map(|&input| self.read(input))
                    .collect::<Result<Vec<_>, _>>()
                    .map_err(fault)?;
                if program.device.kind().checks_reads() {
                    self.traffic.rearranged_bytes +=
                        wanted::measure(program, step.op, compute).map_err(fault)?;
                }
                for (&output, value) in
                    op.outputs.iter().zip(run_kernel(&program.graph, step.op, &inputs)?)
                {
                    self.write(output, value);
                }
            }
        }
        Ok(())
    }

    /// Fills a step's scratch, and its outputs that are not in place, with garbage.
    fn spoil(&mut self, program: &Program, step: &Step, compute: &Compute) {
        let op = &program.graph[step.op];
        let read: rustc_hash::FxHashSet<_> =
            op.inputs.iter().flat_map(|&input| program.views[input].variables()).collect();
        if let Some(scratch) = compute.scratch {
            self.tiles.spoil(scratch, self.batch);
        }
        // An output that is only a part of its variable shares it with values that are live.
        for view in op
            .outputs
            .iter()
            .map(|&output| &program.views[output])
            .filter(|view| program.layouts.is_whole(view))
        {
            view.variables()
                .filter(|variable| !read.contains(variable))
                .for_each(|variable| self.tiles.spoil(variable, self.batch));
        }
    }

    fn stamp(&self, tensor: TensorId) -> Stamp {
        Stamp { batch: self.batch, made_at: self.made_at[tensor] }
    }

    fn read(&self, tensor: TensorId) -> Result<HostTensor, String> {
        let graph = &self.program.graph;
        if !graph.is_on_tiles(tensor) {
            return self.host[tensor]
                .clone()
                .ok_or_else(|| format!("nothing wrote {:?}", graph[tensor].name));
        }
        let value =
            self.tiles.read(&self.program.views[tensor], graph.type_of(tensor), self.stamp(tensor));
        value.map_err(|cause| format!("reading {:?}: {cause}", graph[tensor].name))
    }

    fn write(&mut self, tensor: TensorId, value: HostTensor) {
        match self.program.graph.is_on_tiles(tensor) {
            true => self.tiles.write(&self.program.views[tensor], &value, self.stamp(tensor)),
            false => self.host[tensor] = Some(value),
        }
    }
}

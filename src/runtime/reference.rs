//! The reference interpreter: the graph's own values, with no tiles, addresses or pipeline.

use cranelift_entity::SecondaryMap;

use super::arrays::{check_ports, item, set_item, zeros};
use super::buffer::check_size;
use crate::ir::{Batching, Graph, OpId, Phases, TensorId, WeightId};
use crate::ops::{Accumulate, Collective, Update};
use crate::tensor::{Arrays, HostTensor};
use crate::{Error, Result};

/// Runs `graph` op by op with the kernels that the simulator uses, and gives its outputs by name.
pub fn interpret(graph: &Graph, inputs: &Arrays) -> Result<Arrays> {
    Interpreter::new(graph, Batching::default())?.step(inputs)
}

/// One value for each replica, or none yet.
type Replicated = Vec<HostTensor>;

/// Runs a graph one whole micro-batch after another, and keeps its weights from step to step.
#[derive(Debug)]
pub struct Interpreter<'a> {
    graph: &'a Graph,
    batching: Batching,
    phases: Phases,
    /// A weight is loaded at its first read.
    weights: SecondaryMap<WeightId, Replicated>,
    values: SecondaryMap<TensorId, Replicated>,
    /// The op after which a value is dropped. Outputs and what outlives a micro-batch have none.
    last_reader: SecondaryMap<TensorId, Option<OpId>>,
}

impl<'a> Interpreter<'a> {
    /// An interpreter whose weights have their first values.
    pub fn new(graph: &'a Graph, batching: Batching) -> Result<Self> {
        graph.check_phases(batching)?;
        let (phases, mut last_reader) = (graph.phases(), SecondaryMap::new());
        for &op in graph.order() {
            graph[op].inputs.iter().for_each(|&input| last_reader[input] = Some(op));
        }
        let read_late = graph
            .order()
            .iter()
            .filter(|&&op| phases.once.contains(op))
            .flat_map(|&op| graph[op].inputs.iter().copied());
        read_late
            .chain(graph.outputs().iter().map(|port| port.tensor))
            .for_each(|tensor| last_reader[tensor] = None);
        Ok(Self {
            graph,
            batching,
            phases,
            weights: SecondaryMap::new(),
            values: SecondaryMap::new(),
            last_reader,
        })
    }

    /// Runs every micro-batch, then the ops that run once, and then updates the weights.
    pub fn step(&mut self, inputs: &Arrays) -> Result<Arrays> {
        let (graph, count, replicas) =
            (self.graph, self.batching.micro_batch_count(), self.batching.replica_count());
        check_ports("input", &graph.input_types(self.batching), inputs)?;
        let (mut outputs, mut updates) = (zeros(graph.output_types(self.batching))?, Vec::new());
        self.values.clear();
        for (batch, is_late) in (0..count).map(|batch| (batch, false)).chain([(0, true)]) {
            let items = batch * u64::from(replicas)..(batch + 1) * u64::from(replicas);
            for port in graph.inputs().iter().filter(|_| !is_late) {
                self.values[port.tensor] = items
                    .clone()
                    .map(|index| {
                        item(&inputs[port.name.as_str()], graph.type_of(port.tensor), index)
                    })
                    .collect();
            }
            for &op in graph.order() {
                if self.phases.once.contains(op) == is_late {
                    self.run(op, &mut updates)?;
                }
            }
            for (port, array) in graph.outputs().iter().zip(outputs.values_mut()) {
                if self.phases.late.contains(port.tensor) == is_late {
                    items
                        .clone()
                        .zip(self.read(port.tensor)?)
                        .for_each(|(index, value)| set_item(array, &value, index));
                }
            }
        }
        for (tensor, values) in updates {
            let Some((_, weight)) = graph.whole_of(tensor) else { continue };
            let Some(cut) = graph.cut_of(tensor) else {
                self.weights[weight] = values;
                continue;
            };
            for (replica, whole) in (0..).zip(&mut self.weights[weight]) {
                cut.peers(replica, replicas)
                    .for_each(|peer| cut.put(whole, &values[peer as usize], peer, replicas));
            }
        }
        Ok(outputs)
    }

    /// A weight's present value, on the first replica.
    pub fn read_weight(&mut self, name: &str) -> Result<HostTensor> {
        let graph = self.graph;
        let found = graph.declared_weights().into_iter().find(|&(_, id)| {
            !graph[id].is_constant && graph[id].data.part().is_none() && graph[id].name == name
        });
        let found =
            found.ok_or_else(|| Error::Data(format!("the graph reads no weight {name:?}")))?;
        Ok(self.read(found.0)?.remove(0))
    }

    fn run(&mut self, id: OpId, updates: &mut Vec<(TensorId, Replicated)>) -> Result<()> {
        let op = &self.graph[id];
        let mut operands =
            op.inputs.iter().map(|&tensor| self.read(tensor)).collect::<Result<Vec<_>>>()?;
        if op.moves_as::<Update>() {
            updates.push((op.inputs[0], operands.remove(1)));
            return Ok(());
        }
        if op.moves_as::<Accumulate>() {
            operands.extend(
                Some(std::mem::take(&mut self.values[op.outputs[0]]))
                    .filter(|sums| !sums.is_empty()),
            );
        }
        let results = run_replicas(self.graph, id, &operands, self.batching.replica_count())?;
        op.inputs
            .iter()
            .filter(|&&input| self.last_reader[input] == Some(id))
            .for_each(|&input| self.values[input].clear());
        op.outputs.iter().zip(results).for_each(|(&output, values)| self.values[output] = values);
        Ok(())
    }

    fn read(&mut self, tensor: TensorId) -> Result<Replicated> {
        let (graph, replicas) = (self.graph, self.batching.replica_count());
        let Some((whole, weight)) = graph.whole_of(tensor) else {
            let values = Some(self.values[tensor].clone()).filter(|values| !values.is_empty());
            return values
                .ok_or_else(|| Error::Fault(format!("{tensor} is read before it is made")));
        };
        if self.weights[weight].is_empty() {
            self.weights[weight] =
                vec![graph[weight].read(graph.type_of(whole))?; replicas as usize];
        }
        let part = |(replica, value): (u32, &HostTensor)| {
            graph.cut_of(tensor).map_or_else(
                || value.clone(),
                |cut| cut.take(value, graph.type_of(tensor), replica, replicas),
            )
        };
        Ok((0..).zip(&self.weights[weight]).map(part).collect())
    }
}

/// Each of an op's results on every replica, from each of its operands on every replica. A sum's
/// value so far, if it has one, is a further operand.
pub(super) fn run_replicas(
    graph: &Graph,
    id: OpId,
    operands: &[Replicated],
    replicas: u32,
) -> Result<Vec<Replicated>> {
    let op = &graph[id];
    let fail = |cause: String| Error::Data(format!("{}: {cause}", graph.describe(id)));
    if let Some(collective) = Collective::of(&*op.operator) {
        return Ok(vec![collective.run(&operands[0], graph.type_of(op.outputs[0])).map_err(fail)?]);
    }
    let mut results = vec![Replicated::new(); op.outputs.len()];
    for replica in 0..replicas as usize {
        let operands: Vec<_> = operands.iter().map(|values| values[replica].clone()).collect();
        let values = match op.moves_as::<Accumulate>() {
            true => Accumulate::add(operands.get(1).cloned(), &operands[0]).map_err(fail)?,
            false => run_kernel(graph, id, &operands)?,
        };
        results.iter_mut().zip(values).for_each(|(results, value)| results.push(value));
    }
    Ok(results)
}

/// Calls an op's kernel, and holds it to its type rule, since it may be a frontend's own.
fn run_kernel(graph: &Graph, op: OpId, inputs: &[HostTensor]) -> Result<Vec<HostTensor>> {
    let named = |cause: String| format!("{}: {cause}", graph.describe(op));
    let types = graph.signature(op).outputs;
    types.iter().try_for_each(|ty| check_size(ty)).map_err(|cause| Error::Limit(named(cause)))?;
    let outputs =
        graph[op].operator.run(inputs, &types).map_err(|cause| Error::Data(named(cause)))?;
    if !outputs.iter().map(HostTensor::ty).eq(types.iter().copied()) {
        let made: Vec<_> = outputs.iter().map(HostTensor::ty).collect();
        return Err(Error::Fault(named(format!("its kernel made {made:?}, not {types:?}"))));
    }
    Ok(outputs)
}

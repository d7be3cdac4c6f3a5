//! The reference interpreter: the graph's own values, with no tiles, addresses or pipeline.

use cranelift_entity::SecondaryMap;

use super::arrays::{check_ports, item, set_item, zeros};
use super::buffer::check_size;
use crate::ir::{Batching, Graph, OpId, Phases, Source, TensorId, WeightId};
use crate::ops::{Accumulate, Update};
use crate::tensor::{Arrays, HostTensor};
use crate::{Error, Result};

/// Runs `graph` op by op with the kernels that the simulator uses, and gives its outputs by name.
pub fn interpret(graph: &Graph, inputs: &Arrays) -> Result<Arrays> {
    Interpreter::new(graph, Batching::default())?.step(inputs)
}

/// Runs a graph one whole micro-batch after another, and keeps its weights from step to step.
#[derive(Debug)]
pub struct Interpreter<'a> {
    graph: &'a Graph,
    batching: Batching,
    phases: Phases,
    /// A weight is loaded at its first read.
    weights: SecondaryMap<WeightId, Option<HostTensor>>,
    values: SecondaryMap<TensorId, Option<HostTensor>>,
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
        let (graph, count) = (self.graph, self.batching.micro_batch_count());
        check_ports("input", &graph.input_types(self.batching), inputs)?;
        let (mut outputs, mut updates) = (zeros(graph.output_types(self.batching))?, Vec::new());
        self.values.clear();
        for (batch, is_late) in (0..count).map(|batch| (batch, false)).chain([(0, true)]) {
            for port in graph.inputs().iter().filter(|_| !is_late) {
                self.values[port.tensor] =
                    Some(item(&inputs[port.name.as_str()], graph.type_of(port.tensor), batch));
            }
            for &op in graph.order() {
                if self.phases.once.contains(op) == is_late {
                    self.run(op, &mut updates)?;
                }
            }
            for (port, array) in graph.outputs().iter().zip(outputs.values_mut()) {
                if self.phases.late.contains(port.tensor) == is_late {
                    set_item(array, &self.read(port.tensor)?, batch);
                }
            }
        }
        updates.into_iter().for_each(|(weight, value)| self.weights[weight] = Some(value));
        Ok(outputs)
    }

    /// A weight's present value.
    pub fn read_weight(&mut self, name: &str) -> Result<HostTensor> {
        let graph = self.graph;
        let found = graph.declared_weights().into_iter().find(|&(_, id)| {
            !graph[id].is_constant && graph[id].data.part().is_none() && graph[id].name == name
        });
        self.read(
            found.ok_or_else(|| Error::Data(format!("the graph reads no weight {name:?}")))?.0,
        )
    }

    fn run(&mut self, id: OpId, updates: &mut Vec<(WeightId, HostTensor)>) -> Result<()> {
        let op = &self.graph[id];
        let operands =
            op.inputs.iter().map(|&tensor| self.read(tensor)).collect::<Result<Vec<_>>>()?;
        let results = match op.moves_as::<Accumulate>() {
            true => Accumulate::add(self.values[op.outputs[0]].take(), &operands[0])
                .map_err(Error::Data)?,
            false => run_kernel(self.graph, id, &operands)?,
        };
        if op.moves_as::<Update>()
            && let Source::Weight(weight) = self.graph[op.inputs[0]].source
        {
            updates.push((weight, operands[1].clone()));
        }
        op.inputs
            .iter()
            .filter(|&&input| self.last_reader[input] == Some(id))
            .for_each(|&input| self.values[input] = None);
        op.outputs
            .iter()
            .zip(results)
            .for_each(|(&output, value)| self.values[output] = Some(value));
        Ok(())
    }

    fn read(&mut self, tensor: TensorId) -> Result<HostTensor> {
        let graph = self.graph;
        let Some((whole, weight)) = graph.whole_of(tensor) else {
            return self.values[tensor]
                .clone()
                .ok_or_else(|| Error::Fault(format!("{tensor} is read before it is made")));
        };
        let value = self.weights[weight]
            .take()
            .map_or_else(|| graph[weight].read(graph.type_of(whole)), Ok)?;
        let value = self.weights[weight].insert(value);
        Ok(graph
            .cut_of(tensor)
            .map_or_else(|| value.clone(), |cut| cut.take(value, graph.type_of(tensor))))
    }
}

/// Calls an op's kernel, and holds it to its type rule, since it may be a frontend's own.
pub(crate) fn run_kernel(
    graph: &Graph,
    op: OpId,
    inputs: &[HostTensor],
) -> Result<Vec<HostTensor>> {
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

//! The reference interpreter: the graph's own values, with no tiles and no addresses.

use cranelift_entity::SecondaryMap;
use indexmap::IndexMap;

use super::buffer::check_size;
use crate::error::report_all;
use crate::ir::{Graph, OpId, Source, TensorId};
use crate::tensor::{Arrays, HostTensor, TensorType};
use crate::{Error, Result};

/// Runs `graph` op by op with the kernels that the simulator uses, and gives its outputs by name.
pub fn interpret(graph: &Graph, inputs: &Arrays) -> Result<Arrays> {
    check_ports("input", &graph.port_types(graph.inputs()), inputs)?;
    let mut values = Values::new(graph);
    for port in graph.inputs() {
        values.keep(port.tensor, inputs[port.name.as_str()].clone());
    }
    for &id in graph.order() {
        let operands = graph[id].inputs.iter().map(|&tensor| values.read(tensor));
        let results = run_kernel(graph, id, &operands.collect::<Result<Vec<_>>>()?)?;
        for (&tensor, value) in graph[id].outputs.iter().zip(results) {
            values.keep(tensor, value);
        }
    }
    let outputs = graph.outputs().iter();
    outputs.map(|port| Ok((port.name.to_string(), values.read(port.tensor)?))).collect()
}

/// Checks that `given` has each of `ports`, with its type, and nothing else. `what` is "input" or
/// "output".
pub(super) fn check_ports(
    what: &str,
    ports: &IndexMap<&str, TensorType>,
    given: &Arrays,
) -> Result<()> {
    let mut problems = Vec::new();
    for (&name, wanted) in ports {
        match given.get(name).map(HostTensor::ty) {
            None => problems.push(format!("{what} {name:?} ({wanted}) is missing")),
            Some(ty) if ty == wanted => {}
            Some(ty) => problems.push(format!("{what} {name:?} must be {wanted}, not {ty}")),
        }
    }
    let unknown = given.keys().filter(|name| !ports.contains_key(name.as_str()));
    problems.extend(unknown.map(|name| format!("the model has no {what} {name:?}")));
    report_all(Error::Data, problems)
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

/// The values that are still to be read. A weight is loaded at its first read.
struct Values<'a> {
    graph: &'a Graph,
    held: SecondaryMap<TensorId, Option<HostTensor>>,
    reads_left: SecondaryMap<TensorId, usize>,
}

impl<'a> Values<'a> {
    fn new(graph: &'a Graph) -> Self {
        let mut reads_left = SecondaryMap::new();
        let operands = graph.order().iter().flat_map(|&op| &graph[op].inputs);
        for &tensor in operands.chain(graph.outputs().iter().map(|port| &port.tensor)) {
            reads_left[tensor] += 1;
        }
        Self { graph, held: SecondaryMap::new(), reads_left }
    }

    fn keep(&mut self, tensor: TensorId, value: HostTensor) {
        self.held[tensor] = (self.reads_left[tensor] > 0).then_some(value);
    }

    fn read(&mut self, tensor: TensorId) -> Result<HostTensor> {
        let graph = self.graph;
        let value = match (self.held[tensor].take(), graph[tensor].source) {
            (Some(value), _) => value,
            (None, Source::Weight(weight)) => graph[weight].read(graph.type_of(tensor))?,
            (None, _) => return Err(Error::Fault(format!("{tensor} is read before it is made"))),
        };
        self.reads_left[tensor] -= 1;
        self.keep(tensor, value.clone());
        Ok(value)
    }
}

//! Reading and writing weights by name. One weight may be held by several tensors: copies on
//! several IPUs, parts of it, or each replica's shard.

use indexmap::IndexMap;

use super::machine::Machine;
use crate::ir::{Cut, Graph, TensorId, WeightId};
use crate::tensor::{Arrays, HostTensor, TensorType};
use crate::{Error, Result};

/// The tensors that hold all or a part of each weight that is in use.
pub(super) type Holders = IndexMap<WeightId, Vec<TensorId>>;

pub(super) fn holders(graph: &Graph) -> Holders {
    let mut holders = Holders::new();
    for (tensor, weight) in graph.weight_tensors() {
        holders
            .entry(graph.whole_of(tensor).map_or(weight, |whole| whole.1))
            .or_default()
            .push(tensor);
    }
    holders
}

impl Machine {
    pub(super) fn load_weights(&mut self, given: &Arrays) -> Result<()> {
        let program = self.program.clone();
        let graph = &program.graph;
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
        for id in self.holders.keys().copied().collect::<Vec<_>>() {
            let value = match given.get(graph[id].name.as_str()).filter(|_| !graph[id].is_constant)
            {
                Some(value) => value.clone(),
                None => graph[id].read(self.weight_type(id))?,
            };
            self.store_weight(id, &value)?;
        }
        Ok(())
    }

    /// The first replica's value.
    pub(super) fn read_weight(&self, name: &str) -> Result<HostTensor> {
        let (graph, id, replicas) =
            (&self.program.graph, self.weight_named(name)?, self.program.batching.replica_count());
        let mut whole = HostTensor::zeros(self.weight_type(id).clone());
        for &tensor in &self.holders[&id] {
            let Some(cut) = graph.cut_of(tensor) else {
                return self.read(0, tensor).map_err(Error::Fault);
            };
            for replica in cut.peers(0, replicas) {
                cut.put(
                    &mut whole,
                    &self.read(replica, tensor).map_err(Error::Fault)?,
                    replica,
                    replicas,
                );
            }
        }
        Ok(whole)
    }

    pub(super) fn write_weight(&mut self, name: &str, value: &HostTensor) -> Result<()> {
        self.store_weight(self.weight_named(name)?, value)
    }

    fn weight_named(&self, name: &str) -> Result<WeightId> {
        let graph = &self.program.graph;
        let found =
            self.holders.keys().find(|&&id| !graph[id].is_constant && graph[id].name == name);
        found.copied().ok_or_else(|| Error::Data(format!("the program holds no weight {name:?}")))
    }

    fn weight_type(&self, id: WeightId) -> &TensorType {
        let (graph, holder) = (&self.program.graph, self.holders[&id][0]);
        graph.type_of(graph.whole_of(holder).map_or(holder, |whole| whole.0))
    }

    fn store_weight(&mut self, id: WeightId, value: &HostTensor) -> Result<()> {
        let (program, wanted, given) = (self.program.clone(), self.weight_type(id), value.ty());
        let (graph, replicas) = (&program.graph, program.batching.replica_count());
        if wanted != given {
            return Err(Error::Data(format!(
                "weight {:?} must be {wanted}, not {given}",
                graph[id].name
            )));
        }
        for tensor in self.holders[&id].clone() {
            for replica in 0..replicas {
                let part = |cut: Cut| cut.take(value, graph.type_of(tensor), replica, replicas);
                self.write(
                    replica,
                    tensor,
                    graph.cut_of(tensor).map_or_else(|| value.clone(), part),
                );
            }
        }
        Ok(())
    }
}

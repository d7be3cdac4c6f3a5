//! Replacing ops, for a frontend's own passes.

use cranelift_entity::SecondaryMap;

use super::{Builder, Graph, OpId, TensorId};
use crate::{Error, Result};

impl Graph {
    /// Visits each op in order. `replace` may build other ops in its place and return the tensors
    /// that stand for its outputs, or return `None` to keep it. New ops take its origin, pins and
    /// hints. After an error the graph still computes what it did.
    pub fn rewrite(
        &mut self,
        mut replace: impl FnMut(&mut Builder, OpId) -> Result<Option<Vec<TensorId>>>,
    ) -> Result<()> {
        let mut builder = Builder::new();
        builder.graph = std::mem::take(self);
        let (mut replacements, mut outcome) =
            (SecondaryMap::<TensorId, Option<TensorId>>::new(), Ok(()));
        for id in std::mem::take(&mut builder.graph.order) {
            let op = &mut builder.graph.ops[id];
            op.inputs.iter_mut().for_each(|input| *input = replacements[*input].unwrap_or(*input));
            (builder.origin, builder.pins, builder.hints) = (Some(op.origin), op.pinned, op.hints);
            let made = if outcome.is_ok() { replace(&mut builder, id) } else { Ok(None) };
            let graph = &mut builder.graph;
            match made.and_then(|made| made.map(|made| graph.fitting(id, made)).transpose()) {
                Ok(Some(made)) => {
                    for (old, new) in graph[id].outputs.clone().into_iter().zip(made) {
                        replacements[old] = Some(new);
                        if graph[new].name.is_empty() {
                            (graph.tensors[new].name, graph.tensors[new].location) =
                                (graph[old].name.clone(), graph[old].location);
                        }
                    }
                }
                kept => {
                    outcome = outcome.and(kept.map(drop));
                    graph.order.push(id);
                }
            }
        }
        *self = builder.graph;
        self.outputs
            .iter_mut()
            .for_each(|port| port.tensor = replacements[port.tensor].unwrap_or(port.tensor));
        outcome
    }

    /// `made`, if it can stand for the outputs of `op`.
    fn fitting(&self, op: OpId, made: Vec<TensorId>) -> Result<Vec<TensorId>> {
        let types = |tensors: &[TensorId]| {
            tensors
                .iter()
                .map(|&tensor| self.tensors.is_valid(tensor).then(|| self.type_of(tensor)))
                .collect::<Option<Vec<_>>>()
        };
        let (old, new) =
            (types(&self[op].outputs).unwrap_or_default(), types(&made).unwrap_or_default());
        if old != new || old.len() != made.len() {
            return Err(Error::Model(format!(
                "{} makes {old:?}, so {new:?} cannot replace it",
                self.describe(op)
            )));
        }
        Ok(made)
    }
}

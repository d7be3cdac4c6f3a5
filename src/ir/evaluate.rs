//! Evaluating the parts of a graph that depend on constants alone.

use rustc_hash::FxHashMap;

use super::{Graph, Source, TensorId, WeightId};
use crate::tensor::HostTensor;
use crate::{Error, Result};

/// Evaluates tensors on demand and remembers them, within a budget of bytes.
#[derive(Debug)]
pub(crate) struct Evaluator {
    /// `None` for a tensor that is known to depend on run-time data.
    known: FxHashMap<TensorId, Option<HostTensor>>,
    bytes_left: u64,
    pub weights_read: Vec<WeightId>,
}

impl Evaluator {
    /// The most bytes of constants that one evaluator reads and computes.
    const BUDGET: u64 = 256 << 20;

    pub(crate) fn new() -> Self {
        Self { known: FxHashMap::default(), bytes_left: Self::BUDGET, weights_read: Vec::new() }
    }

    /// The value of `wanted`, or `None` if it depends on an input or an impure op. A weight counts
    /// with its first value.
    pub(crate) fn value(&mut self, graph: &Graph, wanted: TensorId) -> Result<Option<HostTensor>> {
        let mut stack = vec![wanted];
        while let Some(&tensor) = stack.last() {
            if self.known.contains_key(&tensor) {
                stack.pop();
                continue;
            }
            match graph[tensor].source {
                Source::Weight(weight) => {
                    self.weights_read.push(weight);
                    self.spend(graph.type_of(tensor).bytes())?;
                    self.known.insert(tensor, Some(graph[weight].read(graph.type_of(tensor))?));
                }
                Source::Op(id) if graph[id].operator.is_pure() => {
                    let op = &graph[id];
                    if op.inputs.iter().any(|input| matches!(self.known.get(input), Some(None))) {
                        self.known.insert(tensor, None);
                        continue;
                    }
                    let depth = stack.len();
                    stack.extend(
                        op.inputs.iter().rev().filter(|input| !self.known.contains_key(input)),
                    );
                    if stack.len() > depth {
                        continue;
                    }
                    let signature = graph.signature(id);
                    self.spend(signature.output_bytes())?;
                    let inputs: Vec<_> =
                        op.inputs.iter().filter_map(|input| self.known[input].clone()).collect();
                    let outputs = op.operator.run(&inputs, &signature.outputs);
                    let outputs = outputs.map_err(|cause| {
                        Error::Model(format!("{}: {cause}", graph.describe(id)))
                    })?;
                    self.known
                        .extend(op.outputs.iter().copied().zip(outputs.into_iter().map(Some)));
                }
                _ => drop(self.known.insert(tensor, None)),
            }
        }
        Ok(self.known[&wanted].clone())
    }

    /// Counts `bytes` against the budget.
    pub(crate) fn spend(&mut self, bytes: u64) -> Result<()> {
        self.bytes_left = self.bytes_left.checked_sub(bytes).ok_or_else(|| {
            Error::Limit(format!(
                "the constants to compute pass the limit of {} MiB",
                Self::BUDGET >> 20
            ))
        })?;
        Ok(())
    }
}

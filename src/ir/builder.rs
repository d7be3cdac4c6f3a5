//! Building a graph, one checked op at a time.

use std::{panic::Location, sync::Arc};

use compact_str::{CompactString, format_compact};
use smallvec::SmallVec;

use super::{
    Call, CallId, Graph, Hints, MAX_OPS, Origin, OriginId, Placement, Port, Provenance, Source,
    TensorId, TensorLocation, Weight, WeightData,
};
use crate::ops::{Accumulate, AllReduce, Operator, Update};
use crate::target::CommGroup;
use crate::tensor::{HostTensor, TensorType};
use crate::{Error, Result};

/// Builds a [`Graph`]. Every op is type-checked as it is added, and remembers its caller.
///
/// Like indexing, the methods that return no `Result` panic on an id from another, larger graph.
#[derive(Debug, Default)]
pub struct Builder {
    pub(crate) graph: Graph,
    /// The pins and hints that new ops get.
    pub(crate) pins: Placement,
    pub(crate) hints: Hints,
    /// An importer sets this, so that all the ops of one node share an origin.
    pub(crate) origin: Option<OriginId>,
    path: CompactString,
    call: Option<CallId>,
}

impl Builder {
    /// An empty graph.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds an input that each run supplies under `name`.
    pub fn input(&mut self, name: &str, ty: TensorType) -> Result<TensorId> {
        self.port(name, ty, false)
    }

    /// Adds an input that has one value for a whole step, such as a learning rate.
    pub fn step_input(&mut self, name: &str, ty: TensorType) -> Result<TensorId> {
        self.port(name, ty, true)
    }

    /// Adds a weight with its first value.
    pub fn weight(&mut self, name: &str, value: &HostTensor) -> Result<TensorId> {
        self.stored(
            value.ty().clone(),
            Weight { name: name.into(), data: value.into(), is_constant: false },
        )
    }

    /// Adds a weight by type alone. Its value is bound when the program is loaded.
    pub fn declare_weight(&mut self, name: &str, ty: TensorType) -> Result<TensorId> {
        self.stored(
            ty,
            Weight { name: name.into(), data: WeightData::Declared, is_constant: false },
        )
    }

    /// Adds a value that never changes, and so may be folded.
    pub fn constant(&mut self, value: &HostTensor) -> Result<TensorId> {
        self.stored(
            value.ty().clone(),
            Weight { name: "".into(), data: value.into(), is_constant: true },
        )
    }

    /// Adds an op with one output.
    #[track_caller]
    pub fn op(&mut self, operator: impl Operator, inputs: &[TensorId]) -> Result<TensorId> {
        match self.multi_op(Arc::new(operator), inputs)? {
            &[output] => Ok(output),
            outputs => {
                Err(Error::Model(format!("the op has {} outputs; use `multi_op`", outputs.len())))
            }
        }
    }

    /// Adds an op with any number of outputs.
    #[track_caller]
    pub fn multi_op(
        &mut self,
        operator: Arc<dyn Operator>,
        inputs: &[TensorId],
    ) -> Result<&[TensorId]> {
        let caller = Location::caller();
        let graph = &mut self.graph;
        if graph.ops.len() >= MAX_OPS {
            return Err(Error::Limit(format!("a graph may have at most {MAX_OPS} ops")));
        }
        if !inputs.iter().all(|&tensor| graph.tensors.is_valid(tensor)) {
            return Err(Error::Model(format!("an operand at {caller} is from another graph")));
        }
        let types: SmallVec<[_; 4]> = inputs.iter().map(|&tensor| graph.type_of(tensor)).collect();
        // An importer adds the place itself, in its own terms.
        let fail = |kind: fn(String) -> Error, cause: String| match self.origin {
            Some(_) => kind(format!("{}: {cause}", operator.kind())),
            None => kind(format!("{} built at {caller}: {cause}", operator.kind())),
        };
        let outputs = operator.infer(&types).map_err(|cause| fail(Error::Model, cause))?;
        drop(types);
        for ty in &outputs {
            ty.check_limits().map_err(|cause| fail(Error::Limit, cause))?;
        }
        let origin = self.origin.unwrap_or_else(|| {
            graph
                .origins
                .push(Origin { name: self.path.clone(), provenance: Provenance::Builder(caller) })
        });
        if self.call.is_some() {
            graph.call_of[origin] = self.call;
        }
        let id = graph.add_op(operator, inputs, outputs, origin);
        graph.order.push(id);
        let op = &mut graph.ops[id];
        (op.pinned, op.hints) = (self.pins, self.hints);
        Ok(&op.outputs)
    }

    /// Sums `term` over a step's micro-batches. Ops that read the sum run once per step.
    #[track_caller]
    pub fn accumulate(&mut self, term: TensorId) -> Result<TensorId> {
        self.op(Accumulate, &[term])
    }

    /// Gives `weight` a new value when the step ends. Until then its readers see the old one.
    #[track_caller]
    pub fn update(&mut self, weight: TensorId, value: TensorId) -> Result<()> {
        self.multi_op(Arc::new(Update), &[weight, value]).map(drop)
    }

    /// Sums `term` over each `group` of replicas.
    #[track_caller]
    pub fn all_reduce(&mut self, term: TensorId, group: CommGroup) -> Result<TensorId> {
        self.op(AllReduce { group }, &[term])
    }

    /// Makes `tensor` an output that each run gives under `name`.
    pub fn output(&mut self, name: &str, tensor: TensorId) {
        if self.graph[tensor].name.is_empty() {
            self.set_name(tensor, name);
        }
        self.graph.outputs.push(Port { name: name.into(), tensor, is_per_step: false });
    }

    /// Pins the ops that `build` adds. Scopes nest, and the inner one wins where both speak.
    pub fn on<T>(&mut self, placement: Placement, build: impl FnOnce(&mut Self) -> T) -> T {
        let outer = self.pins;
        self.pins = placement.or(outer);
        let result = build(self);
        self.pins = outer;
        result
    }

    /// Names the ops that `build` adds. Scopes nest into a path such as `encoder/layer0`.
    pub fn named<T>(&mut self, name: &str, build: impl FnOnce(&mut Self) -> T) -> T {
        let path = if self.path.is_empty() {
            name.into()
        } else {
            format_compact!("{}/{name}", self.path)
        };
        let outer = std::mem::replace(&mut self.path, path);
        let result = build(self);
        self.path = outer;
        result
    }

    /// Records that the ops that `build` adds come from a frontend's `call`, for debug info.
    pub fn within<T>(&mut self, call: Call, build: impl FnOnce(&mut Self) -> T) -> T {
        let outer = self.call;
        self.call = Some(self.graph.calls.push(Call { parent: outer, ..call }));
        let result = build(self);
        self.call = outer;
        result
    }

    /// Gives `hints` to the ops that `build` adds.
    pub fn hinted<T>(&mut self, hints: Hints, build: impl FnOnce(&mut Self) -> T) -> T {
        let outer = std::mem::replace(&mut self.hints, hints);
        let result = build(self);
        self.hints = outer;
        result
    }

    /// Names a tensor, for messages and output forms.
    pub fn set_name(&mut self, tensor: TensorId, name: &str) {
        self.graph.tensors[tensor].name = name.into();
    }

    /// Says where a tensor is kept between uses.
    pub fn set_location(&mut self, tensor: TensorId, location: TensorLocation) {
        self.graph.tensors[tensor].location = Some(location);
    }

    /// The graph so far.
    pub fn graph(&self) -> &Graph {
        &self.graph
    }

    /// A tensor's type.
    pub fn type_of(&self, tensor: TensorId) -> &TensorType {
        self.graph.type_of(tensor)
    }

    /// The graph, if it passes [`Graph::verify`]. So its inputs, its outputs and its weights must
    /// each have distinct names.
    pub fn finish(self) -> Result<Graph> {
        self.graph.verify().map(|()| self.graph)
    }

    pub(crate) fn stored(&mut self, ty: TensorType, weight: Weight) -> Result<TensorId> {
        let tensor =
            self.source(&weight.name, ty, Source::Weight(self.graph.weights.next_key()))?;
        self.graph.weights.push(weight);
        Ok(tensor)
    }

    fn port(&mut self, name: &str, ty: TensorType, is_per_step: bool) -> Result<TensorId> {
        let tensor = self.source(name, ty, Source::Input)?;
        self.graph.inputs.push(Port { name: name.into(), tensor, is_per_step });
        Ok(tensor)
    }

    fn source(&mut self, name: &str, ty: TensorType, source: Source) -> Result<TensorId> {
        ty.check_limits().map_err(|cause| Error::Limit(format!("tensor {name:?}: {cause}")))?;
        Ok(self.graph.add_tensor(name.into(), ty, source))
    }
}

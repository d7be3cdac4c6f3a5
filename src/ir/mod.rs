//! The graph that passes work on, and the Builder that makes it.

mod builder;
mod evaluate;
mod graph;
mod location;
mod names;
mod origin;
mod placement;
mod weight;

pub use builder::Builder;
pub(crate) use evaluate::Evaluator;
pub use graph::{Graph, Hints, MAX_OPS, Op, OpId, Port, Source, Tensor, TensorId};
pub use location::{ReplicatedTensorSharding, TensorLocation, TensorStorage};
pub(crate) use names::Names;
pub use origin::{Origin, OriginId, Provenance};
pub use placement::Placement;
pub use weight::{DataFile, Weight, WeightData, WeightId};

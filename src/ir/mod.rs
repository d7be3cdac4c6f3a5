//! The graph that passes work on, and the Builder that makes it.

mod builder;
mod builder_ops;
mod debug;
mod edit;
#[cfg(feature = "onnx")]
mod evaluate;
mod graph;
mod location;
mod names;
mod origin;
mod phases;
mod placement;
mod print;
mod rewrite;
mod spelling;
mod stages;
mod transfers;
mod verify;
mod weight;

pub use builder::Builder;
pub use debug::{Call, DebugValue, ToDebugValue};
pub(crate) use debug::{CallId, debug_values};
pub(crate) use edit::Cause;
#[cfg(feature = "onnx")]
pub(crate) use evaluate::Evaluator;
pub use graph::{Graph, Hints, MAX_OPS, Op, OpId, Port, Source, Tensor, TensorId};
pub use location::{CodeMemoryType, ReplicatedTensorSharding, TensorLocation, TensorStorage};
pub(crate) use names::Names;
pub use origin::{Origin, OriginId, Provenance};
pub(crate) use phases::Phases;
pub use phases::{Batching, MAX_REPLICAS};
pub use placement::Placement;
pub(crate) use print::TEXT_VERSION;
pub(crate) use spelling::tensor_name;
pub use stages::Stage;
pub(crate) use stages::Stages;
pub use weight::{Cut, DataFile, Weight, WeightData, WeightId};

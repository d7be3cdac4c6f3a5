//! The core op set, one file per family. Passes ask an op for its [`Access`] pattern and never
//! match on compute ops' kinds; a frontend's own op implements the same [`Operator`] trait.

mod binary;
mod collective;
mod conv;
mod gather;
mod kernel;
mod matmul;
mod norm;
mod opaque;
mod operator;
mod pieces;
mod pool;
mod reduce;
mod registry;
mod scan;
mod scatter;
mod training;
mod transfer;
mod unary;
mod view;
mod window;

pub use binary::{Binary, Select};
pub(crate) use collective::Collective;
pub use collective::{AllGather, AllReduce, ReduceScatter};
pub use conv::{Conv, ConvTranspose};
pub use gather::{Gather, GatherElements, GatherNd};
pub(crate) use kernel::cast;
pub use matmul::MatMul;
pub use norm::{Norm, Softmax};
pub use opaque::Opaque;
pub use operator::{Access, Attributes, OpResult, Operator, Signature, Types, attributes_of};
pub use pieces::{Join, Piece};
pub use pool::{Pool, Pooling};
pub use reduce::{ArgReduce, Reduce, Reduction};
pub use registry::Registry;
pub use scan::CumSum;
pub use scatter::{Combine, ScatterElements, ScatterNd};
pub use training::{Accumulate, Update};
pub use transfer::{
    HostLoad, HostStore, IoTileCopy, IpuCopy, RemoteLoad, RemoteStore, Restore, Stash,
};
pub use unary::{Cast, Unary};
pub(crate) use view::rearrange;
pub use view::{Broadcast, Concat, Reshape, Slice, Transpose};
pub use window::Window;

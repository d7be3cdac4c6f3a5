//! The core op set, one file per family. Passes ask an op for its [`Access`] pattern and never
//! match on compute ops' kinds; a frontend's own op implements the same [`Operator`] trait.

mod operator;
mod registry;
mod transfer;
mod view;

pub use operator::{Access, Attributes, OpResult, Operator, Signature, Types, attributes_of};
pub use registry::Registry;
pub use transfer::{HostLoad, HostStore, IpuCopy};
pub use view::{Broadcast, Concat, Reshape, Slice, Transpose};

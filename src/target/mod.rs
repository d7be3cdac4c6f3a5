//! What programs are lowered for: targets, devices, virtual graphs and the one cost model.

mod cost;
mod device;
mod figures;
mod replicas;
mod virtual_graph;

pub use cost::Work;
pub use device::{Device, DeviceManager, DeviceType, MAX_IPUS};
pub use figures::Target;
pub use replicas::{CommGroup, CommGroupType};
pub use virtual_graph::{TileRange, TileSet, VirtualGraph, VirtualGraphSet};

//! What both targets do with a graph that they accept.

use std::num::NonZeroU32;

use tilewright::target::{Device, DeviceType};
use tilewright::{Error, Graph, Options};

/// Lowers `graph` with the options that the bits of `choice` pick. It may be refused, but an
/// internal fault is a finding.
pub fn lower(graph: Graph, choice: usize) {
    let device = Device::new(DeviceType::IpuModel2, Some(4), Some(48)).unwrap();
    let mut options = Options::new(device.with_io_tiles(16 * (choice as u32 & 2)).unwrap());
    options.batching.micro_batches = NonZeroU32::new(4 * (choice as u32 & 1));
    if let Err(Error::Fault(fault)) = tilewright::lower(graph, &options) {
        panic!("{fault}");
    }
}

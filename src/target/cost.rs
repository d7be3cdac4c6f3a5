//! The cost model that placement, the planner and the reports share. Its cycles are estimates
//! from peak rates, never calibrated on hardware.

use super::Target;
use crate::tensor::DType;

/// What an op does, in terms that the cost model can price.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Work {
    /// A known number of cycles.
    Cycles(u64),
    /// Work that is spread evenly over the tiles.
    Vector {
        /// The bytes that pass through the vector units, once for each instruction applied.
        bytes: u64,
        /// The bytes that must first move between tiles.
        exchanged: u64,
    },
    /// Bytes to or from the host or off-chip memory.
    Host(u64),
    /// Bytes over the links between IPUs.
    Link(u64),
}

impl Target {
    /// The cycles that `work` takes on `tiles` tiles.
    pub fn cycles(&self, work: Work, tiles: u32) -> u64 {
        match work {
            Work::Cycles(cycles) => cycles,
            Work::Vector { bytes, exchanged } => {
                let computing = bytes.div_ceil(self.vector_bytes * u64::from(tiles));
                self.sync_cycles
                    + computing
                    + self.exchange_cycles(exchanged.div_ceil(tiles.into()))
            }
            Work::Host(bytes) => bytes.div_ceil(self.host_bytes_per_cycle),
            Work::Link(bytes) => bytes.div_ceil(self.link_bytes_per_cycle),
        }
    }

    /// The cycles for each tile to receive `bytes_per_tile`.
    pub(crate) fn exchange_cycles(&self, bytes_per_tile: u64) -> u64 {
        match bytes_per_tile {
            0 => 0,
            bytes => self.sync_cycles + bytes.div_ceil(self.exchange_bytes_per_cycle),
        }
    }

    /// One tile's multiply-accumulates in a cycle.
    pub(crate) fn macs_per_cycle(&self, dtype: DType) -> u64 {
        match dtype {
            DType::F16 | DType::BF16 => self.half_macs_per_cycle,
            _ => self.float_macs_per_cycle,
        }
    }

    /// The elements of `dtype` in one vector.
    pub(crate) fn grain(&self, dtype: DType) -> usize {
        (self.vector_bytes as usize / dtype.size()).max(1)
    }
}

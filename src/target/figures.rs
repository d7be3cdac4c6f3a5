//! The figures that describe one IPU.

/// The figures of one IPU. All IPUs of a device are alike.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Target {
    /// The tiles of each IPU.
    pub tiles_per_ipu: u32,
    /// The memory of each tile.
    pub bytes_per_tile: u64,
    /// The bytes at the bottom of each tile that are kept for code.
    pub reserved_bytes_per_tile: u64,
    /// The off-chip memory of each IPU.
    pub remote_bytes_per_ipu: u64,
    /// The tile clock.
    pub clock_hz: u64,
    /// What one tile receives from the others in a cycle.
    pub exchange_bytes_per_cycle: u64,
    /// What one IPU sends to or receives from the others in a cycle.
    pub link_bytes_per_cycle: u64,
    /// What one IPU moves to or from the host, or off-chip memory, in a cycle.
    pub host_bytes_per_cycle: u64,
    /// One tile's multiply-accumulates of 16-bit floats in a cycle.
    pub half_macs_per_cycle: u64,
    /// One tile's multiply-accumulates of every other type in a cycle.
    pub float_macs_per_cycle: u64,
    /// The width of a tile's vector unit.
    pub vector_bytes: u64,
    /// The fixed cost of a step that computes or exchanges.
    pub sync_cycles: u64,
}

impl Target {
    /// The GC200.
    pub const IPU2: Self = Self {
        tiles_per_ipu: 1472,
        bytes_per_tile: 638_976,
        reserved_bytes_per_tile: 65_536,
        remote_bytes_per_ipu: 64_000_000_000,
        clock_hz: 1_330_000_000,
        exchange_bytes_per_cycle: 4,
        link_bytes_per_cycle: 48,
        host_bytes_per_cycle: 24,
        half_macs_per_cycle: 64,
        float_macs_per_cycle: 16,
        vector_bytes: 8,
        sync_cycles: 150,
    };

    /// The C600, which has no off-chip memory.
    pub const IPU21: Self = Self { clock_hz: 1_500_000_000, remote_bytes_per_ipu: 0, ..Self::IPU2 };

    /// The bytes of a tile that variables may use.
    pub(crate) fn usable_bytes_per_tile(&self) -> u64 {
        self.bytes_per_tile.saturating_sub(self.reserved_bytes_per_tile)
    }
}

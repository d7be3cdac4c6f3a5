//! Devices: a type, a number of IPUs, and the figures that those IPUs share.

use super::{Target, TileRange, TileSet};
use crate::error::report_all;
use crate::keyword::keyword_enum;
use crate::{Error, Result};

/// The most IPUs that a device may have.
pub const MAX_IPUS: u32 = 4096;
const MAX_TILES_PER_IPU: u64 = 16_384;
const MIN_IO_TILES: u32 = 32;

/// More memory than any graph within the limits is likely to ask for.
const CPU: Target = Target {
    tiles_per_ipu: 1,
    bytes_per_tile: 1 << 60,
    reserved_bytes_per_tile: 0,
    ..Target::IPU2
};

keyword_enum! {
    /// What a program runs on. The order is poplibs' numbering.
    #[derive(Default)]
    pub enum DeviceType ("device type") {
        /// One IPU of one tile, with unbounded memory.
        Cpu = "Cpu",
        /// A simulated ipu2 that stops at a stale or unwritten read.
        Sim2 = "Sim2",
        /// A simulated ipu21 that stops at a stale or unwritten read.
        Sim21 = "Sim21",
        /// Real IPUs, from a [`DeviceManager`].
        Hw = "Hw",
        /// A simulated ipu2.
        #[default]
        IpuModel2 = "IpuModel2",
        /// A simulated ipu21.
        IpuModel21 = "IpuModel21",
    }
}

impl DeviceType {
    /// `ipu2` or `ipu21`. `Cpu` and `Hw` have none.
    pub const fn architecture(self) -> Option<&'static str> {
        match self {
            Self::Sim2 | Self::IpuModel2 => Some("ipu2"),
            Self::Sim21 | Self::IpuModel21 => Some("ipu21"),
            Self::Cpu | Self::Hw => None,
        }
    }

    /// Whether a run tracks who wrote each byte, and stops at a stale or unwritten read.
    pub(crate) const fn checks_reads(self) -> bool {
        matches!(self, Self::Sim2 | Self::Sim21)
    }
}

/// Finds real IPUs. A frontend that embeds tilewright implements it over its driver.
pub trait DeviceManager {
    /// The target of each device that has exactly `ipus` IPUs.
    fn devices(&self, ipus: u32) -> Result<Vec<Target>>;
}

/// What a graph is lowered for. Every device that exists has passed its checks.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Device {
    kind: DeviceType,
    ipus: Option<u32>,
    target: Target,
    io_tiles: u32,
}

impl Default for Device {
    /// As many whole `IpuModel2` IPUs as are needed.
    fn default() -> Self {
        Self { kind: DeviceType::IpuModel2, ipus: None, target: Target::IPU2, io_tiles: 0 }
    }
}

impl Device {
    /// A device of at most `ipus` IPUs, or of as many as are needed, up to [`MAX_IPUS`].
    /// `tiles_per_ipu` makes it a smaller virtual device. For `Hw`, use [`Device::acquire`].
    pub fn new(kind: DeviceType, ipus: Option<u32>, tiles_per_ipu: Option<u32>) -> Result<Self> {
        let (ipus, target) = match kind {
            DeviceType::Cpu => (ipus.or(Some(1)), CPU),
            DeviceType::Sim2 | DeviceType::IpuModel2 => (ipus, Target::IPU2),
            DeviceType::Sim21 | DeviceType::IpuModel21 => (ipus, Target::IPU21),
            DeviceType::Hw => {
                return Err(Error::Device(
                    "a Hw device comes from a device manager, which a frontend that embeds \
                     tilewright passes to `Device::acquire`; to simulate one, use IpuModel2"
                        .into(),
                ));
            }
        };
        Self { kind, ipus, target, io_tiles: 0 }.narrowed(tiles_per_ipu)
    }

    /// A `Hw` device of `ipus` IPUs. All such devices that `manager` finds must be alike, so that
    /// a program lowered for one runs on any.
    pub fn acquire(
        manager: &dyn DeviceManager,
        ipus: u32,
        tiles_per_ipu: Option<u32>,
    ) -> Result<Self> {
        let mut targets = manager.devices(ipus)?.into_iter();
        let target = targets.next().ok_or_else(|| {
            Error::Device(format!("the device manager found no Hw device with {ipus} IPUs"))
        })?;
        if let Some(other) = targets.find(|other| *other != target) {
            return Err(Error::Device(format!(
                "the Hw devices with {ipus} IPUs have unequal targets: {target:?} and {other:?}"
            )));
        }
        Self { kind: DeviceType::Hw, ipus: Some(ipus), target, io_tiles: 0 }.narrowed(tiles_per_ipu)
    }

    /// The same device with other figures, its tile count among them.
    pub fn with_target(self, target: Target) -> Result<Self> {
        let real = &self.target;
        let grows = target.tiles_per_ipu > real.tiles_per_ipu
            || target.bytes_per_tile > real.bytes_per_tile;
        if self.kind == DeviceType::Hw && grows {
            return Err(Error::Device(format!(
                "this Hw device has {} tiles of {} bytes, and a target cannot add to them",
                real.tiles_per_ipu, real.bytes_per_tile
            )));
        }
        Self { target, ..self }.checked()
    }

    /// The same device with the last `io_tiles` tiles of each IPU set aside for IO.
    pub fn with_io_tiles(self, io_tiles: u32) -> Result<Self> {
        Self { io_tiles, ..self }.checked()
    }

    /// The same device with as many IPUs as are needed, if it can grow.
    pub(crate) fn with_any_ipus(self) -> Self {
        let is_fixed = matches!(self.kind, DeviceType::Cpu | DeviceType::Hw);
        Self { ipus: self.ipus.filter(|_| is_fixed), ..self }
    }

    /// The device's type.
    pub fn kind(&self) -> DeviceType {
        self.kind
    }

    /// The most IPUs that one replica may use, if that was stated.
    pub fn ipus(&self) -> Option<u32> {
        self.ipus
    }

    /// The figures of each IPU.
    pub fn target(&self) -> &Target {
        &self.target
    }

    /// The IO tiles of each IPU.
    pub fn io_tiles(&self) -> u32 {
        self.io_tiles
    }

    /// The tiles of one set. Compute tiles come first; with no IO tiles, each set is all the tiles.
    pub fn tiles(&self, set: TileSet) -> TileRange {
        let compute = self.target.tiles_per_ipu - self.io_tiles;
        match set {
            TileSet::Io if self.io_tiles > 0 => TileRange { first: compute, count: self.io_tiles },
            _ => TileRange { first: 0, count: compute },
        }
    }

    /// The bytes that variables may take on one IPU's tiles of `set`.
    pub(crate) fn capacity(&self, set: TileSet) -> u64 {
        self.target.usable_bytes_per_tile().saturating_mul(self.tiles(set).count.into())
    }

    fn narrowed(mut self, tiles_per_ipu: Option<u32>) -> Result<Self> {
        let (kind, all) = (self.kind, self.target.tiles_per_ipu);
        match tiles_per_ipu {
            Some(tiles) if kind != DeviceType::Cpu && !(1..=all).contains(&tiles) => {
                let cause = format!("{kind} can have 1 to {all} tiles per IPU, not {tiles}");
                return Err(Error::Device(cause));
            }
            tiles => self.target.tiles_per_ipu = tiles.unwrap_or(all),
        }
        self.checked()
    }

    fn checked(self) -> Result<Self> {
        let (ipus, tiles, io) = (self.ipus.unwrap_or(1), self.target.tiles_per_ipu, self.io_tiles);
        let mut problems = self.figure_problems();
        if !(1..=MAX_IPUS).contains(&ipus) {
            problems.push(format!("a device has 1 to {MAX_IPUS} IPUs, not {ipus}"));
        }
        if self.kind == DeviceType::Cpu {
            let memory = |target: &Target| (target.bytes_per_tile, target.reserved_bytes_per_tile);
            if (ipus, tiles) != (1, 1) {
                problems.push(format!(
                    "Cpu is one IPU of one tile, so it cannot be {ipus} of {tiles}; use IpuModel2"
                ));
            } else if memory(&self.target) != memory(&CPU) {
                problems
                    .push("Cpu has unbounded memory, which cannot be set; use IpuModel2".into());
            }
        }
        if self.kind == DeviceType::Hw && ipus > 1 && tiles % 2 == 1 {
            problems.push(format!(
                "a Hw device of {ipus} IPUs needs an even number of tiles per IPU, not {tiles}"
            ));
        }
        if io > 0 && (io % 2 == 1 || io < MIN_IO_TILES || io >= tiles) {
            problems.push(format!(
                "there cannot be {io} IO tiles; use 0, or an even number that is at least \
                 {MIN_IO_TILES} and below the {tiles} tiles of an IPU"
            ));
        }
        report_all(Error::Device, problems).map(|()| self)
    }

    /// The upper limits keep the cost model's products and sums within 64 bits.
    fn figure_problems(&self) -> Vec<String> {
        let target = &self.target;
        let memory = if self.kind == DeviceType::Cpu { CPU.bytes_per_tile } else { 1 << 40 };
        let below_memory = target.bytes_per_tile.saturating_sub(1);
        let figures = [
            ("tiles_per_ipu", target.tiles_per_ipu.into(), 1..=MAX_TILES_PER_IPU),
            ("bytes_per_tile", target.bytes_per_tile, 1..=memory),
            ("remote_bytes_per_ipu", target.remote_bytes_per_ipu, 0..=1 << 50),
            ("clock_hz", target.clock_hz, 1..=1 << 40),
            ("exchange_bytes_per_cycle", target.exchange_bytes_per_cycle, 1..=1 << 40),
            ("link_bytes_per_cycle", target.link_bytes_per_cycle, 1..=1 << 40),
            ("host_bytes_per_cycle", target.host_bytes_per_cycle, 1..=1 << 40),
            ("half_macs_per_cycle", target.half_macs_per_cycle, 1..=1 << 20),
            ("float_macs_per_cycle", target.float_macs_per_cycle, 1..=1 << 20),
            ("vector_bytes", target.vector_bytes, 1..=1 << 10),
            ("sync_cycles", target.sync_cycles, 0..=1 << 20),
        ];
        let mut problems = Vec::new();
        for (name, value, range) in figures {
            if !range.contains(&value) {
                let (least, most) = range.into_inner();
                problems.push(format!("{name} must be {least} to {most}, not {value}"));
            }
        }
        if target.reserved_bytes_per_tile > below_memory {
            problems.push(format!(
                "reserved_bytes_per_tile ({}) must be below bytes_per_tile ({}); set both",
                target.reserved_bytes_per_tile, target.bytes_per_tile
            ));
        }
        problems
    }
}

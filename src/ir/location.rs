//! Where a tensor is kept between uses.

use std::fmt;

use crate::keyword::keyword_enum;
use crate::target::{CommGroup, CommGroupType, TileSet};
use crate::{Error, Result};

keyword_enum! {
    /// The memory that keeps a tensor. The order is PopART's numbering.
    #[derive(Default)]
    pub enum TensorStorage ("storage") {
        #[default]
        OnChip = "OnChip",
        OffChip = "OffChip",
    }
}

keyword_enum! {
    /// Whether each replica keeps only a shard of a tensor. The order is PopART's numbering.
    #[derive(Default)]
    pub enum ReplicatedTensorSharding ("sharding") {
        #[default]
        Off = "Off",
        On = "On",
    }
}

keyword_enum! {
    /// The memory that code is loaded into. The order is PopART's numbering. tilewright makes no
    /// code, so this is only for frontends that carry PopART's settings.
    #[derive(Default)]
    pub enum CodeMemoryType ("code memory type") {
        #[default]
        Buffer = "Buffer",
        ExecutableMemory = "ExecutableMemory",
    }
}

/// Where a tensor is kept between uses. The default is on chip, on the compute tiles, unsharded.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct TensorLocation {
    /// On or off chip.
    pub storage: TensorStorage,
    /// The tiles through which it is loaded and gathered.
    pub load_tile_set: TileSet,
    /// The tiles that keep it, when it is on chip.
    pub storage_tile_set: TileSet,
    /// Whether each replica keeps only a shard.
    pub sharding: ReplicatedTensorSharding,
    /// The replicas that share one copy when it is sharded.
    pub sharding_domain: CommGroup,
}

impl TensorLocation {
    /// Whether it is off chip or sharded, and so must be fetched for use.
    pub fn is_remote(self) -> bool {
        self.storage == TensorStorage::OffChip || self.sharding == ReplicatedTensorSharding::On
    }

    /// PopART's serial form: storage, load set, storage set, sharding, group type and group size.
    pub fn to_integers(self) -> [i64; 6] {
        [
            self.storage as i64,
            self.load_tile_set as i64,
            self.storage_tile_set as i64,
            self.sharding as i64,
            self.sharding_domain.kind as i64,
            self.sharding_domain.size.into(),
        ]
    }

    /// Reads PopART's serial form, checking its length and every value.
    pub fn from_integers(integers: &[i64]) -> Result<Self> {
        fn pick<T: Copy>(all: &[T], what: &str, value: i64) -> Result<T> {
            let found = usize::try_from(value).ok().and_then(|index| all.get(index));
            found.copied().ok_or_else(|| {
                Error::Model(format!("a location's {what} is 0 to {}, not {value}", all.len() - 1))
            })
        }
        let &[storage, load, store, sharding, kind, size] = integers else {
            return Err(Error::Model(format!("a location is 6 integers, not {}", integers.len())));
        };
        let size = u32::try_from(size)
            .map_err(|_| Error::Model(format!("a location's group size cannot be {size}")))?;
        Ok(Self {
            storage: pick(TensorStorage::ALL, "storage", storage)?,
            load_tile_set: pick(TileSet::ALL, "load tile set", load)?,
            storage_tile_set: pick(TileSet::ALL, "storage tile set", store)?,
            sharding: pick(ReplicatedTensorSharding::ALL, "sharding", sharding)?,
            sharding_domain: CommGroup {
                kind: pick(CommGroupType::ALL, "group type", kind)?,
                size,
            },
        })
    }
}

impl fmt::Display for TensorLocation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { storage, load_tile_set: load, storage_tile_set: store, sharding, .. } = self;
        write!(f, "({storage}, loadTileSet={load}, storageTileSet={store}, RTS={sharding}")?;
        if *sharding == ReplicatedTensorSharding::On || self.sharding_domain != CommGroup::default()
        {
            write!(f, ", shardingDomain={}", self.sharding_domain)?;
        }
        f.write_str(")")
    }
}

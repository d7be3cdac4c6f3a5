//! Each variable's purpose, lifetime and addresses.

use super::Program;
use crate::ir::{OpId, TensorId};
use crate::keyword::keyword_enum;
use crate::layout::VariableId;
use crate::solve::pack::Lifetime;

keyword_enum! {
    /// What a variable is for.
    #[non_exhaustive]
    pub enum Category ("category") {
        Weight = "weight",
        Activation = "activation",
        CopyDestination = "copy",
        Ring = "stash",
        Sum = "sum",
        Scratch = "scratch",
    }
}

/// What decided the IPUs of the ops that were not pinned.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum SplitReason {
    #[default]
    Pins,
    Memory,
    Balance,
}

/// Why a tensor lies as it does.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum LayoutReason {
    /// Nothing wanted it in any other way.
    #[default]
    Linear,
    /// It is a view of its op's inputs.
    Viewed,
    /// Its op's plan says so.
    Planned,
    /// This creator, which reads it or something made from it, wants it so.
    WantedBy(OpId),
    /// It lies like this tensor.
    Like(TensorId),
}

/// A variable that is in use.
#[derive(Clone, Debug)]
pub(crate) struct Storage {
    pub category: Category,
    /// The first tensor that it holds. Scratch holds none.
    pub owner: Option<TensorId>,
    pub live: Lifetime,
    /// Its address before its tiles wrap around, and after.
    pub offsets: [u64; 2],
}

impl Storage {
    pub(crate) fn new(category: Category, owner: Option<TensorId>, live: (u32, u32)) -> Self {
        Self { category, owner, live: [live].into_iter().collect(), offsets: [0; 2] }
    }
}

/// `bytes` at `offset` on each of `tiles` consecutive tiles, numbered within the IPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
pub struct Block {
    /// The lowest tile.
    pub first_tile: u32,
    /// How many tiles there are.
    pub tiles: u32,
    /// The address on each.
    pub offset: u64,
    /// The size on each, padding included.
    pub bytes: u64,
}

impl Program {
    /// A variable's addresses, in the order of its mapping's tiles.
    pub fn blocks(&self, id: VariableId) -> impl Iterator<Item = Block> + Clone + use<> {
        let variable = &self.layouts[id];
        let range = self.device.tiles(variable.graph.tile_set);
        let (first, bytes) = (variable.site.first_tile, self.layouts.bytes_per_tile(id));
        let (tiles, offsets) = match &self.storage[id] {
            Some(storage) => (self.layouts.tiles(variable.site.mapping), storage.offsets),
            None => (0, [0; 2]),
        };
        let before_wrap = tiles.min(range.count - first);
        let blocks = [
            Block {
                first_tile: range.first + first,
                tiles: before_wrap,
                offset: offsets[0],
                bytes,
            },
            Block {
                first_tile: range.first,
                tiles: tiles - before_wrap,
                offset: offsets[1],
                bytes,
            },
        ];
        blocks.into_iter().filter(|block| block.tiles > 0)
    }
}

//! What a user can ask of a lowering.

use super::{Cancel, CustomPass, NamePattern};
use crate::ir::{Batching, ReplicatedTensorSharding, TensorLocation, TensorStorage};
use crate::keyword::keyword_enum;
use crate::target::{Device, TileSet};

keyword_enum! {
    /// How tensors get their layouts.
    #[derive(Default)]
    pub enum LayoutMode ("layout") {
        /// Each tensor lies as its readers want, where it can.
        #[default]
        Unwind = "unwind",
        /// The baseline: every weight and input is mapped linearly.
        Linear = "linear",
    }
}

/// The location of a class of tensors. A tensor's own location comes first, and knows no threshold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LocationSettings {
    /// Where they are kept.
    pub location: TensorLocation,
    /// A tensor with fewer elements stays on chip. The default is 2.
    pub min_elements_for_off_chip: usize,
    /// A tensor with fewer elements is not sharded. The default is 8,192.
    pub min_elements_for_sharding: usize,
}

impl LocationSettings {
    /// `location`, with the default thresholds.
    pub fn new(location: TensorLocation) -> Self {
        Self { location, min_elements_for_off_chip: 2, min_elements_for_sharding: 8192 }
    }

    /// The location of a tensor of this size, unless it is the default. Each threshold changes only
    /// its own part of the location.
    pub(super) fn for_elements(&self, elements: usize) -> Option<TensorLocation> {
        let mut location = self.location;
        if elements < self.min_elements_for_off_chip {
            location.storage = TensorStorage::OnChip;
        }
        if elements < self.min_elements_for_sharding {
            location.sharding = ReplicatedTensorSharding::Off;
        }
        (location != TensorLocation::default()).then_some(location)
    }
}

impl Default for LocationSettings {
    fn default() -> Self {
        Self::new(TensorLocation::default())
    }
}

keyword_enum! {
    /// The usual locations of a class of tensors.
    #[derive(Default)]
    pub enum Residence ("residence") {
        /// On the compute tiles.
        #[default]
        OnChip = "on-chip",
        /// In remote memory, and loaded through the IO tiles if there are any.
        OffChip = "off-chip",
        /// On the compute tiles, split over all the replicas.
        Sharded = "sharded",
    }
}

impl From<Residence> for LocationSettings {
    fn from(residence: Residence) -> Self {
        let usual = TensorLocation::default();
        Self::new(match residence {
            Residence::OnChip => usual,
            Residence::OffChip => TensorLocation {
                storage: TensorStorage::OffChip,
                load_tile_set: TileSet::Undefined,
                ..usual
            },
            Residence::Sharded => {
                TensorLocation { sharding: ReplicatedTensorSharding::On, ..usual }
            }
        })
    }
}

/// How to lower a graph. Start from [`Options::new`] or the default, and set fields.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Options {
    /// What to lower for.
    pub device: Device,
    /// Whether to pipeline, and over how many micro-batches. Without, the IPUs run in turn and
    /// stage pins are ignored.
    pub batching: Batching,
    /// Where weights are kept. Constants stay on chip.
    pub weights: LocationSettings,
    /// Where the weights that only once-per-step ops read are kept.
    pub optimizer_state: LocationSettings,
    /// Where activations wait for a reader that is not the next op.
    pub activations: LocationSettings,
    /// Pins the ops that each pattern picks to an IPU. A later pin replaces an earlier one, and
    /// the graph's own. A pattern that picks nothing is an error.
    pub pins: Vec<(NamePattern, u32)>,
    /// The ops in whose names a pattern matches the same text stay on one IPU, with all that lies
    /// between them. `layer\.\d+` makes each layer indivisible.
    pub keep_together: Vec<NamePattern>,
    /// How tensors get their layouts.
    pub layout: LayoutMode,
    /// Multiplies the steps that the searches for a split and an order may take. The default is 1.
    pub effort: u32,
    /// Whether to verify the graph after every pass, and check the program. It is on in debug builds.
    pub check: bool,
    /// A frontend's own passes, which run in order between `simplify` and `place`.
    pub passes: Vec<CustomPass>,
    /// Stops the lowering when it is set.
    pub cancel: Cancel,
}

impl Options {
    /// The defaults, for `device`.
    pub fn new(device: Device) -> Self {
        Self {
            device,
            batching: Batching::default(),
            layout: LayoutMode::default(),
            weights: LocationSettings::default(),
            optimizer_state: LocationSettings::default(),
            activations: LocationSettings::default(),
            pins: Vec::new(),
            keep_together: Vec::new(),
            passes: Vec::new(),
            cancel: Cancel::new(),
            effort: 1,
            check: cfg!(debug_assertions),
        }
    }

    /// Keeps all weights in one way, optimiser state included.
    pub fn keep_weights(&mut self, residence: Residence) {
        (self.weights, self.optimizer_state) = (residence.into(), residence.into());
    }
}

impl Default for Options {
    fn default() -> Self {
        Self::new(Device::default())
    }
}

//! What a user can ask of a lowering.

use super::NamePattern;
use crate::ir::Batching;
use crate::keyword::keyword_enum;
use crate::target::Device;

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

/// How to lower a graph. Start from [`Options::new`] or the default, and set fields.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Options {
    /// What to lower for.
    pub device: Device,
    /// Whether to pipeline, and over how many micro-batches. Without, the IPUs run in turn and
    /// stage pins are ignored.
    pub batching: Batching,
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
    /// Whether to verify the graph after every pass. It is on in debug builds.
    pub check: bool,
}

impl Options {
    /// The defaults, for `device`.
    pub fn new(device: Device) -> Self {
        Self {
            device,
            batching: Batching::default(),
            layout: LayoutMode::default(),
            pins: Vec::new(),
            keep_together: Vec::new(),
            effort: 1,
            check: cfg!(debug_assertions),
        }
    }
}

impl Default for Options {
    fn default() -> Self {
        Self::new(Device::default())
    }
}

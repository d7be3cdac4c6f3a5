//! Layouts as formulas: how variables lie on tiles, and how tensors view variables.
//!
//! ```text
//! tensor --pattern--> variable --mapping--> (tile, offset)
//! ```
//!
//! Nothing here knows an op, and nothing but the on-demand tables is proportional to a tensor's
//! element count.

mod copy;
mod in_place;
mod mapping;
mod pattern;
mod planner;
mod problem;
mod region_map;
mod sets;
mod table;
#[cfg(test)]
mod tests;

pub use copy::{CopyPair, PreparedCopy};
pub(crate) use mapping::Mapping;
pub(crate) use pattern::MAX_PIECES;
pub(crate) use pattern::{Pattern, Patterns};
pub(crate) use planner::{MAX_SERIAL_FACTOR, PlanId, Planner};
pub use problem::{Problem, Role, RoleAxes};
pub use region_map::RegionMap;
pub(crate) use table::{ALIGNMENT, Form, MappingId, Piece, Site};
pub use table::{Layouts, Variable, VariableId, View};

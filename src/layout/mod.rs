//! Layouts as formulas: how variables lie on tiles, and how tensors view variables.

mod problem;
mod region_map;

pub use problem::{Problem, Role, RoleAxes};
pub use region_map::RegionMap;

//! What people and scripts read of a program. Reports only read it, and decide nothing.

mod debug;
mod dot;
mod explain;
mod fullest;
mod html;
mod json;
mod listing;
mod shortfall;
mod summary;
mod totals;
mod units;

pub use debug::{DebugContext, DebugInfo};
pub use dot::Dot;
pub use explain::explain;
pub use html::write_html;
pub use json::write_json;
pub use listing::Listing;
pub use shortfall::{Shortfall, require_fit};
pub use summary::Summary;
pub use totals::{IpuTotals, Totals};

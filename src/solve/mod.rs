//! Algorithms with small inputs of their own. Nothing here knows the IR.

mod lists;
pub(crate) mod order;
pub(crate) mod pack;
#[allow(dead_code, reason = "the simple split does not weigh cycles")]
pub(crate) mod partition;

pub(crate) use lists::Lists;

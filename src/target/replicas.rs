//! Groups of replicas that communicate.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::keyword::keyword_enum;

keyword_enum! {
    /// How replicas are grouped. The order is PopART's numbering.
    #[derive(Default)]
    pub enum CommGroupType ("comm group type") {
        /// One group of all the replicas.
        #[default]
        All = "All",
        /// Groups of neighbours.
        Consecutive = "Consecutive",
        /// Groups whose members are as far apart as there are groups.
        Orthogonal = "Orthogonal",
        /// Each replica alone.
        None = "None",
    }
}

/// A division of the replicas into equal groups.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CommGroup {
    /// How the replicas are grouped.
    pub kind: CommGroupType,
    /// The replicas in each group. `All` and `None` ignore it.
    pub size: u32,
}

impl fmt::Display for CommGroup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "CommGroup(type={}, replicaGroupSize={})", self.kind, self.size)
    }
}

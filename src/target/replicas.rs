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

impl CommGroup {
    /// How many of `replicas` are in each group, or why they cannot be grouped so.
    pub(crate) fn members(self, replicas: u32) -> Result<u32, String> {
        match self.kind {
            CommGroupType::All => Ok(replicas),
            CommGroupType::None => Ok(1),
            _ if self.size > 0 && replicas.is_multiple_of(self.size) => Ok(self.size),
            _ => Err(format!(
                "the size of {self} does not divide the number of replicas, {replicas}"
            )),
        }
    }

    /// The members of a group, and the distance from each to the next.
    fn spacing(self, replicas: u32) -> (u32, u32) {
        let members = self.members(replicas).unwrap_or(1);
        (members, if self.kind == CommGroupType::Orthogonal { replicas / members } else { 1 })
    }

    /// A replica's index within its group.
    pub(crate) fn rank(self, replica: u32, replicas: u32) -> usize {
        let (members, stride) = self.spacing(replicas);
        (replica / stride % members) as usize
    }

    /// The replicas of `replica`'s group, in order.
    pub(crate) fn peers(self, replica: u32, replicas: u32) -> impl Iterator<Item = u32> {
        let (members, stride) = self.spacing(replicas);
        let first = replica - self.rank(replica, replicas) as u32 * stride;
        (0..members).map(move |rank| first + rank * stride)
    }

    /// Whether each group of `other` lies within one of these.
    pub(crate) fn contains(self, other: Self, replicas: u32) -> bool {
        let leader = |group: Self, replica: u32| group.peers(replica, replicas).next();
        (0..replicas).all(|replica| {
            leader(other, replica).and_then(|first| leader(self, first)) == leader(self, replica)
        })
    }
}

//! Ops that move data unchanged. Passes insert them; as values, each is the identity.

use serde::{Deserialize, Serialize};

use super::{Access, Attributes, OpResult, Operator, Registry, Signature, Types, attributes_of};
use crate::target::Work;
use crate::tensor::{HostTensor, TensorType};

pub(super) fn register(registry: &mut Registry) {
    registry.add_plain(HostLoad);
    registry.add_plain(HostStore);
    registry.add_plain(RemoteLoad);
    registry.add_plain(RemoteStore);
    registry.add_plain(IoTileCopy);
    registry.add_plain(IpuCopy);
    registry.add::<Stash>("Stash");
    registry.add_plain(Restore);
}

/// Brings a graph input from the host to the tiles.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HostLoad;

/// Sends a graph output from the tiles to the host.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HostStore;

/// Brings a tensor from off-chip memory to the tiles.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RemoteLoad;

/// Sends a tensor from the tiles to off-chip memory.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RemoteStore;

/// Brings a tensor from its IPU's other tile set to this op's.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct IoTileCopy;

/// Brings each input from the IPU that holds it to this op's IPU, as the output of the same index.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct IpuCopy;

/// Writes its input to this micro-batch's slot of a ring, where it waits for a later cycle.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Stash {
    /// The ring's slots. Micro-batch `m` uses slot `m mod depth`.
    pub depth: u32,
}

impl Stash {
    /// The most slots. A ring of the largest tensor then fits 64 bits.
    pub const MAX_DEPTH: u32 = 1 << 16;

    fn check(&self) -> OpResult<()> {
        match self.depth {
            1..=Self::MAX_DEPTH => Ok(()),
            depth => Err(format!("its depth must be 1 to {}, not {depth}", Self::MAX_DEPTH)),
        }
    }
}

/// Reads this micro-batch's slot of a ring.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Restore;

macro_rules! transfer_operator {
    ($name:ident, at most $most:expr, $work:expr $(, $check:path)?) => {
        impl Operator for $name {
            fn kind(&self) -> &str {
                stringify!($name)
            }

            fn attributes(&self) -> Attributes {
                attributes_of(self)
            }

            fn infer(&self, inputs: &[&TensorType]) -> OpResult<Types> {
                $($check(self)?;)?
                if !(1..=$most).contains(&inputs.len()) {
                    return Err(format!("it cannot take {} operands", inputs.len()));
                }
                Ok(inputs.iter().map(|&ty| ty.clone()).collect())
            }

            fn access(&self) -> Access {
                Access::Transfer
            }

            fn work(&self, signature: &Signature<'_>) -> Work {
                let work: fn(u64) -> Work = $work;
                work(signature.output_bytes())
            }

            fn run(&self, inputs: &[HostTensor], _: &[&TensorType]) -> OpResult<Vec<HostTensor>> {
                Ok(inputs.to_vec())
            }
        }
    };
}
transfer_operator!(HostLoad, at most 1, Work::Host);
transfer_operator!(HostStore, at most 1, Work::Host);
transfer_operator!(IpuCopy, at most usize::MAX, Work::Link);
transfer_operator!(Stash, at most 1, |bytes| Work::Vector { bytes, exchanged: 0 }, Stash::check);
transfer_operator!(Restore, at most 1, |bytes| Work::Vector { bytes, exchanged: 0 });
transfer_operator!(RemoteLoad, at most 1, Work::Host);
transfer_operator!(RemoteStore, at most 1, Work::Host);
transfer_operator!(IoTileCopy, at most 1, |exchanged| Work::Vector { bytes: 0, exchanged });

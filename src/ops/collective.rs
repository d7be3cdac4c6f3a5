//! Ops that join the replicas of a group. Sums run in the order of the replicas' indices.
//!
//! A shard is a flat run of a tensor's elements. All of a group's shards are equally long, so the
//! last ones end in zeros.

use serde::{Deserialize, Serialize};
use smallvec::smallvec;

use super::kernel::described_by_fields;
use super::operator::exactly;
use super::{Access, Binary, OpResult, Operator, Registry, Signature, Types};
use crate::target::{CommGroup, Work};
use crate::tensor::{HostTensor, Shape, TensorType};

pub(super) fn register(registry: &mut Registry) {
    registry.add::<AllReduce>("AllReduce");
    registry.add::<AllGather>("AllGather");
    registry.add::<ReduceScatter>("ReduceScatter");
}

/// Gives every replica the sum over its group.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct AllReduce {
    /// The replicas that are summed.
    pub group: CommGroup,
}

/// Gives every replica the tensor whose shards its group holds.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct AllGather {
    /// The replicas that hold the shards.
    pub group: CommGroup,
    /// The whole tensor's shape.
    pub shape: Shape,
}

/// Gives every replica its shard of a sum.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ReduceScatter {
    /// The replicas that are summed.
    pub group: CommGroup,
    /// The replicas that share out the sum; usually the same.
    pub shards: CommGroup,
    /// The elements of a shard.
    pub length: usize,
}

/// A collective op, whatever its type.
#[derive(Clone, Copy)]
pub(crate) enum Collective<'a> {
    Reduce(&'a AllReduce),
    Gather(&'a AllGather),
    Scatter(&'a ReduceScatter),
}

impl<'a> Collective<'a> {
    pub(crate) fn of(operator: &'a dyn Operator) -> Option<Self> {
        (operator.access() == Access::Transfer).then_some(())?;
        let reduce = operator.downcast().map(Self::Reduce);
        reduce.or(operator.downcast().map(Self::Gather)).or(operator.downcast().map(Self::Scatter))
    }

    /// Checks that the groups divide `replicas`, and that the shards are as long as they must be.
    pub(crate) fn check(self, input: &TensorType, replicas: u32) -> OpResult<()> {
        let (group, whole, shard) = match self {
            Self::Reduce(op) => return op.group.members(replicas).map(drop),
            Self::Gather(op) => {
                (op.group, TensorType::new(input.dtype, &op.shape).elements(), input.elements())
            }
            Self::Scatter(op) => {
                op.group.members(replicas).map(|_| (op.shards, input.elements(), op.length))?
            }
        };
        let members = group.members(replicas)?;
        match whole.div_ceil(members as usize) {
            length if length == shard => Ok(()),
            length => {
                Err(format!("{whole} elements in {members} shards are {length} each, not {shard}"))
            }
        }
    }

    /// Each replica's result, from each one's operand.
    pub(crate) fn run(self, operands: &[HostTensor], ty: &TensorType) -> OpResult<Vec<HostTensor>> {
        let replicas = operands.len() as u32;
        self.check(operands[0].ty(), replicas)?;
        let peers = |group: CommGroup, replica: u32| {
            group.peers(replica, replicas).map(|peer| &operands[peer as usize])
        };
        let sum = |group: CommGroup, replica: u32| {
            let mut terms = peers(group, replica).cloned();
            let first = terms.next().ok_or("a group is empty")?;
            terms.try_fold(first, |sum, term| {
                OpResult::Ok(Binary::Add.run(&[sum, term], &[operands[0].ty()])?.remove(0))
            })
        };
        let result = |replica: u32| match self {
            Self::Reduce(op) => sum(op.group, replica),
            Self::Scatter(op) => {
                Ok(sum(op.group, replica)?.shard(op.shards.rank(replica, replicas), op.length))
            }
            Self::Gather(op) => {
                let mut whole = HostTensor::zeros(ty.clone());
                (0..)
                    .zip(peers(op.group, replica))
                    .for_each(|(rank, shard)| whole.set_shard(rank, shard));
                Ok(whole)
            }
        };
        (0..replicas).map(result).collect()
    }
}

macro_rules! collective_operator {
    ($name:ident, $variant:ident, |$op:ident, $input:ident| $infer:expr) => {
        impl Operator for $name {
            described_by_fields!($name);

            fn infer(&self, inputs: &[&TensorType]) -> OpResult<Types> {
                let ($op, [$input]) = (self, exactly(inputs)?);
                $infer
            }

            fn access(&self) -> Access {
                Access::Transfer
            }

            /// Around a ring, each replica passes on about the whole tensor, and twice to sum it.
            fn work(&self, signature: &Signature<'_>) -> Work {
                let (read, written) = (signature.input_bytes(), signature.output_bytes());
                Work::Link(if matches!(Collective::$variant(self), Collective::Reduce(_)) {
                    2 * read
                } else {
                    read.abs_diff(written)
                })
            }

            fn run(
                &self,
                inputs: &[HostTensor],
                outputs: &[&TensorType],
            ) -> OpResult<Vec<HostTensor>> {
                Collective::$variant(self).run(inputs, outputs[0])
            }
        }
    };
}
collective_operator!(AllReduce, Reduce, |_op, input| Binary::Add.infer(&[input, input]));
collective_operator!(AllGather, Gather, |op, input| Ok(smallvec![TensorType::new(
    input.dtype,
    &op.shape
)]));
collective_operator!(ReduceScatter, Scatter, |op, input| Ok(smallvec![TensorType::new(
    input.dtype,
    [op.length]
)]));

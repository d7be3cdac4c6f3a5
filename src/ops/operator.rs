//! The trait that every op implements.

use std::{any::Any, fmt::Debug};

use smallvec::SmallVec;

use crate::layout::{Problem, RegionMap};
use crate::target::Work;
use crate::tensor::{HostTensor, TensorType};

/// An op's settings, as the text form stores them.
pub type Attributes = serde_json::Map<String, serde_json::Value>;
/// The types of an op's outputs.
pub type Types = SmallVec<[TensorType; 1]>;
/// An op's result, or the cause of its failure. The caller adds the op's name.
pub type OpResult<T> = Result<T, String>;

/// How an op touches memory, which is all that most passes need to know of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Access {
    /// Its one output is a rearrangement of its inputs, and takes no memory.
    /// It implements [`Operator::region_map`].
    View,
    /// Each element of its one output depends on the same element of each operand, after
    /// broadcasting. Layouts pass through it, and it may overwrite an operand.
    Elementwise,
    /// It wants its operands in certain layouts. It implements [`Operator::problem`].
    Creator,
    /// It reads its operands wherever they lie, and writes its outputs in any layout.
    Barrier,
    /// It carries data between IPUs, tile sets, cycles, steps or memories. Only the built-in ops
    /// that the passes and the simulator know by type have this pattern.
    Transfer,
}

/// The types that one use of an op reads and makes. They have passed [`Operator::infer`].
#[derive(Clone, Debug)]
pub struct Signature<'a> {
    /// The operands' types.
    pub inputs: SmallVec<[&'a TensorType; 4]>,
    /// The results' types.
    pub outputs: SmallVec<[&'a TensorType; 2]>,
}

impl Signature<'_> {
    /// The bytes of all operands.
    pub fn input_bytes(&self) -> u64 {
        self.inputs.iter().map(|ty| ty.bytes()).sum()
    }

    /// The bytes of all results.
    pub fn output_bytes(&self) -> u64 {
        self.outputs.iter().map(|ty| ty.bytes()).sum()
    }
}

/// Everything that defines an op: its type rule, access pattern, layouts, cost and kernel.
pub trait Operator: Any + Debug + Send + Sync {
    /// The name in the text form and the plan.
    fn kind(&self) -> &str;

    /// The settings from which the [`Registry`](super::Registry) can make the op again.
    fn attributes(&self) -> Attributes {
        Attributes::new()
    }

    /// The type rule. It checks everything that the other methods rely on.
    fn infer(&self, inputs: &[&TensorType]) -> OpResult<Types>;

    /// How the op touches memory.
    fn access(&self) -> Access {
        Access::Barrier
    }

    /// For a view: which input element each output element is.
    fn region_map(&self) -> Option<RegionMap> {
        None
    }

    /// For a creator: the sizes from which the planner derives its wanted layouts and its cost.
    fn problem(&self, _signature: &Signature<'_>) -> Option<Problem> {
        None
    }

    /// The cost of an op that is not a creator. The default is one pass over all its data.
    fn work(&self, signature: &Signature<'_>) -> Work {
        let (read, written) = (signature.input_bytes(), signature.output_bytes());
        match self.access() {
            Access::View => Work::Cycles(0),
            Access::Elementwise => Work::Vector { bytes: written, exchanged: 0 },
            _ => Work::Vector { bytes: read.max(written), exchanged: read },
        }
    }

    /// Whether the op may be folded, duplicated, or dropped when nothing reads it.
    fn is_pure(&self) -> bool {
        true
    }

    /// The kernel, on dense row-major operands. It serves folding, the reference interpreter and
    /// the simulator, and must give the same bits whatever the number of threads.
    fn run(&self, inputs: &[HostTensor], outputs: &[&TensorType]) -> OpResult<Vec<HostTensor>>;
}

impl dyn Operator {
    /// The op as its own type, if it is a `T`.
    pub fn downcast<T: Operator>(&self) -> Option<&T> {
        (self as &dyn Any).downcast_ref()
    }

    /// Whether the op is a `T`.
    pub fn is<T: Operator>(&self) -> bool {
        (self as &dyn Any).is::<T>()
    }
}

/// The fields of a serialisable op, for [`Operator::attributes`].
pub fn attributes_of(operator: &impl serde::Serialize) -> Attributes {
    match serde_json::to_value(operator) {
        Ok(serde_json::Value::Object(fields)) => fields,
        _ => Attributes::new(),
    }
}

/// The operands of an op that takes exactly `N`.
pub(crate) fn exactly<'a, const N: usize>(
    inputs: &[&'a TensorType],
) -> OpResult<[&'a TensorType; N]> {
    inputs.try_into().map_err(|_| format!("it takes {N} operands, not {}", inputs.len()))
}

//! Where each op came from.

use std::panic::Location;

use compact_str::CompactString;
use smallvec::SmallVec;

use crate::id::id;

id!(
    /// Names an [`Origin`] within its graph.
    pub OriginId, "origin"
);

/// The cause of one or more ops. All the ops of one ONNX node share one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Origin {
    /// The user's name for it: the ONNX node's, or the Builder's scope path. It may be empty.
    pub name: CompactString,
    /// What made it.
    pub provenance: Provenance,
}

/// What made an op.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Provenance {
    /// A call of the Builder.
    Builder(&'static Location<'static>),
    /// A line of text IR.
    Text {
        /// The line, from 1.
        line: u32,
    },
    /// A node of an ONNX graph.
    Onnx {
        /// The node's index in the file's main graph.
        node: u32,
        /// The node's op type.
        op_type: CompactString,
    },
    /// A pass.
    Pass {
        /// The pass's name.
        pass: &'static str,
        /// The origins of the ops that made it necessary.
        causes: SmallVec<[OriginId; 2]>,
    },
}

impl Provenance {
    /// Where the user's source has it. What a pass made has no such place.
    pub(crate) fn location(&self) -> Option<String> {
        match self {
            Self::Builder(caller) => Some(caller.to_string()),
            Self::Text { line } => Some(format!("line {line}")),
            Self::Onnx { node, op_type } => Some(format!("node {node} ({op_type})")),
            Self::Pass { .. } => None,
        }
    }
}

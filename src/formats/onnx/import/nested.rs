//! Inlining the graphs within a model: its functions, the taken branch of an `If`, and callees.

use bytes::Bytes;
use compact_str::{CompactString, format_compact};
use prost::Message;

use super::{Importer, Names, Outputs};
use crate::formats::onnx::attributes::Annotations;
use crate::formats::onnx::proto::{Attribute, FunctionProto, GraphProto, NodeProto, decode, text};
use crate::formats::onnx::{Model, bail, is_standard, require_depth, standard_opset};
use crate::ir::{Provenance, TensorId};
use crate::tensor::DType;
use crate::{Error, Result};

/// A few functions that each call the next twice could otherwise fill any memory.
const MAX_INLINED_BYTES: usize = 128 << 20;
/// What each inlined node counts for, on top of its own bytes.
const BYTES_PER_NODE: usize = 256;

/// A node whose body is being inlined.
pub(super) struct Caller {
    /// The names that the node itself sees.
    names: Names,
    /// A function's attributes. A subgraph has none, and sees the names around it instead.
    arguments: Option<Vec<Attribute>>,
    /// Starts the names of the body's ops and tensors.
    pub prefix: CompactString,
    pub annotations: Annotations,
    /// The node of the main graph that this lies within.
    pub provenance: Provenance,
}

impl Model {
    /// Whether the node has a body in place of a rule.
    pub(in crate::formats::onnx) fn is_inlined(&self, node: &NodeProto) -> bool {
        node.is_if() || node.is_call() || self.function(node).is_some()
    }
}

impl NodeProto {
    fn is_if(&self) -> bool {
        is_standard(&self.domain) && self.op_type == "If"
    }

    fn is_call(&self) -> bool {
        self.domain == "ai.graphcore" && self.op_type == "Call"
    }

    fn subgraph(&self, name: &str) -> Result<GraphProto> {
        match self.attribute.iter().find(|found| found.name == name && !found.graph.is_empty()) {
            Some(found) => decode(&found.graph),
            None => bail!("it needs the graph attribute {name}"),
        }
    }
}

impl Importer<'_> {
    /// What `name` means in the scopes around the current one, up to the nearest function.
    pub(super) fn find_outside(&self, name: &[u8]) -> Option<Option<TensorId>> {
        let mut open = self.callers.iter().rev().take_while(|caller| caller.arguments.is_none());
        open.find_map(|caller| caller.names.get(name))
    }

    /// Gives each attribute that refers to one of the function's its value, or else drops it.
    pub(super) fn resolve_attributes(&mut self, node: &mut NodeProto) -> Result<()> {
        let Some(arguments) = self.callers.iter().rev().find_map(|call| call.arguments.as_ref())
        else {
            return Ok(());
        };
        for attribute in std::mem::take(&mut node.attribute) {
            if attribute.reference.is_empty() {
                node.attribute.push(attribute);
            } else if let Some(value) = arguments.iter().find(|at| at.name == attribute.reference) {
                spend(&mut self.inlined_bytes, value.encoded_len(), 0)?;
                node.attribute.push(Attribute { name: attribute.name, ..value.clone() });
            }
        }
        Ok(())
    }

    /// The outputs of a function call, a `Call` or an `If`.
    pub(super) fn inline(
        &mut self,
        index: usize,
        node: &NodeProto,
        annotations: Annotations,
    ) -> Result<Outputs> {
        require_depth(self.callers.len() + 1)?;
        let outer = self.callers.last().map_or("", |caller| &caller.prefix);
        let mut caller = Caller {
            names: Names::default(),
            arguments: None,
            prefix: match text(&node.name) {
                "" => format_compact!("{outer}{}_{index}/", text(&node.op_type)),
                name => format_compact!("{outer}{name}/"),
            },
            annotations: Annotations { location: None, ..annotations },
            provenance: self.provenance(index, node),
        };
        if let Some(function) = self.model.function(node) {
            caller.arguments =
                Some(node.attribute.iter().chain(&function.defaults).cloned().collect());
            return self.function(caller, function);
        }
        if node.is_call() {
            return self.subgraph(caller, &node.subgraph("callee")?);
        }
        let branch = if self.condition()? { "then_branch" } else { "else_branch" };
        self.operands.clear();
        self.subgraph(caller, &node.subgraph(branch)?)
    }

    fn condition(&mut self) -> Result<bool> {
        let &[Some(condition)] = &self.operands[..] else { bail!("it takes one input") };
        let ty = self.builder.type_of(condition);
        if ty.dtype != DType::Bool || ty.elements() != 1 {
            bail!("its condition must be one bool, not {ty}");
        }
        match self.context.evaluator.value(&self.builder.graph, condition)? {
            Some(value) => Ok(value.bytes() != [0]),
            None => Err(Error::Unsupported(
                "its condition depends on run-time data; make it a constant, or use Where".into(),
            )),
        }
    }

    fn function(&mut self, caller: Caller, function: &FunctionProto) -> Result<Outputs> {
        let outer = self.context.opset;
        self.context.opset = standard_opset(&function.opset_import)?.unwrap_or(outer);
        self.enter(caller, function.encoded_len(), function.node.len(), function.input.iter())?;
        self.nodes(&function.node)?;
        self.context.opset = outer;
        self.leave(function.output.iter())
    }

    fn subgraph(&mut self, caller: Caller, graph: &GraphProto) -> Result<Outputs> {
        // An input that gets no operand may be an initializer.
        let inputs = graph.input.iter().map(|input| &input.name).take(self.operands.len());
        self.enter(caller, graph.encoded_len(), graph.node.len(), inputs)?;
        self.initializers(graph)?;
        self.nodes(&graph.node)?;
        self.leave(graph.output.iter().map(|output| &output.name))
    }

    /// Opens the scope of a body of this size, in which `inputs` name the current operands.
    fn enter<'a>(
        &mut self,
        mut caller: Caller,
        bytes: usize,
        nodes: usize,
        inputs: impl ExactSizeIterator<Item = &'a Bytes>,
    ) -> Result<()> {
        spend(&mut self.inlined_bytes, bytes + nodes * caller.prefix.len(), nodes)?;
        if self.operands.len() > inputs.len() {
            bail!("it takes at most {} inputs, not {}", inputs.len(), self.operands.len());
        }
        std::mem::swap(&mut caller.names, &mut self.names);
        self.callers.push(caller);
        for (position, name) in inputs.enumerate() {
            self.names.define(name.clone(), self.operands.get(position).copied().flatten())?;
        }
        Ok(())
    }

    fn leave<'a>(&mut self, outputs: impl Iterator<Item = &'a Bytes>) -> Result<Outputs> {
        let outputs = outputs.map(|name| self.result(name)).collect();
        self.names = self.callers.pop().map(|caller| caller.names).unwrap_or_default();
        outputs
    }
}

fn spend(spent: &mut usize, bytes: usize, nodes: usize) -> Result<()> {
    *spent += bytes + nodes * BYTES_PER_NODE;
    if *spent > MAX_INLINED_BYTES {
        return Err(Error::Limit(format!(
            "inlining functions and subgraphs takes more than {} MiB",
            MAX_INLINED_BYTES >> 20
        )));
    }
    Ok(())
}

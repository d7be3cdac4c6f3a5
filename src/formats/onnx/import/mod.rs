//! The walk over a model's initializers, inputs, nodes and outputs.

mod foreign;
mod names;
mod nested;

use bytes::Bytes;
use compact_str::CompactString;
use cranelift_entity::EntityRef;
use indexmap::IndexSet;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use self::names::Names;
use self::nested::Caller;
use super::attributes::Annotations;
use super::convert::Rules;
use super::node::{Context, Node};
use super::proto::{GraphProto, NodeProto, TensorProto, decode, decode_into, text};
use super::types::{self, Declared};
use super::{Dims, Model, bail, order, within};
use crate::ir::{Builder, Graph, Hints, Origin, Provenance, Source, TensorId, Weight, WeightData};
use crate::tensor::TensorType;
use crate::{Error, Result};

type Outputs = SmallVec<[TensorId; 4]>;

pub(super) fn import(model: &Model, rules: &Rules, dims: &Dims) -> Result<Graph> {
    let (nodes, stored) = (model.graph.node.len(), model.graph.initializer.len());
    let mut importer = Importer {
        model,
        rules,
        builder: Builder::new(),
        context: Context::new(model, dims),
        names: Names::with_capacity(nodes + stored + model.graph.input.len()),
        operands: Vec::new(),
        callers: Vec::new(),
        inlined_bytes: 0,
        foreign: FxHashMap::default(),
    };
    let graph = &mut importer.builder.graph;
    // Room for what the passes add is not touched until they do, while growing would copy it all.
    graph.ops.reserve(2 * nodes);
    graph.origins.reserve(2 * nodes);
    graph.tensors.reserve(2 * nodes + stored);
    graph.weights.reserve(stored);
    importer.initializers(&model.graph)?;
    importer.inputs(dims)?;
    importer.nodes(&model.graph.node)?;
    importer.outputs()?;
    // Its first value is now part of the graph, so writing such a weight could not take effect.
    let graph = &mut importer.builder.graph;
    importer
        .context
        .evaluator
        .weights_read
        .iter()
        .for_each(|&weight| graph.weights[weight].is_constant = true);
    // Names and hints have been checked, so `Builder::finish` has nothing to find.
    Ok(importer.builder.graph)
}

struct Importer<'m> {
    model: &'m Model,
    rules: &'m Rules,
    builder: Builder,
    context: Context<'m>,
    /// The innermost scope.
    names: Names,
    /// The nodes that are being inlined, outermost first.
    callers: Vec<Caller>,
    inlined_bytes: usize,
    /// ONNX's element type of each tensor that stands in for one of a type that IPUs lack.
    foreign: FxHashMap<TensorId, i64>,
    /// The current node's operands.
    operands: Vec<Option<TensorId>>,
}

impl Importer<'_> {
    /// What `name` means here, if anything.
    fn find(&self, name: &[u8]) -> Option<Option<TensorId>> {
        self.names.get(name).or_else(|| self.find_outside(name))
    }

    /// The name in the graph of something that the current scope calls `name`.
    fn qualified(&self, name: &[u8]) -> CompactString {
        match self.callers.last() {
            Some(caller) => caller.prefix.clone() + text(name),
            None => text(name).into(),
        }
    }

    fn initializers(&mut self, graph: &GraphProto) -> Result<()> {
        let mut tensor = TensorProto::default();
        let place =
            |name: &[u8], error| within(format_args!("initializer {:?}", text(name)), error);
        for encoded in &graph.initializer {
            decode_into(&mut tensor, encoded)?;
            if types::dtype(tensor.data_type.into()).is_err() {
                let name = tensor.name.clone();
                let foreign = self
                    .foreign_constant(std::mem::take(&mut tensor))
                    .map_err(|error| place(&name, error))?;
                self.names.define(name, Some(foreign))?;
                continue;
            }
            let (ty, data) =
                self.context.storage.locate(&tensor).map_err(|error| place(&tensor.name, error))?;
            self.initializer(std::mem::take(&mut tensor.name), ty, data)?;
        }
        for sparse in &graph.sparse_initializer {
            let name = decode::<TensorProto>(&sparse.values)?.name;
            let dense = self
                .context
                .storage
                .densify(sparse, &mut self.context.evaluator)
                .map_err(|error| place(&name, error))?;
            self.initializer(name, dense.ty().clone(), (&dense).into())?;
        }
        Ok(())
    }

    fn initializer(&mut self, name: Bytes, ty: TensorType, data: WeightData) -> Result<()> {
        // A subgraph may be inlined many times, but a weight needs one name.
        let is_constant = !ty.dtype.is_float() || ty.rank() == 0 || !self.callers.is_empty();
        let tensor =
            self.builder.stored(ty, Weight { name: self.qualified(&name), data, is_constant })?;
        self.names.define(name, Some(tensor))
    }

    fn inputs(&mut self, dims: &Dims) -> Result<()> {
        let mut symbols = IndexSet::new();
        for input in &self.model.graph.input {
            // Old files list their initializers as inputs too.
            let known = self.names.get(&input.name).flatten();
            if known.is_some_and(|tensor| self.builder.graph[tensor].source != Source::Input) {
                continue;
            }
            let declared = Declared::of(input)?;
            symbols.extend(declared.symbols().map(String::from));
            let tensor = self.builder.input(text(&input.name), declared.bind(dims)?)?;
            self.names.define(input.name.clone(), Some(tensor))?;
        }
        for name in dims.keys().filter(|&name| !symbols.contains(name)) {
            if !self.context.declares_symbol(name)? {
                bail!(
                    "the model has no dimension {name:?} for --dim to bind; its inputs have {symbols:?}"
                );
            }
        }
        Ok(())
    }

    fn nodes(&mut self, encoded: &[Bytes]) -> Result<()> {
        let mut node = NodeProto::default();
        for index in 0..encoded.len() {
            decode_into(&mut node, &encoded[index])?;
            if !self.find_operands(&node)
                || node.captures()?.iter().any(|name| self.find(name).is_none())
            {
                for index in order::sort(encoded, index, |name| self.find(name).is_some())? {
                    decode_into(&mut node, &encoded[index])?;
                    self.find_operands(&node);
                    self.node(index, &mut node)
                        .map_err(|error| within(node.describe(index), error))?;
                }
                break;
            }
            self.node(index, &mut node).map_err(|error| within(node.describe(index), error))?;
        }
        self.names.check()
    }

    /// Looks up the node's operands, and says whether they all exist.
    fn find_operands(&mut self, node: &NodeProto) -> bool {
        self.operands.clear();
        node.input.iter().all(|name| {
            let found = if name.is_empty() { Some(None) } else { self.find(name) };
            self.operands.push(found.flatten());
            found.is_some()
        })
    }

    fn node(&mut self, index: usize, proto: &mut NodeProto) -> Result<()> {
        self.resolve_attributes(proto)?;
        let annotations = self.annotations(proto)?;
        let origin =
            Origin { name: self.qualified(&proto.name), provenance: self.provenance(index, proto) };
        let builder = &mut self.builder;
        builder.origin = Some(builder.graph.origins.push(origin));
        (builder.pins, builder.hints) = (annotations.pins, annotations.hints);
        let first_new = builder.graph.tensors.len();
        let outputs = if self.model.is_inlined(proto) {
            self.inline(index, proto, annotations)?
        } else if let Some(code) = self.foreign_operand() {
            self.read_foreign(proto, code)?
        } else {
            self.apply_rule(proto).or_else(|error| self.make_foreign(proto, error))?
        };
        for (position, name) in proto.output.iter().enumerate().filter(|(_, name)| !name.is_empty())
        {
            let Some(&tensor) = outputs.get(position) else {
                bail!("it makes {} outputs, not {}", outputs.len(), proto.output.len());
            };
            // A node that changes nothing gives back its operand, which keeps its own name.
            if tensor.index() >= first_new {
                self.builder.set_name(tensor, &self.qualified(name));
            }
            if let Some(location) = annotations.location {
                self.builder.set_location(tensor, location);
            }
            self.names.define(name.clone(), Some(tensor))?;
        }
        Ok(())
    }

    /// The node's annotations, completed from those of the node that it lies within.
    fn annotations(&self, proto: &NodeProto) -> Result<Annotations> {
        let own = proto.annotations()?;
        let Some(Caller { annotations: outer, .. }) = self.callers.last() else { return Ok(own) };
        let hints = if own.hints == Hints::default() { outer.hints } else { own.hints };
        Ok(Annotations { pins: own.pins.or(outer.pins), hints, ..own })
    }

    fn provenance(&self, index: usize, proto: &NodeProto) -> Provenance {
        match self.callers.last() {
            Some(caller) => caller.provenance.clone(),
            None => Provenance::Onnx { node: index as u32, op_type: text(&proto.op_type).into() },
        }
    }

    fn apply_rule(&mut self, proto: &NodeProto) -> Result<Outputs> {
        let rule = self
            .rules
            .find(proto)
            .ok_or_else(|| Error::Unsupported("it is not supported".into()))?;
        if self.operands.len() > rule.most_inputs {
            bail!("it takes at most {} inputs, not {}", rule.most_inputs, self.operands.len());
        }
        (rule.convert)(&mut Node {
            proto,
            operands: &self.operands,
            builder: &mut self.builder,
            context: &mut self.context,
        })
    }

    /// The tensor that the current scope gives as its output `name`.
    fn result(&self, name: &[u8]) -> Result<TensorId> {
        let Some(Some(tensor)) = self.find(name) else {
            bail!("no input, initializer or node defines the output {:?}", text(name));
        };
        Ok(tensor)
    }

    fn outputs(&mut self) -> Result<()> {
        // An output that is listed twice is still one array.
        let names: IndexSet<_> =
            self.model.graph.output.iter().map(|output| &output.name).collect();
        for name in names {
            let tensor = self.result(name)?;
            if let Some(&code) = self.foreign.get(&tensor) {
                return Err(within(format_args!("output {:?}", text(name)), types::lacking(code)));
            }
            self.builder.output(text(name), tensor);
        }
        Ok(())
    }
}

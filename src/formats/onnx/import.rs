//! The walk over a model's initializers, inputs, nodes and outputs.

use bytes::Bytes;
use cranelift_entity::EntityRef;
use foldhash::fast::RandomState;
use indexmap::{IndexMap, IndexSet};

use super::convert::Rules;
use super::node::{Context, Node};
use super::proto::{NodeProto, TensorProto, decode, decode_into, text};
use super::types::Declared;
use super::{Dims, Model, bail, order, within};
use crate::ir::{Builder, Graph, Origin, Provenance, TensorId, Weight, WeightData};
use crate::tensor::TensorType;
use crate::{Error, Result};

pub(super) fn import(model: &Model, rules: &Rules, dims: &Dims) -> Result<Graph> {
    let (nodes, stored) = (model.graph.node.len(), model.graph.initializer.len());
    let mut importer = Importer {
        model,
        rules,
        builder: Builder::new(),
        context: Context::new(model, dims),
        tensors: IndexMap::with_capacity_and_hasher(
            nodes + stored + model.graph.input.len(),
            RandomState::default(),
        ),
        operands: Vec::new(),
    };
    let graph = &mut importer.builder.graph;
    graph.ops.reserve(nodes);
    graph.origins.reserve(nodes);
    graph.tensors.reserve(importer.tensors.capacity());
    graph.weights.reserve(stored);
    importer.initializers()?;
    importer.inputs(dims)?;
    importer.nodes()?;
    importer.outputs()?;
    // Names are known to be distinct, so `Builder::finish` has nothing to check.
    Ok(importer.builder.graph)
}

struct Importer<'m> {
    model: &'m Model,
    rules: &'m Rules,
    builder: Builder,
    context: Context<'m>,
    /// The tensor of each name. Entries lie in order, so recent ones are still in the cache.
    tensors: IndexMap<Bytes, TensorId, RandomState>,
    /// The current node's operands.
    operands: Vec<Option<TensorId>>,
}

impl Importer<'_> {
    fn define(&mut self, name: Bytes, tensor: TensorId) -> Result<()> {
        if !name.is_ascii() && str::from_utf8(&name).is_err() {
            bail!("the name {name:?} is not UTF-8");
        }
        match self.tensors.entry(name) {
            indexmap::map::Entry::Occupied(entry) => {
                bail!("{:?} is defined twice; rename one", text(entry.key()))
            }
            indexmap::map::Entry::Vacant(entry) => entry.insert(tensor),
        };
        Ok(())
    }

    fn initializers(&mut self) -> Result<()> {
        let mut tensor = TensorProto::default();
        let place =
            |name: &[u8], error| within(format_args!("initializer {:?}", text(name)), error);
        for encoded in &self.model.graph.initializer {
            decode_into(&mut tensor, encoded)?;
            let (ty, data) =
                self.context.storage.locate(&tensor).map_err(|error| place(&tensor.name, error))?;
            self.initializer(std::mem::take(&mut tensor.name), ty, data)?;
        }
        for sparse in &self.model.graph.sparse_initializer {
            let name = decode::<TensorProto>(&sparse.values)?.name;
            let dense =
                self.context.storage.densify(sparse).map_err(|error| place(&name, error))?;
            self.initializer(name, dense.ty().clone(), (&dense).into())?;
        }
        Ok(())
    }

    fn initializer(&mut self, name: Bytes, ty: TensorType, data: WeightData) -> Result<()> {
        let is_constant = !ty.dtype.is_float() || ty.rank() == 0;
        let tensor =
            self.builder.stored(ty, Weight { name: text(&name).into(), data, is_constant })?;
        self.define(name, tensor)
    }

    fn inputs(&mut self, dims: &Dims) -> Result<()> {
        let (initializers, mut symbols) = (self.tensors.len(), IndexSet::new());
        for input in &self.model.graph.input {
            if self.tensors.get_index_of(&input.name).is_some_and(|at| at < initializers) {
                continue;
            }
            let declared = Declared::of(input)?;
            symbols.extend(declared.symbols().map(String::from));
            let tensor = self.builder.input(text(&input.name), declared.bind(dims)?)?;
            self.define(input.name.clone(), tensor)?;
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

    fn nodes(&mut self) -> Result<()> {
        let (encoded, mut node) = (&self.model.graph.node, NodeProto::default());
        for index in 0..encoded.len() {
            decode_into(&mut node, &encoded[index])?;
            if !self.find_operands(&node) {
                for index in order::sort(encoded, index, |name| self.tensors.contains_key(name))? {
                    decode_into(&mut node, &encoded[index])?;
                    self.find_operands(&node);
                    self.node(index, &node).map_err(|error| within(node.describe(index), error))?;
                }
                break;
            }
            self.node(index, &node).map_err(|error| within(node.describe(index), error))?;
        }
        Ok(())
    }

    /// Looks up the node's operands, and says whether they all exist.
    fn find_operands(&mut self, node: &NodeProto) -> bool {
        self.operands.clear();
        node.input.iter().all(|name| {
            let tensor = if name.is_empty() { None } else { self.tensors.get(name).copied() };
            self.operands.push(tensor);
            tensor.is_some() || name.is_empty()
        })
    }

    fn node(&mut self, index: usize, proto: &NodeProto) -> Result<()> {
        let rule = self
            .rules
            .find(proto)
            .ok_or_else(|| Error::Unsupported("it is not supported".into()))?;
        if self.operands.len() > rule.most_inputs {
            bail!("it takes at most {} inputs, not {}", rule.most_inputs, self.operands.len());
        }
        let (annotations, builder) = (proto.annotations()?, &mut self.builder);
        let provenance =
            Provenance::Onnx { node: index as u32, op_type: text(&proto.op_type).into() };
        builder.origin =
            Some(builder.graph.origins.push(Origin { name: text(&proto.name).into(), provenance }));
        (builder.pins, builder.hints) = (annotations.pins, annotations.hints);
        let first_new = builder.graph.tensors.len();
        let outputs = (rule.convert)(&mut Node {
            proto,
            operands: &self.operands,
            builder,
            context: &mut self.context,
        })?;
        for (position, name) in proto.output.iter().enumerate().filter(|(_, name)| !name.is_empty())
        {
            let Some(&tensor) = outputs.get(position) else {
                bail!("it makes {} outputs, not {}", outputs.len(), proto.output.len());
            };
            // A node that changes nothing gives back its operand, which keeps its own name.
            if tensor.index() >= first_new {
                self.builder.set_name(tensor, text(name));
            }
            if let Some(location) = annotations.location {
                self.builder.set_location(tensor, location);
            }
            self.define(name.clone(), tensor)?;
        }
        Ok(())
    }

    fn outputs(&mut self) -> Result<()> {
        // An output that is listed twice is still one array.
        let names: IndexSet<_> =
            self.model.graph.output.iter().map(|output| &output.name).collect();
        for name in names {
            let Some(&tensor) = self.tensors.get(name) else {
                bail!("no input, initializer or node defines the output {:?}", text(name));
            };
            self.builder.output(text(name), tensor);
        }
        Ok(())
    }
}

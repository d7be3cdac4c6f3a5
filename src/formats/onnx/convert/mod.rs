//! The rules that map ONNX's ops, in each opset's form, onto the core ops.

mod activations;
mod attention;
mod constants;
mod einsum;
mod elementwise;
mod graphcore;
mod indexing;
mod linear;
mod norms;
mod pad;
mod resize;
mod rotary;
mod statistics;
mod views;
mod windows;

use std::{collections::HashMap, sync::Arc};

use foldhash::fast::RandomState;
use smallvec::{SmallVec, smallvec};

use super::is_standard;
use super::node::Node;
use super::proto::NodeProto;
use crate::ir::TensorId;
use crate::ops::{Opaque, Operator, Registry};
use crate::{Error, Result};

type Outputs = SmallVec<[TensorId; 4]>;
type Convert = dyn Fn(&mut Node) -> Result<Outputs>;

/// No limit on the number of inputs.
const ANY: usize = usize::MAX;

/// How to convert one type of node.
pub(super) struct Rule {
    pub most_inputs: usize,
    pub convert: Box<Convert>,
}

type Table = HashMap<&'static [u8], Rule, RandomState>;

/// The rule for each supported type of node.
pub(super) struct Rules {
    standard: Table,
    graphcore: Table,
    opaque: Rule,
    /// A frontend's own, by domain and op type.
    custom: Vec<([String; 2], Rule)>,
}

impl Rules {
    /// A model that imports no standard opset may hold only the nodes of other domains.
    pub(super) fn new(has_standard_opset: bool) -> Self {
        let opaque = Rule { most_inputs: ANY, convert: Box::new(opaque) };
        let mut rules = Self {
            standard: Table::default(),
            graphcore: Table::default(),
            opaque,
            custom: Vec::new(),
        };
        // Rules are always added to the standard table, so another domain's are moved out of it.
        graphcore::register(&mut rules);
        rules.graphcore = std::mem::take(&mut rules.standard);
        if has_standard_opset {
            rules.many("Attention", 7, attention::convert);
            rules.one("RotaryEmbedding", 4, rotary::convert);
            activations::register(&mut rules);
            constants::register(&mut rules);
            elementwise::register(&mut rules);
            indexing::register(&mut rules);
            linear::register(&mut rules);
            norms::register(&mut rules);
            resize::register(&mut rules);
            statistics::register(&mut rules);
            views::register(&mut rules);
            windows::register(&mut rules);
        }
        rules
    }

    pub(super) fn find(&self, node: &NodeProto) -> Option<&Rule> {
        if is_standard(&node.domain) {
            return self.standard.get(&node.op_type[..]);
        }
        if node.domain == "ai.graphcore" {
            return self.graphcore.get(&node.op_type[..]);
        }
        (node.domain == "tilewright" && node.op_type == "Opaque").then_some(&self.opaque).or_else(
            || {
                let found = self.custom.iter().find(|([domain, op_type], _)| {
                    node.domain == *domain && node.op_type == *op_type
                });
                found.map(|(_, rule)| rule)
            },
        )
    }

    /// Adds the ops that `registry` has ONNX names for.
    pub(super) fn with_custom(mut self, registry: &Registry) -> Self {
        for (name, kind) in &registry.onnx_names {
            let (registry, kind) = (registry.clone(), kind.clone());
            let convert = move |node: &mut Node| {
                let operator = registry.make(&kind, node.proto.fields()?).map_err(Error::Model)?;
                let inputs =
                    if node.proto.input.is_empty() { SmallVec::new() } else { node.inputs()? };
                Ok(node.builder.multi_op(operator, &inputs)?.into())
            };
            self.custom.push((name.clone(), Rule { most_inputs: ANY, convert: Box::new(convert) }));
        }
        self
    }

    /// Adds an op with any number of outputs.
    fn many(
        &mut self,
        name: &'static str,
        most_inputs: usize,
        convert: impl Fn(&mut Node) -> Result<Outputs> + 'static,
    ) {
        self.standard.insert(name.as_bytes(), Rule { most_inputs, convert: Box::new(convert) });
    }

    /// Adds an op with one output.
    fn one(
        &mut self,
        name: &'static str,
        most_inputs: usize,
        convert: impl Fn(&mut Node) -> Result<TensorId> + 'static,
    ) {
        self.many(name, most_inputs, move |node| Ok(smallvec![convert(node)?]));
    }

    /// Adds an op that is exactly a core op, which all its nodes then share.
    fn same(&mut self, name: &'static str, operator: impl Operator) {
        let operator: Arc<dyn Operator> = Arc::new(operator);
        self.many(name, ANY, move |node| {
            Ok(node.builder.multi_op(operator.clone(), &node.inputs()?)?.into())
        });
    }
}

fn opaque(node: &mut Node) -> Result<Outputs> {
    let outputs = node
        .proto
        .output
        .iter()
        .map(|name| node.context.declared_type(name))
        .collect::<Result<_>>()?;
    let operator = Opaque { outputs, cycles: node.proto.count("cycles")?.unwrap_or(0) };
    let inputs: Outputs = node.operands.iter().flatten().copied().collect();
    Ok(node.builder.multi_op(Arc::new(operator), &inputs)?.into())
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::{Rules, Table};

    /// The names in the first column of the table that has this heading.
    fn documented(heading: &str) -> BTreeSet<&'static str> {
        let lines = include_str!("../../../../docs/onnx.md").lines();
        let rows = lines.skip_while(|line| *line != format!("| {heading} | Becomes |")).skip(2);
        let cells = rows.map_while(|row| row.split('|').nth(1));
        let names = cells.flat_map(|cell| cell.split([',', ';'])).map(str::trim);
        names.filter(|name| !name.starts_with('`')).collect()
    }

    fn names(table: &Table) -> BTreeSet<&str> {
        table.keys().flat_map(|name| str::from_utf8(name)).collect()
    }

    #[test]
    fn the_docs_list_exactly_the_supported_ops() {
        let rules = Rules::new(true);
        assert_eq!(documented("ONNX"), names(&rules.standard));
        assert_eq!(documented("ai.graphcore"), names(&rules.graphcore));
    }
}

//! The lowered graph for Graphviz.

use std::collections::BTreeMap;
use std::fmt;

use cranelift_entity::{EntityRef, EntitySet};

use super::units::{bytes, visible};
use crate::ir::{Names, TensorId};
use crate::program::{Action, Program, Step, Timing};

/// Prints the lowered graph in the DOT language, clustered by IPU and stage, with copies marked.
#[derive(Clone, Copy, Debug)]
pub struct Dot<'a>(pub &'a Program);

const COPY_COLOUR: &str = "color=\"#d55e00\"";

/// A cluster within an IPU.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Group {
    Unstaged,
    Stage(u32),
    Once,
}

impl fmt::Display for Dot<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (program, graph) = (self.0, &self.0.graph);
        let names = Names::new(graph);
        let mut ipus: BTreeMap<u32, BTreeMap<Group, Vec<&Step>>> = BTreeMap::new();
        for step in &program.steps {
            let placed = graph[step.op].placed;
            // A copy has its sender's stage, which is no stage of the IPU that it fills.
            let runs = |number| {
                let at = program.stages().binary_search_by_key(&number, |stage| stage.number);
                at.is_ok_and(|at| Some(program.stages()[at].ipu) == placed.ipu)
            };
            let group = match placed.stage {
                _ if step.timing == Timing::Once => Group::Once,
                Some(stage) if runs(stage) => Group::Stage(stage),
                _ => Group::Unstaged,
            };
            ipus.entry(placed.ipu.unwrap_or(0)).or_default().entry(group).or_default().push(step);
        }
        writeln!(f, "digraph program {{\n  graph [fontname=Helvetica, labeljust=l];")?;
        writeln!(f, "  node [fontname=Helvetica, shape=box];\n  edge [fontname=Helvetica];")?;
        for (ipu, groups) in ipus {
            writeln!(f, "  subgraph cluster_ipu{ipu} {{\n    label=\"IPU {ipu}\";")?;
            for (group, steps) in groups {
                let (id, label) = match group {
                    Group::Unstaged => (format!("ops{ipu}"), String::new()),
                    Group::Stage(n) => (format!("cluster_ipu{ipu}_stage{n}"), format!("stage {n}")),
                    Group::Once => (format!("cluster_ipu{ipu}_once"), "once a step".into()),
                };
                writeln!(f, "    subgraph {id} {{\n      label=\"{label}\"; style=dashed;")?;
                steps.into_iter().try_for_each(|step| self.write_op(f, &names, step))?;
                writeln!(f, "    }}")?;
            }
            writeln!(f, "  }}")?;
        }
        self.write_edges(f, &names)?;
        writeln!(f, "}}")
    }
}

impl Dot<'_> {
    fn write_op(&self, f: &mut fmt::Formatter<'_>, names: &Names, step: &Step) -> fmt::Result {
        let (id, name) = (step.op.index(), escaped(&names.ops[step.op]));
        let kind = escaped(self.0.graph[step.op].operator.kind());
        write!(f, "      op{id} [label=\"{name}\\n{kind}")?;
        match &step.action {
            copy @ Action::Copy(_) => {
                let size = bytes(copy.link_bytes().unwrap_or(0));
                writeln!(f, ", {size}\", {COPY_COLOUR}, style=filled, fillcolor=\"#ffe3cc\"];")
            }
            Action::View => writeln!(f, "\", style=dotted];"),
            Action::Compute(_) => writeln!(f, "\"];"),
        }
    }

    /// A tensor that no op makes, and each output, is a node outside the clusters.
    fn write_edges(&self, f: &mut fmt::Formatter<'_>, names: &Names) -> fmt::Result {
        let (graph, mut declared) = (&self.0.graph, EntitySet::<TensorId>::new());
        let operands = self.0.steps.iter().flat_map(|step| {
            let is_copy = matches!(step.action, Action::Copy(_));
            let head = move |&tensor| (tensor, format!("op{}", step.op.index()), is_copy);
            graph[step.op].inputs.iter().map(head)
        });
        let mut results = Vec::new();
        for (at, port) in graph.outputs().iter().enumerate() {
            let name = escaped(&port.name);
            writeln!(f, "  output{at} [label=\"{name}\", shape=ellipse, peripheries=2];")?;
            results.push((port.tensor, format!("output{at}"), false));
        }
        for (tensor, head, is_copy) in operands.chain(results) {
            let (id, name) = (tensor.index(), escaped(&names.tensors[tensor]));
            let (tail, label) = match graph.producer(tensor) {
                Some(op) => (format!("op{}", op.index()), name),
                None => {
                    if declared.insert(tensor) {
                        writeln!(f, "  tensor{id} [label=\"{name}\", shape=ellipse];")?;
                    }
                    (format!("tensor{id}"), String::new())
                }
            };
            let mark = if is_copy { format!(", {COPY_COLOUR}, penwidth=2") } else { String::new() };
            writeln!(f, "  {tail} -> {head} [label=\"{label}\"{mark}];")?;
        }
        Ok(())
    }
}

/// Graphviz expands both backslash codes and HTML entities in a label.
fn escaped(name: &str) -> String {
    visible(name).replace('\\', "\\\\").replace('"', "\\\"").replace('&', "&amp;")
}

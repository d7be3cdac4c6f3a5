//! Einstein summation, as matrix products from left to right.

use std::collections::BTreeMap;

use crate::Result;
use crate::formats::onnx::bail;
use crate::formats::onnx::node::Node;
use crate::ir::{Builder, TensorId};
use crate::ops::{Reduction, Slice};
use crate::tensor::{MAX_RANK, Shape, Span};

/// A letter, or for an axis of the ellipsis a number below `MAX_RANK`, counted from the right.
type Label = u8;

/// Each product looks at all later operands, so their number is bounded.
pub(super) const MOST_OPERANDS: usize = 64;

/// A tensor with a label on each axis.
struct Term {
    tensor: TensorId,
    labels: Vec<Label>,
}

pub(super) fn convert(node: &mut Node) -> Result<TensorId> {
    let Some(equation) = node.proto.string("equation")? else { bail!("it needs an equation") };
    let (equation, inputs) = (equation.replace(' ', ""), node.inputs()?);
    let (left, right) = equation.split_once("->").map_or((&*equation, None), |(l, r)| (l, Some(r)));
    if left.split(',').count() != inputs.len() {
        bail!("its equation {equation:?} does not have {} operands", inputs.len());
    }
    let (mut terms, mut extents) = (Vec::new(), BTreeMap::new());
    for (text, tensor) in left.split(',').zip(inputs) {
        let shape = node.shape(tensor);
        let labels = parse(text, (shape.len() + 3).saturating_sub(text.len()))?;
        if labels.len() != shape.len() {
            bail!("the term {text:?} does not suit {}", node.builder.type_of(tensor));
        }
        for (&label, extent) in labels.iter().zip(shape) {
            match *extents.entry(label).or_insert(1) {
                1 => _ = extents.insert(label, extent),
                known if extent == 1 || extent == known => {}
                known => bail!("an axis of {extent} in {text:?} is {known} elsewhere"),
            }
        }
        terms.push(Term { tensor, labels });
    }
    let once = |letter: &char| letter.is_ascii_alphabetic() && left.matches(*letter).count() == 1;
    let implicit: String = "...".chars().chain(('A'..='z').filter(once)).collect();
    let output = parse(right.unwrap_or(&implicit), extents.range(..MAX_RANK as Label).count())?;
    let is_valid = |(at, label)| extents.contains_key(label) && !output[..at].contains(label);
    if !output.iter().enumerate().all(is_valid) {
        bail!("the result of {equation:?} must have distinct letters of its operands");
    }
    Contraction { builder: node.builder, extents }.run(terms, &output)
}

/// The labels of a term whose ellipsis, if it has one, stands for `hidden` axes.
fn parse(text: &str, hidden: usize) -> Result<Vec<Label>> {
    let (before, hidden, after) =
        text.split_once("...").map_or((text, 0, ""), |(before, after)| (before, hidden, after));
    if hidden > MAX_RANK || !before.bytes().chain(after.bytes()).all(|c| c.is_ascii_alphabetic()) {
        bail!("the term {text:?} must be letters and at most one ellipsis");
    }
    Ok(before.bytes().chain((0..hidden as Label).rev()).chain(after.bytes()).collect())
}

struct Contraction<'a> {
    builder: &'a mut Builder,
    extents: BTreeMap<Label, usize>,
}

impl Contraction<'_> {
    fn run(&mut self, terms: Vec<Term>, output: &[Label]) -> Result<TensorId> {
        let mut terms: Vec<_> =
            terms.into_iter().rev().map(|term| self.distinct(term)).collect::<Result<_>>()?;
        loop {
            let Some(left) = terms.pop() else { bail!("it needs an operand") };
            let Some(right) = terms.pop() else {
                let result = self.sum_all_but(left, output)?;
                return self.arrange(&result, &output.chunks(1).collect::<Vec<_>>());
            };
            let later = terms.iter().flat_map(|term| &term.labels);
            let needed: Vec<_> = later.chain(output).copied().collect();
            terms.push(self.multiply(left, right, &needed)?);
        }
    }

    fn shape(&self, labels: &[Label]) -> Shape {
        labels.iter().map(|label| self.extents[label]).collect()
    }

    /// Broadcasts the term to its labels' extents, and takes the diagonal where one repeats.
    fn distinct(&mut self, Term { mut tensor, mut labels }: Term) -> Result<Term> {
        if self.builder.type_of(tensor).shape != self.shape(&labels) {
            tensor = self.builder.broadcast(tensor, &self.shape(&labels))?;
        }
        while let Some(at) = (0..labels.len()).find(|&at| labels[..at].contains(&labels[at])) {
            let label = labels[at];
            let mut order: Shape = (0..labels.len()).collect();
            order.sort_by_key(|&axis| labels[axis] == label);
            labels = order[..order.len() - 1].iter().map(|&axis| labels[axis]).collect();
            let (mut shape, last) = (self.shape(&labels), labels.len() - 1);
            let mut spans: Vec<_> = shape.iter().map(|&extent| Span::from(0..extent)).collect();
            spans[last].step = shape[last] as i64 + 1;
            shape[last] *= shape[last];
            tensor = self.builder.transpose(tensor, &order)?;
            tensor = self.builder.reshape(tensor, &shape)?;
            tensor = self.builder.op(Slice { spans: spans.into_iter().collect() }, &[tensor])?;
        }
        Ok(Term { tensor, labels })
    }

    fn sum_all_but(&mut self, mut term: Term, kept: &[Label]) -> Result<Term> {
        let axes: Shape =
            (0..term.labels.len()).filter(|&axis| !kept.contains(&term.labels[axis])).collect();
        if !axes.is_empty() {
            term.tensor = self.builder.reduce(Reduction::Sum, term.tensor, &axes, false)?;
            term.labels.retain(|label| kept.contains(label));
        }
        Ok(term)
    }

    /// The view with one axis for each group of labels.
    fn arrange(&mut self, term: &Term, groups: &[&[Label]]) -> Result<TensorId> {
        let position = |label: &Label| term.labels.iter().position(|own| own == label);
        let order: Shape = groups.concat().iter().filter_map(position).collect();
        let shape: Shape = groups.iter().map(|group| self.shape(group).iter().product()).collect();
        let ordered = self.builder.transpose(term.tensor, &order)?;
        self.builder.reshape(ordered, &shape)
    }

    /// The product, summed over every label that is not `needed`.
    fn multiply(&mut self, left: Term, right: Term, needed: &[Label]) -> Result<Term> {
        let left = self.sum_all_but(left, &[needed, &right.labels].concat())?;
        let right = self.sum_all_but(right, &[needed, &left.labels].concat())?;
        let split = |labels: &[Label], by: &[Label]| -> (Vec<Label>, Vec<Label>) {
            labels.iter().partition(|label| by.contains(label))
        };
        let (shared, rows) = split(&left.labels, &right.labels);
        let ((batch, depth), (_, columns)) =
            (split(&shared, needed), split(&right.labels, &shared));
        let a = self.arrange(&left, &[&batch, &rows, &depth])?;
        let b = self.arrange(&right, &[&batch, &depth, &columns])?;
        let product =
            if depth.is_empty() { self.builder.mul(a, b) } else { self.builder.matmul(a, b) };
        let labels = [batch, rows, columns].concat();
        Ok(Term { tensor: self.builder.reshape(product?, &self.shape(&labels))?, labels })
    }
}

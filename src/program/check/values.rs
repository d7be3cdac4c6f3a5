//! The lowered graph computes the source's values.
//!
//! Both graphs are numbered in one table, so equal numbers mean equal values. A value is a flat
//! list of elements: moving or reshaping it changes nothing. Work on a part of a value is numbered
//! as that part of the same work on the whole, and all the parts in order are the whole again.

use std::sync::Arc;

use cranelift_entity::SecondaryMap;
use indexmap::IndexSet;
use rustc_hash::{FxBuildHasher, FxHashMap};
use smallvec::{SmallVec, smallvec};

use super::{fault, holders};
use crate::ir::{Cut, Graph, Op, OpId, TensorId, WeightId};
use crate::ops::{
    Access, Accumulate, AllGather, AllReduce, Concat, Gather, IpuCopy, Join, MatMul, Operator,
    Piece, ReduceScatter, Reshape, Slice, Transpose, Unary, Update,
};
use crate::target::{CommGroup, CommGroupType};
use crate::tensor::{Shape, Span};
use crate::{Error, Result};

type Value = usize;
type Operands = SmallVec<[(Value, Shape); 2]>;

#[derive(Clone, PartialEq, Eq, Hash)]
enum Term {
    Input(usize),
    Weight(WeightId),
    /// The first output of a function.
    Output {
        function: usize,
        operands: Operands,
    },
    LaterOutput {
        first: Value,
        index: usize,
    },
    Part {
        whole: Value,
        part: Part,
    },
}

#[derive(Clone, PartialEq, Eq, Hash)]
enum Part {
    /// Consecutive elements.
    Run { start: usize },
    /// Consecutive indices of one axis of a whole of this shape.
    Range { shape: Shape, axis: usize, start: usize },
    /// Each replica's shard.
    Shard(CommGroup),
}

#[derive(Default)]
struct Numbering {
    /// Each value, with its count of elements.
    terms: IndexSet<(Term, usize), FxBuildHasher>,
    functions: IndexSet<String, FxBuildHasher>,
    /// For each term, the value that is no part of another, of which it is all or some.
    wholes: Vec<Value>,
    /// Spelling an operator out is slow, and most are shared by the two graphs.
    spelled: FxHashMap<*const (), usize>,
}

pub(super) fn check(lowered: &Graph, source: &Graph) -> Result<()> {
    let mut numbering = Numbering::default();
    let meant = numbering.number(source);
    let known = numbering.terms.len();
    let found = numbering.number(lowered);
    for &op in lowered.order() {
        let is_new = |tensor: &&TensorId| numbering.wholes[found[**tensor]] >= known;
        if let Some(&output) = lowered[op].outputs.iter().find(is_new) {
            return Err(fault(lowered, op, "makes", output, "a value that the source has not"));
        }
    }
    for (at, port) in source.outputs().iter().enumerate() {
        let stored = lowered.outputs().get(at).filter(|stored| stored.name == port.name);
        if stored.is_none_or(|stored| found[stored.tensor] != meant[port.tensor]) {
            return Err(Error::Fault(format!("output {:?} has not the source's value", port.name)));
        }
    }
    let wanted: FxHashMap<_, _> =
        updates(source).map(|(_, weight, value)| (meant[weight], meant[value])).collect();
    let mut new_value = |holder: TensorId| {
        wanted.get(&found[holder]).copied().or_else(|| {
            let (Term::Part { whole, part }, elements) = numbering.terms[found[holder]].clone()
            else {
                return None;
            };
            Some(numbering.part(*wanted.get(&whole)?, part, elements))
        })
    };
    let mut left = holders(lowered);
    for (op, holder, value) in updates(lowered) {
        if new_value(holder) != Some(found[value]) || !left.remove(holder) {
            return Err(fault(lowered, op, "updates", holder, "but not as the source does"));
        }
    }
    match left.iter().find(|&holder| new_value(holder).is_some()) {
        Some(holder) => Err(Error::Fault(format!("no step updates {}", lowered.mention(holder)))),
        None => Ok(()),
    }
}

/// Each update, with its weight and the new value.
fn updates(graph: &Graph) -> impl Iterator<Item = (OpId, TensorId, TensorId)> {
    let updates = graph.order().iter().filter(|&&op| graph[op].moves_as::<Update>());
    updates.map(|&op| (op, graph[op].inputs[0], graph[op].inputs[1]))
}

impl Numbering {
    fn number(&mut self, graph: &Graph) -> SecondaryMap<TensorId, Value> {
        // What is read before it is made gets a number that nothing else has.
        let unmade = self.intern(Term::Input(usize::MAX), self.terms.len());
        let mut values = SecondaryMap::with_default(unmade);
        let elements = |tensor: TensorId| graph.type_of(tensor).elements();
        for (at, port) in graph.inputs().iter().enumerate() {
            values[port.tensor] = self.intern(Term::Input(at), elements(port.tensor));
        }
        for holder in holders(graph).iter().chain(graph.outputs().iter().map(|port| port.tensor)) {
            let Some((tensor, weight)) = graph.whole_of(holder) else { continue };
            let whole = self.intern(Term::Weight(weight), elements(tensor));
            let part = graph.cut_of(holder).map(|cut| match cut {
                Cut::Shard { group } => Part::Shard(group),
                Cut::Range { axis, start } => {
                    Part::Range { shape: graph.type_of(tensor).shape.clone(), axis, start }
                }
            });
            values[holder] = part.map_or(whole, |part| self.part(whole, part, elements(holder)));
        }
        for op in graph.order().iter().map(|&op| &graph[op]) {
            let operand = |&input: &TensorId| (values[input], graph.type_of(input).shape.clone());
            let operands: Operands = op.inputs.iter().map(operand).collect();
            for (index, &output) in op.outputs.iter().enumerate() {
                values[output] = match index {
                    0 => self.first_output(op, &operands, &graph.type_of(output).shape),
                    _ if op.moves_as::<IpuCopy>() => operands[index].0,
                    _ => self.intern(
                        Term::LaterOutput { first: values[op.outputs[0]], index },
                        elements(output),
                    ),
                };
            }
        }
        values
    }

    fn first_output(&mut self, op: &Op, operands: &Operands, shape: &Shape) -> Value {
        let (operator, elements) = (&*op.operator, shape.iter().product());
        if let Some(start) = run_start(operator) {
            return self.part(operands[0].0, Part::Run { start }, elements);
        }
        if let Some(&AllReduce { group }) = operator.downcast() {
            return self.sum(group, operands[0].0);
        }
        if let Some(scatter) = operator.downcast::<ReduceScatter>() {
            let sum = self.sum(scatter.group, operands[0].0);
            return self.part(sum, Part::Shard(scatter.shards), elements);
        }
        let computes = operator.is::<Accumulate>() || operator.is::<AllGather>();
        if operator.is::<Reshape>()
            || matches!(operator.downcast(), Some(Unary::Identity))
            || (op.access == Access::Transfer && !computes && !operator.is::<Join>())
        {
            return operands[0].0;
        }
        if let Some(whole) = self.reunited(operator, operands, elements) {
            return whole;
        }
        let function = *self.spelled.entry(Arc::as_ptr(&op.operator).cast()).or_insert_with(|| {
            let attributes = serde_json::Value::Object(operator.attributes());
            self.functions.insert_full(format!("{}{attributes}", operator.kind())).0
        });
        let is_flat = |&(value, _): &(Value, Shape)| [1, elements].contains(&self.elements(value));
        if op.access == Access::Elementwise && operands.iter().all(is_flat) {
            return self.elementwise(function, operands, elements);
        }
        self.on_range(operator, function, operands, shape).unwrap_or_else(|| {
            self.intern(Term::Output { function, operands: operands.clone() }, elements)
        })
    }

    fn sum(&mut self, group: CommGroup, term: Value) -> Value {
        if group.kind == CommGroupType::None {
            return term;
        }
        let function = self.functions.insert_full(format!("the sum over {group:?}")).0;
        let operands = smallvec![(term, Shape::new())];
        self.intern(Term::Output { function, operands }, self.elements(term))
    }

    /// The whole, if `operator` puts all of its parts together in order.
    fn reunited(
        &self,
        operator: &dyn Operator,
        parts: &Operands,
        elements: usize,
    ) -> Option<Value> {
        let (whole, _) = self.as_part(parts.first()?.0)?;
        let concat_axis = operator.downcast::<Concat>().map(|concat| concat.axis);
        let mut next = 0;
        for (value, own) in parts {
            next += match self.as_part(*value).filter(|part| part.0 == whole)?.1 {
                Part::Run { start }
                    if *start == next && (concat_axis == Some(0) || operator.is::<Join>()) =>
                {
                    self.elements(*value)
                }
                Part::Range { shape, axis, start }
                    if *start == next
                        && concat_axis == Some(*axis)
                        && agree_beside(*axis, shape, own) =>
                {
                    own[*axis]
                }
                Part::Shard(group) if operator.downcast::<AllGather>()?.group == *group => 0,
                _ => return None,
            };
        }
        (self.elements(whole) == elements).then_some(whole)
    }

    /// An elementwise op on full-size operands and scalars, to which shapes make no difference.
    fn elementwise(&mut self, function: usize, operands: &Operands, mut elements: usize) -> Value {
        let mut operands: Operands =
            operands.iter().map(|operand| (operand.0, Shape::new())).collect();
        let mut cuts = Vec::new();
        while let Some((wholes, group, count)) = self.unsharded(&operands, elements) {
            cuts.push((Part::Shard(group), elements));
            (operands, elements) = (wholes, count);
        }
        let whole = self.intern(Term::Output { function, operands }, elements);
        cuts.into_iter().rfold(whole, |whole, (part, elements)| self.part(whole, part, elements))
    }

    /// If all operands but scalars are like shards: their wholes, the group and a whole's size.
    fn unsharded(
        &self,
        operands: &Operands,
        length: usize,
    ) -> Option<(Operands, CommGroup, usize)> {
        let shard = |value: Value| match self.as_part(value)? {
            (whole, Part::Shard(group)) if self.elements(value) == length => {
                Some((whole, (*group, self.elements(whole))))
            }
            _ => None,
        };
        let (_, cut) = operands.iter().find_map(|operand| shard(operand.0))?;
        let whole = |&(value, _): &(Value, Shape)| {
            let whole = shard(value).filter(|shard| shard.1 == cut).map(|shard| shard.0);
            Some((whole.or((self.elements(value) == 1).then_some(value))?, Shape::new()))
        };
        Some((operands.iter().map(whole).collect::<Option<_>>()?, cut.0, cut.1))
    }

    /// The result of an op that reads a range of an axis which passes straight to its output.
    fn on_range(
        &mut self,
        operator: &dyn Operator,
        function: usize,
        operands: &Operands,
        output: &Shape,
    ) -> Option<Value> {
        let (at, whole, shape, axis, start) =
            operands.iter().enumerate().find_map(|(at, (value, own))| {
                match self.as_part(*value)? {
                    (whole, Part::Range { shape, axis, start })
                        if agree_beside(*axis, shape, own) =>
                    {
                        Some((at, whole, shape.clone(), *axis, *start))
                    }
                    _ => None,
                }
            })?;
        let from_end = shape.len() - axis;
        let output_axis = if let Some(transpose) = operator.downcast::<Transpose>() {
            transpose.permutation.iter().position(|&from| from == axis)?
        } else if operator.downcast::<Gather>().is_some_and(|gather| at == 0 && gather.axis < axis)
            || (operator.is::<MatMul>() && matches!((at, from_end), (0, 2) | (1, 1)))
        {
            output.len() - from_end
        } else {
            return None;
        };
        let (mut operands, mut full) = (operands.clone(), output.clone());
        full[output_axis] = shape[axis];
        operands[at] = (whole, shape);
        let whole = self.intern(Term::Output { function, operands }, full.iter().product());
        let part = Part::Range { shape: full, axis: output_axis, start };
        Some(self.part(whole, part, output.iter().product()))
    }

    fn intern(&mut self, term: Term, elements: usize) -> Value {
        let whole =
            if let Term::Part { whole, .. } = term { Some(self.wholes[whole]) } else { None };
        let (value, is_new) = self.terms.insert_full((term, elements));
        self.wholes.extend(is_new.then_some(whole.unwrap_or(value)));
        value
    }

    fn part(&mut self, whole: Value, part: Part, elements: usize) -> Value {
        self.intern(Term::Part { whole, part }, elements)
    }

    fn elements(&self, value: Value) -> usize {
        self.terms[value].1
    }

    fn as_part(&self, value: Value) -> Option<(Value, &Part)> {
        if let Term::Part { whole, part } = &self.terms[value].0 {
            Some((*whole, part))
        } else {
            None
        }
    }
}

/// Where it starts, if `operator` takes consecutive elements.
fn run_start(operator: &dyn Operator) -> Option<usize> {
    match operator.downcast::<Slice>().map(|slice| slice.spans.as_slice()) {
        Some(&[Span { start, step: 1, .. }]) => Some(start),
        _ => operator.downcast::<Piece>().map(|piece| piece.start),
    }
}

fn agree_beside(axis: usize, one: &Shape, other: &Shape) -> bool {
    one.len() == other.len() && (0..one.len()).all(|at| at == axis || one[at] == other[at])
}

//! Splits a gather table or matmul weight that no IPU can hold, and finds any other op that is too
//! large. Each part makes some of the output's columns, so no bit changes.

use std::sync::Arc;

use compact_str::format_compact;
use cranelift_entity::EntitySet;

use crate::Result;
use crate::ir::{Cause, Cut, Graph, OpId, Placement, TensorId};
use crate::layout::RegionMap;
use crate::ops::{Access, Concat, Gather, MatMul, Transpose, Update};
use crate::target::MAX_IPUS;

/// The share of an IPU that one part may take. The rest is for activations and scratch.
const PART_SHARE: f64 = 0.7;

/// The least bytes that an op needs at once: what its operands are views of, and its results.
fn least_bytes(graph: &Graph, id: OpId) -> u64 {
    let op = &graph[id];
    let bytes = |tensor: TensorId| graph.type_of(tensor).bytes();
    let largest_operand = op
        .inputs
        .iter()
        .map(|&input| bytes(input).min(bytes(graph.root_of(input))))
        .max()
        .unwrap_or(0);
    let results = op.outputs.iter().map(|&output| bytes(output)).sum();
    match op.access {
        Access::View => 0,
        Access::Elementwise | Access::Transfer => largest_operand.max(results),
        _ => largest_operand + results,
    }
}

/// The first op that needs more than `capacity` bytes by itself, with those bytes.
pub(super) fn too_large(graph: &Graph, capacity: u64) -> Option<(OpId, u64)> {
    may_be_too_large(graph, capacity).then_some(())?;
    graph
        .order()
        .iter()
        .map(|&op| (op, least_bytes(graph, op)))
        .find(|&(_, bytes)| bytes > capacity)
}

/// Whether the op's weight could be cut if the op were free to move.
pub(super) fn only_pins_prevent_split(graph: &Graph, op: OpId) -> bool {
    graph[op].pinned != Placement::default() && Split::of(graph, op).is_some()
}

/// Types are few, so this spares most graphs a pass over their ops.
fn may_be_too_large(graph: &Graph, capacity: u64) -> bool {
    graph.types.values().any(|ty| ty.bytes() > capacity / 4)
}

pub(super) fn split_weights(graph: &mut Graph, capacity: u64) -> Result<()> {
    if !may_be_too_large(graph, capacity) {
        return Ok(());
    }
    let mut updated = EntitySet::new();
    updated.extend(
        graph
            .order()
            .iter()
            .filter(|&&op| graph[op].moves_as::<Update>())
            .map(|&op| graph[op].inputs[0]),
    );
    let mut order = Vec::with_capacity(graph.order.len());
    for op in std::mem::take(&mut graph.order) {
        let is_free =
            graph[op].pinned == Placement::default() && graph[op].placed == Placement::default();
        let is_large = |split: &Split| {
            !updated.contains(split.weight)
                && split.column_bytes(graph) as f64 <= PART_SHARE * capacity as f64
                && graph.type_of(split.weight).bytes() as f64 > PART_SHARE * capacity as f64
        };
        match (is_free && least_bytes(graph, op) > capacity)
            .then(|| Split::of(graph, op))
            .flatten()
            .filter(is_large)
        {
            Some(split) => split.apply(graph, op, capacity, &mut order)?,
            None => order.push(op),
        }
    }
    graph.order = order;
    graph.remove_dead(|op| op.access != Access::View);
    Ok(())
}

/// How cutting an axis of a weight cuts an op's output.
struct Split {
    operand: usize,
    weight: TensorId,
    /// The transpose through which the op reads the weight.
    transpose: Option<Transpose>,
    weight_axis: usize,
    output_axis: usize,
}

impl Split {
    fn of(graph: &Graph, id: OpId) -> Option<Self> {
        let (op, signature) = (&graph[id], graph.signature(id));
        let (operand, from_end) = if let Some(gather) = op.operator.downcast::<Gather>() {
            (gather.axis + 1 < signature.inputs[0].rank()).then_some((0, 1))?
        } else if op.operator.is::<MatMul>() {
            if signature.inputs[0].bytes() > signature.inputs[1].bytes() { (0, 2) } else { (1, 1) }
        } else {
            return None;
        };
        let (mut weight, mut weight_axis, mut transpose) =
            (op.inputs[operand], signature.inputs[operand].rank() - from_end, None);
        if let Some(view) = graph.producer(weight)
            && let Some(RegionMap::Transpose(permutation)) = graph[view].operator.region_map()
        {
            (weight, weight_axis) = (graph[view].inputs[0], permutation[weight_axis]);
            transpose = Some(Transpose { permutation });
        }
        let is_whole = graph[graph.weight_of(weight)?].data.part().is_none();
        let output_axis = signature.outputs[0].rank() - from_end;
        (is_whole && graph.type_of(weight).shape[weight_axis] > 1).then_some(Self {
            operand,
            weight,
            transpose,
            weight_axis,
            output_axis,
        })
    }

    /// The size of the smallest part.
    fn column_bytes(&self, graph: &Graph) -> u64 {
        let ty = graph.type_of(self.weight);
        ty.bytes() / ty.shape[self.weight_axis] as u64
    }

    fn apply(
        &self,
        graph: &mut Graph,
        id: OpId,
        capacity: u64,
        order: &mut Vec<OpId>,
    ) -> Result<()> {
        let (ty, output) = (graph.type_of(self.weight).clone(), graph[id].outputs[0]);
        let extent = ty.shape[self.weight_axis];
        let count = ((ty.bytes() as f64 / (PART_SHARE * capacity as f64)).ceil() as usize)
            .min(extent)
            .min(MAX_IPUS as usize);
        let (cause, mut results) = (Cause { pass: "place", op: Some(id) }, Vec::new());
        for part in 0..count {
            let (start, end) = (part * extent / count, (part + 1) * extent / count);
            let (mut part_type, mut result_type) = (ty.clone(), graph.type_of(output).clone());
            (part_type.shape[self.weight_axis], result_type.shape[self.output_axis]) =
                (end - start, end - start);
            let name = format_compact!("{}.part{part}", graph[self.weight].name);
            let mut operand = graph.add_weight_part(
                name,
                part_type,
                self.weight,
                Cut::Range { axis: self.weight_axis, start },
            );
            if let Some(transpose) = &self.transpose {
                operand = graph.derive_from(
                    cause,
                    transpose.clone(),
                    (operand, "t"),
                    Placement::default(),
                    order,
                )?;
            }
            // An origin of its own lets each part go to its own IPU.
            let (twin, origin) = (graph.duplicate_op(id), graph[graph[id].origin].clone());
            (graph.ops[twin].inputs[self.operand], graph.ops[twin].origin) =
                (operand, graph.origins.push(origin));
            let result = graph[twin].outputs[0];
            graph.tensors[result].ty = graph.types.intern(result_type);
            graph.tensors[result].name = format_compact!("{}.part{part}", graph[output].name);
            results.push(result);
            order.push(twin);
        }
        let join = &mut graph.ops[id];
        (join.operator, join.access, join.inputs) =
            (Arc::new(Concat { axis: self.output_axis }), Access::View, results.into());
        order.push(id);
        Ok(())
    }
}

//! Views and copies put each element where its readers look for it. This is tried on the corners
//! of every piece and on seeded samples between them.

use rustc_hash::FxHashSet;
use smallvec::SmallVec;

use super::{fault, holders};
use crate::ir::{Graph, Op, TensorId};
use crate::layout::{CopyPair, Pattern, RegionMap, VariableId, View};
use crate::program::{Action, Program};
use crate::{Error, Result};

/// How many elements of a piece are tried besides its corners.
const SAMPLES: u64 = 4;

/// An element of a variable.
type Cell = (VariableId, i64);

pub(super) fn check(program: &Program) -> Result<()> {
    let graph = &program.graph;
    if let Some(holder) = holders(graph).iter().find(|&holder| !is_complete(program, holder)) {
        return Err(Error::Fault(format!("{} has elements with no place", graph.mention(holder))));
    }
    for step in &program.steps {
        let op = &graph[step.op];
        for (at, &output) in op.outputs.iter().enumerate() {
            let is_right = is_complete(program, output)
                && match &step.action {
                    Action::View => rearranges(program, op),
                    Action::Copy(pairs) => carries(program, &pairs[at], op.inputs[at], output),
                    Action::Compute(_) => true,
                };
            if !is_right {
                return Err(fault(graph, step.op, "makes", output, "but misplaces its elements"));
            }
        }
    }
    Ok(())
}

/// Whether no sampled cell is named twice by `views`.
pub(super) fn are_disjoint<'a>(
    program: &Program,
    variable: VariableId,
    views: impl Iterator<Item = &'a View>,
) -> bool {
    let mut cells = FxHashSet::default();
    let pieces = views.flat_map(|view| &view.pieces).filter(|piece| piece.variable == variable);
    pieces
        .flat_map(|piece| samples(&program.layouts[piece.pattern]))
        .all(|(_, cell)| cells.insert(cell))
}

/// Whether the pieces have as many elements as the tensor, all within it and their variables.
fn is_complete(program: &Program, tensor: TensorId) -> bool {
    let (layouts, ty) = (&program.layouts, program.graph.type_of(tensor));
    let mut unnamed = if program.graph.is_on_tiles(tensor) { ty.elements() as i64 } else { 0 };
    let is_within = program.views[tensor].pieces.iter().all(|piece| {
        let (pattern, variable) = (&layouts[piece.pattern], &layouts[piece.variable]);
        let cells: usize =
            layouts[variable.site.mapping].axes.iter().map(|axis| axis.extent).product();
        let spans = |start: i64, strides: &mut dyn Iterator<Item = i64>, end: usize| {
            let reaches = strides.zip(&pattern.dims).map(|(by, dim)| by * (dim.extent - 1));
            let (low, high) =
                reaches.fold((start, start), |(low, high), by| (low + by.min(0), high + by.max(0)));
            low >= 0 && high < end as i64
        };
        unnamed -= pattern.dims.iter().map(|dim| dim.extent).product::<i64>();
        variable.dtype.size() == ty.dtype.size()
            && spans(pattern.tensor, &mut pattern.dims.iter().map(|dim| dim.tensor), ty.elements())
            && spans(pattern.variable, &mut pattern.dims.iter().map(|dim| dim.variable), cells)
    });
    is_within && unnamed == 0
}

/// Whether a view op's output lies where the operands' elements do.
fn rearranges(program: &Program, op: &Op) -> bool {
    let Some(map) = op.operator.region_map() else { return false };
    sampled_cells(program, &program.views[op.outputs[0]]).all(|(index, cell)| {
        let (input, index) = origin(&program.graph, op, &map, index as usize);
        cell_of(program, &program.views[input], index as i64) == Some(cell)
    })
}

/// Whether `pair` takes the elements of `from` to those of `to`.
fn carries(program: &Program, pair: &CopyPair, from: TensorId, to: TensorId) -> bool {
    let listed_at = |(variable, cell): Cell| {
        let mut pieces = pair.destination.pieces.iter().filter(|piece| piece.variable == variable);
        pieces.find_map(|piece| {
            let pattern = &program.layouts[piece.pattern];
            let dims = pattern.dims.iter().map(|dim| [dim.extent, dim.variable, dim.tensor]);
            Some(pattern.tensor + solve(&dims.collect::<Dims>(), cell - pattern.variable)?)
        })
    };
    sampled_cells(program, &program.views[to]).all(|(index, cell)| {
        let listed = listed_at(cell).filter(|&listed| listed < pair.elements as i64);
        let sent = listed.and_then(|listed| cell_of(program, &pair.source, listed));
        sent.is_some() && sent == cell_of(program, &program.views[from], index)
    })
}

/// The operand of a view op, and the element of it, that is element `index` of the output.
fn origin(graph: &Graph, op: &Op, map: &RegionMap, index: usize) -> (TensorId, usize) {
    let shape = |tensor: TensorId| &graph.type_of(tensor).shape;
    let (mut input, mut at, mut rest) = (op.inputs[0], shape(op.outputs[0]).clone(), index);
    for extent in at.iter_mut().rev() {
        (*extent, rest) = (rest % *extent, rest / *extent);
    }
    match map {
        RegionMap::Reshape => return (input, index),
        RegionMap::Transpose(order) => {
            order.iter().zip(at.clone()).for_each(|(&axis, index)| at[axis] = index);
        }
        RegionMap::Slice(spans) => at.iter_mut().zip(spans).for_each(|(index, span)| {
            *index = (span.start as i64 + *index as i64 * span.step) as usize;
        }),
        RegionMap::Broadcast => {
            let kept = at[at.len() - shape(input).len()..].iter().zip(shape(input));
            at = kept.map(|(index, extent)| index % extent).collect();
        }
        &RegionMap::Concat(axis) => {
            for &next in &op.inputs[1..] {
                let Some(beyond) = at[axis].checked_sub(shape(input)[axis]) else { break };
                (input, at[axis]) = (next, beyond);
            }
        }
    }
    (input, at.iter().zip(shape(input)).fold(0, |flat, (index, extent)| flat * extent + index))
}

fn cell_of(program: &Program, view: &View, index: i64) -> Option<Cell> {
    view.pieces.iter().find_map(|piece| {
        let pattern = &program.layouts[piece.pattern];
        let dims = pattern.dims.iter().map(|dim| [dim.extent, dim.tensor, dim.variable]);
        let offset = solve(&dims.collect::<Dims>(), index - pattern.tensor)?;
        Some((piece.variable, pattern.variable + offset))
    })
}

/// Loops, each an extent with its strides on the known side and on the other.
type Dims = SmallVec<[[i64; 3]; 6]>;

/// The offset on the other side at which the loops reach `offset` on the known one.
fn solve(dims: &[[i64; 3]], offset: i64) -> Option<i64> {
    let Some((&[extent, known, other], inner)) = dims.split_first() else {
        return (offset == 0).then_some(0);
    };
    let reach: i64 = inner.iter().map(|[extent, known, _]| (extent - 1) * known).sum();
    let first = (offset - reach).max(0).checked_div(known)?;
    (first..extent.min(offset / known + 1))
        .find_map(|index| Some(index * other + solve(inner, offset - index * known)?))
}

fn sampled_cells(program: &Program, view: &View) -> impl Iterator<Item = (i64, Cell)> {
    view.pieces.iter().flat_map(|piece| {
        let samples = samples(&program.layouts[piece.pattern]);
        samples.map(|(index, cell)| (index, (piece.variable, cell)))
    })
}

/// Distinct (tensor, variable) elements of a pattern: its first and last, the far end of each loop,
/// and some others.
fn samples(pattern: &Pattern) -> impl Iterator<Item = (i64, i64)> {
    let (mut picks, mut count): (SmallVec<[i64; 16]>, i64) = (SmallVec::new(), 1);
    for dim in &pattern.dims {
        picks.push(count * (dim.extent - 1));
        count *= dim.extent;
    }
    let seeded = |seed: u64| {
        let mixed = (seed + count as u64).wrapping_mul(0x9E37_79B9_7F4A_7C15);
        ((u128::from(mixed) * count as u128) >> 64) as i64
    };
    picks.extend((0..SAMPLES).map(seeded).chain([0, count - 1]));
    picks.sort_unstable();
    picks.dedup();
    picks.into_iter().map(|mut pick| {
        let mut element = (pattern.tensor, pattern.variable);
        for dim in &pattern.dims {
            let index = pick % dim.extent;
            element = (element.0 + index * dim.tensor, element.1 + index * dim.variable);
            pick /= dim.extent;
        }
        element
    })
}

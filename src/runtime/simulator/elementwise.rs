//! Runs an elementwise op on the tiles' blocks as they lie, as an IPU does. An operand that lies
//! like the output does not move, and the others are first laid out like it.

use super::route::Layout;
use super::tiles::Tiles;
use super::writers::Stamp;
use crate::ir::{OpId, TensorId};
use crate::layout::{Pattern, Piece};
use crate::ops::{Binary, Cast, Unary};
use crate::program::Program;
use crate::tensor::{HostTensor, TensorType, row_major_strides};

enum Operand {
    InPlace(Piece),
    Scalar,
    /// It is gathered, and then scattered by this layout.
    Moved(Box<Layout>),
}

pub(super) struct OnTiles<'a> {
    program: &'a Program,
    op: OpId,
    operands: Vec<Operand>,
    output: Piece,
    /// The elements of the output's blocks, padding included.
    length: usize,
}

impl<'a> OnTiles<'a> {
    /// `None` unless the output is all of a variable, and some operand lies like it.
    pub(super) fn new(program: &'a Program, id: OpId) -> Option<Self> {
        let (graph, layouts, op) = (&program.graph, &program.layouts, &program.graph[id]);
        // These kernels depend on no shape and accept any value, so they may run over padding.
        if !(op.operator.is::<Unary>() || op.operator.is::<Binary>() || op.operator.is::<Cast>()) {
            return None;
        }
        let only_piece = |tensor: TensorId| match program.views[tensor].pieces[..] {
            [piece] => Some((piece, Layout::new(layouts, piece))),
            _ => None,
        };
        let ((output, like), result) = (only_piece(op.outputs[0])?, graph.type_of(op.outputs[0]));
        if !like.is_whole() || like.mapping.elements() != result.elements() {
            return None;
        }
        let block = like.block_bytes / like.size;
        let operand = |&input: &TensorId| {
            let (ty, size) = (graph.type_of(input), graph.type_of(input).dtype.size());
            let wanted = Layout { size, block_bytes: block * size, ..like.clone() };
            Some(match only_piece(input) {
                Some((piece, layout)) if layout == wanted => Operand::InPlace(piece),
                _ if ty.elements() == 1 => Operand::Scalar,
                _ => {
                    let pattern = broadcast(&like.pattern, &ty.shape, &result.shape)?;
                    Operand::Moved(Box::new(Layout { pattern, ..wanted }))
                }
            })
        };
        let operands: Vec<_> = op.inputs.iter().map(operand).collect::<Option<_>>()?;
        let length = block * like.mapping.tiles() as usize;
        let pays = operands.iter().any(|operand| matches!(operand, Operand::InPlace(_)));
        pays.then_some(Self { program, op: id, operands, output, length })
    }

    /// `stamps` are those of the operands, and then that of the output.
    pub(super) fn run(&self, tiles: &mut Tiles, stamps: &[Stamp]) -> Result<(), String> {
        let (graph, op) = (&self.program.graph, &self.program.graph[self.op]);
        let flat = |tensor| TensorType::new(graph.type_of(tensor).dtype, [self.length]);
        let mut values = Vec::new();
        for ((&input, operand), &stamp) in op.inputs.iter().zip(&self.operands).zip(stamps) {
            let gather = || tiles.read(&self.program.views[input], graph.type_of(input), stamp);
            let value = match operand {
                Operand::InPlace(piece) => {
                    tiles.read_blocks(*piece, stamp).map(|blocks| blocks.retyped(flat(input)))
                }
                Operand::Scalar => gather().map(|value| value.reshaped(&[])),
                Operand::Moved(layout) => gather().map(|value| {
                    let mut blocks = HostTensor::blank(flat(input));
                    tiles.routes.scatter((**layout).clone(), value.bytes(), blocks.bytes_mut());
                    blocks
                }),
            };
            values
                .push(value.map_err(|cause| format!("reading {}: {cause}", graph.mention(input)))?);
        }
        let result = op.operator.run(&values, &[&flat(op.outputs[0])])?.swap_remove(0);
        tiles.write_blocks(self.output, result, stamps[values.len()]);
        Ok(())
    }
}

/// Turns a pattern on all of `result` into one on an operand that broadcasts to it, by cutting its
/// dims where the result's axes meet. `None` if they do not divide there.
fn broadcast(pattern: &Pattern, operand: &[usize], result: &[usize]) -> Option<Pattern> {
    if operand.iter().product::<usize>() == pattern.elements() {
        return Some(pattern.clone());
    }
    let own = operand.iter().zip(row_major_strides(operand)).rev();
    let steps = own.map(|(&extent, stride)| if extent == 1 { 0 } else { stride });
    let axes = result.iter().zip(row_major_strides(result)).rev();
    let mut cut = Pattern { dims: Default::default(), ..*pattern };
    for ((&extent, stride), step) in axes.zip(steps.chain(std::iter::repeat(0))) {
        for mut dim in pattern.dims.iter().copied() {
            let low = stride.max(dim.tensor);
            let high = (stride * extent as i64).min(dim.tensor * dim.extent);
            if low < high {
                if low % stride != 0 || low % dim.tensor != 0 || high % low != 0 {
                    return None;
                }
                dim.variable *= low / dim.tensor;
                (dim.extent, dim.tensor) = (high / low, low / stride * step);
                cut.dims.push(dim);
            }
        }
    }
    Some(cut)
}

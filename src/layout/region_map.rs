//! How a view op relates its output's elements to its inputs'.

use smallvec::{SmallVec, smallvec};

use super::pattern::{Dim, Pattern, Patterns, WindowAxis};
use crate::tensor::{Shape, Span, row_major_strides};

/// Which input element each output element of a view op is.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum RegionMap {
    /// The same elements in the same row-major order.
    Reshape,
    /// Output axis `i` is input axis `permutation[i]`.
    Transpose(Shape),
    /// One span of each input axis.
    Slice(SmallVec<[Span; 4]>),
    /// The input is repeated to the output's shape, by numpy's rule.
    Broadcast,
    /// The inputs lie end to end along this axis.
    Concat(usize),
}

impl RegionMap {
    /// Turns a pattern on an input into patterns on the output. For a concat, the input starts at
    /// index `offset` of the axis. `None` means that the result has too many pieces.
    pub(crate) fn forward(
        &self,
        pattern: &Pattern,
        input: &[usize],
        output: &[usize],
        offset: usize,
    ) -> Option<Patterns> {
        let strides = row_major_strides(output);
        let aligned = input.iter().zip(&strides[output.len().saturating_sub(input.len())..]);
        let aligned = aligned.map(|(&extent, &stride)| WindowAxis::whole(extent, stride));
        match self {
            Self::Reshape => Some(smallvec![pattern.clone()]),
            Self::Concat(axis) => pattern.window(aligned, offset as i64 * strides[*axis]),
            Self::Transpose(order) => {
                let mut axes: SmallVec<[_; 6]> = aligned.collect();
                order.iter().zip(&strides).for_each(|(&axis, &stride)| axes[axis].stride = stride);
                pattern.window(axes, 0)
            }
            Self::Broadcast => {
                let repeated = (0..output.len()).filter(|&axis| is_repeated(axis, input, output));
                let repeats = repeated.map(|axis| Dim {
                    extent: output[axis] as i64,
                    tensor: strides[axis],
                    variable: 0,
                });
                let repeat = |mut piece: Pattern| {
                    piece.dims.extend(repeats.clone());
                    piece.normalised()
                };
                Some(pattern.window(aligned, 0)?.into_iter().map(repeat).collect())
            }
            Self::Slice(spans) => slice(pattern, spans, input, &strides),
        }
    }

    /// Turns a pattern on the output into patterns on an input: the inverse of [`Self::forward`].
    /// Of a broadcast's repeats, the first counts.
    pub(crate) fn backward(
        &self,
        pattern: &Pattern,
        input: &[usize],
        output: &[usize],
        offset: usize,
    ) -> Option<Patterns> {
        let strides = row_major_strides(input);
        let axes = 0..output.len();
        let whole = |axis: usize, stride: i64| WindowAxis::whole(output[axis], stride);
        match self {
            Self::Reshape => Some(smallvec![pattern.clone()]),
            Self::Transpose(order) => {
                pattern.window(axes.map(|axis| whole(axis, strides[order[axis]])), 0)
            }
            Self::Concat(joined) => {
                let window = |axis: usize| {
                    let start = if axis == *joined { offset as i64 } else { 0 };
                    WindowAxis {
                        keep: start..start + input[axis] as i64,
                        ..whole(axis, strides[axis])
                    }
                };
                pattern.window(axes.map(window), 0)
            }
            Self::Broadcast => {
                let window = |axis: usize| match is_repeated(axis, input, output) {
                    true => WindowAxis { keep: 0..1, ..whole(axis, 0) },
                    false => whole(axis, strides[axis + input.len() - output.len()]),
                };
                pattern.window(axes.map(window), 0)
            }
            Self::Slice(spans) => {
                let start = spans
                    .iter()
                    .zip(&strides)
                    .map(|(span, stride)| span.start as i64 * stride)
                    .sum();
                pattern
                    .window(axes.map(|axis| whole(axis, step(&spans[axis]) * strides[axis])), start)
            }
        }
    }
}

fn is_repeated(axis: usize, input: &[usize], output: &[usize]) -> bool {
    (axis + input.len()).checked_sub(output.len()).is_none_or(|axis| input[axis] == 1)
}

/// A span of one index may have any step, however large.
fn step(span: &Span) -> i64 {
    if span.len > 1 { span.step } else { 1 }
}

/// Cuts out the box around the spans, then takes the first of every `step` indices in it.
fn slice(pattern: &Pattern, spans: &[Span], input: &[usize], strides: &[i64]) -> Option<Patterns> {
    let padded: Shape =
        spans.iter().map(|span| span.len * step(span).unsigned_abs() as usize).collect();
    padded.iter().try_fold(1i64, |product, &extent| product.checked_mul(extent as i64))?;
    let boxed =
        spans.iter().zip(input).zip(row_major_strides(&padded)).map(|((span, &extent), stride)| {
            let (first, last) =
                (span.start as i64, span.start as i64 + (span.len as i64 - 1) * step(span));
            WindowAxis { extent: extent as i64, keep: first.min(last)..first.max(last) + 1, stride }
        });
    let boxed = pattern.window(boxed, 0)?;
    if spans.iter().all(|span| step(span) == 1) {
        return Some(boxed);
    }
    let axes = spans.iter().zip(strides);
    let reversed = axes.clone().filter(|(span, _)| step(span) < 0);
    let start = reversed.map(|(span, stride)| (span.len as i64 - 1) * stride).sum();
    let stepped = axes.flat_map(|(span, stride)| {
        let between = WindowAxis { extent: step(span).abs(), keep: 0..1, stride: 0 };
        [WindowAxis::whole(span.len, stride * step(span).signum()), between]
    });
    let mut pieces = Patterns::new();
    for piece in boxed {
        pieces.extend(piece.window(stepped.clone(), start)?);
    }
    Some(pieces)
}

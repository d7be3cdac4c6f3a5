//! The sliding window of convolutions and pools.

use serde::{Deserialize, Serialize};
use smallvec::smallvec;

use super::OpResult;
use super::kernel::{advance, product};
use crate::tensor::Shape;

/// How a kernel slides over the spatial axes. Each list has one entry for each of those axes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Window {
    /// The distance between neighbouring positions of the kernel.
    pub strides: Shape,
    /// The distance between neighbouring elements of the kernel.
    pub dilations: Shape,
    /// The padding at the start.
    pub pads_before: Shape,
    /// The padding at the end.
    pub pads_after: Shape,
}

/// Consecutive positions of the window at which one element of the kernel lies within the image.
/// All indices are flat.
pub(super) struct Run {
    /// The element of the kernel.
    pub tap: usize,
    /// The positions of the window.
    pub positions: std::ops::Range<usize>,
    /// The image's element at the first position, and the step to the next.
    pub pixel: usize,
    pub step: usize,
}

impl Run {
    /// Calls `f` with each position's entry in `row`, and the element of `image` that it meets.
    #[inline]
    pub(super) fn zip(&self, row: &mut [f32], image: &[f32], f: impl Fn(&mut f32, f32)) {
        let (row, image) = (row[self.positions.clone()].iter_mut(), &image[self.pixel..]);
        match self.step {
            1 => row.zip(image).for_each(|(to, &from)| f(to, from)),
            step => row.enumerate().for_each(|(at, to)| f(to, image[at * step])),
        }
    }
}

impl Window {
    /// Keeps all arithmetic on extents within 64 bits.
    const LARGEST: usize = 1 << 22;

    /// Strides and dilations of 1, and no padding, over `rank` spatial axes.
    pub fn unit(rank: usize) -> Self {
        let (ones, zeros): (Shape, Shape) = (smallvec![1; rank], smallvec![0; rank]);
        Self {
            strides: ones.clone(),
            dilations: ones,
            pads_before: zeros.clone(),
            pads_after: zeros,
        }
    }

    pub(crate) fn check(&self, kernel: &[usize]) -> OpResult<()> {
        let lists = [
            ("kernel extents", kernel, 1),
            ("strides", &self.strides, 1),
            ("dilations", &self.dilations, 1),
            ("pads", &self.pads_before, 0),
            ("pads", &self.pads_after, 0),
        ];
        for (what, list, least) in lists {
            let (rank, most) = (kernel.len(), Self::LARGEST);
            if list.len() != rank || !list.iter().all(|value| (least..=most).contains(value)) {
                return Err(format!("it needs {rank} {what} from {least} to {most}, not {list:?}"));
            }
        }
        Ok(())
    }

    /// The extent that the dilated kernel covers along `axis`.
    pub(crate) fn reach(&self, kernel: &[usize], axis: usize) -> usize {
        (kernel[axis] - 1) * self.dilations[axis] + 1
    }

    /// The number of positions along each axis. With `ceil`, the last may overhang the padding.
    pub(super) fn positions(
        &self,
        image: &[usize],
        kernel: &[usize],
        ceil: bool,
    ) -> OpResult<Shape> {
        self.check(kernel)?;
        let along = |axis: usize| {
            let (stride, end) = (self.strides[axis], self.pads_before[axis] + image[axis]);
            let overhang = if ceil { stride - 1 } else { 0 };
            let last = (end + self.pads_after[axis] + overhang)
                .checked_sub(self.reach(kernel, axis))?
                / stride;
            Some(if ceil && last * stride >= end { last } else { last + 1 })
        };
        let positions: Option<Shape> = (0..kernel.len()).map(along).collect();
        positions.ok_or_else(|| {
            format!("the kernel {kernel:?} is larger than the padded image {image:?}")
        })
    }

    /// Every meeting of the kernel and the image, in the order of the kernel's elements.
    pub(super) fn runs(&self, image: &[usize], kernel: &[usize], positions: &[usize]) -> Vec<Run> {
        let last = kernel.len() - 1;
        let (step, before, width) = (self.strides[last], self.pads_before[last], positions[last]);
        let mut runs = Vec::new();
        let (mut tap_at, mut row_at): (Shape, Shape) = (smallvec![0; last + 1], smallvec![0; last]);
        for tap in 0..product(kernel) {
            let offset = tap_at[last] * self.dilations[last];
            let first = before.saturating_sub(offset).div_ceil(step);
            let end = (before + image[last]).saturating_sub(offset).div_ceil(step).min(width);
            for row in 0..product(&positions[..last]) {
                let image_row = (0..last).try_fold(0, |flat, axis| {
                    let padded =
                        row_at[axis] * self.strides[axis] + tap_at[axis] * self.dilations[axis];
                    let at = padded.checked_sub(self.pads_before[axis])?;
                    (at < image[axis]).then(|| flat * image[axis] + at)
                });
                if let Some(image_row) = image_row.filter(|_| first < end) {
                    let pixel = image_row * image[last] + first * step + offset - before;
                    runs.push(Run {
                        tap,
                        positions: row * width + first..row * width + end,
                        pixel,
                        step,
                    });
                }
                advance(&mut row_at, &positions[..last]);
            }
            advance(&mut tap_at, kernel);
        }
        runs
    }
}

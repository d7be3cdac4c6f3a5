//! The command line's options, as keywords.

use std::num::NonZeroU32;
use std::path::PathBuf;

use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::formats::onnx::Dims;
use crate::formats::read_device;
use crate::ir::Batching;
use crate::passes::Residence;
use crate::target::Device;
use crate::{Error, Result};

#[pyclass(frozen, module = "tilewright._native")]
pub struct Options {
    pub lowering: crate::Options,
    pub dims: Dims,
}

#[pymethods]
impl Options {
    #[new]
    #[pyo3(signature = (
        *, device = "IpuModel2", ipus = None, tiles_per_ipu = None, io_tiles = 0, target = None,
        dims = None, micro_batches = None, replicas = None, weights = "on-chip",
        activations = "on-chip", layout = "unwind", pins = None, keep_together = Vec::new(),
        effort = 1, check = false
    ))]
    #[expect(clippy::too_many_arguments, reason = "they are Python's keywords")]
    fn new(
        device: &str,
        ipus: Option<u32>,
        tiles_per_ipu: Option<u32>,
        io_tiles: u32,
        target: Option<PathBuf>,
        dims: Option<&Bound<'_, PyDict>>,
        micro_batches: Option<u32>,
        replicas: Option<u32>,
        weights: &str,
        activations: &str,
        layout: &str,
        pins: Option<&Bound<'_, PyDict>>,
        keep_together: Vec<String>,
        effort: u32,
        check: bool,
    ) -> PyResult<Self> {
        let device = match target {
            Some(path) => read_device(path, device.parse()?, ipus, tiles_per_ipu),
            None => Device::new(device.parse()?, ipus, tiles_per_ipu),
        }?;
        let mut options = crate::Options::new(device.with_io_tiles(io_tiles)?);
        options.keep_weights(weights.parse()?);
        options.activations = activations.parse::<Residence>()?.into();
        options.batching = Batching {
            micro_batches: positive("micro_batches", micro_batches)?,
            replicas: positive("replicas", replicas)?,
        };
        for (pattern, ipu) in pins.into_iter().flatten() {
            options.pins.push((pattern.extract::<String>()?.parse()?, ipu.extract()?));
        }
        options.keep_together =
            keep_together.iter().map(|pattern| pattern.parse()).collect::<Result<_>>()?;
        (options.layout, options.effort) = (layout.parse()?, effort);
        options.check |= check;
        let dims =
            dims.into_iter().flatten().map(|(name, size)| Ok((name.extract()?, size.extract()?)));
        Ok(Self { lowering: options, dims: dims.collect::<PyResult<_>>()? })
    }
}

fn positive(keyword: &str, count: Option<u32>) -> Result<Option<NonZeroU32>> {
    let zero = || Error::Device(format!("{keyword} must be at least 1"));
    count.map(|count| NonZeroU32::new(count).ok_or_else(zero)).transpose()
}

//! Lowering a model, and the program that results.

use std::ops::ControlFlow;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};

use bytes::Bytes;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;

use super::arrays::{self, Given, Taken};
use super::interrupt::interruptible;
use super::options::Options;
use crate::formats::ModelFile;
use crate::formats::onnx::Model;
use crate::report::{Shortfall, Summary, explain, require_fit, write_html, write_json};
use crate::runtime::{Executor, Simulator, convert_arrays};
use crate::tensor::Arrays;
use crate::{Cancel, Program, Result};

#[derive(FromPyObject)]
pub enum Source {
    Bytes(PyBackedBytes),
    Path(PathBuf),
}

fn lower_source(
    source: Source,
    examples: &[Given],
    options: &Options,
    cancel: Cancel,
) -> Result<Program> {
    let file = match source {
        Source::Path(path) => ModelFile::open(path)?,
        Source::Bytes(bytes) => Model::from_bytes(Bytes::from_owner(bytes))?.into(),
    };
    let examples = match file.onnx() {
        Some(model) if !examples.is_empty() => arrays::read(examples, &model.input_names()?)?,
        _ => Arrays::new(),
    };
    let mut lowering = options.lowering.clone();
    lowering.cancel = cancel;
    file.lower(&options.dims, &examples, &lowering, &mut ())
}

#[pyfunction]
pub fn lower(
    py: Python<'_>,
    source: Source,
    examples: Vec<Given>,
    options: &Options,
) -> PyResult<Lowered> {
    let program = interruptible(py, |cancel| lower_source(source, &examples, options, cancel))?;
    Ok(Lowered { program: Arc::new(program), simulator: Mutex::default() })
}

#[pyclass(frozen, module = "tilewright._native")]
pub struct Lowered {
    program: Arc<Program>,
    /// Loaded by the first run, so that lowering alone reads no weights.
    simulator: Mutex<Simulator>,
}

#[pymethods]
impl Lowered {
    fn fits(&self) -> bool {
        self.program.fits()
    }

    fn summary(&self, py: Python<'_>) -> String {
        py.detach(|| Summary(&self.program).to_string())
    }

    fn shortfall(&self, py: Python<'_>) -> String {
        py.detach(|| Shortfall(&self.program).to_string())
    }

    fn explain(&self, py: Python<'_>, name: &str) -> Result<String> {
        py.detach(|| explain(&self.program, name))
    }

    fn json(&self, py: Python<'_>) -> PyResult<String> {
        written(py, |out| write_json(&self.program, out))
    }

    fn html(&self, py: Python<'_>) -> PyResult<String> {
        written(py, |out| write_html(&self.program, out))
    }

    fn input_names(&self) -> Vec<&str> {
        self.program.input_types().into_keys().collect()
    }

    fn output_names(&self) -> Vec<&str> {
        self.program.output_types().into_keys().collect()
    }

    fn run<'py>(&self, py: Python<'py>, inputs: Vec<Given>) -> PyResult<Vec<Taken<'py>>> {
        let outputs = interruptible(py, |cancel| {
            require_fit(&self.program)?;
            let mut inputs = arrays::read(&inputs, &self.input_names())?;
            convert_arrays(&mut inputs, &self.program.input_types())?;
            let mut simulator = self.simulator.lock().unwrap_or_else(PoisonError::into_inner);
            if simulator.program().is_none() {
                simulator.load(self.program.clone(), &Arrays::new())?;
            }
            simulator.on_progress(move |_, _| match cancel.is_cancelled() {
                true => ControlFlow::Break(()),
                false => ControlFlow::Continue(()),
            });
            simulator.run_arrays(&inputs)
        })?;
        Ok(arrays::write(py, outputs))
    }
}

fn written(
    py: Python<'_>,
    write: impl FnOnce(&mut Vec<u8>) -> std::io::Result<()> + Send,
) -> PyResult<String> {
    let mut bytes = Vec::new();
    py.detach(|| write(&mut bytes))?;
    Ok(String::from_utf8(bytes)?)
}

//! A model in either format, as the command line and Python take it.

use std::path::{Path, PathBuf};

use bytes::Bytes;

use super::mapped::map_file;
use super::onnx::{Dims, Model};
use super::text;
use crate::ir::{Batching, Graph};
use crate::passes::{Observer, Options, lower_imported};
use crate::program::Program;
use crate::tensor::Arrays;
use crate::{Error, Result};

/// An ONNX file starts with the tag of its IR version, which is a control character.
const FIRST_ONNX_BYTE: u8 = 0x08;

/// An ONNX model or a text IR file that has not been imported yet.
#[derive(Debug)]
pub struct ModelFile(Format);

#[derive(Debug)]
enum Format {
    Onnx(Box<Model>),
    Text(Bytes, PathBuf),
}

impl From<Model> for ModelFile {
    fn from(model: Model) -> Self {
        Self(Format::Onnx(model.into()))
    }
}

impl ModelFile {
    /// Opens ONNX if the name ends in `.onnx` or the file starts as ONNX does, and else text IR.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let bytes = map_file(path)?;
        let is_named_onnx = path.extension().is_some_and(|end| end.eq_ignore_ascii_case("onnx"));
        match bytes.first() {
            None => Err(Error::Model(format!("{}: the file is empty", path.display()))),
            Some(&first) if is_named_onnx || first == FIRST_ONNX_BYTE => {
                Model::from_file(bytes, path).map(Self::from)
            }
            Some(_) => Ok(Self(Format::Text(bytes, path.into()))),
        }
    }

    /// The model, if it is ONNX.
    pub fn onnx(&self) -> Option<&Model> {
        if let Format::Onnx(model) = &self.0 { Some(model) } else { None }
    }

    /// Imports and lowers it, in less memory than the two calls apart would take.
    pub fn lower(
        &self,
        dims: &Dims,
        examples: &Arrays,
        options: &Options,
        observer: &mut dyn Observer,
    ) -> Result<Program> {
        lower_imported(|| self.import(dims, examples, options.batching), options, observer)
    }

    /// The graph. Symbolic dimensions take their sizes from `dims`, and from the shapes of
    /// `examples`, whose leading axes are as `batching` says.
    pub fn import(&self, dims: &Dims, examples: &Arrays, batching: Batching) -> Result<Graph> {
        match (&self.0, dims.first()) {
            (Format::Text(bytes, path), None) => text::parse_file(bytes, path),
            (Format::Text(..), Some((name, _))) => Err(Error::Model(format!(
                "text IR has no symbolic dimensions, so {name:?} binds nothing"
            ))),
            (Format::Onnx(model), _) => {
                let mut dims = dims.clone();
                if !examples.is_empty() {
                    model.bind_dims(examples, batching.leading_axes().count(), &mut dims)?;
                }
                model.import(&dims)
            }
        }
    }
}

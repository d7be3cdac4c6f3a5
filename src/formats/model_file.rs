//! A model in either format, as the command line and Python take it.

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use super::onnx::{Dims, Model};
use super::text;
use crate::ir::{Batching, Graph};
use crate::tensor::Arrays;
use crate::{Error, Result};

/// A model that has not been imported yet.
#[derive(Debug)]
#[non_exhaustive]
pub enum ModelFile {
    /// An ONNX model.
    Onnx(Box<Model>),
    /// The path of a text IR file.
    Text(PathBuf),
}

impl ModelFile {
    /// Opens ONNX if the name ends in `.onnx` or the file starts as ONNX does, and else text IR.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        if fs::metadata(path).is_ok_and(|file| file.is_file() && file.len() == 0) {
            return Err(Error::Model(format!("{}: the file is empty", path.display())));
        }
        Ok(if is_text(path) {
            Self::Text(path.into())
        } else {
            Self::Onnx(Model::open(path)?.into())
        })
    }

    /// The graph. Symbolic dimensions take their sizes from `dims`, and from the shapes of
    /// `examples`, whose leading axes are as `batching` says.
    pub fn import(&self, dims: &Dims, examples: &Arrays, batching: Batching) -> Result<Graph> {
        match (self, dims.first()) {
            (Self::Text(path), None) => text::open(path),
            (Self::Text(_), Some((name, _))) => Err(Error::Model(format!(
                "text IR has no symbolic dimensions, so {name:?} binds nothing"
            ))),
            (Self::Onnx(model), _) => {
                let mut dims = dims.clone();
                if !examples.is_empty() {
                    model.bind_dims(examples, batching.leading_axes().count(), &mut dims)?;
                }
                model.import(&dims)
            }
        }
    }
}

/// An ONNX file starts with the tag of its IR version, which is a control character.
fn is_text(path: &Path) -> bool {
    let mut first = [0];
    !path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("onnx"))
        && path.is_file()
        && File::open(path).and_then(|mut file| file.read_exact(&mut first)).is_ok()
        && first != [0x08]
}

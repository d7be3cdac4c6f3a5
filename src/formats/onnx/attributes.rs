//! Reading a node's attributes, among them PopART's annotations.

use bytes::Bytes;

use super::bail;
use super::proto::{Attribute, NodeProto, text};
use crate::Result;
use crate::ir::{Hints, Placement, TensorLocation};
use crate::ops::Attributes;
use crate::target::TileSet;

/// The types of attribute that the importer reads, by ONNX's numbering.
#[derive(Clone, Copy, Debug)]
enum Kind {
    Float = 1,
    Int = 2,
    String = 3,
    Tensor = 4,
    Floats = 6,
    Ints = 7,
    SparseTensor = 11,
}

/// What PopART's annotations ask of a node.
#[derive(Clone, Copy, Default)]
pub(super) struct Annotations {
    pub pins: Placement,
    pub hints: Hints,
    pub location: Option<TensorLocation>,
}

impl NodeProto {
    fn find(&self, name: &str, kind: Kind) -> Result<Option<&Attribute>> {
        match self.attribute.iter().find(|attribute| attribute.name == name) {
            // The oldest files leave the type out.
            Some(found) if found.kind != 0 && found.kind != kind as i32 => {
                bail!("its attribute {name} must be of type {kind:?}")
            }
            found => Ok(found),
        }
    }

    /// Every attribute but PopART's annotations, as the fields of a frontend's op.
    pub(super) fn fields(&self) -> Result<Attributes> {
        let field = |attribute: &Attribute| {
            let value = match attribute.kind {
                kind if kind == Kind::Float as i32 => attribute.float.into(),
                kind if kind == Kind::Int as i32 => attribute.int.into(),
                kind if kind == Kind::String as i32 => text(&attribute.string).into(),
                kind if kind == Kind::Floats as i32 => attribute.floats.clone().into(),
                kind if kind == Kind::Ints as i32 => attribute.ints.clone().into(),
                _ => bail!(
                    "its attribute {} is not a number, a string or a list of numbers",
                    text(&attribute.name)
                ),
            };
            Ok((text(&attribute.name).to_owned(), value))
        };
        self.attribute
            .iter()
            .filter(|attribute| !attribute.name.starts_with(b"__"))
            .map(field)
            .collect()
    }

    pub(super) fn int(&self, name: &str) -> Result<Option<i64>> {
        Ok(self.find(name, Kind::Int)?.map(|found| found.int))
    }

    /// An integer attribute that must be given.
    pub(super) fn required(&self, name: &str) -> Result<i64> {
        let Some(value) = self.int(name)? else { bail!("it needs the attribute {name}") };
        Ok(value)
    }

    /// An integer attribute that must not be negative.
    pub(super) fn count<T: TryFrom<i64>>(&self, name: &str) -> Result<Option<T>> {
        let Some(value) = self.int(name)? else { return Ok(None) };
        let Ok(count) = T::try_from(value) else { bail!("its {name} of {value} is out of range") };
        Ok(Some(count))
    }

    pub(super) fn flag(&self, name: &str, default: bool) -> Result<bool> {
        Ok(self.int(name)?.map_or(default, |value| value != 0))
    }

    pub(super) fn ints(&self, name: &str) -> Result<Option<&[i64]>> {
        Ok(self.find(name, Kind::Ints)?.map(|found| &found.ints[..]))
    }

    /// A float attribute. ONNX's helpers store a whole number as an integer, so that will do too.
    pub(super) fn float(&self, name: &str) -> Result<Option<f32>> {
        match self.find(name, Kind::Float) {
            Ok(found) => Ok(found.map(|found| found.float)),
            Err(error) => {
                self.int(name).map(|value| value.map(|value| value as f32)).or(Err(error))
            }
        }
    }

    pub(super) fn floats(&self, name: &str) -> Result<Option<&[f32]>> {
        Ok(self.find(name, Kind::Floats)?.map(|found| &found.floats[..]))
    }

    pub(super) fn string(&self, name: &str) -> Result<Option<&str>> {
        Ok(self.find(name, Kind::String)?.map(|found| text(&found.string)))
    }

    /// A tensor attribute, still encoded.
    pub(super) fn tensor(&self, name: &str) -> Result<Option<&Bytes>> {
        Ok(self.find(name, Kind::Tensor)?.map(|found| &found.tensor))
    }

    pub(super) fn sparse_tensor(&self, name: &str) -> Result<Option<&Bytes>> {
        Ok(self.find(name, Kind::SparseTensor)?.map(|found| &found.sparse_tensor))
    }

    pub(super) fn annotations(&self) -> Result<Annotations> {
        if !self.attribute.iter().any(|attribute| attribute.name.starts_with(b"__")) {
            return Ok(Annotations::default());
        }
        let tile_set = match self.count::<usize>("__tile_set")? {
            Some(number) if number >= TileSet::ALL.len() => {
                bail!("its __tile_set must be 0 to 2, not {number}")
            }
            number => {
                number.map(|number| TileSet::ALL[number]).filter(|&set| set != TileSet::Undefined)
            }
        };
        let hints = Hints {
            schedule_priority: self.float("__schedule_priority")?.unwrap_or(0.0),
            available_memory: self.float("__available_memory")?,
        };
        if let Err(cause) = hints.check() {
            bail!("its __{cause}");
        }
        Ok(Annotations {
            pins: Placement {
                ipu: self.count("__ipu_number")?,
                tile_set,
                stage: self.count("__pipeline_stage")?,
            },
            hints,
            location: self
                .ints("__output_tensor_location")?
                .map(TensorLocation::from_integers)
                .transpose()?,
        })
    }
}

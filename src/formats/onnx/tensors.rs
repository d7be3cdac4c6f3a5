//! Finding where a stored tensor's bytes lie, without reading them.

use std::collections::HashMap;
use std::path::{Component, Path};
use std::sync::Arc;

use bytes::Bytes;
use foldhash::fast::RandomState;

use super::proto::{SparseTensor, TensorProto, decode, text};
use super::{Model, bail, types};
use crate::formats::mapped::map_regular_file;
use crate::ir::{DataFile, Evaluator, Weight, WeightData};
use crate::ops::cast;
use crate::tensor::{DType, HostTensor, TensorType};
use crate::{Error, Result};

/// The files that hold a model's tensors.
pub(super) struct Storage<'m> {
    model: &'m Model,
    /// The model's own file, unless it came from memory or a pipe.
    own: Option<Arc<DataFile>>,
    external: HashMap<Bytes, Arc<DataFile>, RandomState>,
}

impl<'m> Storage<'m> {
    pub(super) fn new(model: &'m Model) -> Self {
        let (path, bytes) = (model.path.clone().filter(|path| path.is_file()), model.bytes.clone());
        let own = path.map(|path| Arc::new(DataFile::new(path, move || Ok(bytes.clone()))));
        Self { model, own, external: HashMap::default() }
    }

    pub(super) fn locate(&mut self, tensor: &TensorProto) -> Result<(TensorType, WeightData)> {
        let ty = checked_type(types::dtype(tensor.data_type.into())?, &tensor.dims)?;
        if tensor.is_external() {
            let data = self.external(tensor, &ty)?;
            return Ok((ty, data));
        }
        let raw = &tensor.raw_data;
        let data = match &self.own {
            _ if raw.is_empty() => WeightData::Inline(from_numbers(tensor, &ty)?),
            _ if raw.len() as u64 != ty.bytes() => {
                bail!("{ty} takes {} bytes, but it has {}", ty.bytes(), raw.len())
            }
            Some(file) => {
                // Decoding never copies a field, so this one lies within the model's bytes.
                let offset = raw.as_ptr().addr() - self.model.bytes.as_ptr().addr();
                WeightData::File { file: file.clone(), offset: offset as u64 }
            }
            None => WeightData::Inline(raw.clone()),
        };
        Ok((ty, data))
    }

    /// Reads an encoded tensor.
    pub(super) fn read(&mut self, encoded: &Bytes) -> Result<HostTensor> {
        let tensor: TensorProto = decode(encoded)?;
        let (ty, data) = self.locate(&tensor)?;
        Weight { name: text(&tensor.name).into(), data, is_constant: true }.read(&ty)
    }

    /// A sparse tensor with its zeros filled in.
    pub(super) fn densify(
        &mut self,
        sparse: &SparseTensor,
        budget: &mut Evaluator,
    ) -> Result<HostTensor> {
        let values = self.read(&sparse.values)?;
        let indices = cast(&self.read(&sparse.indices)?, DType::I64);
        let ty = checked_type(values.ty().dtype, &sparse.dims)?;
        budget.spend(ty.bytes())?;
        let extents = if indices.ty().rank() == 1 { &[ty.elements()] } else { &ty.shape[..] };
        if extents.is_empty() || indices.ty().elements() != values.ty().elements() * extents.len() {
            bail!("{} cannot be the indices of {} in {ty}", indices.ty(), values.ty());
        }
        let (mut dense, size) = (HostTensor::zeros(ty.clone()), ty.dtype.size());
        for (index, value) in
            indices.values::<i64>().chunks(extents.len()).zip(values.bytes().chunks(size))
        {
            let step = |flat, (&at, &extent)| {
                (0..extent as i64).contains(&at).then(|| flat * extent + at as usize)
            };
            let Some(flat) = index.iter().zip(extents).try_fold(0, step) else {
                bail!("the sparse index {index:?} lies outside {ty}");
            };
            dense.bytes_mut()[flat * size..][..size].copy_from_slice(value);
        }
        Ok(dense)
    }

    fn external(&mut self, tensor: &TensorProto, ty: &TensorType) -> Result<WeightData> {
        let entry = |key: &str| {
            tensor.external_data.iter().find(|entry| entry.key == key).map(|entry| &entry.value)
        };
        let number = |key: &str| match entry(key).map(|value| text(value)) {
            None => Ok(None),
            Some(digits) => match digits.parse::<u64>() {
                Ok(number) => Ok(Some(number)),
                Err(_) => bail!("its external {key} cannot be {digits:?}"),
            },
        };
        if let Some(length) =
            number("length")?.filter(|&length| length != 0 && length != ty.bytes())
        {
            bail!("{ty} takes {} bytes, but its external length is {length}", ty.bytes());
        }
        let Some(location) = entry("location") else { bail!("its external data has no location") };
        let file = match self.external.get(location) {
            Some(file) => file.clone(),
            None => {
                let file = Arc::new(self.external_file(text(location))?);
                self.external.insert(location.clone(), file.clone());
                file
            }
        };
        Ok(WeightData::File { file, offset: number("offset")?.unwrap_or(0) })
    }

    fn external_file(&self, location: &str) -> Result<DataFile> {
        check_location(location)?;
        let Some(model) = self.model.path.clone() else {
            let error =
                Error::Io(format!("a model in memory has no folder in which to find {location}"));
            return Ok(DataFile::new(location.into(), move || Err(error.clone())));
        };
        let path = model.with_file_name(location);
        check_links(&model, &path)?;
        Ok(DataFile::new(path.clone(), move || {
            check_links(&model, &path).and_then(|()| map_regular_file(&path))
        }))
    }
}

/// Refuses a link that leads out of the model's folder. In a download cache the model is a link
/// too, so the folder that it really lies in counts as well.
fn check_links(model: &Path, data: &Path) -> Result<()> {
    let Ok(target) = data.canonicalize() else { return Ok(()) };
    let apparent = model.with_file_name(".").canonicalize();
    let real = model.canonicalize().map(|model| model.with_file_name(""));
    if ![apparent, real].iter().flatten().any(|folder| target.starts_with(folder)) {
        bail!(
            "its data is at {}, a link to {}, but must be within the model's folder",
            data.display(),
            target.display()
        );
    }
    Ok(())
}

pub(super) fn check_location(location: &str) -> Result<()> {
    let descends = |part| matches!(part, Component::Normal(_) | Component::CurDir);
    if location.is_empty() || !Path::new(location).components().all(descends) {
        bail!("its data is at {location:?}, but must be within the model's folder");
    }
    Ok(())
}

fn checked_type(dtype: DType, dims: &[i64]) -> Result<TensorType> {
    let ty = TensorType { dtype, shape: types::sizes("shape", dims)? };
    ty.check_limits().map_err(Error::Limit)?;
    Ok(ty)
}

/// The bytes of a tensor that is stored as a list of numbers.
fn from_numbers(tensor: &TensorProto, ty: &TensorType) -> Result<Bytes> {
    let size = ty.dtype.size();
    let bytes: Vec<u8> = match ty.dtype {
        DType::F32 => bytemuck::cast_slice(&tensor.float_data).to_vec(),
        DType::I64 => bytemuck::cast_slice(&tensor.int64_data).to_vec(),
        DType::U32 => tensor.uint64_data.iter().flat_map(|&n| (n as u32).to_le_bytes()).collect(),
        _ => {
            tensor.int32_data.iter().flat_map(|n| n.to_le_bytes().into_iter().take(size)).collect()
        }
    };
    if bytes.len() as u64 != ty.bytes() {
        bail!("{ty} has {} elements, but {} are stored", ty.elements(), bytes.len() / size);
    }
    Ok(bytes.into())
}

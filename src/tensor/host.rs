//! Dense row-major tensors in host memory.

use std::{fmt, sync::Arc};

use super::{DType, Element, TensorType, spares};
use crate::{Error, Result};

/// Tensors by name: what a run takes and gives.
pub type Arrays = indexmap::IndexMap<String, HostTensor>;

/// A dense row-major tensor in host memory. Clones share their elements until one is written.
#[derive(Clone)]
pub struct HostTensor {
    ty: TensorType,
    /// Whole words, so that the bytes are aligned for every element type. There may be too many.
    words: Arc<Words>,
}

#[derive(Clone)]
struct Words(Vec<u64>);

impl Drop for Words {
    fn drop(&mut self) {
        spares::give(std::mem::take(&mut self.0));
    }
}

impl HostTensor {
    /// A tensor of zeros.
    pub fn zeros(ty: TensorType) -> Self {
        Self::reusing(ty, |words| words.fill(0))
    }

    /// A tensor that holds anything, for a caller that writes all of it.
    pub(crate) fn blank(ty: TensorType) -> Self {
        let mut tensor = Self::reusing(ty, |_| ());
        // An element that is left out must not pass a test by holding zero, or its last value.
        if cfg!(debug_assertions) {
            tensor.bytes_mut().fill(0xFF);
        }
        tensor
    }

    /// [`Self::blank`], unless the type is beyond the limits or the allocator refuses that much.
    pub(crate) fn try_blank(ty: TensorType) -> Option<Self> {
        ty.check_limits().ok()?;
        let mut probe = Vec::<u8>::new();
        probe.try_reserve_exact(ty.bytes() as usize).ok()?;
        drop(std::hint::black_box(probe));
        Some(Self::blank(ty))
    }

    /// A tensor in a spare buffer that `prepare` has seen, or else in new zeros.
    fn reusing(ty: TensorType, prepare: impl FnOnce(&mut [u64])) -> Self {
        let length = (ty.bytes() as usize).div_ceil(8);
        let mut spare = spares::take(length);
        if let Some(words) = &mut spare {
            prepare(&mut words[..length]);
        }
        Self { ty, words: Arc::new(Words(spare.unwrap_or_else(|| vec![0; length]))) }
    }

    /// A tensor of the given shape that holds `values`.
    pub fn new<T: Element>(shape: impl AsRef<[usize]>, values: &[T]) -> Result<Self> {
        Self::from_bytes(TensorType::new(T::DTYPE, shape), bytemuck::cast_slice(values))
    }

    /// A tensor of rank 0.
    pub fn scalar<T: Element>(value: T) -> Self {
        let mut tensor = Self::zeros(TensorType::new(T::DTYPE, []));
        tensor.values_mut()[0] = value;
        tensor
    }

    /// Copies little-endian `bytes`, which need not be aligned. Any non-zero `Bool` becomes 1.
    pub fn from_bytes(ty: TensorType, bytes: &[u8]) -> Result<Self> {
        ty.check_limits().map_err(Error::Limit)?;
        if ty.bytes() != bytes.len() as u64 {
            let (needed, given) = (ty.bytes(), bytes.len());
            return Err(Error::Data(format!("{ty} takes {needed} bytes, but {given} were given")));
        }
        let mut tensor = Self::zeros(ty);
        tensor.bytes_mut().copy_from_slice(bytes);
        if tensor.ty.dtype == DType::Bool {
            tensor.bytes_mut().iter_mut().for_each(|byte| *byte = u8::from(*byte != 0));
        }
        Ok(tensor)
    }

    /// The element type and shape.
    pub fn ty(&self) -> &TensorType {
        &self.ty
    }

    /// The elements' bytes.
    pub fn bytes(&self) -> &[u8] {
        &bytemuck::cast_slice(&self.words.0)[..self.ty.bytes() as usize]
    }

    /// The elements' bytes, for writing.
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        let Words(words) = Arc::make_mut(&mut self.words);
        &mut bytemuck::cast_slice_mut(words)[..self.ty.bytes() as usize]
    }

    /// The elements.
    ///
    /// # Panics
    /// If `T` is not the tensor's element type.
    pub fn values<T: Element>(&self) -> &[T] {
        self.assert_holds::<T>();
        bytemuck::cast_slice(self.bytes())
    }

    /// The elements, for writing.
    ///
    /// # Panics
    /// If `T` is not the tensor's element type.
    pub fn values_mut<T: Element>(&mut self) -> &mut [T] {
        self.assert_holds::<T>();
        bytemuck::cast_slice_mut(self.bytes_mut())
    }

    /// The same elements under a shape with as many of them.
    pub(crate) fn reshaped(mut self, shape: &[usize]) -> Self {
        debug_assert_eq!(shape.iter().product::<usize>(), self.ty.elements());
        self.ty.shape = shape.into();
        self
    }

    /// The same bytes under a type with as many of them.
    pub(crate) fn retyped(self, ty: TensorType) -> Self {
        debug_assert_eq!(ty.bytes(), self.ty.bytes());
        Self { ty, ..self }
    }

    /// Shard `rank` of those with `length` elements each. Past the tensor's end it holds zeros.
    pub(crate) fn shard(&self, rank: usize, length: usize) -> Self {
        let mut shard = Self::zeros(TensorType::new(self.ty.dtype, [length]));
        let held = self.bytes().get(rank * shard.bytes().len()..).unwrap_or_default();
        shard.bytes_mut().iter_mut().zip(held).for_each(|(byte, held)| *byte = *held);
        shard
    }

    pub(crate) fn set_shard(&mut self, rank: usize, shard: &Self) {
        let held = self.bytes_mut().get_mut(rank * shard.bytes().len()..).unwrap_or_default();
        held.iter_mut().zip(shard.bytes()).for_each(|(held, byte)| *held = *byte);
    }

    fn assert_holds<T: Element>(&self) {
        let stored = if self.ty.dtype == DType::Bool { DType::U8 } else { self.ty.dtype };
        assert_eq!(T::DTYPE, stored, "the tensor is {}", self.ty);
    }
}

impl PartialEq for HostTensor {
    fn eq(&self, other: &Self) -> bool {
        self.ty == other.ty && self.bytes() == other.bytes()
    }
}

impl Eq for HostTensor {}

impl fmt::Debug for HostTensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let bytes = self.bytes();
        write!(f, "{} {:02x?}", self.ty, &bytes[..bytes.len().min(64)])
    }
}

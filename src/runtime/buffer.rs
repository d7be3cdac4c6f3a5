//! Buffers, which hold a session's tensors outside planned tile memory.

use std::sync::{Arc, Mutex, PoisonError};

use crate::tensor::{HostTensor, TensorType};
use crate::{Error, Result};

/// The most bytes that one buffer, or one value of a run, may take: 4 GiB.
pub const MAX_BUFFER_BYTES: u64 = 4 << 30;

/// One tensor's bytes, from [`Session::allocate`](super::Session::allocate). Clones share them.
/// The default buffer is empty, and every copy to or from it is an error.
#[derive(Clone, Debug, Default)]
pub struct Buffer(Option<Arc<Storage>>);

#[derive(Debug)]
struct Storage {
    ty: TensorType,
    value: Mutex<HostTensor>,
}

impl Buffer {
    /// Whether the buffer was allocated, even with no elements.
    pub fn has_data(&self) -> bool {
        self.0.is_some()
    }

    /// The type that it was allocated with, unless it is empty.
    pub fn ty(&self) -> Option<&TensorType> {
        self.0.as_ref().map(|storage| &storage.ty)
    }

    pub(super) fn zeros(ty: &TensorType) -> Result<Self> {
        check_size(ty)
            .map_err(|cause| Error::Limit(format!("cannot allocate a buffer: {cause}")))?;
        let value = Mutex::new(HostTensor::zeros(ty.clone()));
        Ok(Self(Some(Arc::new(Storage { ty: ty.clone(), value }))))
    }

    /// The present value, which later writes leave alone.
    pub(crate) fn read(&self) -> Result<HostTensor> {
        Ok(self.storage()?.value.lock().unwrap_or_else(PoisonError::into_inner).clone())
    }

    pub(crate) fn write(&self, value: &HostTensor) -> Result<()> {
        let (storage, given) = (self.storage()?, value.ty());
        if *given != storage.ty {
            let cause = format!("cannot copy {given} into a buffer of {}", storage.ty);
            return Err(Error::Data(cause));
        }
        *storage.value.lock().unwrap_or_else(PoisonError::into_inner) = value.clone();
        Ok(())
    }

    fn storage(&self) -> Result<&Storage> {
        let empty = || Error::Data("the buffer is empty; get one from `Session::allocate`".into());
        self.0.as_deref().ok_or_else(empty)
    }
}

/// Says why a value of `ty` is too large to hold in host memory, if it is.
pub(super) fn check_size(ty: &TensorType) -> Result<(), String> {
    ty.check_limits()?;
    if ty.bytes() > MAX_BUFFER_BYTES {
        let limit = MAX_BUFFER_BYTES >> 30;
        return Err(format!(
            "{ty} is larger than the limit of {limit} GiB for a value on the host"
        ));
    }
    Ok(())
}

//! Weights and constants, and where their bytes are.

use std::{fmt, path::PathBuf, sync::Arc, sync::OnceLock};

use bytes::Bytes;
use compact_str::CompactString;

use super::TensorId;
use crate::id::id;
use crate::target::{CommGroup, CommGroupType};
use crate::tensor::{HostTensor, TensorType};
use crate::{Error, Result};

id!(
    /// Names a [`Weight`] within its graph.
    pub WeightId, "weight"
);

/// A value that stays on the device between runs. Several tensors may each hold a copy of it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Weight {
    /// The name by which a session reads and writes it. A constant's may be empty.
    pub name: CompactString,
    /// Where its first value comes from.
    pub data: WeightData,
    /// A constant may be folded, so a session cannot write it.
    pub is_constant: bool,
}

/// Where a weight's first value comes from.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum WeightData {
    /// Only its type is known; it is bound when the program is loaded.
    Declared,
    /// Little-endian bytes, which need not be aligned.
    Inline(Bytes),
    /// Little-endian bytes in a file, which is not opened until they are needed.
    File {
        /// The file.
        file: Arc<DataFile>,
        /// Where in it the weight starts.
        offset: u64,
    },
    /// A part of another weight, by whose name a session reads and writes it. Passes make these.
    Part {
        /// A tensor of the whole weight.
        whole: TensorId,
        /// Which part it is.
        cut: Cut,
    },
}

/// Which part of a weight a tensor holds. The tensor's type gives the part's size.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(untagged, deny_unknown_fields)]
#[non_exhaustive]
pub enum Cut {
    /// Consecutive indices of one axis.
    Range {
        /// The axis.
        axis: usize,
        /// The first index.
        start: usize,
    },
    /// Each replica's own shard: a flat run of the elements, padded with zeros.
    Shard {
        /// The replicas that share one copy of the weight.
        group: CommGroup,
    },
}

impl Cut {
    /// Whether `part` can be this cut of `whole`.
    pub(crate) fn suits(self, whole: &TensorType, part: &TensorType) -> bool {
        let Self::Range { axis, start } = self else {
            return part.dtype == whole.dtype && part.rank() == 1;
        };
        let is_within = |at: usize| {
            if at == axis {
                start.saturating_add(part.shape[at]) <= whole.shape[at]
            } else {
                part.shape[at] == whole.shape[at]
            }
        };
        part.dtype == whole.dtype
            && part.rank() == whole.rank()
            && axis < whole.rank()
            && (0..whole.rank()).all(is_within)
    }

    /// The replicas whose parts make up the whole that `replica` sees.
    pub(crate) fn peers(self, replica: u32, replicas: u32) -> impl Iterator<Item = u32> {
        let alone = CommGroup { kind: CommGroupType::None, size: 0 };
        if let Self::Shard { group } = self { group } else { alone }.peers(replica, replicas)
    }

    /// The part of `whole` that `replica` holds.
    pub(crate) fn take(
        self,
        whole: &HostTensor,
        ty: &TensorType,
        replica: u32,
        replicas: u32,
    ) -> HostTensor {
        match self {
            Self::Shard { group } => whole.shard(group.rank(replica, replicas), ty.elements()),
            Self::Range { axis, start } => {
                let mut part = HostTensor::zeros(ty.clone());
                let bytes = part.bytes_mut();
                runs(axis, start, whole.ty(), ty).for_each(|(at, run)| {
                    bytes[at..][..run.len()].copy_from_slice(&whole.bytes()[run])
                });
                part
            }
        }
    }

    /// Writes the part that `replica` holds into `whole`.
    pub(crate) fn put(
        self,
        whole: &mut HostTensor,
        part: &HostTensor,
        replica: u32,
        replicas: u32,
    ) {
        match self {
            Self::Shard { group } => whole.set_shard(group.rank(replica, replicas), part),
            Self::Range { axis, start } => {
                let (runs, bytes) = (runs(axis, start, whole.ty(), part.ty()), whole.bytes_mut());
                runs.for_each(|(at, run)| {
                    bytes[run.clone()].copy_from_slice(&part.bytes()[at..][..run.len()])
                });
            }
        }
    }
}

/// The runs of bytes that a range of an axis takes from the whole, each with its place in the part.
fn runs(
    axis: usize,
    start: usize,
    whole: &TensorType,
    part: &TensorType,
) -> impl Iterator<Item = (usize, std::ops::Range<usize>)> + use<> {
    let inner = whole.shape[axis + 1..].iter().product::<usize>() * whole.dtype.size();
    let (row, length) = (whole.shape[axis] * inner, part.shape[axis] * inner);
    let run = move |outer: usize| {
        (outer * length, outer * row + start * inner..outer * row + start * inner + length)
    };
    (0..whole.shape[..axis].iter().product()).map(run)
}

impl WeightData {
    pub(crate) fn part(&self) -> Option<(TensorId, Cut)> {
        if let Self::Part { whole, cut } = *self { Some((whole, cut)) } else { None }
    }
}

/// A file of weight data that is opened once, on first use.
pub struct DataFile {
    path: PathBuf,
    open: Box<dyn Fn() -> Result<Bytes> + Send + Sync>,
    contents: OnceLock<Bytes>,
    /// The size that the file had when offsets into it were recorded.
    pub(crate) recorded_size: Option<u64>,
}

impl DataFile {
    /// A file that the text form refers to as `path`, and whose contents `open` gives.
    pub(crate) fn new(
        path: PathBuf,
        open: impl Fn() -> Result<Bytes> + Send + Sync + 'static,
    ) -> Self {
        Self { path, open: Box::new(open), contents: OnceLock::new(), recorded_size: None }
    }

    /// The path that the text form refers to.
    pub fn path(&self) -> &std::path::Path {
        &self.path
    }

    /// The size to record beside an offset, unless the file is absent.
    pub(crate) fn size(&self) -> Option<u64> {
        self.recorded_size.or_else(|| Some(self.contents().ok()?.len() as u64))
    }

    fn contents(&self) -> Result<&Bytes> {
        if let Some(contents) = self.contents.get() {
            return Ok(contents);
        }
        let contents = (self.open)()?;
        if let Some(size) = self.recorded_size.filter(|&size| size != contents.len() as u64) {
            let (path, now) = (self.path.display(), contents.len());
            return Err(Error::Data(format!(
                "{path} has changed from {size} bytes to {now}, so offsets into it are stale; lower the model again"
            )));
        }
        Ok(self.contents.get_or_init(|| contents))
    }
}

impl fmt::Debug for DataFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.path.fmt(f)
    }
}

impl From<&HostTensor> for WeightData {
    fn from(tensor: &HostTensor) -> Self {
        Self::Inline(Bytes::copy_from_slice(tensor.bytes()))
    }
}

impl Weight {
    /// Reads the first value, as a tensor of type `ty`.
    pub(crate) fn read(&self, ty: &TensorType) -> Result<HostTensor> {
        let fail =
            |cause: &dyn fmt::Display| Error::Data(format!("weight {:?}: {cause}", self.name));
        let bytes = match &self.data {
            WeightData::Declared => return Err(fail(&"it has no data; bind it when loading")),
            WeightData::Part { .. } => return Err(fail(&"it is a part of another weight")),
            WeightData::Inline(bytes) => bytes.as_ref(),
            WeightData::File { file, offset } => {
                let contents = file.contents().map_err(|error| fail(&error))?;
                let end = offset.saturating_add(ty.bytes());
                contents.get(*offset as usize..end as usize).ok_or_else(|| {
                    let (path, length) = (file.path.display(), contents.len());
                    fail(&format!("it ends at byte {end}, but {path} has only {length}"))
                })?
            }
        };
        HostTensor::from_bytes(ty.clone(), bytes).map_err(|error| fail(&error))
    }
}

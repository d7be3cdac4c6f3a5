//! Mapping files into memory, so that bytes that are never needed are never read.

use std::{fs::File, io, path::Path};

use bytes::Bytes;

use crate::{Error, Result};

/// The contents of the file at `path`. A pipe cannot be mapped, so it is read.
pub(crate) fn map_file(path: &Path) -> Result<Bytes> {
    let map = || -> io::Result<Bytes> {
        if !path.metadata()?.is_file() {
            return std::fs::read(path).map(Bytes::from);
        }
        let file = File::open(path)?;
        // SAFETY: the mapping is only read. As with any mapped file, another process must not
        // change it meanwhile; tilewright itself replaces files by renaming, which is safe.
        #[allow(unsafe_code)]
        let mapping = unsafe { memmap2::Mmap::map(&file)? };
        Ok(Bytes::from_owner(mapping))
    };
    map().map_err(|error| Error::Io(format!("cannot read {}: {error}", path.display())))
}

/// [`map_file`], for a path that a model names. A pipe or a device could block or never end.
pub(crate) fn map_regular_file(path: &Path) -> Result<Bytes> {
    if path.metadata().is_ok_and(|metadata| !metadata.is_file()) {
        return Err(Error::Io(format!("{} is not a regular file", path.display())));
    }
    map_file(path)
}

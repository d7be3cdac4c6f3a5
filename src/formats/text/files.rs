//! Text IR in files, and the weight files that it refers to.

use std::path::{Path, PathBuf};

use crate::Result;
use crate::ir::DataFile;
#[cfg(feature = "files")]
use crate::{
    formats::mapped::{map_file, map_regular_file},
    ir::Graph,
    ops::Registry,
};

/// Parses and verifies the file at `path`. Its file references are relative to its folder.
#[cfg(feature = "files")]
pub fn open(path: impl AsRef<Path>) -> Result<Graph> {
    parse_file(&map_file(path.as_ref())?, path.as_ref())
}

#[cfg(feature = "files")]
pub(in crate::formats) fn parse_file(bytes: &[u8], path: &Path) -> Result<Graph> {
    let text = str::from_utf8(bytes).map_err(|error| {
        let valid = String::from_utf8_lossy(&bytes[..error.valid_up_to()]);
        super::lexer::error_at(&valid, valid.len(), "text IR must be UTF-8")
    })?;
    super::parse_with(text, &Registry::default(), path.parent().unwrap_or(Path::new("")))
}

/// The text of `graph` for saving in `folder`: its file references are relative to that folder.
#[cfg(feature = "files")]
pub fn print_for(graph: &Graph, folder: impl AsRef<Path>) -> String {
    let folder = resolved(folder.as_ref());
    let relative = |file: &Path| {
        // The file's own name is kept, since in a download cache it is a link to a blob.
        let home = resolved(file.parent().unwrap_or(Path::new("")));
        let file = home.join(file.file_name().unwrap_or_default());
        let shared = folder.components().zip(home.components()).take_while(|(a, b)| a == b).count();
        let up = folder.components().skip(shared).map(|_| std::path::Component::ParentDir);
        if shared == 0 { file } else { up.chain(file.components().skip(shared)).collect() }
    };
    graph.text_with_paths(&relative).to_string()
}

/// An absolute path. Links are followed, so that `..` climbs where it appears to.
#[cfg(feature = "files")]
fn resolved(folder: &Path) -> PathBuf {
    let folder = Path::new(".").join(folder);
    folder.canonicalize().or_else(|_| std::path::absolute(&folder)).unwrap_or(folder)
}

pub(super) fn data_file(path: PathBuf) -> DataFile {
    DataFile::new(path.clone(), move || map_regular_file(&path))
}

#[cfg(not(feature = "files"))]
fn map_regular_file(path: &Path) -> Result<bytes::Bytes> {
    Err(crate::Error::Io(format!("reading {} needs tilewright's `files` feature", path.display())))
}

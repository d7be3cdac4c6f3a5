//! Writing outputs, so that a failure leaves no half-written file and no input is lost.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::Path;

use tilewright::{Error, Result};

use crate::args::ModelArgs;

/// Refuses an output that would replace one of `inputs`, or the target file.
pub fn protect_inputs<'a>(
    output: Option<&Path>,
    args: &'a ModelArgs,
    inputs: impl Iterator<Item = &'a Path>,
) -> Result<()> {
    let Some(output) =
        output.and_then(|path| fs::canonicalize(path).ok()).filter(|path| path.is_file())
    else {
        return Ok(());
    };
    let mut inputs = inputs.chain(args.target.as_deref());
    match inputs.find(|input| fs::canonicalize(input).is_ok_and(|input| input == output)) {
        Some(input) => Err(Error::Io(format!(
            "the output would replace the input {}; name another file",
            input.display()
        ))),
        None => Ok(()),
    }
}

pub fn folder_of(file: Option<&Path>) -> &Path {
    file.and_then(Path::parent)
        .filter(|folder| !folder.as_os_str().is_empty())
        .unwrap_or(Path::new("."))
}

/// Writes to `path`, or to standard output. A reader that has gone away is no error.
pub fn write_output(
    path: Option<&Path>,
    write: impl FnOnce(&mut BufWriter<&mut dyn Write>) -> io::Result<()>,
) -> Result<()> {
    let fill = |sink: &mut dyn Write| {
        let mut buffered = BufWriter::with_capacity(1 << 16, sink);
        write(&mut buffered).and_then(|()| buffered.flush())
    };
    let outcome = match path {
        None => fill(&mut io::stdout().lock()),
        Some(path) => replace(path, fill),
    };
    match outcome {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(Error::Io(format!(
            "cannot write {}: {error}",
            path.unwrap_or(Path::new("standard output")).display()
        ))),
        _ => Ok(()),
    }
}

/// Writes beside the file, then renames. A link is followed, and a device or pipe is written to.
fn replace(path: &Path, fill: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
    let existing = fs::metadata(path).ok();
    if existing.as_ref().is_some_and(|existing| !existing.is_file()) {
        return fill(&mut File::create(path)?);
    }
    let path = fs::canonicalize(path).unwrap_or_else(|_| path.to_owned());
    let create = |name: &Path| File::create_new(name);
    let mut file = tempfile::Builder::new().make_in(folder_of(Some(&path)), create)?;
    if let Some(existing) = existing {
        file.as_file().set_permissions(existing.permissions())?;
    }
    fill(file.as_file_mut())?;
    file.persist(&path).map(drop).map_err(|error| error.error)
}

//! `--emit onnx`: the annotated model, its external data beside it, and PopART's verdict.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::{Path, PathBuf};

use tilewright::formats::onnx::Model;
use tilewright::{Error, Program, Result};

use crate::files::{folder_of, write_output};

/// Writes `model`, which was read from `source`, with the split of `program`.
pub fn write_onnx(
    model: &Model,
    source: &Path,
    program: &Program,
    output: Option<&Path>,
) -> Result<()> {
    let annotated = model.annotate(program)?;
    let (from, files) = (folder_of(Some(source)), model.external_files()?);
    match output.filter(|path| path.is_file() || !path.exists()) {
        Some(output) => bring_data(&files, from, output)?,
        None => files.iter().for_each(|file| {
            note(format_args!("the model needs {} beside it", file.display()));
        }),
    }
    write_output(output, |out| annotated.write(out))?;
    let mode = if program.stages().is_empty() { "without" } else { "with" };
    match annotated.popart_objections() {
        [] => note(format_args!(
            "PopART would accept this file {mode} pipelining, by its rules on opsets, stages and weights"
        )),
        objections => note(format_args!(
            "PopART would not accept this file:\n  - {}",
            objections.join("\n  - ")
        )),
    }
    Ok(())
}

fn note(message: std::fmt::Arguments<'_>) {
    // The file is what was asked for, so a closed standard error is no failure.
    let _ = writeln!(io::stderr(), "note: {message}");
}

/// A location may not leave the model's folder, so the data must come along. It is copied because
/// the onnx package refuses links, and a hard link would make it refuse the original too.
fn bring_data(files: &[PathBuf], from: &Path, output: &Path) -> Result<()> {
    let folder = folder_of(Some(output));
    if !folder.is_dir() {
        let (output, folder) = (output.display(), folder.display());
        return Err(Error::Io(format!("cannot write {output}: there is no folder {folder}")));
    }
    let failure = |source: &Path, copy: &Path, cause: &dyn std::fmt::Display| {
        Error::Io(format!("cannot copy {} to {}: {cause}", source.display(), copy.display()))
    };
    // Every refusal comes before the first copy.
    let mut needed = Vec::new();
    for file in files {
        let (source, copy) = (from.join(file), folder.join(file));
        if is_same_file(output, &source) || is_same_file(output, &copy) {
            return Err(Error::Io(format!(
                "{} is where the model's external data belongs; give the output another name",
                output.display()
            )));
        }
        if !source.is_file() || is_same_file(&source, &copy) {
            continue;
        }
        if copy.symlink_metadata().is_err() {
            needed.push((source, copy));
        } else if !has_same_bytes(&source, &copy)
            .map_err(|error| failure(&source, &copy, &error))?
        {
            let cause = "a different file is there; move it, or write to another folder";
            return Err(failure(&source, &copy, &cause));
        }
    }
    for (source, copy) in needed {
        copy_new(&source, &copy).map_err(|error| failure(&source, &copy, &error))?;
        note(format_args!("copied the external data {} to {}", source.display(), copy.display()));
    }
    Ok(())
}

/// Whether both paths lead to one place, which need not hold a file yet.
fn is_same_file(one: &Path, other: &Path) -> bool {
    let resolve = |path: &Path| {
        let in_folder = || Some(folder_of(Some(path)).canonicalize().ok()?.join(path.file_name()?));
        path.canonicalize().ok().or_else(in_folder)
    };
    resolve(one).is_some_and(|one| Some(one) == resolve(other))
}

fn has_same_bytes(one: &Path, other: &Path) -> io::Result<bool> {
    if !other.is_file() || one.metadata()?.len() != other.metadata()?.len() {
        return Ok(false);
    }
    let mut one = BufReader::with_capacity(1 << 20, File::open(one)?);
    let (mut other, mut buffer) = (File::open(other)?, vec![0; one.capacity()]);
    loop {
        let chunk = one.fill_buf()?;
        let length = chunk.len();
        other.read_exact(&mut buffer[..length])?;
        if length == 0 || *chunk != buffer[..length] {
            return Ok(length == 0);
        }
        one.consume(length);
    }
}

/// The copy appears whole or not at all, and replaces nothing.
fn copy_new(source: &Path, copy: &Path) -> io::Result<()> {
    let folder = folder_of(Some(copy));
    fs::create_dir_all(folder)?;
    let file = tempfile::NamedTempFile::new_in(folder)?;
    fs::copy(source, file.path())?;
    file.persist_noclobber(copy).map(drop).map_err(|error| error.error)
}

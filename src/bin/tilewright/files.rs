//! Reading the model, and writing outputs so that a failure leaves no half-written file.

use std::fs::{self, File};
use std::io::{self, BufWriter, Read, Write};
use std::path::Path;

use tilewright::formats::onnx::{Dims, Model};
use tilewright::formats::text;
use tilewright::tensor::Arrays;
use tilewright::{Error, Graph, Result};

use crate::args::ModelArgs;

/// The graph, and the ONNX model if it came from one.
pub fn read_model(args: &ModelArgs, inputs: Option<&Arrays>) -> Result<(Graph, Option<Model>)> {
    if fs::metadata(&args.model).is_ok_and(|file| file.is_file() && file.len() == 0) {
        return Err(Error::Model(format!("{}: the file is empty", args.model.display())));
    }
    if is_text(&args.model) {
        return match args.dims.first() {
            Some((name, _)) => Err(Error::Model(format!(
                "text IR has no symbolic dimensions, so --dim {name} binds nothing"
            ))),
            None => Ok((text::open(&args.model)?, None)),
        };
    }
    let model = Model::open(&args.model)?;
    let mut dims = Dims::new();
    for (name, size) in &args.dims {
        if let Some(other) = dims.insert(name.clone(), *size).filter(|other| other != size) {
            return Err(Error::Model(format!("--dim binds {name} to both {other} and {size}")));
        }
    }
    if let Some(inputs) = inputs {
        model.bind_dims(inputs, args.batching().leading_axes().count(), &mut dims)?;
    }
    Ok((model.import(&dims)?, Some(model)))
}

/// An ONNX file starts with a protobuf tag, which is a control character.
fn is_text(path: &Path) -> bool {
    let mut first = [0];
    let starts_as_text = || {
        File::open(path).and_then(|mut file| file.read_exact(&mut first)).is_ok()
            && first[0] != 0x08
    };
    !path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("onnx"))
        && path.is_file()
        && { starts_as_text }()
}

/// Refuses an output that would replace one of `inputs`, the target file, or a file of weights.
pub fn protect_inputs(
    output: Option<&Path>,
    args: &ModelArgs,
    graph: &Graph,
    inputs: &[&Path],
) -> Result<()> {
    let Some(output) =
        output.and_then(|path| fs::canonicalize(path).ok()).filter(|path| path.is_file())
    else {
        return Ok(());
    };
    let mut inputs = inputs.iter().copied().chain(args.target.as_deref()).chain(graph.data_files());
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

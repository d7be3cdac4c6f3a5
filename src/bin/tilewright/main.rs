//! The command line: arguments, files and exit codes. The library does the work.

mod args;
mod compare;
mod export;
mod files;
mod terminal;
mod times;
mod trace;

use std::io::Write;
use std::process::ExitCode;
use std::sync::Arc;

use clap::{CommandFactory, Parser};
use tilewright::formats::{ModelFile, read_npz, text, write_npz};
use tilewright::passes::{Lowering, Observer};
use tilewright::report::{Dot, Listing, Summary, require_fit, write_html, write_json};
use tilewright::runtime::{Executor, Simulator, convert_arrays};
use tilewright::tensor::Arrays;
use tilewright::{Error, Program, Result};

use self::args::{Cli, Command, Emit, LowerArgs, ModelArgs, OptArgs, RunArgs};
use self::files::{folder_of, write_output};
use self::trace::{PrintAfter, traced};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const FAILED: u8 = 1;
const DOES_NOT_FIT: u8 = 3;

fn main() -> ExitCode {
    let outcome = match Cli::parse().command {
        Command::Lower(args) => traced(&args.model, || lower(&args)),
        Command::Run(args) => traced(&args.model, || run(&args)),
        Command::Explain(args) => traced(&args.model, || explain(&args)),
        Command::Opt(args) => traced(&args.model, || opt(&args)),
        Command::Completions { shell } => completions(shell),
    };
    let Err(error) = outcome else { return ExitCode::SUCCESS };
    // With standard error closed, the exit code is all that is left to say.
    let _ = writeln!(std::io::stderr(), "{} {error}", terminal::error_label());
    ExitCode::from(if matches!(error, Error::DoesNotFit(_)) { DOES_NOT_FIT } else { FAILED })
}

fn lower_model(args: &ModelArgs, inputs: &Arrays) -> Result<(Program, ModelFile)> {
    let (options, file) = (args.options()?, ModelFile::open(&args.model)?);
    Ok((file.lower(&args.dims()?, inputs, &options, &mut PrintAfter(args))?, file))
}

fn lower(args: &LowerArgs) -> Result<()> {
    let (source, output) = (&args.model.model, args.output.as_deref());
    let (program, file) = lower_model(&args.model, &Arrays::new())?;
    let model = file.onnx().filter(|_| matches!(args.emit, Emit::Onnx));
    // A model may be replaced by its own format, which keeps all of it. ONNX guards its data itself.
    let data = program.graph().data_files().filter(|_| model.is_none());
    let replaces = model.is_some() || (matches!(args.emit, Emit::Ir) && file.onnx().is_none());
    files::protect_inputs(
        output,
        &args.model,
        data.chain((!replaces).then_some(source.as_path())),
    )?;
    let _span = tracing::info_span!("write").entered();
    match (args.emit, model) {
        (Emit::Summary, _) if output.is_none() => {
            write_output(None, |out| write!(out, "{}", terminal::summary(&program)))
        }
        (Emit::Summary, _) => write_output(output, |out| write!(out, "{}", Summary(&program))),
        (Emit::Ir, _) => write_output(output, |out| {
            out.write_all(text::print_for(program.graph(), folder_of(output)).as_bytes())
        }),
        (Emit::Debug, _) => {
            write_output(output, |out| tilewright::report::DebugInfo::new(&program).write_json(out))
        }
        (Emit::Program, _) => write_output(output, |out| write!(out, "{}", Listing(&program))),
        (Emit::Json, _) => write_output(output, |out| write_json(&program, out)),
        (Emit::Html, _) => write_output(output, |out| write_html(&program, out)),
        (Emit::Dot, _) => write_output(output, |out| write!(out, "{}", Dot(&program))),
        (Emit::Onnx, Some(model)) => export::write_onnx(model, source, &program, output),
        (Emit::Onnx, None) => Err(Error::Unsupported(format!(
            "--emit onnx annotates an ONNX model, but {} is text IR; use --emit ir",
            source.display()
        ))),
    }?;
    let outcome = require_fit(&program);
    // The process is about to end, and freeing a large program piece by piece takes time.
    std::mem::forget((program, file));
    outcome
}

fn explain(args: &args::ExplainArgs) -> Result<()> {
    let (program, _) = lower_model(&args.model, &Arrays::new())?;
    let text = tilewright::report::explain(&program, &args.name)?;
    write_output(None, |out| out.write_all(text.as_bytes()))?;
    require_fit(&program)
}

fn run(args: &RunArgs) -> Result<()> {
    let mut inputs = read_npz(&args.inputs)?;
    let mut expected = args.expect.as_ref().map(read_npz).transpose()?;
    let program = Arc::new(lower_model(&args.model, &inputs)?.0);
    let read = [&args.model.model, &args.inputs].into_iter().chain(&args.expect);
    let read = read.map(|path| path.as_path()).chain(program.graph().data_files());
    files::protect_inputs(args.outputs.as_deref(), &args.model, read)?;
    require_fit(&program)?;
    convert_arrays(&mut inputs, &program.input_types())?;
    if let Some(expected) = &mut expected {
        convert_arrays(expected, &program.output_types())?;
    }
    let outputs = tracing::info_span!("simulate").in_scope(|| {
        let mut simulator = Simulator::new();
        simulator.load(program.clone(), &Arrays::new())?;
        terminal::show_progress(&mut simulator);
        simulator.run_arrays(&inputs)
    })?;
    let lines = match &expected {
        Some(expected) => compare::compare(&outputs, expected, args.tolerance)?,
        None => outputs.iter().map(|(name, array)| format!("{name}: {}\n", array.ty())).collect(),
    };
    if let Some(path) = &args.outputs {
        write_output(Some(path), |out| write_npz(out, &outputs).map_err(std::io::Error::other))?;
    }
    write_output(None, |out| write!(out, "{}\n{lines}", terminal::summary(&program)))
}

fn opt(args: &OptArgs) -> Result<()> {
    let options = args.model.options()?;
    let file = ModelFile::open(&args.model.model)?;
    let graph = file.import(&args.model.dims()?, &Arrays::new(), options.batching)?;
    let source = file.onnx().map(|_| args.model.model.as_path());
    files::protect_inputs(args.output.as_deref(), &args.model, graph.data_files().chain(source))?;
    let mut lowering = Lowering::new(graph, &options);
    for &pass in &args.passes {
        let time = lowering.run(pass)?;
        PrintAfter(&args.model).after_pass(pass, lowering.graph(), time)?;
    }
    let (_span, output) = (tracing::info_span!("write").entered(), args.output.as_deref());
    write_output(output, |out| {
        out.write_all(text::print_for(lowering.graph(), folder_of(output)).as_bytes())
    })
}

fn completions(shell: clap_complete::Shell) -> Result<()> {
    // The generator panics when a write fails, so it writes to memory.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "tilewright", &mut script);
    write_output(None, |out| out.write_all(&script))
}

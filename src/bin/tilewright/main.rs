//! The command line: arguments, files and exit codes. The library does the work.

mod args;
mod compare;
mod export;
mod files;
mod trace;

use std::io::Write;
use std::process::ExitCode;
use std::sync::Arc;

use clap::Parser;
use tilewright::formats::onnx::Model;
use tilewright::formats::{read_npz, text, write_npz};
use tilewright::passes::lower_observed;
use tilewright::report::{Listing, Shortfall, Summary, write_json};
use tilewright::runtime::{Executor, Simulator, convert_arrays};
use tilewright::tensor::Arrays;
use tilewright::{Error, Program, Result};

use self::args::{Cli, Command, Emit, LowerArgs, ModelArgs, RunArgs};
use self::files::{folder_of, write_output};
use self::trace::Trace;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const FAILED: u8 = 1;
const DOES_NOT_FIT: u8 = 3;

fn main() -> ExitCode {
    let outcome = match Cli::parse().command {
        Command::Lower(args) => lower(&args),
        Command::Run(args) => run(&args),
    };
    let Err(error) = outcome else { return ExitCode::SUCCESS };
    // With standard error closed, the exit code is all that is left to say.
    let _ = writeln!(std::io::stderr(), "error: {error}");
    ExitCode::from(if matches!(error, Error::DoesNotFit(_)) { DOES_NOT_FIT } else { FAILED })
}

fn lower_model(args: &ModelArgs, inputs: Option<&Arrays>) -> Result<(Program, Option<Model>)> {
    let options = args.options()?;
    let mut trace = Trace::new(args);
    let (graph, model) = files::read_model(args, inputs)?;
    trace.after_import();
    let program = lower_observed(graph, &options, &mut trace)?;
    trace.report();
    Ok((program, model))
}

fn require_fit(program: &Program) -> Result<()> {
    match program.fits() {
        true => Ok(()),
        false => Err(Error::DoesNotFit(format!(
            "the model does not fit\n{}",
            Shortfall(program).to_string().trim_end()
        ))),
    }
}

fn lower(args: &LowerArgs) -> Result<()> {
    let (program, model) = lower_model(&args.model, None)?;
    let (source, output) = (&args.model.model, args.output.as_deref());
    match (args.emit, &model) {
        (Emit::Summary, _) => write_output(output, |out| write!(out, "{}", Summary(&program))),
        (Emit::Ir, _) => write_output(output, |out| {
            out.write_all(text::print_for(program.graph(), folder_of(output)).as_bytes())
        }),
        (Emit::Program, _) => write_output(output, |out| write!(out, "{}", Listing(&program))),
        (Emit::Json, _) => write_output(output, |out| write_json(&program, out)),
        (Emit::Onnx, Some(model)) => export::write_onnx(model, source, &program, output),
        (Emit::Onnx, None) => Err(Error::Unsupported(format!(
            "--emit onnx annotates an ONNX model, but {} is text IR; use --emit ir",
            source.display()
        ))),
    }?;
    let outcome = require_fit(&program);
    // The process is about to end, and freeing a large program piece by piece takes time.
    std::mem::forget((program, model));
    outcome
}

fn run(args: &RunArgs) -> Result<()> {
    let mut inputs = read_npz(&args.inputs)?;
    let mut expected = args.expect.as_ref().map(read_npz).transpose()?;
    let program = Arc::new(lower_model(&args.model, Some(&inputs))?.0);
    require_fit(&program)?;
    convert_arrays(&mut inputs, &program.input_types())?;
    if let Some(expected) = &mut expected {
        convert_arrays(expected, &program.output_types())?;
    }
    let mut simulator = Simulator::new();
    simulator.load(program.clone(), &Arrays::new())?;
    let outputs = simulator.run_arrays(&inputs)?;
    let lines = match &expected {
        Some(expected) => compare::compare(&outputs, expected, args.tolerance)?,
        None => outputs.iter().map(|(name, array)| format!("{name}: {}\n", array.ty())).collect(),
    };
    if let Some(path) = &args.outputs {
        write_output(Some(path), |out| write_npz(out, &outputs).map_err(std::io::Error::other))?;
    }
    write_output(None, |out| write!(out, "{}\n{lines}", Summary(&program)))
}

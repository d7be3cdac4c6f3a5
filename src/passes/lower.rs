//! The whole lowering.

use super::fit::{Attempt, fit};
use super::{Lowering, Observer, Options, remedy};
use crate::Result;
use crate::ir::Graph;
use crate::program::Program;

/// Lowers `graph` to a program. A program that does not fit is a result, not an error.
pub fn lower(graph: Graph, options: &Options) -> Result<Program> {
    lower_observed(graph, options, &mut ())
}

/// [`lower`], with an observer of each pass.
pub fn lower_observed(
    graph: Graph,
    options: &Options,
    observer: &mut dyn Observer,
) -> Result<Program> {
    let simplified = Lowering::simplified(graph, options, observer)?;
    let first = Attempt::new(simplified.restart(None), observer)?;
    settle(&simplified, first, options, observer)
}

/// [`lower_observed`], for a graph that `import` can make again. Most graphs fit at the first
/// attempt, so this keeps no copy to start again from, which saves a quarter of the memory.
#[cfg(feature = "onnx")]
pub(crate) fn lower_imported(
    import: impl Fn() -> Result<Graph>,
    options: &Options,
    observer: &mut dyn Observer,
) -> Result<Program> {
    // The checker needs the copy anyway, and a frontend's passes run only once.
    if options.check || !options.passes.is_empty() {
        return lower_observed(import()?, options, observer);
    }
    let first = Attempt::new(Lowering::simplified(import()?, options, observer)?, observer)?;
    if first.program.fits() {
        return options.cancel.check().map(|()| first.program);
    }
    settle(&Lowering::simplified(import()?, options, &mut ())?, first, options, observer)
}

/// Tries again until it fits, and checks the result or finds it a remedy.
fn settle(
    simplified: &Lowering<'_>,
    first: Attempt,
    options: &Options,
    observer: &mut dyn Observer,
) -> Result<Program> {
    let mut program = fit(simplified, first, observer)?;
    if options.check {
        program.check(simplified.graph())?;
    }
    if !program.fits() && program.advice.is_empty() {
        program.advice.push(remedy::advise(simplified.graph(), options));
    }
    options.cancel.check().map(|()| program)
}

//! The whole lowering.

use super::fit::fit;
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
    let mut lowering = Lowering::new(graph, options);
    lowering.prepare(observer)?;
    let mut program = fit(&lowering, observer)?;
    if options.check {
        program.check(lowering.graph())?;
    }
    if !program.fits() && program.advice.is_empty() {
        program.advice.push(remedy::advise(lowering.graph(), options));
    }
    options.cancel.check().map(|()| program)
}

//! When a model does not fit, tries the changes that a user could make.

use super::fit::{Attempt, fit};
use super::{LayoutMode, Lowering, Options, Residence};
use crate::ir::{Graph, Placement, TensorStorage};
use crate::target::Device;

/// A sentence that gives the first change that was tried and fits, or says that none does.
pub(super) fn advise(graph: &Graph, options: &Options) -> String {
    let _span = tracing::info_span!("find-remedy").entered();
    let is_pinned = graph.order().iter().any(|&op| {
        graph[op].placed.or(graph[op].pinned).ipu.is_some() || graph[op].pinned.stage.is_some()
    });
    let with = |change: &dyn Fn(&mut Options)| {
        let mut options = Options { check: false, ..options.clone() };
        change(&mut options);
        options
    };
    let any_ipus =
        |options: &mut Options| options.device = Device::with_any_ipus(options.device.clone());
    // Each is what to change, whether it applies, its options, and whether it drops the pins.
    let changes = [
        (
            "--layout unwind",
            options.layout == LayoutMode::Linear,
            with(&|options| options.layout = LayoutMode::Unwind),
            false,
        ),
        ("more IPUs", options.device.ipus().is_some(), with(&any_ipus), false),
        (
            "no --keep-together",
            !options.keep_together.is_empty(),
            with(&|options| options.keep_together.clear()),
            false,
        ),
        (
            "no pins or earlier placement",
            is_pinned || !options.pins.is_empty(),
            with(&|options| {
                any_ipus(options);
                options.pins.clear();
            }),
            true,
        ),
        (
            "--weights off-chip",
            options.weights.location.storage == TensorStorage::OnChip,
            with(&|options| options.keep_weights(Residence::OffChip)),
            false,
        ),
        (
            "--weights on-chip",
            options.weights.location.is_remote(),
            with(&|options| options.keep_weights(Residence::OnChip)),
            false,
        ),
        (
            "no --micro-batches",
            options.batching.micro_batches.is_some(),
            with(&|options| options.batching.micro_batches = None),
            false,
        ),
    ];
    let mut tried = Vec::new();
    for (change, _, options, drops_pins) in changes.into_iter().filter(|change| change.1) {
        let mut graph = graph.clone();
        if drops_pins {
            graph.ops.values_mut().for_each(|op| {
                (op.pinned, op.placed) = (Placement::default(), Placement::default())
            });
        }
        let start = Lowering::new(graph, &options);
        if let Ok(first) = Attempt::new(start.restart(None), &mut ())
            && let Ok(program) = fit(&start, first, &mut ())
            && program.fits()
        {
            return format!("Remedy: with {change} it fits, on --ipus {}.", program.ipus());
        }
        tried.push(change);
    }
    let tried =
        if tried.is_empty() { String::new() } else { format!(" (tried: {})", tried.join("; ")) };
    format!(
        "No remedy fits{tried}. Make those tensors smaller: a smaller batch, or a narrower type."
    )
}

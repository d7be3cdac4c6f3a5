//! One self-contained page. Rust gathers the figures as JSON, and `page.js` draws them.

mod memory;

use std::io;

use serde::Serialize;
use serde_json::json;

use super::units::visible;
use super::{Shortfall, Summary, Totals};
use crate::ir::{Names, OpId, TensorId};
use crate::program::{Action, Category, Program};
use crate::target::DeviceType;

/// Writes a page that works offline: whether the program fits, what fills each IPU's tiles and
/// when, the pipeline's timeline, and every copy.
pub fn write_html(program: &Program, mut writer: impl io::Write) -> io::Result<()> {
    let (target, totals) = (program.device.target(), Totals::new(program));
    let names = Names::new(&program.graph);
    let stages = program.stages().iter().zip(&totals.stage_cycles).map(|(stage, cycles)| {
        json!({ "number": stage.number, "ipu": stage.ipu, "delay": stage.delay, "cycles": cycles })
    });
    let data = json!({
        "fits": program.fits(),
        "summary": Summary(program).to_string(),
        "shortfall": Shortfall(program).to_string(),
        "room": (program.device.kind() != DeviceType::Cpu).then_some(target.bytes_per_tile),
        "reserve": target.reserved_bytes_per_tile,
        "tiles": target.tiles_per_ipu,
        "categories": Category::ALL,
        "ipus": memory::of_ipus(program, &names),
        "cycles": totals.ipus.iter().map(|ipu| ipu.cycles).collect::<Vec<_>>(),
        "microBatches": program.batching.micro_batches,
        "stages": stages.collect::<Vec<_>>(),
        "copies": copies(program, &names),
    });
    write!(
        writer,
        include_str!("page.html"),
        style = include_str!("page.css"),
        // With no `<`, no name can end the script element or open a comment in it.
        data = data.to_string().replace('<', "\\u003c"),
        script = include_str!("page.js"),
    )
}

/// One tensor that crosses a link.
#[derive(Serialize)]
struct CopyRow {
    step: usize,
    tensor: String,
    from: u32,
    to: u32,
    bytes: u64,
    reader: String,
}

fn copies(program: &Program, names: &Names) -> Vec<CopyRow> {
    let graph = &program.graph;
    let mut readers = cranelift_entity::SecondaryMap::<TensorId, Option<OpId>>::new();
    for step in program.steps.iter().rev() {
        let op = &graph[step.op];
        for (at, &input) in op.inputs.iter().enumerate() {
            // A copy that passes a tensor on does so for a later reader.
            let onward = matches!(step.action, Action::Copy(_)).then(|| readers[op.outputs[at]]);
            readers[input] = onward.flatten().or(Some(step.op));
        }
    }
    let mut rows = Vec::new();
    for (position, step) in program.steps.iter().enumerate() {
        let (op, Action::Copy(pairs)) = (&graph[step.op], &step.action) else { continue };
        for ((pair, &source), &destination) in pairs.iter().zip(&op.inputs).zip(&op.outputs) {
            rows.push(CopyRow {
                step: position,
                tensor: visible(&names.tensors[source]),
                from: graph.placement_of(source).ipu.unwrap_or(0),
                to: op.placed.ipu.unwrap_or(0),
                bytes: pair.bytes(),
                reader: readers[destination].map_or_else(String::new, |op| visible(&names.ops[op])),
            });
        }
    }
    rows
}

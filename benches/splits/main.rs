//! Sets the slowest IPU's cycles under tilewright's split beside those under two baselines, as a
//! Markdown table. Name the models with `cargo bench --bench splits -- MODEL:IPUS...`.

mod auto_virtual_graph;
mod equal_layers;
mod nodes;

use std::error::Error;
use std::num::NonZeroU32;
use std::path::Path;

use tilewright::formats::onnx::{Dims, Model};
use tilewright::ir::Placement;
use tilewright::passes::{Lowering, Pass};
use tilewright::report::Totals;
use tilewright::target::{Device, DeviceType};
use tilewright::{Graph, Options, lower};

const MICRO_BATCHES: u32 = 1024;
const DEFAULT_CASES: [&str; 4] = [
    "benches/models/resnet50.onnx:4",
    "benches/models/bert-large.onnx:4",
    "benches/models/gpt2-xl.onnx:8",
    "benches/models/llama-70b.onnx:256",
];

fn main() -> Result<(), Box<dyn Error>> {
    let mut cases: Vec<_> =
        std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    if cases.is_empty() {
        cases = DEFAULT_CASES.map(String::from).into();
    }
    println!("| Model | IPUs | tilewright | Equal layers | AutoVirtualGraph |");
    println!("|---|--:|--:|--:|--:|");
    for case in &cases {
        let parsed =
            case.rsplit_once(':').and_then(|(path, ipus)| Some((path, ipus.parse().ok()?)));
        let (path, ipus) = parsed.ok_or_else(|| format!("{case} is not MODEL:IPUS"))?;
        println!("{}", row(Path::new(path), ipus)?);
    }
    Ok(())
}

fn row(path: &Path, ipus: u32) -> tilewright::Result<String> {
    let mut options = Options::new(Device::new(DeviceType::IpuModel2, Some(ipus), None)?);
    options.batching.micro_batches = NonZeroU32::new(MICRO_BATCHES);
    let imported = Model::open(path)?.import(&Dims::new())?;
    let ours = Outcome::of(imported.clone(), &options)?;

    // PopART, too, folds constants before it splits.
    let mut lowering = Lowering::new(imported, &options);
    lowering.run(Pass::Simplify)?;
    let nodes = nodes::nodes(lowering.graph());
    let name = path.file_stem().unwrap_or_default().display();
    let mut row = format!("| {name} | {ipus} | {} |", ours.cell(None));
    for split in [equal_layers::split, auto_virtual_graph::split] {
        let Some(placed) = split(&nodes, ipus) else {
            row += " finds no split |";
            continue;
        };
        let mut graph = lowering.graph().clone();
        for (node, ipu) in nodes.iter().zip(placed) {
            node.ops.iter().for_each(|&op| graph.pin(op, Placement::ipu(ipu)));
        }
        row += &format!(" {} |", Outcome::of(graph, &options)?.cell(Some(&ours)));
    }
    Ok(row)
}

struct Outcome {
    slowest_cycles: u64,
    fits: bool,
}

impl Outcome {
    fn of(graph: Graph, options: &Options) -> tilewright::Result<Self> {
        let program = lower(graph, options)?;
        let slowest = Totals::new(&program).ipus.iter().map(|ipu| ipu.cycles).max();
        Ok(Self { slowest_cycles: slowest.unwrap_or(0), fits: program.fits() })
    }

    fn cell(&self, ours: Option<&Self>) -> String {
        let ratio = ours.map_or(String::new(), |ours| {
            format!(" ({:.2}×)", self.slowest_cycles as f64 / ours.slowest_cycles as f64)
        });
        let fit = if self.fits { "" } else { ", does not fit" };
        format!("{}{ratio}{fit}", with_commas(self.slowest_cycles))
    }
}

fn with_commas(number: u64) -> String {
    match number / 1000 {
        0 => number.to_string(),
        thousands => format!("{},{:03}", with_commas(thousands), number % 1000),
    }
}

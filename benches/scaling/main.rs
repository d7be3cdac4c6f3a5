//! Times every feature of the library on generated graphs, at one size and at a tenth of it.
//!
//! Each cell is the milliseconds at the full size, and how many times longer that is than at a
//! tenth: 10 is linear. Words after `cargo bench --bench scaling --` pick the families, setups and
//! features that they name.

mod graphs;

use std::io::{Write, sink};
use std::time::{Duration, Instant};

use tilewright::formats::text;
use tilewright::passes::{LocationSettings, Residence};
use tilewright::report::{DebugInfo, Dot, Listing, Summary, explain, write_html, write_json};
use tilewright::target::{Device, DeviceType};
use tilewright::{Graph, Options, Program, lower};

use self::graphs::FAMILIES;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const RUNS: usize = 3;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// A graph, and what the features that come after lowering start from.
struct Case {
    graph: Graph,
    options: Options,
    program: Program,
    text: String,
}

type Setup = fn() -> Result<Options>;
type Feature = fn(&Case) -> Result<()>;

const SETUPS: [(&str, Setup); 5] = [
    ("plain", || Ok(Options::default())),
    ("8-ipus", || pipelined(8)),
    ("1024-ipus", || pipelined(1024)),
    ("off-chip", || {
        let mut options = pipelined(8)?;
        options.device = options.device.with_io_tiles(32)?;
        (options.weights, options.activations) =
            (Residence::OffChip.into(), Residence::OffChip.into());
        Ok(options)
    }),
    ("sharded", || {
        let mut options = pipelined(8)?;
        options.batching.replicas = 4.try_into().ok();
        options.weights =
            LocationSettings { min_elements_for_sharding: 2, ..Residence::Sharded.into() };
        Ok(options)
    }),
];

const FEATURES: [(&str, Feature); 11] = [
    ("lower", |case| Ok(lower(case.graph.clone(), &case.options).map(drop)?)),
    ("check", |case| Ok(case.program.check(&case.graph)?)),
    ("print", |case| Ok(write!(Discard, "{}", case.program.graph())?)),
    ("parse", |case| Ok(text::parse(&case.text).map(drop)?)),
    ("summary", |case| Ok(write!(Discard, "{}", Summary(&case.program))?)),
    ("json", |case| Ok(write_json(&case.program, Discard)?)),
    ("html", |case| Ok(write_html(&case.program, Discard)?)),
    ("dot", |case| Ok(write!(Discard, "{}", Dot(&case.program))?)),
    ("listing", |case| Ok(write!(Discard, "{}", Listing(&case.program))?)),
    ("debug", |case| Ok(DebugInfo::new(&case.program).write_json(Discard)?)),
    ("explain", |case| Ok(explain(&case.program, "y").map(drop)?)),
];

/// Unlike with `io::Sink`, what is written to it is really formatted.
struct Discard;

impl Write for Discard {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        sink().write(std::hint::black_box(bytes))
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

fn main() -> Result<()> {
    let features = picked(&FEATURES, |feature| feature.0);
    let names: Vec<_> = features.iter().map(|feature| feature.0).collect();
    println!("| Graph | Setup | Lowered ops | {} |", names.join(" | "));
    println!("|---|---|--:|{}", "--:|".repeat(names.len()));
    for family in picked(&FAMILIES, |family| family.name) {
        for (setup, options) in picked(&SETUPS, |setup| setup.0) {
            let small = Case::new(family.graph(family.size / 10)?, options()?)?;
            let large = Case::new(family.graph(family.size)?, options()?)?;
            let miss = if large.program.fits() { "" } else { ", does not fit" };
            print!("| {} | {setup}{miss} | {} |", family.name, large.program.steps().len());
            for (_, feature) in &features {
                let (small, large) = (small.time(*feature)?, large.time(*feature)?);
                let growth = large.div_duration_f64(small);
                print!(" {:.0} ({growth:.0}×) |", large.as_secs_f64() * 1e3);
            }
            println!();
        }
    }
    Ok(())
}

/// The items that the arguments name, or all if they name none.
fn picked<T>(items: &[T], name: fn(&T) -> &str) -> Vec<&T> {
    let is_named = |item: &T| std::env::args().any(|word| word == name(item));
    let takes_all = !items.iter().any(is_named);
    items.iter().filter(|item| takes_all || is_named(item)).collect()
}

fn pipelined(ipus: u32) -> Result<Options> {
    let mut options = Options::new(Device::new(DeviceType::IpuModel2, Some(ipus), None)?);
    options.batching.micro_batches = 16.try_into().ok();
    Ok(options)
}

impl Case {
    fn new(graph: Graph, options: Options) -> Result<Self> {
        let program = lower(graph.clone(), &options)?;
        Ok(Self { text: program.graph().to_string(), graph, options, program })
    }

    /// The least of a few runs, or of fewer if they are slow.
    fn time(&self, feature: Feature) -> Result<Duration> {
        let mut least = Duration::MAX;
        for _ in 0..RUNS {
            let start = Instant::now();
            feature(self)?;
            least = least.min(start.elapsed());
            if least > Duration::from_secs(1) {
                break;
            }
        }
        Ok(least)
    }
}

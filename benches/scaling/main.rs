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
use tilewright::report::{
    DebugInfo, Dot, Listing, Summary, explain, require_fit, write_html, write_json,
};
use tilewright::target::{Device, DeviceType};
use tilewright::{Graph, Options, Program, lower};

use self::graphs::FAMILIES;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const RUNS: usize = 3;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// What the features that come after lowering start from.
struct Case {
    graph: Graph,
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

const FEATURES: [(&str, Feature); 10] = [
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
    let (setups, features) = (picked(&SETUPS, |it| it.0), picked(&FEATURES, |it| it.0));
    let mut lowering = header("lower", setups.iter().map(|setup| setup.0));
    let mut others = header("1024-ipus", features.iter().map(|feature| feature.0));
    for family in picked(&FAMILIES, |family| family.name) {
        let graphs = [family.graph(family.size / 10)?, family.graph(family.size)?];
        let row = format!("\n| {} {} |", family.size, family.name);
        lowering += &row;
        for (_, setup) in &setups {
            let options = setup()?;
            lowering += &cell(&graphs, |graph| Ok(require_fit(&lower(graph.clone(), &options)?)?))?;
        }
        others += &row;
        let [small, large] = graphs.map(Case::new);
        let cases = [small?, large?];
        for (_, feature) in &features {
            others += &cell(&cases, feature)?;
        }
    }
    println!("\n{lowering}\n\n{others}\n");
    Ok(())
}

fn header<'a>(corner: &str, columns: impl Iterator<Item = &'a str>) -> String {
    let columns: Vec<_> = columns.collect();
    format!("| {corner} | {} |\n|---|{}", columns.join(" | "), "--:|".repeat(columns.len()))
}

/// Times `work` on the small and the large input in turn, and keeps the least of each.
fn cell<T>(inputs: &[T; 2], work: impl Fn(&T) -> Result<()>) -> Result<String> {
    let mut least = [Duration::MAX; 2];
    for _ in 0..RUNS {
        for (input, least) in inputs.iter().zip(&mut least) {
            let start = Instant::now();
            work(input)?;
            *least = start.elapsed().min(*least);
        }
    }
    let [small, large] = least;
    Ok(format!(" {:.0} ({:.0}×) |", large.as_secs_f64() * 1e3, large.div_duration_f64(small)))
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
    fn new(graph: Graph) -> Result<Self> {
        let program = lower(graph.clone(), &pipelined(1024)?)?;
        Ok(Self { text: program.graph().to_string(), graph, program })
    }
}

//! The commands and their options.

use std::num::NonZeroU32;
use std::path::PathBuf;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, Parser, Subcommand, ValueEnum};
use tilewright::formats::onnx::Dims;
use tilewright::formats::read_device;
use tilewright::ir::Batching;
use tilewright::passes::{LayoutMode, NamePattern, Pass, Residence};
use tilewright::target::{Device, DeviceType};
use tilewright::{Error, Options, Result};

const LOWER_EXAMPLES: &str = "Examples:
  tilewright lower model.onnx --dim batch=1 --ipus 4 --micro-batches 8
  tilewright lower model.onnx --emit json -o plan.json";
const RUN_EXAMPLES: &str = "Examples:
  tilewright run model.onnx --inputs in.npz --outputs out.npz
  tilewright run model.onnx --device Sim2 --inputs in.npz --expect expected.npz";
const EXPLAIN_EXAMPLES: &str = "Examples:
  tilewright explain model.onnx lm_head.weight --micro-batches 8";
const OPT_EXAMPLES: &str = "Examples:
  tilewright opt graph.tw --passes place,insert-ipu-copies --ipus 2
  tilewright opt graph.tw --passes simplify,place --print-after all --time";
const COMPLETIONS_EXAMPLES: &str = "Examples:
  source <(tilewright completions bash)
  tilewright completions fish > ~/.config/fish/completions/tilewright.fish";
const EXAMPLES: &str = "Examples:
  tilewright lower model.onnx --dim batch=1 --ipus 4
  tilewright run model.onnx --inputs in.npz --expect expected.npz
  tilewright opt graph.tw --passes simplify,place";

/// Lowers a model onto several IPUs, says whether it fits and why, and simulates it.
#[derive(Parser)]
#[command(version, after_help = EXAMPLES)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Lower a model, and print a summary or the plan
    #[command(after_help = LOWER_EXAMPLES)]
    Lower(LowerArgs),
    /// Lower a model, and run it on the simulator
    #[command(after_help = RUN_EXAMPLES)]
    Run(RunArgs),
    /// Say where a tensor or op was placed and laid out, and why
    #[command(after_help = EXPLAIN_EXAMPLES)]
    Explain(ExplainArgs),
    /// Run only the named passes, and print the IR
    #[command(after_help = OPT_EXAMPLES)]
    Opt(OptArgs),
    /// Print a completion script for a shell
    #[command(after_help = COMPLETIONS_EXAMPLES)]
    Completions {
        /// The shell that will read the script
        shell: clap_complete::Shell,
    },
}

#[derive(Args)]
pub struct ExplainArgs {
    #[command(flatten)]
    pub model: ModelArgs,
    /// The name of a tensor, an op or an ONNX node
    pub name: String,
}

#[derive(Args)]
pub struct OptArgs {
    #[command(flatten)]
    pub model: ModelArgs,
    /// The passes to run, in this order
    #[arg(long, value_name = "PASS", value_delimiter = ',', required = true, ignore_case = true)]
    #[arg(value_parser = PossibleValuesParser::new(pass_names()).try_map(|name| name.parse::<Pass>()))]
    pub passes: Vec<Pass>,
    /// Write to FILE instead of standard output
    #[arg(short, long, value_name = "FILE")]
    pub output: Option<PathBuf>,
}

#[derive(Args)]
pub struct LowerArgs {
    #[command(flatten)]
    pub model: ModelArgs,
    /// What to write
    #[arg(long, value_name = "FORM", default_value = "summary")]
    pub emit: Emit,
    /// Write to FILE instead of standard output
    #[arg(short, long, value_name = "FILE")]
    pub output: Option<PathBuf>,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Emit {
    /// Each IPU's load, the copies, and whether it fits
    Summary,
    /// The lowered graph, as text that parses back
    Ir,
    /// The cause of every op, variable and step, as JSON
    Debug,
    /// Every variable and step, with addresses
    Program,
    /// The plan, for scripts
    Json,
    /// One offline page, with pictures of the memory and the pipeline
    Html,
    /// The lowered graph for Graphviz, clustered by IPU and stage
    Dot,
    /// The ONNX model itself, with an IPU and a stage on every node
    Onnx,
}

#[derive(Args)]
pub struct RunArgs {
    #[command(flatten)]
    pub model: ModelArgs,
    /// The input arrays, keyed by the model's input names
    #[arg(long, value_name = "IN.npz")]
    pub inputs: PathBuf,
    /// Where to write the output arrays
    #[arg(long, value_name = "OUT.npz")]
    pub outputs: Option<PathBuf>,
    /// Fail unless the outputs match these arrays
    #[arg(long, value_name = "EXPECTED.npz")]
    pub expect: Option<PathBuf>,
    /// The largest difference that --expect accepts: absolute up to 1, relative above
    #[arg(long, value_name = "X", default_value_t = 1e-3, requires = "expect")]
    pub tolerance: f64,
}

#[derive(Args)]
pub struct ModelArgs {
    /// An ONNX file or a text IR file
    pub model: PathBuf,
    /// Cpu, IpuModel2, IpuModel21, Sim2, Sim21 or Hw
    #[arg(long, value_name = "NAME", default_value = "IpuModel2")]
    device: DeviceType,
    /// At most N IPUs [default: what the pins use, or else the fewest that fit]
    #[arg(long, value_name = "N")]
    ipus: Option<u32>,
    /// Use a smaller virtual device
    #[arg(long, value_name = "N")]
    tiles_per_ipu: Option<u32>,
    /// Overrides for the device's figures
    #[arg(long, value_name = "FILE.toml")]
    pub target: Option<PathBuf>,
    /// Bind a symbolic input dimension; repeatable
    #[arg(long = "dim", value_name = "NAME=N", value_parser = binding::<usize>)]
    dims: Vec<(String, usize)>,
    /// Pipeline M micro-batches; every array of `run` gains a leading axis of M
    #[arg(long, value_name = "M")]
    micro_batches: Option<NonZeroU32>,
    /// Run R data-parallel replicas; every array gains an axis of R, after M's
    #[arg(long, value_name = "R")]
    replicas: Option<NonZeroU32>,
    /// Set N tiles of each IPU aside for host and remote traffic
    #[arg(long, value_name = "N", default_value_t = 0)]
    io_tiles: u32,
    /// Where weights are kept: on-chip, off-chip, or sharded over the replicas
    #[arg(long, value_name = "WHERE", default_value = "on-chip")]
    weights: Residence,
    /// Where activations wait for a later reader: on-chip or off-chip
    #[arg(long, value_name = "WHERE", default_value = "on-chip")]
    activations: Residence,
    /// Pin the ops whose names match a regular expression to an IPU; repeatable
    #[arg(long = "pin", value_name = "PATTERN=IPU", value_parser = binding::<u32>)]
    pins: Vec<(String, u32)>,
    /// Keep each match of a regular expression, such as 'layer\.\d+', on one IPU; repeatable
    #[arg(long, value_name = "PATTERN")]
    keep_together: Vec<NamePattern>,
    /// Multiply the steps that the searches for a split and an order may take
    #[arg(long, value_name = "N", default_value_t = 1)]
    effort: u32,
    /// unwind, or linear: the baseline that maps every weight and input linearly
    #[arg(long, value_name = "HOW", default_value = "unwind")]
    layout: LayoutMode,
    /// Verify the graph after every pass, and check the program
    #[arg(long)]
    check: bool,
    /// Print the IR to standard error after these passes
    #[arg(long, value_name = "PASS", value_delimiter = ',', ignore_case = true)]
    #[arg(value_parser = PossibleValuesParser::new(pass_names().chain(["all"])))]
    print_after: Vec<String>,
    /// Report where the time went, on standard error
    #[arg(long)]
    pub time: bool,
    /// Trace the passes and each copy, on standard error
    #[arg(short, long)]
    pub verbose: bool,
}

fn pass_names() -> impl Iterator<Item = &'static str> {
    Pass::ALL.iter().map(|pass| pass.name())
}

fn binding<T: std::str::FromStr>(text: &str) -> Result<(String, T), String> {
    let parsed = text
        .rsplit_once('=')
        .and_then(|(name, value)| Some((name.to_owned(), value.trim().parse().ok()?)));
    parsed.ok_or_else(|| "it must be a name, `=` and a whole number".to_owned())
}

impl ModelArgs {
    pub fn prints_after(&self, pass: Pass) -> bool {
        let names = |word| self.print_after.iter().any(|name| name.eq_ignore_ascii_case(word));
        names("all") || names(pass.name())
    }

    fn batching(&self) -> Batching {
        Batching { micro_batches: self.micro_batches, replicas: self.replicas }
    }

    pub fn dims(&self) -> Result<Dims> {
        let mut dims = Dims::new();
        for (name, size) in &self.dims {
            if let Some(other) = dims.insert(name.clone(), *size).filter(|other| other != size) {
                return Err(Error::Model(format!("--dim binds {name} to both {other} and {size}")));
            }
        }
        Ok(dims)
    }

    pub fn options(&self) -> Result<Options> {
        let device = match &self.target {
            Some(path) => read_device(path, self.device, self.ipus, self.tiles_per_ipu),
            None => Device::new(self.device, self.ipus, self.tiles_per_ipu),
        }?;
        let mut options = Options::new(device.with_io_tiles(self.io_tiles)?);
        options.keep_weights(self.weights);
        options.activations = self.activations.into();
        options.batching = self.batching();
        options.pins = self
            .pins
            .iter()
            .map(|(pattern, ipu)| Ok((pattern.parse()?, *ipu)))
            .collect::<Result<_>>()?;
        (options.keep_together, options.effort) = (self.keep_together.clone(), self.effort);
        options.layout = self.layout;
        options.check |= self.check;
        Ok(options)
    }
}

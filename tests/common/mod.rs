//! One way to lower a few lines of IR, check the result against the reference, and snapshot it.
#![allow(dead_code, reason = "each test file uses a part")]

pub mod generate;

use std::sync::Arc;

use tilewright::formats::text;
use tilewright::ops::{Cast, Operator};
use tilewright::passes::{Lowering, Pass};
use tilewright::report::Listing;
use tilewright::runtime::{Executor, Interpreter, Simulator};
use tilewright::target::{Device, DeviceType, Target};
use tilewright::tensor::{Arrays, HostTensor, TensorType};
use tilewright::{Graph, Options, Program, lower};

/// Snapshots `$text` under the calling test's name, in the top-level `snapshots` folder.
#[macro_export]
macro_rules! snapshot {
    ($text:expr) => {
        insta::with_settings!({snapshot_path => "../snapshots", omit_expression => true}, {
            insta::assert_snapshot!($text)
        })
    };
}

pub fn graph(source: &str) -> Graph {
    text::parse(&format!("tilewright 1\n{source}")).unwrap()
}

/// Options for a device that checks reads.
pub fn sim2(ipus: Option<u32>, tiles: u32) -> Options {
    let mut options = Options::new(Device::new(DeviceType::Sim2, ipus, Some(tiles)).unwrap());
    options.check = true;
    options
}

/// Options for IPUs of 8 tiles that have `bytes` each, and no reserve.
pub fn small_tiles(ipus: Option<u32>, bytes: u64) -> Options {
    let mut target = Target::IPU2;
    (target.tiles_per_ipu, target.bytes_per_tile, target.reserved_bytes_per_tile) = (8, bytes, 0);
    Options::new(Device::new(DeviceType::Sim2, ipus, None).unwrap().with_target(target).unwrap())
}

pub fn pipelined(mut options: Options, micro_batches: u32) -> Options {
    options.batching.micro_batches = micro_batches.try_into().ok();
    options
}

/// Seeded values: floats in (-1, 1), and integers from 0 to 3.
pub fn random(ty: &TensorType, seed: u64) -> HostTensor {
    let mut state = seed.wrapping_mul(0x9E37_79B9_7F4A_7C15) | 1;
    let mut next = || {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        let unit = (state >> 40) as f32 / (1 << 24) as f32;
        if ty.dtype.is_float() { 2.0 * unit - 1.0 } else { (4.0 * unit).floor() }
    };
    let values: Vec<f32> = (0..ty.elements()).map(|_| next()).collect();
    let floats = HostTensor::new(&ty.shape, &values).unwrap();
    Cast { to: ty.dtype }.run(&[floats], &[ty]).unwrap().remove(0)
}

pub fn random_inputs(program: &Program, seed: u64) -> Arrays {
    let types = program.input_types().into_iter().zip(seed * 1000..);
    types.map(|((name, ty), seed)| (name.to_owned(), random(&ty, seed))).collect()
}

/// Gives each weight that `source` only declares a seeded value.
pub fn with_weights(source: &str) -> Graph {
    let bind = |(seed, line): (usize, &str)| {
        if !line.trim_start().starts_with("weight") || line.contains('=') {
            return format!("{line}\n");
        }
        let alone = graph(&line.replacen("weight", "input", 1));
        let value = random(alone.type_of(alone.inputs()[0].tensor), seed as u64 + 77);
        let hex: String = value.bytes().iter().map(|byte| format!("{byte:02x}")).collect();
        format!("{line} = hex(\"{hex}\")\n")
    };
    graph(&source.lines().enumerate().map(bind).collect::<String>())
}

/// Lowers `graph`, and shows that the simulator gives the reference's bits, that the lowered text
/// parses back, and that no pass that rewrites the graph changes it a second time.
pub fn checked(graph: &Graph, options: &Options) -> Arc<Program> {
    let program = Arc::new(lower(graph.clone(), options).unwrap());
    if program.fits() {
        assert_simulates(graph, &program, options);
    }
    let mut lowering = Lowering::new(graph.clone(), options);
    for &pass in Pass::ALL {
        lowering.run(pass).unwrap();
        let printed = lowering.graph().to_string();
        assert_eq!(text::parse(&printed).unwrap().to_string(), printed, "after {pass}");
        lowering.run(pass).unwrap();
        let again = lowering.graph().to_string();
        let change = printed.lines().zip(again.lines()).find(|(first, second)| first != second);
        assert!(again == printed, "{pass} is not idempotent: {change:#?}");
    }
    program
}

fn assert_simulates(graph: &Graph, program: &Arc<Program>, options: &Options) {
    let mut simulator = Simulator::new();
    simulator.load(program.clone(), &Arrays::new()).unwrap();
    let mut reference = Interpreter::new(graph, options.batching).unwrap();
    // The second step sees the first one's updates, and whatever else it left in memory.
    for seed in 1..=2 {
        let inputs = random_inputs(program, seed);
        assert_eq!(simulator.run_arrays(&inputs).unwrap(), reference.step(&inputs).unwrap());
    }
}

/// A few lines of IR in, the lowered IR out.
pub fn lowered(source: &str, options: &Options) -> String {
    assert!(checked(&with_weights(source), options).fits());
    lower(graph(source), options).unwrap().graph().to_string()
}

/// A few lines of IR in, the program with its layouts and addresses out.
pub fn listed(source: &str, options: &Options) -> String {
    let program = checked(&with_weights(source), options);
    assert!(program.fits());
    Listing(&program).to_string()
}

pub fn refusal(source: &str, options: &Options) -> String {
    lower(graph(source), options).unwrap_err().to_string()
}

//! Times import, each pass and the whole, on every model in `benches/models` or on those named
//! after `cargo bench --bench lowering --`. Each figure is the least of several runs.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use indexmap::IndexMap;
use tilewright::formats::onnx::{Dims, Model};
use tilewright::passes::{Pass, lower_observed};
use tilewright::{Graph, Options, Result};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const RUNS: usize = 15;

type Times = IndexMap<&'static str, Duration>;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut paths: Vec<PathBuf> =
        std::env::args().skip(1).filter(|word| !word.starts_with('-')).map(PathBuf::from).collect();
    if paths.is_empty() {
        paths = std::fs::read_dir("benches/models")?
            .map(|entry| Ok(entry?.path()))
            .collect::<std::io::Result<_>>()?;
        paths.sort();
    }
    for path in paths {
        let mut best = time_once(&path)?;
        for _ in 1..RUNS {
            best.values_mut()
                .zip(time_once(&path)?.values())
                .for_each(|(best, time)| *best = *time.min(best));
        }
        println!("{}", path.display());
        best.iter()
            .for_each(|(name, time)| println!("  {name:<18} {:>9.3} ms", time.as_secs_f64() * 1e3));
    }
    Ok(())
}

fn time_once(path: &std::path::Path) -> Result<Times> {
    let start = Instant::now();
    let graph = Model::open(path)?.import(&Dims::new())?;
    let mut times = Times::from([("import", start.elapsed())]);
    let mut record = |pass: Pass, _: &Graph, time: Duration| {
        *times.entry(pass.name()).or_default() += time;
        Ok(())
    };
    let _program = lower_observed(graph, &Options::default(), &mut record)?;
    times.insert("whole", start.elapsed());
    Ok(times)
}

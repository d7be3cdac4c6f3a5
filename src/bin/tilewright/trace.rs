//! `--print-after` and `--time`.

use std::io::{Write, stderr};
use std::time::{Duration, Instant};

use tilewright::passes::{Observer, Pass};
use tilewright::{Graph, Result};

use crate::args::ModelArgs;

pub struct Trace<'a> {
    args: &'a ModelArgs,
    start: Instant,
    times: indexmap::IndexMap<&'static str, Duration>,
}

impl<'a> Trace<'a> {
    pub fn new(args: &'a ModelArgs) -> Self {
        Self { args, start: Instant::now(), times: Default::default() }
    }

    pub fn after_import(&mut self) {
        self.times.insert("import", self.start.elapsed());
    }

    pub fn report(&self) {
        if self.args.time {
            let total = self.start.elapsed();
            let other = total.saturating_sub(self.times.values().sum());
            for (name, time) in self.times.iter().chain([(&"other", &other), (&"total", &total)]) {
                let _ = writeln!(stderr(), "{name:<18} {:>10.3} ms", time.as_secs_f64() * 1e3);
            }
        }
    }
}

impl Observer for Trace<'_> {
    fn after_pass(&mut self, pass: Pass, graph: &Graph, time: Duration) -> Result<()> {
        *self.times.entry(pass.name()).or_default() += time;
        if self.args.print_after.contains(&pass) {
            let _ = stderr().write_all(format!("# after {pass}\n{graph}").as_bytes());
        }
        Ok(())
    }
}

//! `--time`: nested stopwatches, of which only the innermost runs.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use indexmap::IndexSet;

pub struct Times {
    /// When the running stopwatch last started.
    since: Instant,
    names: IndexSet<String>,
    /// The open scopes, outermost first, as indices into `names`.
    open: Vec<usize>,
    /// By path, which sorts each scope after its parent. The empty path is the unaccounted time.
    rows: BTreeMap<Vec<usize>, Row>,
}

#[derive(Default)]
struct Row {
    time: Duration,
    starts: u64,
}

impl Times {
    pub fn new(now: Instant) -> Self {
        Self { since: now, names: IndexSet::new(), open: Vec::new(), rows: BTreeMap::new() }
    }

    pub fn depth(&self) -> usize {
        self.open.len()
    }

    pub fn enter(&mut self, name: &str, now: Instant) {
        self.charge(now);
        self.open.push(self.names.insert_full(name.to_owned()).0);
        self.running().starts += 1;
    }

    pub fn exit(&mut self, now: Instant) {
        self.charge(now);
        self.open.pop();
    }

    pub fn report(&mut self, now: Instant) -> String {
        self.charge(now);
        let total: Duration = self.rows.values().map(|row| row.time).sum();
        let line = |name: &str, time: Duration, starts: &str| {
            let share = 100.0 * time.div_duration_f64(total.max(Duration::from_nanos(1)));
            format!("{name:<28} {:>11.6} {starts:>7} {share:>6.1}%\n", time.as_secs_f64())
        };
        let mut text =
            format!("{:<28} {:>11} {:>7} {:>7}\n", "scope", "seconds", "starts", "share");
        let mut unaccounted = Duration::ZERO;
        for (path, row) in &self.rows {
            match path.split_last() {
                Some((&name, parents)) => {
                    let name = "  ".repeat(parents.len()) + &self.names[name];
                    text += &line(&name, row.time, &row.starts.to_string());
                }
                None => unaccounted = row.time,
            }
        }
        text + &line("unaccounted", unaccounted, "") + &line("total", total, "")
    }

    fn running(&mut self) -> &mut Row {
        self.rows.entry(self.open.clone()).or_default()
    }

    fn charge(&mut self, now: Instant) {
        let elapsed = now - std::mem::replace(&mut self.since, now);
        self.running().time += elapsed;
    }
}

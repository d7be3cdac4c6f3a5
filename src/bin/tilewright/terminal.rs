//! Colour and the progress bar, which only a terminal gets.

use std::env::var_os;
use std::io::{IsTerminal, stderr, stdout};
use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use clap::builder::styling::AnsiColor;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use tilewright::Program;
use tilewright::report::Summary;
use tilewright::runtime::Simulator;

/// A shorter run would only flash a bar.
const PATIENCE: Duration = Duration::from_millis(500);

fn is_capable(stream: &impl IsTerminal) -> bool {
    stream.is_terminal() && var_os("TERM").is_none_or(|term| term != "dumb")
}

fn paint(text: &str, colour: AnsiColor, stream: &impl IsTerminal) -> String {
    let style = colour.on_default().bold();
    match is_capable(stream) && var_os("NO_COLOR").is_none_or(|value| value.is_empty()) {
        true => format!("{style}{text}{style:#}"),
        false => text.to_owned(),
    }
}

pub fn error_label() -> String {
    paint("error:", AnsiColor::Red, &stderr())
}

/// The summary, for standard output.
pub fn summary(program: &Program) -> String {
    let colour = if program.fits() { AnsiColor::Green } else { AnsiColor::Red };
    let line = |line: &str| match line.starts_with("Fits: ") {
        true => paint(line, colour, &stdout()) + "\n",
        false => format!("{line}\n"),
    };
    Summary(program).to_string().lines().map(line).collect()
}

/// Shows a bar once the run has proved long. Dropping the simulator clears it.
pub fn show_progress(simulator: &mut Simulator) {
    if !is_capable(&stderr()) {
        return;
    }
    let (start, mut bar) = (Instant::now(), None);
    simulator.on_progress(move |done, total| {
        if start.elapsed() >= PATIENCE {
            bar.get_or_insert_with(|| new_bar(total)).set_position(done);
        }
        ControlFlow::Continue(())
    });
}

fn new_bar(total: u64) -> ProgressBar {
    let style = ProgressStyle::with_template("simulating {wide_bar} {pos}/{len} steps")
        .expect("the template is valid");
    ProgressBar::new(total).with_style(style).with_finish(ProgressFinish::AndClear)
}

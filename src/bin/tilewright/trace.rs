//! `--print-after`, `-v`, and the subscriber that `-v` and `--time` share.

use std::fmt::{Debug, Write as _};
use std::io::{Write, stderr};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use tilewright::passes::{Observer, Pass};
use tilewright::{Graph, Result};
use tracing::field::Field;
use tracing::span::{Attributes, Id};
use tracing::{Event, Metadata, Subscriber};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};
use tracing_subscriber::registry::LookupSpan;

use crate::args::ModelArgs;
use crate::times::Times;

pub struct PrintAfter<'a>(pub &'a ModelArgs);

impl Observer for PrintAfter<'_> {
    fn after_pass(&mut self, pass: Pass, graph: &Graph, _: Duration) -> Result<()> {
        if self.0.prints_after(pass) {
            let _ = stderr().write_all(format!("# after {pass}\n{graph}").as_bytes());
        }
        Ok(())
    }
}

/// Runs `command`, under a subscriber only if a flag asks for one.
pub fn traced<T>(args: &ModelArgs, command: impl FnOnce() -> T) -> T {
    if !args.time && !args.verbose {
        return command();
    }
    let times = Arc::new(Mutex::new(Times::new(Instant::now())));
    let layer = Scopes { times: times.clone(), is_verbose: args.verbose };
    let outcome =
        tracing::subscriber::with_default(tracing_subscriber::registry().with(layer), command);
    if args.time {
        let _ = stderr().write_all(lock(&times).report(Instant::now()).as_bytes());
    }
    outcome
}

fn lock(times: &Mutex<Times>) -> MutexGuard<'_, Times> {
    times.lock().unwrap_or_else(PoisonError::into_inner)
}

struct Scopes {
    times: Arc<Mutex<Times>>,
    is_verbose: bool,
}

/// What a span is shown as: its `name` field, or else its own name.
struct Name(String);

impl Scopes {
    fn print(&self, line: &str) {
        if self.is_verbose {
            let indent = "  ".repeat(lock(&self.times).depth());
            let _ = stderr().write_all(format!("{indent}{line}\n").as_bytes());
        }
    }
}

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for Scopes {
    fn enabled(&self, metadata: &Metadata<'_>, _: Context<'_, S>) -> bool {
        // Building events that nobody reads would distort the times.
        self.is_verbose || metadata.is_span()
    }

    fn on_new_span(&self, attributes: &Attributes<'_>, id: &Id, context: Context<'_, S>) {
        let mut name = attributes.metadata().name().to_owned();
        attributes.record(&mut |field: &Field, value: &dyn Debug| {
            if field.name() == "name" {
                name = format!("{value:?}").trim_matches('"').to_owned();
            }
        });
        if let Some(span) = context.span(id) {
            span.extensions_mut().insert(Name(name));
        }
    }

    fn on_enter(&self, id: &Id, context: Context<'_, S>) {
        if let Some(span) = context.span(id)
            && let Some(Name(name)) = span.extensions().get()
        {
            self.print(name);
            lock(&self.times).enter(name, Instant::now());
        }
    }

    fn on_exit(&self, _: &Id, _: Context<'_, S>) {
        lock(&self.times).exit(Instant::now());
    }

    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let mut line = String::new();
        event.record(&mut |field: &Field, value: &dyn Debug| {
            let _ = match field.name() {
                "message" => write!(line, " {value:?}"),
                name => write!(line, " {name}={value:?}"),
            };
        });
        self.print(line.trim_start());
    }
}

//! What a frontend adds to a lowering: passes of its own, and a way to stop it.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::ir::Graph;
use crate::{Error, Result};

type Rewrite = dyn Fn(&mut Graph) -> Result<()> + Send + Sync;

/// A frontend's own pass; see [`Options::passes`](super::Options::passes) and [`Graph::rewrite`].
#[derive(Clone)]
pub struct CustomPass {
    name: String,
    rewrite: Arc<Rewrite>,
}

impl CustomPass {
    /// A pass that goes by `name` in traces and errors.
    pub fn new(
        name: &str,
        rewrite: impl Fn(&mut Graph) -> Result<()> + Send + Sync + 'static,
    ) -> Self {
        Self { name: name.into(), rewrite: Arc::new(rewrite) }
    }

    /// Runs it, and verifies what it leaves.
    pub(super) fn run(&self, graph: &mut Graph) -> Result<()> {
        let _span = tracing::info_span!("pass", name = self.name.as_str()).entered();
        (self.rewrite)(graph)?;
        graph.verify().map_err(|error| Error::Fault(format!("after {}: {error}", self.name)))
    }
}

impl fmt::Debug for CustomPass {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("CustomPass").field(&self.name).finish()
    }
}

/// Stops a lowering from another thread. Clones share one flag. The lowering ends with
/// [`Error::Cancelled`] before its next pass.
#[derive(Clone, Debug, Default)]
pub struct Cancel(Arc<AtomicBool>);

impl Cancel {
    /// A flag that is not set.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the flag, for good.
    pub fn cancel(&self) {
        self.0.store(true, Ordering::Relaxed);
    }

    /// Whether the flag is set.
    pub fn is_cancelled(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }

    pub(super) fn check(&self) -> Result<()> {
        if self.is_cancelled() { Err(Error::Cancelled) } else { Ok(()) }
    }
}

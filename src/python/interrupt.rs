//! Long work, without the GIL and open to Ctrl-C.

use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;
use std::{panic, thread};

use pyo3::prelude::*;

use crate::{Cancel, Result};

const POLL: Duration = Duration::from_millis(20);
/// What a main thread has, on which the limits on nesting rely.
const STACK_BYTES: usize = 8 << 20;

/// Runs `work` on a thread of its own, since only the calling one can run Python's signal
/// handlers. If a handler raises, `work` is cancelled and awaited, and the exception goes on.
pub fn interruptible<T: Send>(
    py: Python<'_>,
    work: impl FnOnce(Cancel) -> Result<T> + Send,
) -> PyResult<T> {
    let (cancel, (running, ended)) = (Cancel::new(), channel::<()>());
    let cancel = &cancel;
    py.detach(move || {
        thread::scope(|scope| {
            let builder = thread::Builder::new().stack_size(STACK_BYTES);
            let worker = builder.spawn_scoped(scope, || {
                let _running = running;
                work(cancel.clone())
            })?;
            while ended.recv_timeout(POLL) == Err(RecvTimeoutError::Timeout) {
                Python::attach(|py| py.check_signals()).inspect_err(|_| cancel.cancel())?;
            }
            Ok(worker.join().unwrap_or_else(|payload| panic::resume_unwind(payload))?)
        })
    })
}

//! The library's one error type.

/// Why a request failed. Each message names the user's node or tensor, the cause and a remedy.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The graph or model file is malformed.
    #[error("{0}")]
    Model(String),
    /// The model is sound, but uses something that tilewright does not have.
    #[error("{0}")]
    Unsupported(String),
    /// The text IR does not parse.
    #[error("line {line}, column {column}: {message}")]
    Syntax {
        /// The line, from 1.
        line: usize,
        /// The column in characters, from 1.
        column: usize,
        /// What was wrong there.
        message: String,
    },
    /// Pins or stages contradict each other or the device.
    #[error("{0}")]
    Placement(String),
    /// The device, target or options cannot be honoured.
    #[error("{0}")]
    Device(String),
    /// A buffer, input or weight is missing, or has the wrong type or values.
    #[error("{0}")]
    Data(String),
    /// A file cannot be read or written.
    #[error("{0}")]
    Io(String),
    /// A stated limit is exceeded.
    #[error("{0}")]
    Limit(String),
    /// The program needs more memory than the device has, so it cannot be loaded.
    #[error("{0}")]
    DoesNotFit(String),
    /// A pass left a broken graph, or a lowered program is wrong.
    #[error("{0}")]
    Fault(String),
    /// A lowering was cancelled, or a progress callback ended a run before any weight changed.
    #[error("it was cancelled")]
    Cancelled,
}

/// A result whose error is [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Fails with all `problems` in one message, if there are any.
pub(crate) fn report_all(kind: fn(String) -> Error, problems: Vec<String>) -> Result<()> {
    const SHOWN: usize = 20;
    match problems.as_slice() {
        [] => Ok(()),
        [only] => Err(kind(only.clone())),
        _ => {
            let mut message = format!("{} problems:", problems.len());
            for problem in problems.iter().take(SHOWN) {
                message += &format!("\n  - {problem}");
            }
            if problems.len() > SHOWN {
                message += &format!("\n  and {} more", problems.len() - SHOWN);
            }
            Err(kind(message))
        }
    }
}

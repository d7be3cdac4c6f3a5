//! Running graphs and programs: sessions, their buffers, and the reference interpreter.

mod buffer;
mod reference;
mod session;

pub use buffer::{Buffer, MAX_BUFFER_BYTES};
pub use reference::interpret;
pub use session::{HostSession, Session};

//! Running graphs and programs: sessions, their buffers, and the reference interpreter.

mod arrays;
mod buffer;
mod reference;
mod session;
mod simulator;

pub use arrays::convert_arrays;
pub use buffer::{Buffer, MAX_BUFFER_BYTES};
pub use reference::{Interpreter, interpret};
pub use session::{Executor, HostSession, Session};
pub use simulator::{MAX_SIMULATED_BYTES, Simulator, Traffic};

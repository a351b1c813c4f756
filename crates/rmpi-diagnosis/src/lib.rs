//! Explains a job that hangs or crashes, to whoever started it: `rmpirun`, or a test under `cargo test`.
//!
//! A [`Watch`] finds hangs in what ranks testify, and the [`picture`] words them. A [`stack`] is read
//! on the rank's host, and [`Symbols`] name its frames. Nothing here knows how a rank is reached.

mod deadlock;
pub mod picture;
pub mod stack;
mod stall;
mod symbols;
mod watch;

pub use deadlock::Portraits;
pub use symbols::Symbols;
pub use watch::{Hang, Step, TICK, Watch};

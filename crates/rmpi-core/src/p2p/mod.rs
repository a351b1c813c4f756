//! Point-to-point calls: they check their arguments, hand the work to the engine and wait for it.

mod channel;
mod members;
mod probe;
mod request;
mod status;

pub use channel::{Channel, Mode};
pub use members::Members;
pub use probe::Message;
pub use request::{Completer, Request};
pub use status::Status;

//! Point-to-point calls: they check their arguments, hand the work to the engine and wait for it.

mod buffered;
mod channel;
mod completion;
mod express;
mod members;
mod partitioned;
mod persistent;
mod probe;
mod request;
mod status;

pub use buffered::SendBuffer;
pub use channel::{Channel, Mode};
pub use completion::{Completion, State};
pub use members::Members;
pub use partitioned::Partitioned;
pub use persistent::Persistent;
pub use probe::{Message, Turn};
pub use request::{Completer, Request};
pub use status::Status;

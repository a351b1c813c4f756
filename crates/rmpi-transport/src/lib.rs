//! Moves frames between ranks: the [`Transport`] contract and its implementations.
//!
//! A transport sees peers, opaque heads and bytes. It may not know tags, communicators or datatypes.

pub mod auth;
mod clock;
mod column;
mod contract;
mod frame;
#[cfg(any(test, feature = "fuzzing"))]
pub mod fuzzing;
mod guests;
mod readiness;
mod remote_memory;
mod roster;
pub mod session;
pub mod shm;
mod signals;
pub mod sim;
mod sockets;
pub mod tcp;
pub mod verbs;

pub use clock::{Clock, SystemClock};
pub use column::Column;
pub use contract::{Flood, Limits, Sink, Transport, TransportError};
pub use frame::{Body, Head, MAX_FRAME_BYTES, Packer, Peer};
pub use guests::{Contact, Guests, Name, Whereabouts};
pub use remote_memory::{Access, Direction, ORDERED_BYTES, Region, RemoteKey, Token, Transfer};
pub use roster::{Directory, Reach, Roster};
pub use signals::with_signals_blocked;
pub use sockets::port::{Dialler, Port};

/// Ranks whose frames differ in layout or meaning refuse each other.
pub const WIRE_VERSION: u32 = 8;

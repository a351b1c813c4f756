//! What a rank knows about its job: its place in it and on its host, the settings, and the way to the launcher.
//!
//! The launcher and the ranks both link this crate, so it holds the formats they share. It knows
//! nothing of MPI's semantics or of any transport, and only libpmix starts a thread here.

pub mod ancestry;
pub mod codec;
pub mod control;
pub mod crash;
pub mod diagnosis;
pub mod dynamic;
mod error;
mod inherited;
mod job;
pub mod machine;
mod mutex;
pub mod passing;
pub mod pmi;
mod pmix;
pub mod reconnect;
pub mod settings;

pub use control::{Control, LauncherMessage, RankMessage};
pub use error::{JobError, Result};
pub use inherited::peer_credentials;
pub use job::{Asked, Job};
pub use mutex::locked;
pub use settings::{
    Kind, Queue, QueueKind, ReceiveQueues, Setting, SettingError, Settings, TransportChoice,
    VerbsConnect,
};

/// The source of the formats that cross `rmpi-bridge`, whose two sides compare a digest of it.
pub const BRIDGED_SOURCE: &str = concat!(include_str!("codec.rs"), include_str!("dynamic.rs"));

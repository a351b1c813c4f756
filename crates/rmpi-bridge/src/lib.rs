//! Lets Rust code, the *client*, use the engine inside one of rmpi's C libraries, the *host*.
//!
//! Each side has its own copy of this crate and of `rmpi-core`, perhaps from another compiler and
//! with another allocator. So no Rust value is shared: plain values are copied as words (`frame`),
//! and objects and closures stay with the side that made them (`objects`). A client uses the core's
//! plain types, and never starts its engine.
//!
//! [`client`] has the core's names. Each of its *rows* makes both a method for the client and the
//! entry that serves it in the host's [`Table`]. The crate knows nothing of C's handles.

pub mod client;
mod data;
mod frame;
mod library;
mod objects;
mod table;
mod values;

pub use library::loaded_files;
pub use table::{Host, Table};

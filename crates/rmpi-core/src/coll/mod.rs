//! Collective operations, and the constructors of communicators. It knows no transport.
//!
//! A [`Collective`] is a value that all three forms share. `forms` checks it and gives it its place
//! in the communicator's order, `hierarchy` cuts it into stages within and between hosts, `choice`
//! picks an algorithm for each stage, and the `algorithms` are `async fn`s over a `Team`.
//! The ranks of one host use `shared` memory instead, where the table says so.

mod algorithms;
mod blocks;
mod check;
mod choice;
mod collective;
mod comparison;
mod consensus;
mod constructors;
mod dispatch;
mod forms;
mod hierarchy;
mod inter;
mod neighborhood;
mod recovery;
pub(crate) mod scratch;
mod shared;
mod team;
#[cfg(test)]
mod tests;
pub(crate) mod words;

pub use collective::Collective;
pub(crate) use constructors::{Constructor, Line};
pub use forms::PersistentCollective;
pub use recovery::Agreement;

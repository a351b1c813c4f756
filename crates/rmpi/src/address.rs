//! How a call names a rank and a tag.

use crate::engine::{Rank, Tag};
use crate::{Error, ErrorClass, Result, Status};

/// Any rank, or any tag, in a [`Source`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Any;

/// Where a message goes. Calls take anything that converts into one.
///
/// | Written | Means |
/// |---|---|
/// | `3` | rank 3, with tag 0 |
/// | `(3, 7)` | rank 3, with tag 7 |
/// | `None` or `Some(3)` in place of `3` | nobody (`MPI_PROC_NULL`), or rank 3 |
/// | a [`Status`] | the sender of that message, with its tag |
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Destination {
    rank: Option<usize>,
    tag: i32,
}

/// Which messages a receive takes. Calls take anything that converts into one.
///
/// | Written | Means |
/// |---|---|
/// | `3` | from rank 3, with any tag |
/// | `(3, 7)` | from rank 3, with tag 7 |
/// | [`Any`] in place of `3` or `7` | from any rank, or with any tag |
/// | `None` or `Some(3)` in place of `3` | nothing, at once (`MPI_PROC_NULL`), or from rank 3 |
/// | a [`Status`] | from the sender of that message, with its tag |
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Source {
    sender: Sender,
    tag: Option<i32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Sender {
    Rank(usize),
    Anybody,
    Nobody,
}

/// The root of a collective. A plain rank converts into one; the other forms are for the group
/// that holds the root of a collective on an intercommunicator.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Root {
    /// This rank; on an intercommunicator, this rank of the other group.
    Rank(usize),
    /// The calling rank (`MPI_ROOT`).
    Here,
    /// Another rank of the caller's group (`MPI_PROC_NULL`).
    Sibling,
}

impl Destination {
    #[inline]
    pub(crate) fn to_core(self) -> Result<(Rank, Tag)> {
        Ok((self.rank.map_or(Ok(Rank::NULL), rank)?, tag(self.tag)?))
    }
}

impl Source {
    #[inline]
    pub(crate) fn to_core(self) -> Result<(Rank, Tag)> {
        let sender = match self.sender {
            Sender::Rank(index) => rank(index)?,
            Sender::Anybody => Rank::ANY,
            Sender::Nobody => Rank::NULL,
        };
        Ok((sender, self.tag.map_or(Ok(Tag::ANY), tag)?))
    }
}

impl Root {
    #[inline]
    pub(crate) fn to_core(self) -> Result<Rank> {
        match self {
            Root::Rank(index) => rank(index),
            Root::Here => Ok(Rank::ROOT),
            Root::Sibling => Ok(Rank::NULL),
        }
    }
}

/// Keeps a wrapped subtraction from turning into one of the core's wildcards.
#[inline]
pub(crate) fn rank(index: usize) -> Result<Rank> {
    i32::try_from(index).map(Rank).map_err(|_| {
        let message = format!("there is no rank {index}; did a subtraction wrap round?");
        Error::new(ErrorClass::Rank, message)
    })
}

pub(crate) fn ranks(indexes: impl IntoIterator<Item = usize>) -> Result<Vec<Rank>> {
    indexes.into_iter().map(rank).collect()
}

/// The index of a rank of the core, unless it names nobody.
#[inline]
pub(crate) fn index(rank: Rank) -> Option<usize> {
    usize::try_from(rank.0).ok()
}

#[inline]
pub(crate) fn tag(value: i32) -> Result<Tag> {
    if value < 0 {
        let message = format!("tag {value} is negative; to receive any tag, write `rmpi::Any`");
        return Err(Error::new(ErrorClass::Tag, message));
    }
    Ok(Tag(value))
}

impl From<usize> for Destination {
    #[inline]
    fn from(rank: usize) -> Self {
        Some(rank).into()
    }
}

impl From<Option<usize>> for Destination {
    #[inline]
    fn from(rank: Option<usize>) -> Self {
        Destination { rank, tag: 0 }
    }
}

impl From<Status> for Destination {
    #[inline]
    fn from(status: Status) -> Self {
        (status.sender(), status.tag()).into()
    }
}

impl<R: Into<Destination>> From<(R, i32)> for Destination {
    #[inline]
    fn from((rank, tag): (R, i32)) -> Self {
        Destination { tag, ..rank.into() }
    }
}

impl From<usize> for Source {
    #[inline]
    fn from(rank: usize) -> Self {
        Some(rank).into()
    }
}

impl From<Option<usize>> for Source {
    #[inline]
    fn from(rank: Option<usize>) -> Self {
        let sender = rank.map_or(Sender::Nobody, Sender::Rank);
        Source { sender, tag: None }
    }
}

impl From<Any> for Source {
    #[inline]
    fn from(_: Any) -> Self {
        Source {
            sender: Sender::Anybody,
            tag: None,
        }
    }
}

impl From<Status> for Source {
    #[inline]
    fn from(status: Status) -> Self {
        (status.sender(), status.tag()).into()
    }
}

impl<R: Into<Source>> From<(R, i32)> for Source {
    #[inline]
    fn from((rank, tag): (R, i32)) -> Self {
        Source {
            tag: Some(tag),
            ..rank.into()
        }
    }
}

impl<R: Into<Source>> From<(R, Any)> for Source {
    #[inline]
    fn from((rank, _): (R, Any)) -> Self {
        Source {
            tag: None,
            ..rank.into()
        }
    }
}

impl From<usize> for Root {
    #[inline]
    fn from(rank: usize) -> Self {
        Root::Rank(rank)
    }
}

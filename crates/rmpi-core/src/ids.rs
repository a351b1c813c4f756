//! The three parts of a message's address.

use std::fmt;

use rmpi_transport::Peer;

/// A place in a group, or one of MPI's special ranks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Rank(pub i32);

impl Rank {
    /// Sends to it and receives from it end at once.
    pub const NULL: Self = Self(-1);
    pub const ANY: Self = Self(-2);
    /// The root of a collective on an intercommunicator, as it names itself.
    pub const ROOT: Self = Self(-3);
    /// A rank takes 24 bits on the wire, and all ones stand for any rank.
    pub const LIMIT: usize = (1 << 24) - 1;

    /// An index too large for any group stays too large; it never wraps into a valid rank.
    #[inline]
    pub fn at(index: usize) -> Self {
        Self(i32::try_from(index).unwrap_or(i32::MAX))
    }

    /// Past the end of every group, for the special ranks.
    #[inline]
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

impl fmt::Display for Rank {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(out)
    }
}

/// A message's label, from 0 to [`Tag::MAX`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Tag(pub i32);

impl Tag {
    pub const ANY: Self = Self(-1);
    pub const MAX: Self = Self(i32::MAX);
}

impl fmt::Display for Tag {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(out)
    }
}

/// Keeps one communicator's messages apart from all others.
///
/// From the top: the rank that made it (24 bits), that rank's serial number (37) and the plane (3).
/// So one rank can make a context alone, and none is ever used twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Context(u64);

impl Context {
    const PLANE_BITS: u32 = 3;
    const PLANE_MASK: u64 = (1 << Self::PLANE_BITS) - 1;
    const MAKER_SHIFT: u32 = 40;

    pub const WORLD: Self = Self(0);
    pub const SELF: Self = Self(1 << Self::PLANE_BITS);
    /// Where hosts compare their clocks for a trace.
    pub(crate) const CLOCKS: Self = Self(2 << Self::PLANE_BITS).plane(7);
    /// Serial numbers below this are kept for fixed contexts.
    pub(crate) const FIRST_SERIAL: u64 = 16;

    pub(crate) fn made_by(maker: Peer, serial: u64) -> Self {
        Self(u64::from(maker.0) << Self::MAKER_SHIFT | serial << Self::PLANE_BITS)
    }

    /// The rank that made it, and that rank's serial number for it.
    pub(crate) fn origin(self) -> (Peer, u64) {
        let serial = (self.0 % (1 << Self::MAKER_SHIFT)) >> Self::PLANE_BITS;
        (Peer((self.0 >> Self::MAKER_SHIFT) as u32), serial)
    }

    pub(crate) fn plane_number(self) -> u8 {
        (self.0 & Self::PLANE_MASK) as u8
    }

    /// One of the eight contexts that come with each fresh one. Plane 0 is the program's own.
    #[inline]
    pub const fn plane(self, plane: u8) -> Self {
        Self(self.0 & !Self::PLANE_MASK | plane as u64 & Self::PLANE_MASK)
    }

    #[inline]
    pub const fn to_bits(self) -> u64 {
        self.0
    }

    #[inline]
    pub const fn from_bits(bits: u64) -> Self {
        Self(bits)
    }
}

//! The frames that engines exchange. The top byte of a head is the frame's kind.
//!
//! A small message is one `Eager` frame. A large or synchronous one begins with an `Offer`; once
//! that is matched, the receiver either fetches the payload and says `Fetched`, or says `Ready` and
//! gets `Data`.

use rmpi_transport::{Head, RemoteKey};

use super::{Key, OperationId};
use crate::Context;
use crate::diagnosis::TypeStamp;

const KIND_SHIFT: u32 = 56;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Frame {
    /// The body is the whole payload.
    Eager(Key),
    /// The body is a [`Terms`].
    Offer(Key),
    Ready {
        send: OperationId,
        receive: OperationId,
        bytes: usize,
    },
    /// The body is the next part of the payload.
    Data {
        receive: OperationId,
    },
    Fetched {
        send: OperationId,
    },
    /// The sender wants an offer back, if it has not been matched.
    Retract {
        send: OperationId,
    },
    Retracted {
        send: OperationId,
    },
    /// The receiver is past its budget for early payload: offer everything.
    Throttle,
    Resume,
    /// Nobody may use the context any more.
    Revoke(Context),
    /// Under `--check`: the types of the offer that follows.
    Stamp {
        send: OperationId,
        stamp: TypeStamp,
    },
}

impl Frame {
    #[inline(always)]
    pub fn head(self) -> Head {
        let one = |id: OperationId| [u64::from(id.0), 0];
        let (kind, [first, second]) = match self {
            Self::Eager(key) => (0, key.words()),
            Self::Offer(key) => (1, key.words()),
            Self::Ready {
                send,
                receive,
                bytes,
            } => (
                2,
                [u64::from(receive.0) << 32 | u64::from(send.0), bytes as u64],
            ),
            Self::Data { receive } => (3, one(receive)),
            Self::Fetched { send } => (4, one(send)),
            Self::Retract { send } => (5, one(send)),
            Self::Retracted { send } => (6, one(send)),
            Self::Throttle => (7, [0; 2]),
            Self::Resume => (8, [0; 2]),
            Self::Revoke(context) => (9, [context.to_bits(), 0]),
            Self::Stamp { send, stamp } => (
                10,
                [
                    stamp.hash,
                    u64::from(stamp.element) << 32 | u64::from(send.0),
                ],
            ),
        };
        Head(first, second | kind << KIND_SHIFT)
    }

    /// The key, if the frame is an `Eager`.
    #[inline]
    pub fn parse_eager(Head(first, second): Head) -> Option<Key> {
        (second >> KIND_SHIFT == 0).then(|| Key::from_words([first, second]))
    }

    pub fn parse(Head(first, second): Head) -> Option<Self> {
        let id = OperationId(first as u32);
        Some(match second >> KIND_SHIFT {
            0 => Self::Eager(Key::from_words([first, second])),
            1 => Self::Offer(Key::from_words([first, second])),
            2 => {
                let bytes = (second & ((1 << KIND_SHIFT) - 1)) as usize;
                Self::Ready {
                    send: id,
                    receive: OperationId((first >> 32) as u32),
                    bytes,
                }
            }
            3 => Self::Data { receive: id },
            4 => Self::Fetched { send: id },
            5 => Self::Retract { send: id },
            6 => Self::Retracted { send: id },
            7 => Self::Throttle,
            8 => Self::Resume,
            9 => Self::Revoke(Context::from_bits(first)),
            10 => Self::Stamp {
                send: OperationId(second as u32),
                stamp: TypeStamp {
                    hash: first,
                    element: (second >> 32) as u8,
                },
            },
            _ => return None,
        })
    }
}

/// What an offer says of its message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Terms {
    pub send: OperationId,
    pub bytes: usize,
    /// Set if the receiver may fetch the payload itself.
    pub remote: Option<RemoteKey>,
}

impl Terms {
    pub const MAX_BYTES: usize = 48;
    const EXPOSED: u64 = 1 << 32;

    /// Trailing zero words stay behind, which keeps most offers in one cache line.
    pub fn encode(self) -> ([u8; Self::MAX_BYTES], usize) {
        let RemoteKey([a, b, c, d]) = self.remote.unwrap_or_default();
        let exposed = if self.remote.is_some() {
            Self::EXPOSED
        } else {
            0
        };
        let words = [
            u64::from(self.send.0) | exposed,
            self.bytes as u64,
            a,
            b,
            c,
            d,
        ];
        let used = words
            .iter()
            .rposition(|&word| word != 0)
            .map_or(0, |last| last + 1);
        (
            bytemuck::cast(words.map(u64::to_le)),
            used * size_of::<u64>(),
        )
    }

    pub fn decode(body: &[u8]) -> Option<Self> {
        let mut padded = [0; Self::MAX_BYTES];
        padded.get_mut(..body.len())?.copy_from_slice(body);
        let [first, bytes, key @ ..] = bytemuck::cast::<_, [u64; 6]>(padded).map(u64::from_le);
        let remote = (first & Self::EXPOSED != 0).then_some(RemoteKey(key));
        Some(Self {
            send: OperationId(first as u32),
            bytes: bytes as usize,
            remote,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Rank, Tag};

    #[test]
    fn frames_survive_the_wire_at_their_limits() {
        let key = Key::new(
            Context::from_bits(u64::MAX),
            Rank::at(Rank::LIMIT - 1),
            Tag::MAX,
        );
        let (send, receive) = (OperationId(u32::MAX), OperationId(7));
        let ready = Frame::Ready {
            send,
            receive,
            bytes: 5 << 40,
        };
        for frame in [
            Frame::Eager(key),
            Frame::Offer(key),
            ready,
            Frame::Data { receive },
            Frame::Resume,
        ] {
            assert_eq!(Frame::parse(frame.head()), Some(frame));
        }
        assert_eq!(Frame::parse(Head(0, u64::MAX)), None);
    }

    #[test]
    fn terms_survive_the_wire_without_their_trailing_zeros() {
        for remote in [None, Some(RemoteKey([0; 4])), Some(RemoteKey([1, 0, 0, 4]))] {
            for bytes in [0, 5 << 40] {
                let terms = Terms {
                    send: OperationId(0),
                    bytes,
                    remote,
                };
                let (body, len) = terms.encode();
                assert_eq!(Terms::decode(&body[..len]), Some(terms));
            }
        }
        assert_eq!(Terms::decode(&[0; Terms::MAX_BYTES + 1]), None);
    }
}

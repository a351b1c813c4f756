//! What an origin asks of a target's server, and the channels that carry it.
//!
//! A command is a header, the target's datatype, and the data if that is short. Longer data follows
//! in a message of its own, and a reply comes back in another; both bear the header's tag. A reply
//! without bytes says that this command or an earlier one named memory outside the window.

use bytemuck::{Pod, Zeroable};
use rmpi_datatype::{Buffer, BuiltinOp, Datatype};

use super::control::{Claim, LockKind};
use crate::{Channel, Comm, Error, ErrorClass, Result, Tag};

/// The tag of commands; data has all the others.
pub(super) const COMMAND: Tag = Tag(0);

/// Data up to this size is copied into its command.
pub(super) const INLINE_BYTES: usize = 4096;

#[derive(Clone)]
pub(super) struct Channels {
    pub commands: Channel,
    pub replies: Channel,
}

impl Channels {
    pub fn of(comm: &Comm) -> Channels {
        Channels {
            commands: comm.private_channel(4),
            replies: comm.private_channel(5),
        }
    }
}

#[derive(Clone, Copy)]
pub(super) enum Verb {
    Put,
    Get,
    Accumulate(BuiltinOp),
    GetAccumulate(BuiltinOp),
    /// Its data is the expected value and then the new one.
    CompareAndSwap,
    Flush,
    Lock(Claim),
    Unlock(LockKind),
    Stop,
}

impl Verb {
    pub fn has_reply(self) -> bool {
        !matches!(self, Verb::Put | Verb::Accumulate(_) | Verb::Stop)
    }

    fn encode(self) -> [u8; 4] {
        let exclusive = |kind| u8::from(kind == LockKind::Exclusive);
        match self {
            Verb::Put => [0, 0, 0, 0],
            Verb::Get => [1, 0, 0, 0],
            Verb::Accumulate(op) => [2, op as u8, 0, 0],
            Verb::GetAccumulate(op) => [3, op as u8, 0, 0],
            Verb::CompareAndSwap => [4, 0, 0, 0],
            Verb::Flush => [5, 0, 0, 0],
            Verb::Lock(claim) => [6, exclusive(claim.kind), claim.overtakes.into(), 0],
            Verb::Unlock(kind) => [7, exclusive(kind), 0, 0],
            Verb::Stop => [8, 0, 0, 0],
        }
    }

    fn decode([code, detail, overtakes, _]: [u8; 4]) -> Option<Verb> {
        let op = BuiltinOp::ALL.get(usize::from(detail)).copied();
        let kind = if detail == 1 {
            LockKind::Exclusive
        } else {
            LockKind::Shared
        };
        Some(match code {
            0 => Verb::Put,
            1 => Verb::Get,
            2 => Verb::Accumulate(op?),
            3 => Verb::GetAccumulate(op?),
            4 => Verb::CompareAndSwap,
            5 => Verb::Flush,
            6 => Verb::Lock(Claim::new(kind, overtakes == 1)),
            7 => Verb::Unlock(kind),
            8 => Verb::Stop,
            _ => return None,
        })
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Header {
    verb: [u8; 4],
    tag: i32,
    offset: isize,
    count: usize,
    datatype_bytes: usize,
    data_bytes: usize,
}

/// Items at a byte offset of the target's part.
#[derive(Clone)]
pub(super) struct Items {
    pub offset: isize,
    pub count: usize,
    pub datatype: Datatype,
}

impl Items {
    pub const NONE: Items = Items {
        offset: 0,
        count: 0,
        datatype: Datatype::BYTE,
    };
}

pub(super) struct Command {
    pub verb: Verb,
    pub tag: Tag,
    pub items: Items,
    pub data_bytes: usize,
}

impl Command {
    pub fn data_follows(&self) -> bool {
        self.data_bytes > INLINE_BYTES
    }

    pub fn encode(&self, data: &Buffer) -> Buffer {
        let inline = if self.data_follows() {
            0
        } else {
            self.data_bytes
        };
        let mut bytes = Vec::with_capacity(2 * size_of::<Header>() + inline);
        bytes.resize(size_of::<Header>(), 0);
        self.items.datatype.encode(&mut bytes);
        let header = Header {
            verb: self.verb.encode(),
            tag: self.tag.0,
            offset: self.items.offset,
            count: self.items.count,
            datatype_bytes: bytes.len() - size_of::<Header>(),
            data_bytes: self.data_bytes,
        };
        bytes[..size_of::<Header>()].copy_from_slice(bytemuck::bytes_of(&header));
        data.pack_onto(0, inline, &mut bytes);
        Buffer::from_vec(bytes)
    }

    /// The command in the bytes of `message`, and the data that came with it.
    pub fn decode(message: &Buffer) -> Result<(Command, Buffer)> {
        let malformed = || Error::new(ErrorClass::Intern, "a one-sided command is malformed");
        let rest = message
            .bytes()
            .checked_sub(size_of::<Header>())
            .ok_or_else(malformed)?;
        let mut header = Header::zeroed();
        message.pack(0, bytemuck::bytes_of_mut(&mut header));
        let inline = rest
            .checked_sub(header.datatype_bytes)
            .ok_or_else(malformed)?;
        let datatype = Datatype::decode(
            &mut &message
                .slice(size_of::<Header>(), header.datatype_bytes)
                .to_vec()[..],
        )?;
        let command = Command {
            verb: Verb::decode(header.verb).ok_or_else(malformed)?,
            tag: Tag(header.tag),
            items: Items {
                offset: header.offset,
                count: header.count,
                datatype,
            },
            data_bytes: header.data_bytes,
        };
        Ok((command, message.slice(message.bytes() - inline, inline)))
    }
}

//! Carries out the commands that read and write this rank's part of a window.

use std::sync::Arc;

use rmpi_datatype::{Buffer, Datatype};

use super::access::{Access, Place, Update};
use super::command::{Command, INLINE_BYTES, Verb};
use super::memory::Own;
use crate::Rank;

pub(super) struct Clerk {
    pub own: Arc<Own>,
    /// Room for one short result.
    stage: Buffer,
}

impl Clerk {
    pub fn new(own: Arc<Own>) -> Clerk {
        Clerk {
            own,
            stage: room(INLINE_BYTES),
        }
    }

    /// The result, or `None` if the command does not fit the window. The result of a command without
    /// a tag lasts only until the next call.
    #[inline]
    pub fn perform(&mut self, command: &Command, data: &Buffer) -> Option<Buffer> {
        let place = self.own.buffer(&command.items)?;
        let update = match command.verb {
            Verb::Get => return Some(place),
            Verb::Put => {
                place.copy_from(data);
                return Some(Buffer::empty());
            }
            Verb::Accumulate(op) | Verb::GetAccumulate(op) => Update::Combine { op, operand: data },
            Verb::CompareAndSwap => {
                let half = data.count() / 2;
                Update::CompareAndSwap {
                    expected: &data.slice(0, half),
                    new: &data.slice(half, half),
                }
            }
            Verb::Lock(_) | Verb::Unlock(_) | Verb::Knock | Verb::Stop => return None,
        };
        fits(update, &place).then_some(())?;
        let previous = command.verb.has_result().then(|| match command.tag {
            None if place.bytes() <= self.stage.bytes() => self.stage.slice(0, place.bytes()),
            _ => room(place.bytes()),
        });
        let (gate, visitor) = (&self.own.control.gate, self.own.visitor);
        update.apply(gate, visitor, &place, previous.as_ref());
        Some(previous.unwrap_or_else(Buffer::empty))
    }
}

#[inline]
fn fits(update: Update<'_>, place: &Buffer) -> bool {
    let items = Place {
        rank: Rank::NULL,
        displacement: 0,
        count: place.count(),
        datatype: place.datatype(),
    };
    let previous = None;
    (Access::Update { update, previous }.check(items)).is_ok_and(|count| count == place.count())
}

pub(super) fn room(bytes: usize) -> Buffer {
    Buffer::scratch(bytes, &Datatype::BYTE)
}

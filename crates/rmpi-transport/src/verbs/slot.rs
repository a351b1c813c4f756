//! How a packet lies in one slot of a [ring](super::ring), and how the reader knows that it is whole.
//!
//! ```text
//! full     ... | position | kind, counts | head | payload | checksum | stamp |
//! brief                              ... | head | payload | checksum | stamp |
//! ```
//!
//! A packet is *brief* if it is a whole frame that starts where the ring's last packet ended. The
//! reader then knows its position and kind, and the stamp has the rest.
//!
//! A packet counts as whole only when its checksum holds. A few devices promise to write bytes in
//! order, but firmware that forces relaxed ordering would break that promise unseen.

use std::mem::offset_of;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use bytemuck::{Pod, Zeroable};

use super::device::Pinned;
use super::packet::Header;
use crate::Head;

/// The checksum of a longer packet would cost more than its receive request and completion.
pub const BYTES: usize = 2048;
pub const WORDS: usize = BYTES / 8;
const TRAILER_BYTES: usize = 16;
pub const MAX_PAYLOAD: usize = BYTES - TRAILER_BYTES - Header::BYTES;

/// The last word of a slot.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Stamp {
    number: u16,
    /// The payload's length, below the bit [`Stamp::BRIEF`] or [`Stamp::FULL`].
    form: u16,
    /// As in the [`Header`].
    credits: u16,
    ring_taken: u16,
}

impl Stamp {
    const BRIEF: u16 = 1 << 14;
    const FULL: u16 = 1 << 15;
}

/// What decides where a packet's bytes lie.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Form {
    pub payload: usize,
    pub is_brief: bool,
}

impl Form {
    /// The bytes at the start of the packet that are not sent.
    #[inline(always)]
    pub fn omitted(self) -> usize {
        usize::from(self.is_brief) * offset_of!(Header, head)
    }

    /// The bytes that are sent, up to the end of the slot.
    #[inline(always)]
    pub fn sent(self) -> usize {
        Header::BYTES - self.omitted() + ((self.payload + 7) & !7) + TRAILER_BYTES
    }

    /// Adds the trailer to packet `number`, which starts `buffer` with all of its header.
    #[inline(always)]
    pub fn seal(self, buffer: &mut [u8], number: u16) {
        let header = Header::of(buffer);
        let flag = if self.is_brief {
            Stamp::BRIEF
        } else {
            Stamp::FULL
        };
        let stamp = bytemuck::cast(Stamp {
            number,
            form: flag | self.payload as u16,
            credits: header.credits,
            ring_taken: header.ring_taken,
        });
        let (packet, trailer) = buffer[self.omitted()..].split_at_mut(self.sent() - TRAILER_BYTES);
        let sum = checksum(stamp, packet.as_chunks().0, |word| {
            u64::from_ne_bytes(*word)
        });
        trailer.copy_from_slice(bytemuck::bytes_of(&[sum, stamp]));
    }
}

/// A packet that is all in its slot.
pub struct Whole {
    pub form: Form,
    stamp: Stamp,
}

impl Whole {
    /// Packet `number`, if all of it has come.
    #[inline(always)]
    pub fn take(slot: &[AtomicU64], number: u16) -> Option<Whole> {
        let (slot, trailer) = slot.split_at(WORDS - 2);
        let word = trailer[1].load(Relaxed);
        let stamp: Stamp = bytemuck::cast(word);
        let is_brief = stamp.form < Stamp::FULL;
        let flag = if is_brief { Stamp::BRIEF } else { Stamp::FULL };
        let payload = usize::from(stamp.form ^ flag);
        if stamp.number != number || payload > MAX_PAYLOAD {
            return None;
        }
        Pinned::acquire();
        let form = Form { payload, is_brief };
        let words = &slot[WORDS - form.sent() / 8..];
        if checksum(word, words, |word| word.load(Relaxed)) != trailer[0].load(Relaxed) {
            return None;
        }
        // So that half of a later stamp cannot join this one to look valid. The writer gets the slot
        // back only with our next packet.
        trailer[1].store(0, Relaxed);
        Some(Whole { form, stamp })
    }

    /// The header and the payload, out of the bytes that were sent. The ring's last packet ended at
    /// `position`.
    #[inline(always)]
    pub fn read<'a>(&self, sent: &'a [u8], position: u64) -> (Header, &'a [u8]) {
        let Form { payload, is_brief } = self.form;
        if !is_brief {
            return (Header::of(sent), &sent[Header::BYTES..][..payload]);
        }
        let (head, rest) = sent.split_at(Head::BYTES);
        let [first, second]: [u64; 2] = bytemuck::pod_read_unaligned(head);
        let header = Header {
            credits: self.stamp.credits,
            ring_taken: self.stamp.ring_taken,
            ..Header::of_piece(position, Some((Head(first, second), payload)))
        };
        (header, &rest[..payload])
    }
}

/// The stamp is mixed first, or a change in it could cancel the like change in the first word.
#[inline(always)]
fn checksum<W>(stamp: u64, words: &[W], read: impl Fn(&W) -> u64) -> u64 {
    let step = |sum: u64, word| mix(sum ^ read(word));
    let (first, others) = words.split_at(Head::BYTES / 8);
    let sum = first.iter().fold(mix(stamp), step);
    match others {
        [] => sum,
        [word] => step(sum, word),
        [_, _] | [_, _, _] => others.iter().fold(sum, step),
        _ => {
            // Sums that do not wait for each other keep the multiplier busy.
            let (runs, rest) = others.as_chunks::<4>();
            let sums = runs.iter().fold([0; 4], |sums, run| {
                std::array::from_fn(|at| step(sums[at], &run[at]))
            });
            rest.iter()
                .fold(sums.iter().fold(sum, |sum, it| mix(sum ^ it)), step)
        }
    }
}

/// With the product's high half, a change in the top bit spreads like any other.
#[inline(always)]
fn mix(word: u64) -> u64 {
    let product = u128::from(word) * 0x9E37_79B9_7F4A_7C15;
    product as u64 ^ (product >> 64) as u64
}

/// The bytes choose packets for one slot, and the order in which a device writes their words. The
/// reader takes each when it is whole, and never before. Of any other contents it stays inside the slot.
#[cfg(any(test, feature = "fuzzing"))]
pub fn verbs_ring(bytes: &[u8]) {
    let slot = [const { AtomicU64::new(0) }; WORDS];
    for (lap, choices) in (0u16..).zip(bytes.chunks_exact(16)) {
        let number = lap.wrapping_mul(super::ring::SLOTS);
        let seed: u64 = bytemuck::pod_read_unaligned(&choices[8..]);
        let form = Form {
            payload: usize::from(u16::from_le_bytes([choices[0], choices[1]])) % (MAX_PAYLOAD + 1),
            is_brief: choices[6] % 2 == 0,
        };
        let mut packet = vec![u64::from(choices[2]); (form.omitted() + form.sent()) / 8];
        packet[usize::from(choices[3]) % (Header::BYTES + form.payload).div_ceil(8)] ^=
            u64::from(choices[4]) << (choices[5] % 57);
        let head = Head(packet[2], packet[3]);
        let header = Header {
            credits: seed as u16,
            ring_taken: (seed >> 16) as u16,
            ..Header::of_piece(seed, Some((head, form.payload)))
        };
        packet[..Header::BYTES / 8].copy_from_slice(bytemuck::cast_slice(&[header]));
        form.seal(bytemuck::cast_slice_mut(&mut packet), number);

        let sent = &packet[form.omitted() / 8..];
        let words = slot.iter().rev().zip(sent.iter().rev());
        let mut changes = Vec::from_iter(words.filter(|(word, new)| word.load(Relaxed) != **new));
        fastrand::Rng::with_seed(seed).shuffle(&mut changes);
        for (word, &new) in changes {
            assert!(Whole::take(&slot, number).is_none());
            word.store(new, Relaxed);
        }
        let whole = Whole::take(&slot, number).expect("all of it has come");
        let (header, payload) = whole.read(bytemuck::cast_slice(sent), seed);
        assert_eq!(
            [bytemuck::bytes_of(&header), payload].concat(),
            bytemuck::cast_slice::<_, u8>(&packet)[..Header::BYTES + form.payload]
        );
    }
    for (word, &new) in slot.iter().rev().zip(bytes.as_chunks().0) {
        word.store(u64::from_le_bytes(new), Relaxed);
    }
    let stamp: Stamp = bytemuck::cast(slot[WORDS - 1].load(Relaxed));
    assert!(Whole::take(&slot, stamp.number).is_none_or(|it| it.form.sent() <= BYTES));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_bit_that_is_sent_can_change_unseen() {
        for (payload, is_brief) in (0..=72).flat_map(|it| [(it, false), (it, true)]) {
            let (form, mut words) = (Form { payload, is_brief }, [0u64; WORDS]);
            let first = WORDS - form.sent() / 8;
            let buffer = &mut words[first - form.omitted() / 8..];
            form.seal(bytemuck::cast_slice_mut(buffer), 0);
            let slot = words.map(AtomicU64::new);
            for bit in first * 64..WORDS * 64 {
                slot[bit / 64].fetch_xor(1 << (bit % 64), Relaxed);
                assert!(Whole::take(&slot, 0).is_none(), "{form:?}, bit {bit}");
                slot[bit / 64].fetch_xor(1 << (bit % 64), Relaxed);
            }
            assert!(Whole::take(&slot, super::super::ring::SLOTS).is_none());
            assert_eq!(Whole::take(&slot, 0).map(|it| it.form), Some(form));
            assert!(Whole::take(&slot, 0).is_none());
        }
    }
}

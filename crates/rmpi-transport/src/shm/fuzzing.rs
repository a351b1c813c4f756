//! The way in for `rmpi-fuzz`.

use std::collections::VecDeque;
use std::os::fd::AsFd;
use std::sync::atomic::Ordering::Relaxed;

use super::blocks::Blocks;
use super::memory::{Mapped, RingMemory};
use super::ring::{Reader, Writer};
use super::stores::Store;
use crate::{Body, Head};

const CAPACITY: u32 = 4096;

type Piece = (Option<(Head, usize)>, Vec<u8>);

/// One of two neighbours.
struct End {
    writer: Writer<Mapped>,
    reader: Reader<Mapped>,
    /// What the other has sent it.
    due: VecDeque<Piece>,
}

/// The bytes choose when each of two neighbours writes and reads, and how much. Pieces come out as they
/// went in, and an emptied ring takes any piece. At the end the bytes spoil a ring, and its reader stays
/// inside it.
pub fn shm_ring(bytes: &[u8]) {
    let [(one, one_file), (other, other_file)] =
        [(); 2].map(|()| Mapped::create(CAPACITY).unwrap());
    let mut ends = [(one, other_file), (other, one_file)].map(|(ours, theirs)| {
        let mut reader = Reader::new(Mapped::open(theirs.as_fd(), CAPACITY).unwrap());
        reader.blocks = Blocks::new(ours.blocks(), reader.memory.blocks());
        let (writer, due) = (Writer::new(ours), VecDeque::new());
        End {
            writer,
            reader,
            due,
        }
    });
    let mut number = 0u64;
    for &[action, low, high] in bytes.as_chunks().0 {
        let side = usize::from(action >> 2 & 1);
        let [
            End {
                writer,
                reader,
                due,
            },
            other,
        ] = ends.get_disjoint_mut([side, 1 - side]).unwrap();
        let len = usize::from(u16::from_le_bytes([low, high])) % (writer.longest_piece() + 1);
        for _ in 0..=action >> 3 {
            if action & 1 == 0 {
                let mut piece = None;
                reader.read(|frame, bytes| piece = Some((frame, bytes.to_vec())));
                assert_eq!(piece, due.pop_front());
                continue;
            }
            number += 1;
            let frame =
                (action & 2 == 0).then_some((Head(number, !number), len + usize::from(high)));
            let mut piece = vec![number as u8; len];
            piece.last_mut().into_iter().for_each(|last| *last ^= low);
            let written = match reader.blocks.holds_any() {
                true => writer.write_block(frame, Body::Bytes(&piece), &mut reader.blocks),
                false => writer.write(frame, Body::Bytes(&piece), Store::Cached),
            };
            match written {
                true => other.due.push_back((frame, piece)),
                false => assert!(!other.due.is_empty()),
            }
        }
    }
    let [End { writer, .. }, End { reader, .. }] = &mut ends;
    for (cell, &stamp) in (0..Mapped::CELLS).zip(bytes.as_chunks().0) {
        (writer.memory.stamp(cell)).store(u64::from_le_bytes(stamp), Relaxed);
    }
    // A longer piece than the ring holds is a panic, which says so.
    while let Some(len) = reader.next_len().filter(|&len| len <= CAPACITY as usize) {
        reader.read(|_, bytes| assert_eq!(bytes.to_vec().len(), len));
    }
}

//! Loom models of the ring and the board: `RUSTFLAGS="--cfg loom" cargo test -p rmpi-transport --lib models`.

use std::sync::atomic::Ordering::Relaxed;

use loom::cell::UnsafeCell;
use loom::sync::Arc;
use loom::sync::atomic::AtomicU64;
use loom::thread;

use super::assist::{Board, JOB_WORDS};
use super::memory::RingMemory;
use super::ring::{INLINE_BYTES, LINE, Reader, Writer};
use super::stores::Store;
use crate::{Body, Head};

const LINES: usize = 4;

/// A ring so small that a few pieces wrap it, whose plain memory loom checks for races.
struct Checked {
    stamps: [AtomicU64; 2],
    cells: [UnsafeCell<(Head, [u8; INLINE_BYTES])>; 2],
    lines: [UnsafeCell<[u8; LINE]>; LINES],
    read_position: AtomicU64,
}

#[allow(
    unsafe_code,
    clippy::undocumented_unsafe_blocks,
    reason = "loom checks each access"
)]
impl RingMemory for Arc<Checked> {
    const CELLS: u32 = 2;

    fn data_capacity(&self) -> u32 {
        (LINES * LINE) as u32
    }

    fn stamp(&self, cell: u32) -> &AtomicU64 {
        &self.stamps[cell as usize]
    }

    fn read_position(&self) -> &AtomicU64 {
        &self.read_position
    }

    fn write_cell(&self, cell: u32, head: Head, inline: Body<'_>) {
        let mut bytes = [0; INLINE_BYTES];
        inline.copy_to(0, &mut bytes[..inline.len()]);
        self.cells[cell as usize].with_mut(|cell| unsafe { *cell = (head, bytes) });
    }

    fn head(&self, cell: u32) -> Head {
        self.cells[cell as usize].with(|cell| unsafe { (*cell).0 })
    }

    fn read_inline(&self, cell: u32, take: impl FnOnce(&[u8; INLINE_BYTES])) {
        self.cells[cell as usize].with(|cell| take(unsafe { &(*cell).1 }));
    }

    fn write_data(&self, at: usize, piece: Body<'_>, _: Store) {
        self.lines[at / LINE].with_mut(|line| piece.copy_to(0, unsafe { &mut *line }));
    }

    fn read_data(&self, at: usize, _: usize, take: impl FnOnce(&[u8])) {
        self.lines[at / LINE].with(|line| take(unsafe { &*line }));
    }
}

#[test]
fn a_ring_delivers_every_piece_in_order_without_a_race() {
    const LENGTHS: [usize; 6] = [LINE, 1, LINE, LINE, LINE, LINE];
    let mut model = loom::model::Builder::new();
    model.preemption_bound = Some(1);
    model.check(|| {
        let memory = Arc::new(Checked {
            stamps: Default::default(),
            cells: [(); 2].map(|()| UnsafeCell::new((Head::default(), [0; INLINE_BYTES]))),
            lines: [(); LINES].map(|()| UnsafeCell::new([0; LINE])),
            read_position: AtomicU64::new(0),
        });
        let mut writer = Writer::new(memory.clone());
        let writing = thread::spawn(move || {
            for (number, len) in (1..).zip(LENGTHS) {
                let frame = Some((Head(number, number), len));
                while !writer.write(
                    frame,
                    Body::Bytes(&[number as u8; LINE][..len]),
                    Store::Cached,
                ) {
                    thread::yield_now();
                }
            }
        });
        let mut reader = Reader::new(memory);
        for (number, len) in (1..).zip(LENGTHS) {
            let check = |frame, bytes: &[u8]| {
                assert_eq!(frame, Some((Head(number, number), len)));
                assert_eq!(bytes, &[number as u8; LINE][..len]);
            };
            while reader.read(check).is_none() {
                thread::yield_now();
            }
        }
        writing.join().unwrap();
    });
}

#[test]
fn each_chunk_of_each_job_is_copied_once_and_seen_by_the_receiver() {
    const CHUNKS: usize = 2;
    let mut model = loom::model::Builder::new();
    model.preemption_bound = Some(3);
    model.check(|| {
        let shared = Arc::new((Board::default(), <[[AtomicU64; CHUNKS]; 2]>::default()));
        let theirs = shared.clone();
        let sender = thread::spawn(move || {
            let (board, copies) = &*theirs;
            for _ in 0..2 {
                if let Some(vacancy) = board.vacancy()
                    && let Some(chunk) = board.claim_back(&vacancy)
                {
                    let job = vacancy.job;
                    assert_eq!(job, [job[0]; JOB_WORDS]);
                    copies[job[0] as usize][chunk].fetch_add(1, Relaxed);
                    board.report(true);
                }
            }
        });
        let (board, copies) = &*shared;
        for (job, copies) in (0..).zip(copies) {
            board.post([job; JOB_WORDS], CHUNKS);
            while let Some(chunk) = board.claim_front() {
                copies[chunk].fetch_add(1, Relaxed);
            }
            while board.verdict(CHUNKS).is_none() {
                thread::yield_now();
            }
            assert_eq!(
                copies.each_ref().map(|count| count.load(Relaxed)),
                [1; CHUNKS]
            );
        }
        sender.join().unwrap();
    });
}

//! Buffers that two neighbours pass back and forth, each with one piece of a frame in it.
//!
//! A rank writes fastest to the cache lines that it has just read. So whoever reads a block keeps it,
//! for its own next piece to that neighbour. Nothing is ever given back: a rank that holds no block, as
//! when traffic goes one way, uses its ring's data.
//!
//! Each ring's memory has blocks, which its writer holds at first. Only the holder touches one, and it
//! passes with the cell that names it, under the ring's rule 1.
#![allow(unsafe_code)]

use std::sync::Arc;

use super::memory::{SPOILT, write_data};
use super::segment::Segment;
use super::stores::Store;
use crate::Body;

pub const BLOCK_BYTES: usize = 32 << 10;
/// The odd lines spread the blocks' starts over the sets of a cache.
pub const BLOCK_STRIDE: usize = BLOCK_BYTES + 128;
pub const MOST_BLOCKS: usize = 32;

/// A block's number in its memory, and below it whether that is the neighbour's.
#[derive(Clone, Copy)]
pub struct Block(pub u8);

/// The blocks of one ring's memory.
pub struct Area {
    pub segment: Arc<Segment>,
    pub offset: usize,
    pub count: usize,
}

#[derive(Default)]
pub struct Blocks {
    /// Ours and the neighbour's, once both rings are open.
    areas: Option<[Area; 2]>,
    /// The one that was read last is last.
    held: Vec<Block>,
}

impl Blocks {
    pub fn new(ours: Area, theirs: Area) -> Self {
        let fits = |it: &Area| it.offset + it.count * BLOCK_STRIDE <= it.segment.len();
        assert!(fits(&ours) && fits(&theirs));
        Self {
            held: Vec::from_iter((0..ours.count).rev().map(|it| Block(2 * it as u8))),
            areas: Some([ours, theirs]),
        }
    }

    #[inline(always)]
    fn start_of(&self, Block(block): Block, len: usize) -> *mut u8 {
        let (area, number) = (usize::from(block % 2), usize::from(block / 2));
        let area = self.areas.as_ref().map(|areas| &areas[area]);
        let area = (area.filter(|it| number < it.count && len <= BLOCK_BYTES)).expect(SPOILT);
        (area.segment.base()).wrapping_add(area.offset + number * BLOCK_STRIDE)
    }

    #[inline(always)]
    pub fn holds_any(&self) -> bool {
        !self.held.is_empty()
    }

    /// Gives up a block with `piece` in it, and returns the neighbour's name for it.
    #[inline(always)]
    pub fn fill(&mut self, piece: Body<'_>) -> Option<Block> {
        let block = self.held.pop()?;
        let start = self.start_of(block, piece.len());
        // SAFETY: the range is in a mapping that we keep, and we hold the block.
        let out = unsafe { std::slice::from_raw_parts_mut(start, piece.len()) };
        write_data(piece, out, Store::Cached);
        Some(Block(block.0 ^ 1))
    }

    /// Takes over a block that the neighbour has filled.
    #[inline(always)]
    pub fn read(&mut self, block: Block, len: usize, take: impl FnOnce(&[u8])) {
        // SAFETY: the range is in a mapping that we keep, and the block has passed to us.
        take(unsafe { std::slice::from_raw_parts(self.start_of(block, len), len) });
        self.held.push(block);
    }
}

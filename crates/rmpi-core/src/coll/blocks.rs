//! The blocks of a collective, one for each rank, however the caller described them.

use std::ops::Range;

use rmpi_datatype::Buffer;

/// Where a vector is cut into consecutive blocks.
#[derive(Clone, Copy)]
pub(super) enum Cuts<'a> {
    /// Blocks of `each` items, the first `longer` of them with one more.
    Balanced { each: usize, longer: usize },
    /// The start of each block, and then the end of the last.
    At(&'a [usize]),
}

impl Cuts<'_> {
    #[inline]
    pub fn balanced(items: usize, parts: usize) -> Cuts<'static> {
        let parts = parts.max(1);
        Cuts::Balanced {
            each: items / parts,
            longer: items % parts,
        }
    }

    /// What [`Cuts::At`] needs for blocks of these lengths.
    pub fn starts(lengths: impl IntoIterator<Item = usize>) -> Vec<usize> {
        let ends = lengths.into_iter().scan(0, |end, length| {
            *end += length;
            Some(*end)
        });
        std::iter::once(0).chain(ends).collect()
    }

    #[inline]
    pub fn start(self, block: usize) -> usize {
        match self {
            Cuts::Balanced { each, longer } => block * each + block.min(longer),
            Cuts::At(starts) => starts[block],
        }
    }

    /// The part of `vector` that these consecutive blocks cover.
    #[inline]
    pub fn span(self, vector: &Buffer, blocks: Range<usize>) -> Buffer {
        let first = self.start(blocks.start);
        vector.slice(first, self.start(blocks.end) - first)
    }

    #[inline]
    pub fn block(self, vector: &Buffer, block: usize) -> Buffer {
        self.span(vector, block..block + 1)
    }
}

#[derive(Clone, Copy)]
pub(super) enum Blocks<'a> {
    Cut(&'a Buffer, Cuts<'a>),
    Listed(&'a [Buffer]),
    /// The same block for everyone.
    Repeated(&'a Buffer),
}

impl<'a> Blocks<'a> {
    #[inline]
    pub fn even(whole: &'a Buffer, parts: usize) -> Blocks<'a> {
        Blocks::Cut(whole, Cuts::balanced(whole.count(), parts))
    }

    #[inline]
    pub fn get(self, block: usize) -> Buffer {
        match self {
            Blocks::Cut(vector, cuts) => cuts.block(vector, block),
            Blocks::Listed(buffers) => buffers[block].clone(),
            Blocks::Repeated(buffer) => buffer.clone(),
        }
    }

    /// The buffer that holds a block, and where it lies in that one's packed stream.
    #[inline(always)]
    pub fn locate(self, block: usize) -> (&'a Buffer, Range<usize>) {
        match self {
            Blocks::Cut(vector, cuts) => {
                let item = vector.datatype().size();
                (
                    vector,
                    cuts.start(block) * item..cuts.start(block + 1) * item,
                )
            }
            Blocks::Listed(buffers) => (&buffers[block], 0..buffers[block].bytes()),
            Blocks::Repeated(buffer) => (buffer, 0..buffer.bytes()),
        }
    }

    /// The packed size of these consecutive blocks.
    #[inline]
    pub fn bytes(self, blocks: Range<usize>) -> usize {
        match self {
            Blocks::Cut(vector, cuts) => {
                (cuts.start(blocks.end) - cuts.start(blocks.start)) * vector.datatype().size()
            }
            Blocks::Listed(buffers) => buffers[blocks].iter().map(Buffer::bytes).sum(),
            Blocks::Repeated(buffer) => buffer.bytes() * blocks.len(),
        }
    }

    /// Copies these blocks out of `packed`, where they lie back to back.
    pub fn unpack(self, packed: &Buffer, blocks: impl IntoIterator<Item = usize>) {
        self.beside(packed, blocks, |block, place| block.copy_from(place));
    }

    /// Copies these blocks into `packed`, back to back.
    pub fn pack(self, packed: &Buffer, blocks: impl IntoIterator<Item = usize>) {
        self.beside(packed, blocks, |block, place| place.copy_from(block));
    }

    fn beside(
        self,
        packed: &Buffer,
        blocks: impl IntoIterator<Item = usize>,
        copy: impl Fn(&Buffer, &Buffer),
    ) {
        let mut offset = 0;
        for block in blocks.into_iter().map(|index| self.get(index)) {
            copy(&block, &packed.slice(offset, block.bytes()));
            offset += block.bytes();
        }
    }
}

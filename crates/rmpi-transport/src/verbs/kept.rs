//! The packets that a lane has sent inline, kept until they are acknowledged. Each is built here,
//! behind its length, so keeping it costs no copy.

const LENGTH_BYTES: usize = size_of::<usize>();
/// More than any inline packet with its padding, and with what it omits.
const ROOM: usize = 1 << u8::BITS;

pub struct Kept {
    /// There is always room for one more.
    bytes: Vec<u8>,
    len: usize,
    /// How much of it belongs to runs that have ended.
    ended: usize,
}

#[inline(always)]
fn stride(len: usize) -> usize {
    (LENGTH_BYTES + len + 7) & !7
}

impl Kept {
    pub fn new() -> Kept {
        Kept {
            bytes: vec![0; LENGTH_BYTES + ROOM],
            len: 0,
            ended: 0,
        }
    }

    /// Where the next packet is to be built.
    #[inline(always)]
    pub fn room(&mut self) -> &mut [u8] {
        &mut self.bytes[self.len + LENGTH_BYTES..][..ROOM]
    }

    /// Keeps the first `len` bytes of the room.
    #[inline(always)]
    pub fn keep(&mut self, len: usize) {
        self.bytes[self.len..][..LENGTH_BYTES].copy_from_slice(&len.to_ne_bytes());
        self.len += stride(len);
        if self.bytes.len() < self.len + LENGTH_BYTES + ROOM {
            self.grow();
        }
    }

    #[cold]
    fn grow(&mut self) {
        self.bytes.resize(2 * self.len + LENGTH_BYTES + ROOM, 0);
    }

    /// Ends a run of packets, and returns what to [`Kept::release`] for it.
    pub fn end_run(&mut self) -> u32 {
        (self.len - std::mem::replace(&mut self.ended, self.len)) as u32
    }

    pub fn release(&mut self, run: u32) {
        let run = run as usize;
        self.bytes.copy_within(run..self.len, 0);
        (self.len, self.ended) = (self.len - run, self.ended - run);
    }

    pub fn packets(&self) -> impl Iterator<Item = &[u8]> {
        let mut rest = &self.bytes[..self.len];
        std::iter::from_fn(move || {
            let len = usize::from_ne_bytes(*rest.first_chunk()?);
            let entry = rest.split_off(..stride(len))?;
            Some(&entry[LENGTH_BYTES..][..len])
        })
    }
}

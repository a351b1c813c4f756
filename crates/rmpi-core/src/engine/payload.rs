//! Shows a program's buffer to transports. Whoever made the [`Buffer`] promised that its memory stays
//! valid and untouched until the operation ends, and the engine uses these views only until then.
#![allow(unsafe_code)]

use rmpi_datatype::Buffer;
use rmpi_transport::{Body, Packer, Region};

pub struct Payload<'a>(pub &'a Buffer);

impl Packer for Payload<'_> {
    fn pack(&self, offset: usize, out: &mut [u8]) {
        self.0.pack(offset, out);
    }
}

impl<'a> Payload<'a> {
    /// The `len` packed bytes from `start` on.
    #[inline(always)]
    pub fn body(&self, start: usize, len: usize) -> Body<'_> {
        if len == 0 {
            return Body::Bytes(&[]);
        }
        match self.span(start, len) {
            // SAFETY: the span lies in the buffer, which nobody writes while it is being sent.
            Some(first) => Body::Bytes(unsafe { std::slice::from_raw_parts(first, len) }),
            None => Body::Packed {
                packer: self,
                start,
                len,
            },
        }
    }

    /// Where `len` received bytes from `start` on belong, if that is one piece of memory.
    #[inline(always)]
    pub fn landing(self, start: usize, len: usize) -> Option<&'a mut [u8]> {
        let first = self.span(start, len).filter(|_| len > 0)?;
        // SAFETY: the span lies in the buffer, which nobody else touches while it is being received into.
        Some(unsafe { std::slice::from_raw_parts_mut(first, len) })
    }

    /// The whole buffer, to receive into, if it is one piece of memory.
    #[inline(always)]
    pub fn whole(self) -> Option<&'a mut [u8]> {
        match self.0.bytes() {
            0 => Some(&mut []),
            len => self.landing(0, len),
        }
    }

    /// The first `len` bytes, for remote access, if they are one piece of memory.
    pub fn region(&self, len: usize) -> Option<Region> {
        let first = self.span(0, len).filter(|_| len > 0)?;
        // SAFETY: an operation ends only after its transfer is reported or its key is withdrawn.
        Some(unsafe { Region::new(first, len) })
    }

    #[inline(always)]
    fn span(&self, start: usize, len: usize) -> Option<*mut u8> {
        assert!(start + len <= self.0.bytes());
        Some(self.0.contiguous()?.wrapping_add(start))
    }
}

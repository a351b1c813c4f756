//! One buffer of an operation, and the dense copy that stands in for it where its items have gaps.
//!
//! Reductions and partitions count in items, and each rank may have other strides.
#![allow(unsafe_code)]

use rmpi_datatype::Buffer;

use crate::{Data, DataMut, Datatype, Layout};

pub(crate) struct Side {
    pub buffer: Buffer,
    /// The number and the layout of its items, unless they are the buffer's own.
    scattered: Option<(usize, fn() -> Layout)>,
}

/// A dense copy that an operation writes, and where that belongs once it has ended.
pub(crate) struct StandIn {
    copy: Buffer,
    original: Buffer,
}

impl Side {
    #[inline]
    pub fn empty() -> Side {
        Side {
            buffer: Buffer::empty(),
            scattered: None,
        }
    }

    /// # Safety
    /// As for [`Data::buffer`].
    #[inline]
    pub unsafe fn read<D: Data + ?Sized>(data: &D) -> Side {
        // SAFETY: the caller's promise.
        Side::new(unsafe { data.buffer() }, data.items(), Side::item_of(data))
    }

    /// # Safety
    /// As for [`DataMut::buffer_mut`].
    #[inline]
    pub unsafe fn written<D: DataMut + ?Sized>(data: &mut D) -> Side {
        // Borrowing `data` again after this would end the buffer's right to write.
        let (items, item) = (data.items(), Side::item_of(data));
        // SAFETY: the caller's promise.
        Side::new(unsafe { data.buffer_mut() }, items, item)
    }

    #[inline]
    fn item_of<D: Data + ?Sized>(data: &D) -> Option<fn() -> Layout> {
        (!data.is_always_dense()).then_some(D::Item::layout)
    }

    #[inline]
    fn new(buffer: Buffer, items: usize, item: Option<fn() -> Layout>) -> Side {
        let item = item.filter(|item| buffer.count() != items || *buffer.datatype() != item());
        let scattered = item.map(|item| (items, item));
        Side { buffer, scattered }
    }

    #[inline]
    pub fn is_dense(&self) -> bool {
        self.scattered.is_none()
    }

    /// Its items side by side: the buffer itself, or else a copy.
    pub fn dense(self) -> (Buffer, Option<StandIn>) {
        let Some((items, item)) = self.scattered else {
            return (self.buffer, None);
        };
        // SAFETY: it is filled here, then used by one operation, and read after that has ended.
        let (copy, original) = (unsafe { Buffer::scratch(items, &item()) }, self.buffer);
        // An operation may read what it writes, or write only a part.
        copy.copy_from(&original);
        (copy.clone(), Some(StandIn { copy, original }))
    }
}

impl StandIn {
    pub fn write_back(&self) {
        self.original.copy_from(&self.copy);
    }
}

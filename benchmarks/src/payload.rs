//! Message buffers, and the contents that `-check` puts in them and expects back.

use std::fmt::Display;

use rmpi::{Datatype, Error, ErrorClass, Memory, Result};

use crate::options::Cache;

/// What `-data_type` and `-red_data_type` choose between.
pub trait Element:
    Datatype + Copy + From<u8> + PartialEq + Display + Send + Sync + 'static
{
    /// The result of adding up bytes whose true sum is `sum`.
    fn from_sum(sum: u32) -> Self;
}

macro_rules! elements {
    ($($element:ty),*) => {$(
        impl Element for $element {
            fn from_sum(sum: u32) -> Self {
                sum as $element
            }
        }
    )*};
}
elements!(u8, i32, f32, f64);

/// Calls a function that is generic over `Element` with the type that a flag chose.
macro_rules! with_element {
    ($chosen:expr, $function:ident($($argument:expr),*)) => {{
        use $crate::options::ElementType;
        match $chosen {
            ElementType::Byte => $function::<u8>($($argument),*),
            ElementType::Int => $function::<i32>($($argument),*),
            ElementType::Float => $function::<f32>($($argument),*),
            ElementType::Double => $function::<f64>($($argument),*),
        }
    }};
}
pub(crate) use with_element;

/// Memory that buffers are cut from: always its start, or under `-off_cache` the part used longest ago.
pub struct Area<T: Element> {
    memory: Memory<T>,
    cache: Option<Cache>,
    next: usize,
}

impl<T: Element> Area<T> {
    /// Room for buffers of up to `bytes`, every page of it already touched.
    pub fn new(bytes: usize, cache: Option<Cache>) -> Result<Area<T>> {
        let bytes = cache.map_or(bytes, |cache| 2 * cache.size.max(bytes + 3 * cache.line));
        let mut memory = Memory::zeroed(bytes.div_ceil(size_of::<T>()))?;
        memory.fill(T::from(1));
        Ok(Area {
            memory,
            cache,
            next: 0,
        })
    }

    #[inline]
    pub fn take(&mut self, count: usize) -> &mut [T] {
        let start = if self.next + count <= self.memory.len() {
            self.next
        } else {
            0
        };
        if let Some(cache) = self.cache {
            // Two lines of distance defeat the prefetch of a neighbouring line.
            let step = (count * size_of::<T>()).next_multiple_of(cache.line) + 2 * cache.line;
            self.next = start + step.div_ceil(size_of::<T>());
        }
        &mut self.memory[start..start + count]
    }
}

/// The contents of one message. They differ with the sender, the step and the position, so that
/// stale, misplaced and misdirected bytes all show.
#[derive(Clone, Copy)]
pub struct Pattern(u32);

impl Pattern {
    pub fn new(sender: usize, step: usize) -> Pattern {
        let by_sender = (sender as u32).wrapping_mul(0x61C8_8647);
        Pattern(
            (step as u32)
                .wrapping_mul(0x3B9A_CA07)
                .wrapping_add(by_sender),
        )
    }

    #[inline]
    pub fn at(self, index: usize) -> u8 {
        let folded = (index ^ (index >> 31)) as u32;
        (folded.wrapping_mul(0x2545_F491).wrapping_add(self.0) >> 24) as u8
    }

    pub fn fill<T: Element>(self, buffer: &mut [T]) {
        for (index, element) in buffer.iter_mut().enumerate() {
            *element = self.at(index).into();
        }
    }

    pub fn verify<T: Element>(self, buffer: &[T]) -> Result<()> {
        verify(buffer, |index| self.at(index).into())
    }
}

/// An error that names the first element that is not as expected.
pub fn verify<T: Element>(buffer: &[T], expected: impl Fn(usize) -> T) -> Result<()> {
    match buffer
        .iter()
        .enumerate()
        .find(|&(index, &found)| found != expected(index))
    {
        None => Ok(()),
        Some((index, found)) => {
            let (count, wanted) = (buffer.len(), expected(index));
            let message =
                format!("-check failed: element {index} of {count} is {found}, not {wanted}");
            Err(Error::new(ErrorClass::Other, message))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stale_misdirected_shifted_and_damaged_messages_fail_the_check() {
        let mut message = vec![0u8; 8192];
        Pattern::new(1, 5).fill(&mut message);
        assert!(Pattern::new(1, 5).verify(&message).is_ok());
        assert!(Pattern::new(1, 6).verify(&message[..1]).is_err());
        assert!(Pattern::new(2, 5).verify(&message[..1]).is_err());
        assert!(Pattern::new(1, 5).verify(&message[4096..]).is_err());
        message[8191] ^= 1;
        let error = Pattern::new(1, 5).verify(&message).unwrap_err();
        assert!(
            error.to_string().contains("element 8191 of 8192"),
            "{error}"
        );
    }
}

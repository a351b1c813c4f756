//! The only use of bincode: serde values to bytes and back, always under a limit, and the frames
//! that carry them over a stream.

use std::io::{self, Write};

use bincode::config::standard;
use serde::Serialize;
use serde::de::DeserializeOwned;

/// The largest frame between a launcher, a daemon and a rank.
pub const FRAME_LIMIT: usize = 64 << 20;
/// A frame starts with the length of its body, as a little-endian `u32`.
pub const FRAME_HEADER: usize = 4;

#[derive(Debug, thiserror::Error)]
pub enum CodecError {
    #[error("cannot serialize the value: {0}")]
    Encode(String),
    #[error("the bytes are not a value of the expected type: {0}")]
    Decode(String),
    #[error("a launcher message of {0} bytes is past the limit of {FRAME_LIMIT}")]
    FrameTooLarge(usize),
}

pub fn encode<T: Serialize + ?Sized>(value: &T) -> Result<Vec<u8>, CodecError> {
    let mut bytes = Vec::new();
    encode_into(value, &mut bytes)?;
    Ok(bytes)
}

fn encode_into<T: Serialize + ?Sized>(value: &T, out: &mut Vec<u8>) -> Result<(), CodecError> {
    bincode::serde::encode_into_std_write(value, out, standard())
        .map(drop)
        .map_err(|error| CodecError::Encode(error.to_string()))
}

/// Decodes a value that fills `bytes` exactly.
///
/// A length inside the bytes cannot make this reserve memory out of proportion to them. Bincode
/// takes its limit as a constant and charges up to 16 bytes for each one read, hence the steps.
pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, CodecError> {
    match bytes.len().saturating_mul(16) {
        ..0x10_0000 => decode_within::<T, 0x10_0000>(bytes),
        0x10_0000..0x400_0000 => decode_within::<T, 0x400_0000>(bytes),
        0x400_0000..0x1_0000_0000 => decode_within::<T, 0x1_0000_0000>(bytes),
        _ => decode_within::<T, { 1 << 40 }>(bytes),
    }
}

fn decode_within<T: DeserializeOwned, const LIMIT: usize>(bytes: &[u8]) -> Result<T, CodecError> {
    match bincode::serde::decode_from_slice(bytes, standard().with_limit::<LIMIT>()) {
        Ok((value, used)) if used == bytes.len() => Ok(value),
        Ok((_, used)) => Err(CodecError::Decode(format!(
            "{} bytes are left over",
            bytes.len() - used
        ))),
        Err(error) => Err(CodecError::Decode(error.to_string())),
    }
}

/// Encodes a value behind a frame header.
pub fn frame<T: Serialize + ?Sized>(value: &T) -> Result<Vec<u8>, CodecError> {
    let mut bytes = vec![0; FRAME_HEADER];
    encode_into(value, &mut bytes)?;
    let length = within_frame_limit(bytes.len() - FRAME_HEADER)?;
    bytes[..FRAME_HEADER].copy_from_slice(&(length as u32).to_le_bytes());
    Ok(bytes)
}

/// [`frame`] with no allocation. It says whether all was written.
pub(crate) fn write_frame(value: &impl Serialize, out: &mut impl Write) -> bool {
    let mut write = || {
        let length = bincode::serde::encode_into_std_write(value, &mut io::sink(), standard());
        let length = within_frame_limit(length.ok()?).ok()? as u32;
        out.write_all(&length.to_le_bytes()).ok()?;
        bincode::serde::encode_into_std_write(value, out, standard()).ok()?;
        out.flush().ok()
    };
    write().is_some()
}

fn within_frame_limit(length: usize) -> Result<usize, CodecError> {
    if length > FRAME_LIMIT {
        return Err(CodecError::FrameTooLarge(length));
    }
    Ok(length)
}

/// Cuts a stream into the bodies of its frames.
#[derive(Debug, Default)]
pub struct Frames {
    received: Vec<u8>,
    taken: usize,
}

impl Frames {
    pub fn extend(&mut self, bytes: &[u8]) {
        self.received.drain(..std::mem::take(&mut self.taken));
        self.received.extend_from_slice(bytes);
    }

    /// How many more bytes complete the next frame, or its header while that is incomplete.
    pub fn missing(&self) -> usize {
        let waiting = &self.received[self.taken..];
        let body = waiting
            .first_chunk()
            .map_or(0, |header| u32::from_le_bytes(*header));
        (FRAME_HEADER + body as usize).saturating_sub(waiting.len())
    }

    /// The body of the next frame, if all of it has arrived.
    pub fn next_body(&mut self) -> Result<Option<&[u8]>, CodecError> {
        let Some((header, rest)) = self.received[self.taken..].split_first_chunk() else {
            return Ok(None);
        };
        let length = within_frame_limit(u32::from_le_bytes(*header) as usize)?;
        let body = rest.get(..length);
        if body.is_some() {
            self.taken += FRAME_HEADER + length;
        }
        Ok(body)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_false_length_reserves_nothing() {
        let seventy_terabytes = [253, 0, 0, 0, 0, 0, 64, 0, 0];
        assert!(decode::<String>(&seventy_terabytes).is_err());
        assert!(decode::<Vec<u64>>(&seventy_terabytes).is_err());
    }

    #[test]
    fn small_numbers_in_wide_types_fit_the_limit() {
        let zeros = vec![0u128; 65_000];
        assert_eq!(
            decode::<Vec<u128>>(&encode(&zeros).unwrap()).unwrap(),
            zeros
        );
    }

    #[test]
    fn trailing_bytes_are_refused() {
        assert!(decode::<u8>(&[1, 2]).is_err());
    }

    #[test]
    fn frames_survive_any_split() {
        let stream = [frame("first").unwrap(), frame("second").unwrap()].concat();
        for step in 1..stream.len() {
            let mut frames = Frames::default();
            let mut seen = Vec::new();
            for piece in stream.chunks(step) {
                frames.extend(piece);
                while let Some(body) = frames.next_body().unwrap() {
                    seen.push(decode::<String>(body).unwrap());
                }
            }
            assert_eq!(seen, ["first", "second"]);
        }
    }

    #[test]
    fn an_oversized_frame_is_refused_at_its_header() {
        let mut frames = Frames::default();
        frames.extend(&u32::MAX.to_le_bytes());
        assert!(frames.next_body().is_err());
    }
}

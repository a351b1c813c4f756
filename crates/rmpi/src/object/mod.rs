//! Serde values as messages.
//!
//! An object is one byte for the format's version, the value in bincode, and its signature. In a
//! collective, a rank that cannot encode its value sends no bytes, so that the others fail instead of
//! waiting.

mod reading;
mod signature;
mod writing;

use rmpi_job::codec;
use serde::Serialize;
use serde::de::DeserializeOwned;

use self::reading::Signed;
use self::signature::Signature;
use crate::engine::Turn;
use crate::{
    Communicator, Destination, Error, ErrorClass, Message, Ragged, Request, Result, Root, Source,
    Status,
};

/// The most bytes that one serde value may take when encoded: 2 GiB. Slices have no limit.
pub const OBJECT_LIMIT: usize = 2 << 30;

const VERSION: u8 = 2;

/// # Serde values
///
/// Values are encoded with bincode, and each may take up to [`OBJECT_LIMIT`] bytes. Bincode does not
/// describe its own structure, so types that need it to (`#[serde(untagged)]`, `flatten`,
/// `skip_serializing_if`, `serde_json::Value`) must be sent as text.
///
/// Receiving a value as another kind is an error: signed for unsigned, a float for an integer, a list
/// for a number. The names of types, fields and variants are not compared, so `&str` arrives as
/// `String`. Integers of 16 bits or more arrive as any such type of their sign that holds them.
impl Communicator {
    /// Sends a serde value.
    ///
    /// ```
    /// # let world = rmpi::init()?;
    /// # let peer = world.rank();
    /// world.send_object(&vec!["many", "words"], peer)?;
    /// let (words, _status) = world.recv_object::<Vec<String>>(peer)?;
    /// assert_eq!(words, ["many", "words"]);
    /// # Ok::<(), rmpi::Error>(())
    /// ```
    #[track_caller]
    pub fn send_object<T: Serialize + ?Sized>(
        &self,
        value: &T,
        to: impl Into<Destination>,
    ) -> Result<()> {
        self.send(&encode(value)?, to)
    }

    /// Starts to send a serde value. If the request is dropped, the send still completes.
    #[track_caller]
    pub fn isend_object<T: Serialize + ?Sized>(
        &self,
        value: &T,
        to: impl Into<Destination>,
    ) -> Result<Request<Vec<u8>>> {
        self.isend(encode(value)?, to)
    }

    /// Receives a serde value. If the message is not a `T`, the call fails and the message stays
    /// receivable.
    #[track_caller]
    pub fn recv_object<T: DeserializeOwned>(&self, from: impl Into<Source>) -> Result<(T, Status)> {
        self.claim(from)?.recv_object()
    }

    /// Like [`recv_object`](Self::recv_object), as a future. Dropping it loses no message.
    pub async fn recv_object_async<T: DeserializeOwned>(
        &self,
        from: impl Into<Source>,
    ) -> Result<(T, Status)> {
        let message = self.claim_async(from).await?;
        let (turn, room) = (message.message.turn(), message.room_for_object()?);
        let (bytes, status) = message.irecv(room)?.await?;
        self.decode_or_give_back(turn, bytes, status)
    }

    /// Replaces every other rank's `value` with the root's.
    #[track_caller]
    pub fn broadcast_object<T: Serialize + DeserializeOwned>(
        &self,
        value: &mut T,
        root: impl Into<Root>,
    ) -> Result<()> {
        let root = root.into();
        let (mut bytes, encoded) = match self.is_root(root) {
            true => or_nothing(encode(value)),
            false => (Vec::new(), Ok(())),
        };
        self.broadcast_vec(&mut bytes, root)?;
        if let Root::Rank(sender) = root
            && !self.is_root(root)
        {
            *value = decode(&bytes, sender)?;
        }
        encoded
    }

    /// The root gets every rank's `value`, in rank order. The others get `None`.
    #[track_caller]
    pub fn gather_objects<T: Serialize + DeserializeOwned>(
        &self,
        value: &T,
        root: impl Into<Root>,
    ) -> Result<Option<Vec<T>>> {
        let (bytes, encoded) = or_nothing(encode(value));
        let all = self.gatherv(&bytes, root)?;
        encoded.and_then(|()| all.as_ref().map(decode_parts).transpose())
    }

    /// Every rank's `value`, in rank order.
    #[track_caller]
    pub fn allgather_objects<T: Serialize + DeserializeOwned>(&self, value: &T) -> Result<Vec<T>> {
        let (bytes, encoded) = or_nothing(encode(value));
        let all = self.allgatherv(&bytes)?;
        encoded.and_then(|()| decode_parts(&all))
    }

    /// Rank `i` gets `values[i]` of the root. Elsewhere `values` is ignored.
    #[track_caller]
    pub fn scatter_objects<T: Serialize + DeserializeOwned>(
        &self,
        values: &[T],
        root: usize,
    ) -> Result<T> {
        let (bytes, counts, encoded) = match self.is_root(root.into()) {
            true => self.encode_for_each_rank(values),
            false => (Vec::new(), Vec::new(), Ok(())),
        };
        let mine = self.scatterv(&bytes, &counts, root)?;
        encoded.and_then(|()| decode(&mine, root))
    }

    /// Sends `values[i]` to rank `i`, and returns what each rank sent to this one.
    #[track_caller]
    pub fn alltoall_objects<T: Serialize + DeserializeOwned>(
        &self,
        values: &[T],
    ) -> Result<Vec<T>> {
        let (bytes, counts, encoded) = self.encode_for_each_rank(values);
        let all = self.alltoallv(&bytes, &counts)?;
        encoded.and_then(|()| decode_parts(&all))
    }

    /// The encodings end to end and their lengths, which after an error are all zero.
    fn encode_for_each_rank<T: Serialize>(
        &self,
        values: &[T],
    ) -> (Vec<u8>, Vec<usize>, Result<()>) {
        let (given, ranks) = (values.len(), self.peers());
        let parts: Result<Vec<_>> = if given == ranks {
            values.iter().map(encode).collect()
        } else {
            let message = format!("there are {given} values for {ranks} ranks");
            Err(Error::new(ErrorClass::Count, message))
        };
        match parts {
            Ok(parts) => (parts.concat(), parts.iter().map(Vec::len).collect(), Ok(())),
            Err(error) => (Vec::new(), vec![0; ranks], Err(error)),
        }
    }

    fn decode_or_give_back<T: DeserializeOwned>(
        &self,
        turn: Turn,
        bytes: Vec<u8>,
        status: Status,
    ) -> Result<(T, Status)> {
        let value = decode(&bytes, status.source());
        if value.is_err() {
            self.channel().give_back(turn, status.0, bytes);
        }
        Ok((value?, status))
    }
}

impl Message<'_> {
    /// Receives it, as [`Communicator::recv_object`] does.
    #[track_caller]
    pub fn recv_object<T: DeserializeOwned>(self) -> Result<(T, Status)> {
        let (comm, turn, mut bytes) = (self.comm, self.message.turn(), self.room_for_object()?);
        let status = self.recv_into(&mut bytes)?;
        comm.decode_or_give_back(turn, bytes, status)
    }

    fn room_for_object(&self) -> Result<Vec<u8>> {
        if self.status().sender().is_none() {
            return Err(Error::new(
                ErrorClass::Rank,
                "no object can come from `None`",
            ));
        }
        within_limit(self.status().bytes())?;
        self.room()
    }
}

pub(crate) fn encode<T: Serialize + ?Sized>(value: &T) -> Result<Vec<u8>> {
    let signature = Signature::default();
    let mut bytes = codec::encode(&(VERSION, signature.watch(value)))
        .map_err(|error| Error::new(ErrorClass::Type, error.to_string()))?;
    bytes.extend(signature.digest());
    within_limit(bytes.len())?;
    Ok(bytes)
}

fn or_nothing(encoded: Result<Vec<u8>>) -> (Vec<u8>, Result<()>) {
    match encoded {
        Ok(bytes) => (bytes, Ok(())),
        Err(error) => (Vec::new(), Err(error)),
    }
}

fn decode<T: DeserializeOwned>(bytes: &[u8], sender: usize) -> Result<T> {
    let fault = match bytes.split_last_chunk() {
        Some(([VERSION, value @ ..], sent)) => match codec::decode(value) {
            Ok(Signed(value, read)) if read == *sent => return Ok(value),
            Ok(_) => "it sent a value of another type; name the same one on both sides".into(),
            Err(error) => error.to_string(),
        },
        _ if bytes.is_empty() => {
            "it sent nothing, as a rank does that cannot encode its value".into()
        }
        _ => "it sent raw data, not an object".into(),
    };
    let name = std::any::type_name::<T>();
    let message = format!("cannot receive {name} from rank {sender}: {fault}");
    Err(Error::new(ErrorClass::Type, message))
}

fn decode_parts<T: DeserializeOwned>(all: &Ragged<u8>) -> Result<Vec<T>> {
    let parts = all.parts().enumerate();
    parts.map(|(sender, bytes)| decode(bytes, sender)).collect()
}

fn within_limit(bytes: usize) -> Result<()> {
    if bytes > OBJECT_LIMIT {
        let message = format!(
            "an object of {bytes} bytes is past the limit of {OBJECT_LIMIT}; \
             send it in pieces, or its numbers as a slice"
        );
        return Err(Error::new(ErrorClass::Count, message));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_limit_is_inclusive_and_named() {
        assert!(within_limit(OBJECT_LIMIT).is_ok());
        let error = within_limit(OBJECT_LIMIT + 1).unwrap_err();
        assert!(error.to_string().contains("limit of 2147483648"));
    }
}

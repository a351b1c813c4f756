//! Looking at a message before receiving it, and receives that take their length from it.
#![allow(unsafe_code)]

use std::fmt;

use crate::data::zeroed_vec;
use crate::{
    Communicator, DataMut, Datatype, Error, ErrorClass, Request, Result, Source, Status, engine,
};

/// A message that has been claimed, so that no other receive can take it (`MPI_Mprobe`).
/// Dropping it makes it receivable again.
#[must_use = "dropping a message gives up the claim to it"]
pub struct Message<'c> {
    pub(crate) comm: &'c Communicator,
    pub(crate) message: engine::Message,
}

/// # Probing
impl Communicator {
    /// Waits until a message could be received, and leaves it there. Another thread may then take
    /// it, which [`claim`](Self::claim) prevents.
    #[track_caller]
    pub fn probe(&self, from: impl Into<Source>) -> Result<Status> {
        let _call = self.enter("probe");
        let (rank, tag) = from.into().to_core()?;
        self.channel().probe(rank, tag).map(Status)
    }

    /// Like [`probe`](Self::probe), without waiting.
    #[track_caller]
    pub fn try_probe(&self, from: impl Into<Source>) -> Result<Option<Status>> {
        let _call = self.enter("try_probe");
        let (rank, tag) = from.into().to_core()?;
        Ok(self.channel().iprobe(rank, tag)?.map(Status))
    }

    /// Like [`probe`](Self::probe), as a future. Dropping it has no effect.
    pub async fn probe_async(&self, from: impl Into<Source>) -> Result<Status> {
        let (rank, tag) = from.into().to_core()?;
        self.channel().arrival(rank, tag).await.map(Status)
    }

    /// Waits for a message and reserves it.
    ///
    /// ```
    /// # let world = rmpi::init()?;
    /// # world.send("text", (world.rank(), 1))?;
    /// let message = world.claim(rmpi::Any)?;
    /// match message.status().tag() {
    ///     1 => assert_eq!(message.recv_vec::<u8>()?.0, b"text"),
    ///     _ => assert_eq!(message.recv_vec::<f64>()?.0, [0.5]),
    /// }
    /// # Ok::<(), rmpi::Error>(())
    /// ```
    #[track_caller]
    pub fn claim(&self, from: impl Into<Source>) -> Result<Message<'_>> {
        let _call = self.enter("claim");
        let (rank, tag) = from.into().to_core()?;
        Ok(self.wrap(self.channel().mprobe(rank, tag)?))
    }

    /// Like [`claim`](Self::claim), without waiting.
    #[track_caller]
    pub fn try_claim(&self, from: impl Into<Source>) -> Result<Option<Message<'_>>> {
        let _call = self.enter("try_claim");
        let (rank, tag) = from.into().to_core()?;
        let message = self.channel().improbe(rank, tag)?;
        Ok(message.map(|message| self.wrap(message)))
    }

    /// Like [`claim`](Self::claim), as a future. Dropping it loses no message.
    pub async fn claim_async(&self, from: impl Into<Source>) -> Result<Message<'_>> {
        let (rank, tag) = from.into().to_core()?;
        Ok(self.wrap(self.channel().message(rank, tag).await?))
    }

    /// Like [`recv_vec`](Self::recv_vec), as a future. Dropping it loses no message.
    pub async fn recv_vec_async<T: Datatype>(
        &self,
        from: impl Into<Source>,
    ) -> Result<(Vec<T>, Status)> {
        let message = self.claim_async(from).await?;
        let room = message.room()?;
        message.irecv(room)?.await
    }

    fn wrap(&self, message: engine::Message) -> Message<'_> {
        Message {
            comm: self,
            message,
        }
    }
}

impl Message<'_> {
    /// Its sender, tag and length.
    pub fn status(&self) -> Status {
        Status(self.message.status())
    }

    /// Receives it into `data`, as [`Communicator::recv_into`] does.
    #[track_caller]
    pub fn recv_into<D: DataMut + ?Sized>(self, data: &mut D) -> Result<Status> {
        let _call = self.comm.enter("recv");
        // SAFETY: the receive has ended when the wait returns.
        let buffer = unsafe { data.buffer_mut() };
        self.message.receive(&buffer).wait().map(Status)
    }

    /// Receives it, as [`Communicator::recv_vec`] does.
    #[track_caller]
    pub fn recv_vec<T: Datatype>(self) -> Result<(Vec<T>, Status)> {
        let mut items = self.room()?;
        let status = self.recv_into(&mut items)?;
        Ok((items, status))
    }

    /// Starts to receive it, as [`Communicator::irecv`] does.
    pub fn irecv<D: DataMut + Send + 'static>(self, data: D) -> Result<Request<D, Status>> {
        Request::launch_receive(self.comm.channel(), self.message.turn(), data, |buffer| {
            Ok(self.message.receive(buffer))
        })
    }

    pub(crate) fn room<T: Datatype>(&self) -> Result<Vec<T>> {
        let status = self.status();
        zeroed_vec(status.count::<T>().ok_or_else(|| {
            let (sender, bytes, name) =
                (status.source(), status.bytes(), std::any::type_name::<T>());
            let message = format!(
                "rank {sender} sent {bytes} bytes, which is no whole number of {name}; \
                 the message can still be received as another type"
            );
            Error::new(ErrorClass::Type, message)
        })?)
    }
}

impl fmt::Debug for Message<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Message").field(&self.status()).finish()
    }
}

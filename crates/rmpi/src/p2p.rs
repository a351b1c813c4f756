//! Sends and receives: blocking ones on borrowed data, and non-blocking ones on owned data.
#![allow(unsafe_code)]

use crate::data::zeroed;
use crate::engine::Mode;
use crate::{
    Communicator, Data, DataMut, Datatype, Destination, Error, ErrorClass, Request, Result, Source,
    Status,
};

/// # Sending and receiving
///
/// Messages from one rank that match the same receive arrive in the order they were sent. They
/// carry no type: what is sent as `u32` can be received as `f32`, which is safe but seldom meant.
impl Communicator {
    /// Sends a value, a slice or a view. A large message may wait until it is being received.
    ///
    /// ```
    /// # let world = rmpi::init()?;
    /// # let (to, from) = (world.rank(), world.rank());
    /// world.send(&[1.0, 2.0, 3.0], to)?;
    /// world.send(&42u8, (to, 7))?;
    ///
    /// let (answer, _) = world.recv::<u8>((from, 7))?;
    /// let (numbers, status) = world.recv_vec::<f64>(rmpi::Any)?;
    /// assert_eq!((answer, numbers.len(), status.source()), (42, 3, from));
    /// # Ok::<(), rmpi::Error>(())
    /// ```
    #[inline]
    #[track_caller]
    pub fn send<D: Data + ?Sized>(&self, data: &D, to: impl Into<Destination>) -> Result<()> {
        let _call = self.enter("send");
        self.send_in_mode(data, to.into(), Mode::Standard)
    }

    /// Sends, and returns only once a receive has matched the message.
    #[inline]
    #[track_caller]
    pub fn send_synchronous<D: Data + ?Sized>(
        &self,
        data: &D,
        to: impl Into<Destination>,
    ) -> Result<()> {
        let _call = self.enter("send_synchronous");
        self.send_in_mode(data, to.into(), Mode::Synchronous)
    }

    #[inline]
    fn send_in_mode<D: Data + ?Sized>(&self, data: &D, to: Destination, mode: Mode) -> Result<()> {
        let (rank, tag) = to.to_core()?;
        // SAFETY: a blocking send only reads, and is done with the buffer when it returns.
        self.channel()
            .send(&unsafe { data.buffer() }, rank, tag, mode)
    }

    /// Receives one value. A message of another length is an error; from `None` it gives zeroes.
    #[inline]
    #[track_caller]
    pub fn recv<T: Datatype>(&self, from: impl Into<Source>) -> Result<(T, Status)> {
        let mut value = zeroed::<T>();
        let status = self.recv_into(&mut value, from)?;
        let (sent, size) = (status.bytes(), T::layout().size());
        match status.sender() {
            Some(sender) if sent < size => {
                let name = std::any::type_name::<T>();
                let message = format!("rank {sender} sent {sent} bytes, but {name} needs {size}");
                Err(Error::new(ErrorClass::Count, message))
            }
            _ => Ok((value, status)),
        }
    }

    /// Receives into `data`. A shorter message fills its start; a longer one is an error of class
    /// [`Truncate`](ErrorClass::Truncate).
    #[inline]
    #[track_caller]
    pub fn recv_into<D: DataMut + ?Sized>(
        &self,
        data: &mut D,
        from: impl Into<Source>,
    ) -> Result<Status> {
        let _call = self.enter("recv");
        let (rank, tag) = from.into().to_core()?;
        // SAFETY: a blocking receive is done with the buffer when it returns.
        let buffer = unsafe { data.buffer_mut() };
        self.channel().recv(&buffer, rank, tag).map(Status)
    }

    /// Receives a message of any length. If that is no whole number of `T`, the call fails and the
    /// message stays receivable.
    #[track_caller]
    pub fn recv_vec<T: Datatype>(&self, from: impl Into<Source>) -> Result<(Vec<T>, Status)> {
        let _call = self.enter("recv_vec");
        self.claim(from)?.recv_vec()
    }

    /// Sends and receives at once, so that a ring or an exchange cannot deadlock.
    #[inline]
    #[track_caller]
    pub fn sendrecv<S: Data + ?Sized, R: DataMut + ?Sized>(
        &self,
        send: &S,
        to: impl Into<Destination>,
        recv: &mut R,
        from: impl Into<Source>,
    ) -> Result<Status> {
        let _call = self.enter("sendrecv");
        let ((to, send_tag), (from, recv_tag)) = (to.into().to_core()?, from.into().to_core()?);
        // SAFETY: the call only reads the first, and is done with both when it returns.
        let (send, recv) = unsafe { (send.buffer(), recv.buffer_mut()) };
        (self
            .channel()
            .sendrecv(&send, to, send_tag, &recv, from, recv_tag))
        .map(Status)
    }

    /// Sends `data` and receives in its place.
    #[track_caller]
    pub fn sendrecv_replace<D: DataMut + ?Sized>(
        &self,
        data: &mut D,
        to: impl Into<Destination>,
        from: impl Into<Source>,
    ) -> Result<Status> {
        let _call = self.enter("sendrecv_replace");
        let ((to, send_tag), (from, recv_tag)) = (to.into().to_core()?, from.into().to_core()?);
        // SAFETY: the call is done with the buffer when it returns.
        let buffer = unsafe { data.buffer_mut() };
        (self
            .channel()
            .sendrecv_replace(&buffer, to, send_tag, from, recv_tag))
        .map(Status)
    }

    /// Starts to send `data`, which the request hands back when it is done.
    ///
    /// If the request is dropped, the send still completes.
    #[track_caller]
    pub fn isend<D: Data + Send + 'static>(
        &self,
        data: D,
        to: impl Into<Destination>,
    ) -> Result<Request<D>> {
        let _call = self.enter("isend");
        let (rank, tag) = to.into().to_core()?;
        Request::launch(data, |data| {
            // SAFETY: a send only reads, and the request keeps `data` in place until it has ended.
            (self.channel()).isend(&unsafe { data.buffer() }, rank, tag, Mode::Standard)
        })
    }

    /// Starts to receive into `data`, which the request hands back when it is done.
    ///
    /// If the request is dropped, no message is lost: the receive is cancelled, or its message
    /// becomes receivable again.
    #[track_caller]
    pub fn irecv<D: DataMut + Send + 'static>(
        &self,
        data: D,
        from: impl Into<Source>,
    ) -> Result<Request<D, Status>> {
        let _call = self.enter("irecv");
        let (rank, tag) = from.into().to_core()?;
        let turn = self.channel().next_turn(rank, tag)?;
        Request::launch_receive(self.channel(), turn, data, |buffer| {
            self.channel().irecv(buffer, rank, tag)
        })
    }
}

//! Requests that are set up once and started many times.

use rmpi_datatype::Buffer;

use crate::{
    Channel, Completion, Error, ErrorClass, Mode, Rank, Request, Result, State, Status, Tag,
};

/// A way to start an operation, and the operation that it last started.
pub struct Persistent {
    begin: Box<dyn FnMut() -> Result<Request> + Send>,
    active: Option<Request>,
}

/// Contiguous items as the bytes that they are, which the short path takes. `--check` needs their types.
fn simplified(channel: &Channel, buffer: Buffer) -> Buffer {
    let bytes = (buffer.as_bytes()).filter(|_| !channel.runtime().settings().check);
    bytes.unwrap_or(buffer)
}

impl Persistent {
    pub fn with(begin: impl FnMut() -> Result<Request> + Send + 'static) -> Self {
        Self {
            begin: Box::new(begin),
            active: None,
        }
    }

    pub fn send(channel: &Channel, buffer: Buffer, to: Rank, tag: Tag, mode: Mode) -> Result<Self> {
        channel.check_send(to, tag)?;
        let (buffer, channel) = (simplified(channel, buffer), channel.clone());
        Ok(Self::with(move || channel.isend(&buffer, to, tag, mode)))
    }

    pub fn recv(channel: &Channel, buffer: Buffer, from: Rank, tag: Tag) -> Result<Self> {
        channel.check_receive(from, tag)?;
        let (buffer, channel) = (simplified(channel, buffer), channel.clone());
        Ok(Self::with(move || channel.irecv(&buffer, from, tag)))
    }

    #[inline]
    pub fn start(&mut self) -> Result<()> {
        let None = self.active else {
            return Err(still_active());
        };
        self.active = Some((self.begin)()?);
        Ok(())
    }

    /// Whether it has been started and its outcome not yet taken.
    pub fn is_active(&self) -> bool {
        self.active.is_some()
    }

    pub fn active(&self) -> Option<&Request> {
        self.active.as_ref()
    }

    /// Hands over the started operation, which makes this inactive.
    pub fn take(&mut self) -> Option<Request> {
        self.active.take()
    }

    /// An inactive request gives an empty status at once.
    pub fn wait(&mut self) -> Result<Status> {
        self.take().map_or(Ok(Status::EMPTY), Request::wait)
    }

    /// [`Persistent::wait`], if it has succeeded or does within a microsecond or two.
    #[inline(always)]
    pub fn wait_short(&mut self) -> Option<Status> {
        let active = self.active.as_mut()?;
        let status = match active.is_spent() {
            true => (!active.runtime().holds_output()).then_some(Status::EMPTY),
            false => active.wait_short(),
        }?;
        self.active = None;
        Some(status)
    }

    pub fn test(&mut self) -> Option<Result<Status>> {
        let outcome = (self.active.as_mut()).map_or(Some(Ok(Status::EMPTY)), Request::test)?;
        self.active = None;
        Some(outcome)
    }

    pub fn cancel(&self) {
        if let Some(request) = &self.active {
            request.cancel();
        }
    }
}

#[cold]
fn still_active() -> Error {
    let message = "the persistent request is still active: wait for it before starting it again";
    Error::new(ErrorClass::Request, message)
}

impl Completion for Persistent {
    fn state(&self) -> State {
        self.active.state()
    }

    fn wake_at_end(&self, waker: &std::task::Waker) -> bool {
        self.active.wake_at_end(waker)
    }
}

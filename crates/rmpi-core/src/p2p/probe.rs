//! Looking at a message before receiving it.

use std::pin::pin;

use rmpi_datatype::Buffer;

use crate::engine::{Claimed, Key, Order, Started};
use crate::runtime::{Subject, poll_with};
use crate::{Channel, Rank, Request, Result, Runtime, Status, Tag};

/// A message taken out of matching, which only its holder can receive.
/// If it is dropped instead, it goes back to its place in the order.
pub struct Message {
    runtime: &'static Runtime,
    /// `None` for the message from the null rank. In a box, a message moves in two registers.
    claimed: Option<Box<Claimed>>,
}

/// A message's place among those that wait, to which [`Channel::give_back`] returns it.
#[derive(Clone, Copy, Debug)]
pub struct Turn(Option<Order>);

impl Message {
    pub fn turn(&self) -> Turn {
        Turn(self.claimed.as_deref().map(Claimed::order))
    }

    /// What a probe of [`Rank::NULL`] finds.
    pub fn null(runtime: &'static Runtime) -> Self {
        let claimed = None;
        Self { runtime, claimed }
    }

    pub fn status(&self) -> Status {
        self.claimed
            .as_deref()
            .map_or(Status::NULL, Claimed::status)
    }

    /// [`Message::receive`] and its wait.
    #[inline]
    pub fn receive_now(mut self, buffer: &Buffer) -> Result<Status> {
        let Some(claimed) = self.claimed.take() else {
            return Ok(Status::NULL);
        };
        let started = self.runtime.engine().receive_claimed(*claimed, buffer);
        self.runtime.release_held_output();
        self.runtime.finish(started)
    }

    pub fn receive(mut self, buffer: &Buffer) -> Request {
        let Some(claimed) = self.claimed.take() else {
            return Request::finished(self.runtime, Ok(Status::NULL));
        };
        let mut engine = self.runtime.engine();
        let started = engine.receive_claimed(*claimed, buffer);
        Request::running(self.runtime, engine.leave_receive(started))
    }
}

impl Drop for Message {
    fn drop(&mut self) {
        if let Some(claimed) = self.claimed.take() {
            self.runtime.engine().restore(*claimed);
        }
    }
}

impl Channel {
    pub fn probe(&self, from: Rank, tag: Tag) -> Result<Status> {
        self.look_until_found(from, tag, Self::peek)
    }

    pub fn iprobe(&self, from: Rank, tag: Tag) -> Result<Option<Status>> {
        let look = || self.peek(from, tag).transpose();
        self.runtime().try_for_some(look).transpose()
    }

    /// [`Channel::probe`] as a future. Dropping it loses nothing.
    pub async fn arrival(&self, from: Rank, tag: Tag) -> Result<Status> {
        self.watch(from, tag, Self::peek).await
    }

    pub fn mprobe(&self, from: Rank, tag: Tag) -> Result<Message> {
        self.look_until_found(from, tag, Self::claim)
    }

    pub fn improbe(&self, from: Rank, tag: Tag) -> Result<Option<Message>> {
        let look = || self.claim(from, tag).transpose();
        self.runtime().try_for_some(look).transpose()
    }

    /// [`Channel::mprobe`] as a future. Dropping it loses nothing.
    pub async fn message(&self, from: Rank, tag: Tag) -> Result<Message> {
        self.watch(from, tag, Self::claim).await
    }

    /// The turn of the message that a receive posted now would get.
    pub fn next_turn(&self, from: Rank, tag: Tag) -> Result<Turn> {
        let order = |(_, pattern)| self.runtime().engine().protocol.order_of_next(pattern);
        Ok(Turn(self.pattern(from, tag)?.map(order)))
    }

    /// Makes a message that was received whole, and is no longer wanted, receivable again.
    /// A status without a message has no effect.
    pub fn give_back(&self, turn: Turn, status: Status, payload: Vec<u8>) {
        if let Turn(Some(order)) = turn
            && let Some(from) = self.destinations().get(status.source.index())
            && !status.cancelled
        {
            let key = Key::new(self.context(), status.source, status.tag);
            (self.runtime().engine()).restore(Claimed::received(key, order, from, payload));
        }
    }

    fn peek(&self, from: Rank, tag: Tag) -> Result<Option<Status>> {
        let Some((senders, pattern)) = self.pattern(from, tag)? else {
            return Ok(Some(Status::NULL));
        };
        self.runtime().engine().protocol.peek(senders, pattern)
    }

    fn claim(&self, from: Rank, tag: Tag) -> Result<Option<Message>> {
        let runtime = self.runtime();
        let Some((senders, pattern)) = self.pattern(from, tag)? else {
            return Ok(Some(Message::null(runtime)));
        };
        let claimed = runtime.engine().protocol.claim(senders, pattern)?;
        Ok(claimed.is_some().then(|| Message { runtime, claimed }))
    }

    #[inline]
    fn look_until_found<T>(
        &self,
        from: Rank,
        tag: Tag,
        look: impl Fn(&Self, Rank, Tag) -> Result<Option<T>>,
    ) -> Result<T> {
        let peer = self.destinations().get(from.index());
        let subject = Subject::Message(Key::new(self.context(), from, tag), peer);
        let runtime = self.runtime();
        runtime.engine().await_early(peer, runtime.may_spin());
        let mut watching = pin!(self.watch(from, tag, &look));
        runtime.wait_about(subject, |waker| match waker {
            Some(waker) => poll_with(watching.as_mut(), waker),
            None => look(self, from, tag).transpose(),
        })
    }

    /// Calls `look` whenever a matching message may have arrived, until it finds one.
    async fn watch<T>(
        &self,
        from: Rank,
        tag: Tag,
        look: impl Fn(&Self, Rank, Tag) -> Result<Option<T>>,
    ) -> Result<T> {
        loop {
            if let Some(found) = look(self, from, tag)? {
                return Ok(found);
            }
            if let Some((senders, pattern)) = self.pattern(from, tag)? {
                let started = self.runtime().engine().protocol.watch(senders, pattern)?;
                if let Started::Running(id) = started {
                    Request::running(self.runtime(), id).await?;
                }
            }
        }
    }
}

//! An origin's books on one target: the batch of commands that it is filling, and the operations
//! that have left but not ended.

use std::collections::VecDeque;
use std::mem;

use rmpi_datatype::{Buffer, Datatype};

use super::command::{
    BATCH, Channels, Command, DONE, Envelope, FULL_BATCH_BYTES, INBOX_BYTES, INLINE_BYTES, Items,
    Verb,
};
use super::mailbox::CAPACITY;
use super::neighbour::{Courier, Delivery};
use crate::{Error, ErrorClass, Mode, Rank, Request, Result, Status, Tag};

/// Room for a few short commands, so that most batches are allocated once.
const FIRST_CAPACITY: usize = 256;

pub(super) struct Ledger {
    channels: Channels,
    target: Rank,
    last_tag: Tag,
    courier: Option<Courier>,
    /// Empty, or an envelope and commands.
    batch: Vec<u8>,
    /// Where the results of the batch's commands belong, each with its length.
    results: Vec<(Buffer, usize)>,
    result_bytes: usize,
    /// Whether commands were sent that no reply will vouch for.
    unconfirmed: bool,
    /// Room for replies without results, which nobody reads.
    acknowledgement: Option<Buffer>,
    /// In the order they were issued.
    unfinished: VecDeque<Issued>,
    /// How many have left the front of `unfinished`.
    finished: usize,
    /// The first failure that nobody has been told of.
    pub failure: Option<Error>,
}

/// The part of an operation, or of a batch, that ends last at the origin.
pub(super) struct Issued {
    request: Request,
    /// Set if the request receives a reply: who sends that.
    replier: Option<Rank>,
    /// The reply to a batch, and where its results belong.
    results: Option<(Buffer, Vec<(Buffer, usize)>)>,
}

impl From<Request> for Issued {
    fn from(request: Request) -> Issued {
        Issued {
            request,
            replier: None,
            results: None,
        }
    }
}

impl Issued {
    pub async fn end(mut self) -> Result<Status> {
        let outcome = (&mut self.request).await;
        self.conclude(outcome)
    }

    fn conclude(&self, outcome: Result<Status>) -> Result<Status> {
        match (outcome?.bytes, self.replier, &self.results) {
            (0, Some(target), _) => return Err(refused(target)),
            (_, Some(target), Some((reply, places))) => distribute(reply, places, target)?,
            _ => {}
        }
        Ok(Status::EMPTY)
    }
}

/// Copies the results in the reply to a batch to where they belong.
#[inline]
fn distribute(reply: &Buffer, places: &[(Buffer, usize)], target: Rank) -> Result<()> {
    let mut verdict = [DONE];
    reply.pack(0, &mut verdict);
    if verdict != [DONE] {
        return Err(refused(target));
    }
    let mut offset = verdict.len();
    for (place, len) in places {
        place.copy_range_from(0, reply, offset, place.bytes().min(*len));
        offset += len;
    }
    Ok(())
}

#[cold]
fn refused(target: Rank) -> Error {
    let message =
        format!("a one-sided call named memory that rank {target} has not attached to the window");
    Error::new(ErrorClass::RmaRange, message)
}

impl Ledger {
    pub fn new(channels: Channels, target: Rank, courier: Option<Courier>) -> Ledger {
        Ledger {
            channels,
            target,
            last_tag: BATCH,
            courier,
            batch: Vec::new(),
            results: Vec::new(),
            result_bytes: 0,
            unconfirmed: false,
            acknowledgement: None,
            unfinished: VecDeque::new(),
            finished: 0,
            failure: None,
        }
    }

    /// Adds a command to the batch if its data and result are short, and else sends it at once.
    #[inline]
    pub fn queue(
        &mut self,
        verb: Verb,
        items: Items,
        data: &Buffer,
        result: Option<&Buffer>,
    ) -> Result<()> {
        let result_bytes = result.map_or(0, |_| items.bytes());
        if data.bytes().max(result_bytes) > INLINE_BYTES {
            let issued = self.send_now(verb, items, data, result)?;
            self.record(issued);
            return Ok(());
        }
        self.append(
            &Command {
                verb,
                tag: None,
                items,
                data_bytes: data.bytes(),
            },
            data,
        );
        if let Some(result) = result {
            self.results.push((result.clone(), result_bytes));
        }
        self.result_bytes += result_bytes;
        if self.batch.len().max(self.result_bytes) >= FULL_BATCH_BYTES {
            self.dispatch()
        } else {
            Ok(())
        }
    }

    /// Sends the batch with this command at its end, and leaves the command's completion to the caller.
    pub fn send_now(
        &mut self,
        verb: Verb,
        items: Items,
        data: &Buffer,
        result: Option<&Buffer>,
    ) -> Result<Issued> {
        let tag = self.fresh_tag();
        let command = Command {
            verb,
            tag: Some(tag),
            items,
            data_bytes: data.bytes(),
        };
        self.append(&command, data);
        self.dispatch()?;
        let commands = &self.channels.commands;
        let sent = match command.data_tag() {
            Some(tag) => commands.isend(data, self.target, tag, Mode::Standard)?,
            None => Request::finished(commands.runtime(), Ok(Status::EMPTY)),
        };
        result.map_or(Ok(sent.into()), |result| self.expect_reply(result, tag))
    }

    /// Sends what is queued.
    pub fn dispatch(&mut self) -> Result<()> {
        if self.batch.is_empty() {
            Ok(())
        } else {
            self.send_batch(!self.results.is_empty())
        }
    }

    /// Sends what is queued, and asks for a reply unless one that is due already vouches for everything.
    pub fn confirm(&mut self) -> Result<()> {
        if self.unconfirmed || !self.batch.is_empty() {
            self.send_batch(true)
        } else {
            Ok(())
        }
    }

    pub fn awaits_results(&self) -> bool {
        !self.results.is_empty()
    }

    /// Offers the batch to the target's mailbox, if nothing else is under way that it could overtake.
    /// Says whether all has thereby ended well. If not, the caller goes on as if it had not tried.
    #[inline]
    pub fn try_mailbox(&mut self) -> bool {
        let commands = self.batch.get(size_of::<Envelope>()..).unwrap_or_default();
        let is_alone = !self.unconfirmed && self.unfinished.is_empty() && self.failure.is_none();
        let fits = (1..=CAPACITY).contains(&commands.len()) && self.result_bytes < CAPACITY;
        let Some(courier) = self.courier.as_mut().filter(|_| is_alone && fits) else {
            return false;
        };
        match courier.deliver(commands) {
            Delivery::Answered => {
                let read = |reply: &Buffer| distribute(reply, &self.results, self.target);
                self.failure = courier.mailbox.read_reply(read).err();
                self.forget_batch();
                return self.failure.is_none();
            }
            Delivery::Waiting => {
                let reply = courier.mailbox.future_reply();
                self.await_mailbox(reply);
            }
            Delivery::Declined { knock: true } => self.knock(),
            Delivery::Declined { knock: false } => {}
        }
        false
    }

    #[inline]
    fn forget_batch(&mut self) {
        self.batch.clear();
        self.results.clear();
        self.result_bytes = 0;
    }

    fn knock(&mut self) {
        let knock = Command {
            verb: Verb::Knock,
            tag: None,
            items: Items::NONE,
            data_bytes: 0,
        };
        self.append(&knock, &Buffer::empty());
    }

    /// Knocks. Once that is acknowledged, `reply` holds the results of the batch in the mailbox.
    #[cold]
    fn await_mailbox(&mut self, reply: Buffer) {
        let places = mem::take(&mut self.results);
        self.forget_batch();
        self.knock();
        // A failure is kept for the flush to report.
        if self.send_batch(true).is_ok()
            && let Some(acknowledgement) = self.unfinished.back_mut()
        {
            acknowledgement.results = Some((reply, places));
        }
    }

    pub fn acknowledgement(&mut self) -> Buffer {
        self.acknowledgement
            .get_or_insert_with(|| Buffer::scratch(1, &Datatype::BYTE))
            .clone()
    }

    pub fn record(&mut self, issued: Issued) {
        self.unfinished.push_back(issued);
    }

    /// How many operations and batches have been recorded, and how many of those have been retired.
    pub fn counts(&self) -> (usize, usize) {
        (self.finished + self.unfinished.len(), self.finished)
    }

    /// Concludes the oldest operations as far as they have ended, and returns how many ever have.
    pub fn retire(&mut self) -> usize {
        while let Some(oldest) = self.unfinished.front_mut()
            && let Some(outcome) = oldest.request.take()
        {
            if let Err(error) = oldest.conclude(outcome) {
                self.failure.get_or_insert(error);
            }
            self.unfinished.pop_front();
            self.finished += 1;
        }
        self.finished
    }

    fn open_batch(&mut self) -> &mut Vec<u8> {
        if self.batch.is_empty() {
            self.batch.reserve(FIRST_CAPACITY);
            self.batch.extend_from_slice(&[0; size_of::<Envelope>()]);
        }
        &mut self.batch
    }

    fn append(&mut self, command: &Command, data: &Buffer) {
        command.encode(data, self.open_batch());
    }

    /// A failure loses the earlier calls' commands too, so the next flush reports it again.
    fn send_batch(&mut self, wants_reply: bool) -> Result<()> {
        self.try_send_batch(wants_reply)
            .inspect_err(|error| self.failure = Some(error.clone()))
    }

    fn try_send_batch(&mut self, wants_reply: bool) -> Result<()> {
        let mut batch = mem::take(self.open_batch());
        let (places, result_bytes) = (
            mem::take(&mut self.results),
            mem::take(&mut self.result_bytes),
        );
        let reply_tag = if wants_reply { self.fresh_tag() } else { BATCH };
        let mut envelope = Envelope {
            reply_tag: reply_tag.0,
            ..Envelope::default()
        };
        if batch.len() > INBOX_BYTES {
            (envelope.overflow_tag, envelope.overflow_bytes) = (self.fresh_tag().0, batch.len());
            self.send(
                mem::replace(&mut batch, vec![0; size_of::<Envelope>()]),
                Tag(envelope.overflow_tag),
            )?;
        }
        batch[..size_of::<Envelope>()].copy_from_slice(bytemuck::bytes_of(&envelope));
        self.send(batch, BATCH)?;
        self.unconfirmed = !wants_reply;
        if wants_reply {
            let reply = if places.is_empty() {
                self.acknowledgement()
            } else {
                Buffer::scratch(1 + result_bytes, &Datatype::BYTE)
            };
            let issued = self.expect_reply(&reply, reply_tag)?;
            self.record(Issued {
                results: (!places.is_empty()).then_some((reply, places)),
                ..issued
            });
        }
        Ok(())
    }

    /// A send that has to wait is recorded, so that an origin cannot run ahead without bound.
    fn send(&mut self, bytes: Vec<u8>, tag: Tag) -> Result<()> {
        let mut sent = self.channels.commands.isend(
            &Buffer::from_vec(bytes),
            self.target,
            tag,
            Mode::Standard,
        )?;
        match sent.take() {
            Some(outcome) => drop(outcome?),
            None => self.record(sent.into()),
        }
        Ok(())
    }

    fn expect_reply(&self, into: &Buffer, tag: Tag) -> Result<Issued> {
        let request = self.channels.replies.irecv(into, self.target, tag)?;
        Ok(Issued {
            replier: Some(self.target),
            ..request.into()
        })
    }

    fn fresh_tag(&mut self) -> Tag {
        self.last_tag = Tag(self.last_tag.0 % Tag::MAX.0 + 1);
        self.last_tag
    }
}

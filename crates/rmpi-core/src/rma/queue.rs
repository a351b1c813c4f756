//! An origin's queue to one target: the batch of commands that it is filling, and the operations
//! that have left but not ended.

use std::collections::VecDeque;
use std::mem;
use std::time::{Duration, Instant};

use rmpi_datatype::{Buffer, Datatype};

use super::command::{
    BATCH, BATCH_SLACK, Channels, Command, DONE, Envelope, FULL_BATCH_BYTES, INBOX_BYTES,
    INLINE_BYTES, Items, Reader, Verb,
};
use super::direct::UPDATED_BYTES;
use super::mailbox::CAPACITY;
use super::neighbour::{Delivery, Requester};
use crate::types::owned;
use crate::{Direction, Error, ErrorClass, Mode, Rank, Request, Result, Status, Tag};

/// Room for a few short commands, so that most batches are allocated once.
const FIRST_CAPACITY: usize = 256;
/// A transfer may fail for good, or only until its link is repaired.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(5);

pub(super) struct Queue {
    channels: Channels,
    target: Rank,
    last_tag: Tag,
    requester: Option<Requester>,
    /// Empty, or an envelope and commands.
    batch: Vec<u8>,
    /// Where the results of the batch's commands belong, each with its length.
    results: Vec<(Buffer, usize)>,
    result_bytes: usize,
    /// Whether commands were sent that no reply will vouch for.
    unconfirmed: bool,
    /// When a transfer last failed, and was sent again as a command.
    pub failed_transfer: Option<Instant>,
    /// The number of the last fence that could carry commands, and ended well here.
    pub fences: usize,
    /// Whether the target may still be carrying out the commands of that fence. Until it has
    /// replied to something, only commands reach it, since they wait for that.
    pub may_lag: bool,
    /// Set while the batch is out, as a [`LoneUpdate`].
    pub is_updating: bool,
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
    pub request: Request,
    pub kind: Awaited,
}

/// A batch of one command, with a result of a few bytes.
pub(super) struct LoneUpdate {
    pub command: Command,
    pub data: Buffer,
    pub result: Buffer,
}

/// The reply to a batch, and where its results belong.
type Results = (Buffer, Vec<(Buffer, usize)>);

pub(super) enum Awaited {
    Send,
    Reply(Option<Results>),
    /// With what a command needs to do its work if it fails: the local bytes, and the offset there.
    Transfer(Direction, Buffer, isize),
}

impl From<Request> for Issued {
    fn from(request: Request) -> Issued {
        let kind = Awaited::Send;
        Issued { request, kind }
    }
}

/// Copies the results in the reply to a batch to where they belong.
#[inline]
fn distribute(reply: &Buffer, places: &[(Buffer, usize)], target: Rank) -> Result<()> {
    let mut status = [DONE];
    reply.pack(0, &mut status);
    if status != [DONE] {
        return Err(refused(target));
    }
    let mut offset = status.len();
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

impl Queue {
    pub fn new(channels: Channels, target: Rank, requester: Option<Requester>) -> Queue {
        Queue {
            channels,
            target,
            last_tag: BATCH,
            requester,
            batch: Vec::new(),
            results: Vec::new(),
            result_bytes: 0,
            unconfirmed: false,
            failed_transfer: None,
            fences: 0,
            may_lag: false,
            is_updating: false,
            acknowledgement: None,
            unfinished: VecDeque::new(),
            finished: 0,
            failure: None,
        }
    }

    /// For a while after a failure, commands do their work.
    pub fn allows_transfers(&self) -> bool {
        !self.may_lag && (self.failed_transfer).is_none_or(|it| it.elapsed() >= PAUSE_AFTER_FAILURE)
    }

    /// Adds a command to the batch if its data and result are short, and else sends it at once. The
    /// batch leaves when it has `limit` bytes.
    #[inline]
    pub fn push(
        &mut self,
        command: Command,
        data: &Buffer,
        result: Option<&Buffer>,
        limit: usize,
    ) -> Result<()> {
        let result_bytes = command.result_bytes();
        if result_bytes > INLINE_BYTES || data.bytes() > limit {
            let issued = self.send_now(command, data, result)?;
            self.record(issued);
            return Ok(());
        }
        command.encode(data, self.open_batch());
        self.results
            .extend(result.map(|result| (result.clone(), result_bytes)));
        self.result_bytes += result_bytes;
        if self.batch.len() >= limit + BATCH_SLACK || self.result_bytes >= FULL_BATCH_BYTES {
            self.dispatch()?;
        }
        Ok(())
    }

    /// Sends the batch with this command at its end, and leaves the command's completion to the caller.
    pub fn send_now(
        &mut self,
        mut command: Command,
        data: &Buffer,
        result: Option<&Buffer>,
    ) -> Result<Issued> {
        let tag = self.fresh_tag();
        command.tag = Some(tag);
        command.encode(data, self.open_batch());
        self.dispatch()?;
        let commands = &self.channels.commands;
        let sent = match command.data_tag() {
            Some(tag) => commands.isend(data, self.target, tag, Mode::Standard)?,
            None => Request::finished(commands.runtime(), Ok(Status::EMPTY)),
        };
        result.map_or(Ok(sent.into()), |result| {
            self.expect_reply(result, tag, None)
        })
    }

    /// Whether all that has left is known to have ended well at the target.
    fn is_quiet(&self) -> bool {
        !self.unconfirmed && self.unfinished.is_empty() && self.failure.is_none()
    }

    /// Whether a flush would have nothing to do.
    pub fn is_settled(&self) -> bool {
        self.batch.is_empty() && self.is_quiet()
    }

    /// Takes the batch for a fence to carry, if it needs no reply and could overtake no command.
    pub fn take_for_fence(&mut self) -> Option<Vec<u8>> {
        let is_alone = !self.unconfirmed && self.results.is_empty();
        (is_alone && !self.batch.is_empty()).then(|| mem::take(&mut self.batch))
    }

    /// Takes the batch if it is one update of a predefined item or two, and nothing else is under way.
    pub fn take_lone_update(&mut self) -> Option<LoneUpdate> {
        let [(result, ..=UPDATED_BYTES)] = &self.results[..] else {
            return None;
        };
        let is_alone = self.is_quiet();
        let is_short = self.batch.len() <= FIRST_CAPACITY;
        (is_alone && is_short && self.allows_transfers()).then_some(())?;
        let batch = owned::bytes(self.batch.clone());
        let (_, mut commands) = Reader::open(&batch, batch.bytes()).ok()?;
        let (command, data) = commands.command().ok()??;
        let datatype = &command.items.datatype;
        let is_update = matches!(command.verb, Verb::GetAccumulate(_) | Verb::CompareAndSwap);
        let is_plain = datatype.as_builtin().is_some() && datatype.is_dense();
        (is_update && is_plain && matches!(commands.command(), Ok(None))).then_some(())?;
        let result = result.clone();
        self.forget_batch();
        self.is_updating = true;
        Some(LoneUpdate {
            command,
            data,
            result,
        })
    }

    /// Takes back an update that has no outcome. Says whether it has ended well.
    pub fn end_lone_update(&mut self, update: LoneUpdate, outcome: Option<Result<()>>) -> bool {
        self.is_updating = false;
        let LoneUpdate {
            command,
            data,
            result,
        } = update;
        let has_ended = outcome.is_some();
        let outcome =
            outcome.unwrap_or_else(|| self.push(command, &data, Some(&result), INLINE_BYTES));
        self.failure = self.failure.take().or(outcome.err());
        has_ended && self.failure.is_none()
    }

    /// Says what came of an operation whose request has ended. A transfer that has failed is sent
    /// again as a command, which is returned.
    pub fn conclude(&mut self, kind: &Awaited, outcome: Result<Status>) -> Result<Option<Issued>> {
        match (kind, outcome) {
            (Awaited::Transfer(direction, local, offset), Err(_)) => {
                self.failed_transfer = Some(Instant::now());
                let items = Items::of_bytes(*offset, local.bytes());
                let (verb, data, result) = match direction {
                    Direction::Put => (Verb::Put, local, None),
                    Direction::Get => (Verb::Get, &Buffer::empty(), Some(local)),
                };
                let command = Command::new(verb, items, data);
                return self.send_now(command, data, result).map(Some);
            }
            (_, Err(error)) => return Err(error),
            (Awaited::Reply(_), Ok(Status { bytes: 0, .. })) => return Err(refused(self.target)),
            (Awaited::Reply(results), _) => {
                self.may_lag = false;
                if let Some((reply, places)) = results {
                    distribute(reply, places, self.target)?;
                }
            }
            _ => {}
        }
        Ok(None)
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
        let is_alone = self.is_quiet();
        let fits = (1..=CAPACITY).contains(&commands.len()) && self.result_bytes < CAPACITY;
        let Some(requester) = self
            .requester
            .as_mut()
            .filter(|_| is_alone && fits && !self.may_lag)
        else {
            return false;
        };
        match requester.deliver(commands) {
            Delivery::Answered => {
                self.failure =
                    distribute(&requester.mailbox.reply(), &self.results, self.target).err();
                self.forget_batch();
                return self.failure.is_none();
            }
            Delivery::Waiting => {
                let reply = requester.mailbox.reply();
                self.await_mailbox(reply);
            }
            Delivery::Declined { watch: true } => self.ask_to_watch(),
            Delivery::Declined { watch: false } => {}
        }
        false
    }

    #[inline]
    fn forget_batch(&mut self) {
        self.batch.clear();
        self.results.clear();
        self.result_bytes = 0;
    }

    fn ask_to_watch(&mut self) {
        Command::bare(Verb::Watch).encode(&Buffer::empty(), self.open_batch());
    }

    /// Asks the target to look. Once that is acknowledged, `reply` holds the results of the batch in the mailbox.
    #[cold]
    fn await_mailbox(&mut self, reply: Buffer) {
        let places = mem::take(&mut self.results);
        self.forget_batch();
        self.ask_to_watch();
        // A failure is kept for the flush to report.
        if self.send_batch(true).is_ok()
            && let Some(acknowledgement) = self.unfinished.back_mut()
        {
            acknowledgement.kind = Awaited::Reply(Some((reply, places)));
        }
    }

    pub fn acknowledgement(&mut self) -> Buffer {
        let one_byte = || owned::zeroed(1, &Datatype::BYTE);
        self.acknowledgement.get_or_insert_with(one_byte).clone()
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
            let oldest = self.unfinished.pop_front().expect("there is an oldest");
            match self.conclude(&oldest.kind, outcome) {
                Ok(Some(again)) => self.unfinished.push_front(again),
                ended => {
                    self.failure = self.failure.take().or(ended.err());
                    self.finished += 1;
                }
            }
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

    /// A failure loses the earlier calls' commands too, so the next flush reports it again.
    fn send_batch(&mut self, wants_reply: bool) -> Result<()> {
        self.try_send_batch(wants_reply)
            .inspect_err(|error| self.failure = Some(error.clone()))
    }

    fn try_send_batch(&mut self, wants_reply: bool) -> Result<()> {
        let mut batch = mem::take(self.open_batch());
        let places = mem::take(&mut self.results);
        let result_bytes = mem::take(&mut self.result_bytes);
        let reply_tag = if wants_reply { self.fresh_tag() } else { BATCH };
        let mut envelope = Envelope {
            reply_tag: reply_tag.0,
            fences: self.fences,
            ..Envelope::default()
        };
        if batch.len() > INBOX_BYTES {
            (envelope.overflow_tag, envelope.overflow_bytes) = (self.fresh_tag().0, batch.len());
            let overflow = mem::replace(&mut batch, vec![0; size_of::<Envelope>()]);
            self.send(overflow, Tag(envelope.overflow_tag))?;
        }
        batch[..size_of::<Envelope>()].copy_from_slice(bytemuck::bytes_of(&envelope));
        self.send(batch, BATCH)?;
        self.unconfirmed = !wants_reply;
        if wants_reply {
            let reply = if places.is_empty() {
                self.acknowledgement()
            } else {
                owned::zeroed(1 + result_bytes, &Datatype::BYTE)
            };
            let results = (!places.is_empty()).then(|| (reply.clone(), places));
            let issued = self.expect_reply(&reply, reply_tag, results)?;
            self.record(issued);
        }
        Ok(())
    }

    /// A send that has to wait is recorded, so that an origin cannot run ahead without bound.
    fn send(&mut self, bytes: Vec<u8>, tag: Tag) -> Result<()> {
        let (commands, bytes) = (&self.channels.commands, owned::bytes(bytes));
        let mut sent = commands.isend(&bytes, self.target, tag, Mode::Standard)?;
        drop(bytes);
        match sent.take() {
            Some(outcome) => drop(outcome?),
            None => self.record(sent.into()),
        }
        Ok(())
    }

    fn expect_reply(&self, into: &Buffer, tag: Tag, results: Option<Results>) -> Result<Issued> {
        let request = self.channels.replies.irecv(into, self.target, tag)?;
        let kind = Awaited::Reply(results);
        Ok(Issued { request, kind })
    }

    fn fresh_tag(&mut self) -> Tag {
        self.last_tag = Tag(self.last_tag.0 % Tag::MAX.0 + 1);
        self.last_tag
    }
}

//! The target's end of its mailboxes, which it watches for a moment after an origin has asked it to.
//!
//! Nothing depends on the watching. An origin that gets no answer asks again, by a message, and
//! the server then empties its mailbox before anything else of that origin's.

use std::future::poll_fn;
use std::sync::{Arc, Mutex};
use std::task::Poll;
use std::time::{Duration, Instant};

use rmpi_datatype::Buffer;
use rmpi_job::locked;
use rmpi_transport::shm::spin_until;

use super::command::{DONE, REFUSED, Reader};
use super::control::Pass;
use super::mailbox::Mailbox;
use super::memory::{InSegment, Own};
use crate::{Rank, Runtime, Status};

/// How long the mailboxes are watched after the last request. It outlasts a round trip by messages.
pub(super) const WATCH: Duration = Duration::from_micros(25);
/// After so many answers in a row, the rank's own business has its turn.
const STREAK: u32 = 16;

pub(super) struct Responder {
    own: Arc<Own>,
    /// In the order of their origins.
    mailboxes: Box<[(Rank, InSegment<Mailbox>)]>,
    watchlist: Mutex<Watchlist>,
}

/// Whoever holds it may answer.
#[derive(Default)]
struct Watchlist {
    /// The places of the watched mailboxes. A task exists while there are any.
    watched: Vec<usize>,
    /// Whether there has been a request, in a mailbox or to watch one, since the task last asked.
    was_wanted: bool,
}

impl Responder {
    pub fn new(own: Arc<Own>, mailboxes: Box<[(Rank, InSegment<Mailbox>)]>) -> Arc<Responder> {
        Arc::new(Responder {
            own,
            mailboxes,
            watchlist: Mutex::default(),
        })
    }

    /// Answers what `origin` has posted, and watches for more.
    pub fn start_watching(self: &Arc<Self>, origin: Rank, runtime: &'static Runtime, pass: &Pass) {
        let Ok(place) = (self.mailboxes).binary_search_by_key(&origin, |&(rank, _)| rank) else {
            return;
        };
        let (mailbox, mut watchlist) = (&self.mailboxes[place].1, locked(&self.watchlist));
        answer(mailbox, &self.own, pass);
        let needs_task = watchlist.watched.is_empty();
        if !watchlist.watched.contains(&place) {
            watchlist.watched.push(place);
            mailbox.set_watched(true);
        }
        watchlist.was_wanted = true;
        drop(watchlist);
        if needs_task {
            self.clone().watch(runtime);
        }
    }

    /// Answers the requests that are waiting, and says whether there were any.
    #[inline]
    pub fn serve(&self) -> bool {
        let Ok(mut watchlist) = self.watchlist.try_lock() else {
            return false;
        };
        let mut answered = false;
        for &place in &watchlist.watched {
            let mailbox = &self.mailboxes[place].1;
            if mailbox.is_waiting()
                && let Some(pass) = self.own.control.try_pass()
            {
                answered |= answer(mailbox, &self.own, &pass);
            }
        }
        watchlist.was_wanted |= answered;
        answered
    }

    fn watch(self: Arc<Self>, runtime: &'static Runtime) {
        let mut deadline = Instant::now();
        drop(runtime.spawn_served(poll_fn(move |context| {
            if self.serve() {
                self.serve_a_streak();
            }
            let (mut watchlist, now) = (locked(&self.watchlist), Instant::now());
            if std::mem::take(&mut watchlist.was_wanted) {
                deadline = now + WATCH;
            } else if now > deadline {
                for place in watchlist.watched.drain(..) {
                    self.mailboxes[place].1.set_watched(false);
                }
                return Poll::Ready(Ok(Status::EMPTY));
            }
            drop(watchlist);
            context.waker().wake_by_ref();
            Poll::Pending
        })));
    }

    fn serve_a_streak(&self) {
        for _ in 0..STREAK {
            if !spin_until(|| self.serve()) {
                break;
            }
        }
    }
}

fn answer(mailbox: &Mailbox, own: &Own, pass: &Pass) -> bool {
    mailbox.answer(|commands, reply| {
        let done = perform_all(Reader::of(commands), reply, own, pass);
        reply.unpack(0, &[if done { DONE } else { REFUSED }]);
    })
}

/// Leaves the results behind the status, and says whether every command was carried out.
#[inline(always)]
fn perform_all(mut commands: Reader<'_>, reply: &Buffer, own: &Own, pass: &Pass) -> bool {
    let (mut done, mut len) = (true, size_of_val(&DONE));
    loop {
        match commands.command() {
            Ok(Some((ref command, ref data))) => {
                let result = reply.slice(len, command.result_bytes());
                done &= own.perform(command, data, &result, pass);
                len += result.bytes();
            }
            ended => return done && ended.is_ok(),
        }
    }
}

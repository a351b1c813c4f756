//! Sessions between ranks on different hosts, which outlive the links that carry them.
//!
//! One state machine dials, breaks ties, proves the secret, redials and chooses among ports and
//! transports. It has no I/O and no clock: it acts through [`Carrier`]s, and is told the time.
//!
//! ```text
//! caller                                  callee
//!   dial; greet, for each lane       ->
//!                                    <-     answer
//!   close other links; open; replay  ->     close other links; open
//!                                    <-     replay
//! ```
//!
//! Either rank may call, on several routes at once, and the caller picks the link by opening it. To
//! replace a link is always safe, since a [`Stream`] drops what it has had. So the rules for calls
//! that cross only keep the two ranks from replacing each other's for ever.
//!
//! A carrier may limit its links. Past that limit idle ones are closed, and their sessions *rest*
//! until either rank sends again.

mod calls;
mod carrier;
mod notices;
mod outage;
mod peer;
mod proof;
mod room;
mod routes;
mod stream;
#[cfg(test)]
pub(crate) mod testing;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

pub use carrier::{Call, CallEvent, Carrier, Cause, Event, Fault, LinkKey, Path, Refusal, Slot};
pub use proof::{Answer, Attachment, Credentials, Greeting};
pub use stream::{Inbox, Piece, Resend, Start, Stream, after};

use crate::auth::Identity;
use crate::{Guests, Peer, Roster, Sink, TransportError};
use notices::Notices;
use peer::Session;
use room::Room;

pub const INSPECTION_PERIOD: Duration = Duration::from_millis(500);
/// How often deadlines are looked at while a link is being made.
const TICK: Duration = Duration::from_millis(50);

#[derive(Clone, Copy)]
pub struct Patience {
    /// How long a peer may have no link. `None` is for ever.
    pub outage: Option<Duration>,
    /// Whether a launcher will tell of a peer's death. If so, a refused call may as well come from a
    /// firewall, and is tried again.
    pub hears_of_deaths: bool,
}

/// What the engine has to know.
pub enum Outcome {
    /// From now on, this carrier takes the peer's frames.
    Opened(Peer, usize),
    /// The peer has no link, and cannot be called until it has been looked up and wanted.
    NeedsCard(Peer),
    Lost(Peer, TransportError),
}

/// What the sessions have in common.
struct Shared {
    credentials: Credentials,
    patience: Patience,
    notices: Notices,
    guests: Option<&'static Guests>,
    /// Our calls that await an answer, by carrier.
    calls: BTreeMap<(usize, Call), Peer>,
    /// By carrier, from its first link on.
    rooms: BTreeMap<usize, Room>,
    last_serial: u64,
    outcomes: Vec<Outcome>,
}

impl Shared {
    /// What this rank proves itself with to `peer`, and what `peer` calls itself.
    fn credentials_for(&self, peer: Peer) -> (Credentials, Peer) {
        let (pair, alias) = self.guests.and_then(|it| it.pairing(peer)).unzip();
        (self.credentials_with(pair), alias.unwrap_or(peer))
    }

    fn credentials_with(&self, pair: Option<Identity>) -> Credentials {
        let for_guest = |identity| Credentials {
            identity,
            restarts: 0,
        };
        pair.map_or_else(|| self.credentials.clone(), for_guest)
    }

    /// The caller that a greeting proves to come from.
    fn caller_of(&self, greeting: &Greeting) -> Option<Peer> {
        let holds = |pair| self.credentials_with(pair).believes_greeting(greeting);
        match self.guests {
            Some(guests) => guests.identify(Peer(greeting.from), holds),
            None => holds(None).then_some(Peer(greeting.from)),
        }
    }

    /// A guest's job may have ended well, and of that no launcher tells.
    fn hears_of_death(&self, peer: Peer) -> bool {
        self.patience.hears_of_deaths && !self.guests.is_some_and(|it| it.is_guest(peer))
    }
}

/// What a session acts through.
struct Context<'a, 'b> {
    shared: &'a mut Shared,
    carriers: &'a mut [&'b mut dyn Carrier],
    sink: &'a mut dyn Sink,
    now: Duration,
}

impl Context<'_, '_> {
    fn room(&mut self, carrier: usize) -> &mut Room {
        let room = self.shared.rooms.entry(carrier);
        room.or_insert_with(|| Room::of(self.carriers[carrier]))
    }
}

pub struct Sessions {
    shared: Shared,
    sessions: BTreeMap<Peer, Box<Session>>,
    /// The peers that have no link, or could have a better one.
    unsettled: BTreeSet<Peer>,
    /// Those that have been wanted since the last look.
    wanted: Vec<Peer>,
    next_tick: Option<Duration>,
    next_inspection: Duration,
}

impl Sessions {
    pub fn new(credentials: Credentials, patience: Patience, roster: &'static dyn Roster) -> Self {
        Sessions {
            shared: Shared {
                notices: Notices::new(credentials.identity.me(), roster),
                guests: roster.guests(),
                credentials,
                patience,
                calls: BTreeMap::new(),
                rooms: BTreeMap::new(),
                last_serial: 0,
                outcomes: Vec::new(),
            },
            sessions: BTreeMap::new(),
            unsettled: BTreeSet::new(),
            wanted: Vec::new(),
            next_tick: None,
            next_inspection: Duration::ZERO,
        }
    }

    fn session(&mut self, peer: Peer) -> &mut Session {
        self.unsettled.insert(peer);
        let entry = self.sessions.entry(peer);
        entry.or_insert_with(|| Box::new(Session::new(peer)))
    }

    /// From the next [`Sessions::tend`] on, the peer has a link or is being called, until it is lost.
    pub fn want(&mut self, peer: Peer) {
        self.session(peer).want();
        self.wanted.push(peer);
    }

    /// Closes the links to a peer that is lost, and refuses its calls.
    pub fn end(&mut self, peer: Peer, carriers: &mut [&mut dyn Carrier], sink: &mut dyn Sink) {
        self.session(peer);
        let (shared, now) = (&mut self.shared, Duration::ZERO);
        let context = &mut Context {
            shared,
            carriers,
            sink,
            now,
        };
        if let Some(session) = self.sessions.get_mut(&peer) {
            session.end(context);
        }
    }

    /// Whether either end has called the other.
    pub fn knows(&self, peer: Peer) -> bool {
        self.sessions.contains_key(&peer)
    }

    /// Frees a session that has ended.
    pub fn forget(&mut self, peer: Peer) {
        self.sessions.remove(&peer);
        self.unsettled.remove(&peer);
    }

    /// The carrier that takes the peer's frames, or did last.
    pub fn carrier_of(&self, peer: Peer) -> Option<usize> {
        self.sessions.get(&peer)?.carrier()
    }

    /// When [`Sessions::tend`] is due, if no carrier has an event before. A rank that has never
    /// called or been called is not woken at all.
    pub fn next_tick(&self) -> Option<Duration> {
        self.next_tick
    }

    /// Handles the carriers' events and what has come due. Says whether anything had happened.
    pub fn tend(
        &mut self,
        carriers: &mut [&mut dyn Carrier],
        sink: &mut dyn Sink,
        now: Duration,
    ) -> bool {
        let mut any = false;
        if now >= self.next_inspection {
            self.next_inspection = now + INSPECTION_PERIOD;
            carriers
                .iter_mut()
                .for_each(|carrier| any |= carrier.inspect(sink));
        }
        let is_tick = self.next_tick.take_if(|tick| *tick <= now).is_some();
        let context = &mut Context {
            shared: &mut self.shared,
            carriers,
            sink,
            now,
        };
        // Events come first: if this rank was stopped, what it awaits may have arrived long ago.
        any |= handle_events(&mut self.sessions, &mut self.unsettled, context);
        let mut is_calling = any || !self.wanted.is_empty();
        for peer in self.wanted.drain(..) {
            self.sessions
                .entry(peer)
                .and_modify(|it| it.advance(context));
        }
        if is_tick {
            self.unsettled.retain(|peer| {
                let session = self.sessions.get_mut(peer).expect("it has a session");
                session.advance(context);
                is_calling |= session.is_calling();
                !session.is_settled()
            });
            for (&carrier, room) in &mut context.shared.rooms {
                room.make(context.carriers[carrier], now);
            }
            any |= handle_events(&mut self.sessions, &mut self.unsettled, context);
        }
        let soonest = is_calling.then_some(now + TICK);
        let ticks = [self.next_tick, soonest, Some(self.next_inspection)];
        self.next_tick = ticks.into_iter().flatten().min();
        any
    }

    pub fn take_outcomes(&mut self) -> Vec<Outcome> {
        std::mem::take(&mut self.shared.outcomes)
    }

    /// A line for each link that was repaired, from the lower of its ranks.
    pub fn repairs(&self) -> Vec<String> {
        let higher = self.sessions.range(self.shared.credentials.identity.me()..);
        let repaired = higher.filter(|(_, session)| session.repairs > 0);
        (repaired.map(|(&peer, session)| self.shared.notices.repairs(peer, session.repairs)))
            .collect()
    }
}

fn handle_events(
    sessions: &mut BTreeMap<Peer, Box<Session>>,
    unsettled: &mut BTreeSet<Peer>,
    context: &mut Context,
) -> bool {
    let mut any = false;
    // What one carrier's event sets off may give another an event.
    while let Some((carrier, event)) = (context.carriers.iter_mut().enumerate())
        .find_map(|(index, carrier)| Some((index, carrier.next_event()?)))
    {
        any = true;
        let peer = match &event {
            Event::Call(call, CallEvent::Greeted(greeting)) => {
                let caller = context.shared.caller_of(greeting);
                if caller.is_none() {
                    context.carriers[carrier].refuse(*call, Refusal::Unproven);
                }
                caller
            }
            Event::Call(call, _) => context.shared.calls.get(&(carrier, *call)).copied(),
            Event::Ready(link)
            | Event::Striped(link, _)
            | Event::Failed(link, ..)
            | Event::Idle(link) => Some(link.peer),
            Event::Needed(peer) => Some(*peer),
        };
        if let Some(peer) = peer {
            let entry = sessions.entry(peer);
            let session = entry.or_insert_with(|| Box::new(Session::new(peer)));
            session.handle(carrier, event, context);
            session.advance(context);
            unsettled.insert(peer);
        }
    }
    any
}

//! What the engine knows of each peer, kept only for those it has dealt with.

use rmpi_transport::Peer;

use super::arrival::Incoming;
use super::early::TINY;
use super::links::LinkId;
use super::outbox::Outbox;
use crate::Error;

#[derive(Default)]
pub struct PeerState {
    /// Chosen at the first frame for the peer.
    pub link: Option<LinkId>,
    pub link_eager_limit: usize,
    /// Messages shorter than this go eagerly.
    pub eager_below: usize,
    pub outbox: Outbox,
    pub incoming: Incoming,
    /// Whether we have told it to stop sending eagerly.
    pub throttled: bool,
    pub failure: Option<Error>,
}

impl PeerState {
    /// A tiny payload costs a receiver no more than an offer does, so it stays eager.
    pub fn set_throttled_by_peer(&mut self, throttled: bool) {
        let limit = if throttled {
            self.link_eager_limit.min(TINY)
        } else {
            self.link_eager_limit
        };
        self.eager_below = limit + 1;
    }
}

pub struct Peers {
    /// Each rank's place in `states`, plus one.
    places: Vec<u32>,
    states: Vec<PeerState>,
}

impl Peers {
    pub fn new(ranks: usize) -> Self {
        Self {
            places: vec![0; ranks],
            states: Vec::new(),
        }
    }

    #[inline]
    pub fn get(&mut self, peer: Peer) -> &mut PeerState {
        let place = &mut self.places[peer.index()];
        if *place == 0 {
            *place = Self::add(&mut self.states);
        }
        &mut self.states[*place as usize - 1]
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut PeerState> {
        self.states.iter_mut()
    }

    #[cold]
    fn add(states: &mut Vec<PeerState>) -> u32 {
        states.push(PeerState::default());
        states.len() as u32
    }
}

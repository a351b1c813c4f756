//! Finds an unmatched offer by its sender's name for it, for a send that is being taken back.
//!
//! Most programs cancel nothing, so offers are indexed only when one is looked for, and the index
//! is not told of those that get matched.

use rmpi_transport::Peer;
use rustc_hash::FxHashMap;

use super::OperationId;
use super::early::{Contents, Envelope};
use super::matching::{Order, Place, Queue};

type Name = (Peer, OperationId);

#[derive(Default)]
pub struct Offers {
    /// Another message, or none, may lie at a place by now.
    places: FxHashMap<Name, Place>,
    /// Every offer that is older has been indexed.
    indexed_below: Order,
}

fn name_of(envelope: &Envelope) -> Option<Name> {
    match envelope.contents {
        Contents::Offered { send, .. } | Contents::Local { send, .. } => {
            Some((envelope.from, send))
        }
        Contents::Tiny { .. } | Contents::Copied(_) => None,
    }
}

impl Offers {
    /// The caller removes what is found from the queue.
    pub fn take(&mut self, queue: &mut Queue<Envelope>, name: Name) -> Option<Place> {
        if self.places.len() > 2 * queue.len() {
            *self = Self::default();
        }
        let news = queue.since(self.indexed_below);
        let news = news.filter_map(|(place, _, envelope)| Some((name_of(envelope)?, place)));
        self.places.extend(news);
        self.indexed_below = queue.reserve_order();
        let place = self.places.remove(&name)?;
        (queue.value_at(place).and_then(name_of) == Some(name)).then_some(place)
    }
}

//! What TCP needs to know of the job's other ranks.

use rmpi_job::Job;

use super::card::Card;
use crate::Peer;

pub const CARD_KEY: &str = "tcp";

pub trait Roster: Sync {
    fn card(&self, peer: Peer) -> Result<Card, String>;

    /// As in "rank 3 on b".
    fn describe(&self, peer: Peer) -> String;

    /// Shows the user a line.
    fn notice(&self, text: &str);
}

impl Roster for Job {
    fn card(&self, peer: Peer) -> Result<Card, String> {
        let bytes = self.lookup(peer.0, CARD_KEY);
        let bytes = bytes.map_err(|error| format!("it offers no address ({error})"))?;
        Card::from_bytes(&bytes).ok_or_else(|| {
            "its address card cannot be read. Build every rank against the same rmpi".into()
        })
    }

    fn describe(&self, peer: Peer) -> String {
        format!("{peer} on {}", self.host_name(peer.0))
    }

    fn notice(&self, text: &str) {
        Job::notice(self, text);
    }
}

//! What a network transport needs to know of the job's other ranks.

use rmpi_job::Job;

use crate::Peer;

pub trait Roster: Sync {
    /// What `peer` published under `key`.
    fn card(&self, peer: Peer, key: &str) -> Result<Vec<u8>, String>;

    /// As in "rank 3 on b".
    fn describe(&self, peer: Peer) -> String;

    /// Shows the user a line.
    fn notice(&self, text: &str);
}

impl Roster for Job {
    fn card(&self, peer: Peer, key: &str) -> Result<Vec<u8>, String> {
        let bytes = self.lookup(peer.0, key);
        bytes.map_err(|error| format!("it offers no address ({error})"))
    }

    fn describe(&self, peer: Peer) -> String {
        format!("{peer} on {}", self.host_name(peer.0))
    }

    fn notice(&self, text: &str) {
        Job::notice(self, text);
    }
}

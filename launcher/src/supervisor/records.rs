//! Lets the ranks hand in their profiles and traces before a job is ended.

use std::time::Duration;

use rmpi_job::diagnosis::Testimony;
use rmpi_job::{LauncherMessage, RankMessage};

use super::Job;
use super::events::Alarm;
use crate::protocol::{Audience, Order};

/// How long a job's end waits for a rank that does not answer.
const FLUSH_TIME: Duration = Duration::from_secs(2);

impl Job {
    /// Has the daemons end the ranks, once those that record have flushed.
    pub(super) fn flush_and_stop(&mut self) {
        if self.recording.is_empty() {
            return self.order_all(&Order::Stop);
        }
        self.tell(Audience::All, LauncherMessage::Flush);
        self.events.set_alarm(Alarm::FlushOverdue, FLUSH_TIME);
    }

    pub(super) fn follow_records(&mut self, rank: u32, message: &RankMessage) {
        let settings = &self.request.settings;
        match message {
            RankMessage::Hello { .. }
                if !self.is_stopping && (settings.profile || !settings.trace.is_empty()) =>
            {
                self.recording.insert(rank);
            }
            RankMessage::Testimony(Testimony::Profile(_)) if self.is_stopping => {
                self.excuse_from_flush(rank)
            }
            RankMessage::Testimony(Testimony::Left { .. }) => self.excuse_from_flush(rank),
            _ => {}
        }
    }

    pub(super) fn excuse_from_flush(&mut self, rank: u32) {
        if self.recording.remove(&rank) && self.recording.is_empty() && self.is_stopping {
            self.order_all(&Order::Stop);
        }
    }

    pub(super) fn give_up_flush(&mut self) {
        for rank in self.recording.clone() {
            self.excuse_from_flush(rank);
        }
    }
}

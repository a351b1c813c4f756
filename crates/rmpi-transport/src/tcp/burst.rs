//! Decides which frames wait for company. A write costs microseconds however little it carries.

use std::time::{Duration, Instant};

use crate::Urgency;

/// Urgent frames wait too once this many have followed each other with no pause for the program to work.
const FLOOD_FRAMES: u32 = 16;
const FLOOD_PAUSE: Duration = Duration::from_micros(2);

/// The frames for one peer since the last poll.
#[derive(Default)]
pub struct Burst {
    polls: u64,
    frames: u32,
    /// How many of the latest came back to back.
    hasty: u32,
    /// When the last was taken. A lone frame does not pay for reading the clock.
    last_frame: Option<Instant>,
}

impl Burst {
    #[inline]
    pub fn may_hold(&mut self, urgency: Urgency, polls: u64) -> bool {
        if self.polls != polls {
            *self = Burst {
                polls,
                ..Burst::default()
            };
        }
        let is_hasty = self
            .last_frame
            .is_some_and(|last| last.elapsed() < FLOOD_PAUSE);
        self.hasty = if is_hasty {
            self.hasty.saturating_add(1)
        } else {
            0
        };
        match urgency {
            Urgency::Soon => self.frames > 0,
            Urgency::Now => self.hasty >= FLOOD_FRAMES,
        }
    }

    #[inline]
    pub fn note_frame(&mut self) {
        self.last_frame = (self.frames > 0).then(Instant::now);
        self.frames = self.frames.saturating_add(1);
    }
}

//! A request whose buffer is the Fortran library's copy of an array section.

use std::collections::VecDeque;
use std::sync::Mutex;

use rmpi_core::{Completion, State};
use rmpi_job::locked;

use super::Request;
use crate::boundary::Function;
use crate::failure::Result;
use crate::handles::Owned;

/// It stands for another request, and tells its watcher when that starts and ends.
pub struct Watched {
    pub request: Owned<Request>,
    pub follow: Function,
    pub release: Function,
    pub state: usize,
}

impl Watched {
    #[inline(never)]
    pub fn state(&self) -> State {
        self.request.state()
    }

    pub fn start(&self) -> Result {
        // The copy of an active request is in use, and the start will be refused.
        if !matches!(self.state(), State::Pending) {
            self.follow.follow_request(self.state, false);
        }
        self.request.start()
    }

    /// For a request that the program frees. Those freed earlier are let go here, since only the
    /// program's own calls may free requests.
    pub fn keep_until_ended(request: Owned<Request>) {
        static FREED: Mutex<VecDeque<Owned<Request>>> = Mutex::new(VecDeque::new());
        let mut freed = locked(&FREED);
        freed.push_back(request);
        // Each call looks at a few in turn, so one that never ends holds up no other.
        for _ in 0..freed.len().min(4) {
            let oldest = freed.pop_front();
            freed.extend(oldest.filter(|it| matches!(it.state(), State::Pending)));
        }
    }

    /// The watcher may hear of one end several times.
    pub fn has_ended(&self) {
        self.follow.follow_request(self.state, true);
    }
}

impl Drop for Watched {
    fn drop(&mut self) {
        // An operation that was freed while active goes on using the copy.
        if !matches!(self.state(), State::Pending) {
            self.has_ended();
            self.release.destroy(self.state);
        }
    }
}

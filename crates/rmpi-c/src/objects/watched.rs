//! A request whose buffer is the Fortran library's copy of an array section.

use rmpi_core::{Completion, State};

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

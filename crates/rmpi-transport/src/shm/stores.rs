//! Which kind of store fills a ring faster.
//!
//! Between cores that share a cache, ordinary stores win. Between dies or sockets, stores that bypass
//! the caches take half the time. No table can be trusted to tell which we have, since threads and
//! virtual CPUs move, so the writer times a piece of each kind now and then. A CPU whose copies
//! do not fetch the lines that they overwrite gains nothing by that, and makes no trials.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::fence;
use std::time::Instant;

/// Shorter pieces always take ordinary stores.
pub const STREAMABLE: usize = 2 << 10;
/// Of so many pieces, one of each kind is timed.
const PIECES_PER_TRIAL: u32 = 128;
/// Streaming also slows the reader, so the writer must gain this much by it.
const MARGIN: f32 = 1.2;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Store {
    #[default]
    Cached,
    Streaming,
}

#[derive(Default)]
pub struct StoreChoice {
    chosen: Store,
    pieces: u32,
    /// The latest time a byte with the chosen kind.
    pace: f32,
    /// Whether the last trial favoured the other kind. It takes two in a row to change.
    in_doubt: bool,
}

impl StoreChoice {
    /// Has `write` write a piece of `len` bytes. Returns false if that does.
    #[inline]
    pub fn write(&mut self, len: usize, write: impl FnOnce(Store) -> bool) -> bool {
        let step = self.pieces % PIECES_PER_TRIAL;
        let is_trial = step >= PIECES_PER_TRIAL - 2
            && rmpi_copy::can_stream()
            && !rmpi_copy::overwrites_unfetched();
        let store = if is_trial && step == PIECES_PER_TRIAL - 1 {
            self.other()
        } else {
            self.chosen
        };
        let start = is_trial.then(settled_now);
        if !write(store) {
            return false;
        }
        self.pieces = self.pieces.wrapping_add(1);
        if let Some(start) = start {
            self.record(store, (settled_now() - start).as_secs_f32() / len as f32);
        }
        true
    }

    fn other(&self) -> Store {
        match self.chosen {
            Store::Cached => Store::Streaming,
            Store::Streaming => Store::Cached,
        }
    }

    fn record(&mut self, store: Store, pace: f32) {
        if store == self.chosen {
            self.pace = pace;
            return;
        }
        let other_wins = match store {
            Store::Streaming => pace * MARGIN < self.pace,
            Store::Cached => pace < self.pace * MARGIN,
        };
        if other_wins && self.in_doubt {
            self.chosen = store;
        }
        self.in_doubt = other_wins && !self.in_doubt;
        if self.in_doubt {
            self.pieces = PIECES_PER_TRIAL - 2;
        }
    }
}

/// The time once all earlier stores have left this core.
fn settled_now() -> Instant {
    fence(SeqCst);
    Instant::now()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn two_trials_in_a_row_change_the_choice_and_one_does_not() {
        let mut choice = StoreChoice::default();
        let mut trial = |cached, streaming| {
            let mut paces = [(Store::Cached, cached), (Store::Streaming, streaming)];
            paces.sort_by_key(|&(store, _)| store != choice.chosen);
            paces
                .into_iter()
                .for_each(|(store, pace)| choice.record(store, pace));
            choice.chosen
        };
        assert_eq!(
            [trial(9.0, 1.0), trial(1.0, 2.0), trial(3.0, 1.0)],
            [Store::Cached; 3]
        );
        assert_eq!([trial(3.0, 1.0), trial(1.0, 2.0)], [Store::Streaming; 2]);
        assert_eq!(trial(1.0, 1.0), Store::Cached);
    }
}

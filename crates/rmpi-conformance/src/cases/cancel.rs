//! An operation is either cancelled or carried out, never both and never half.

use rmpi_core::{Mode, Rank, Request, Tag};

use crate::Trial;
use crate::trial::wait_all;

pub fn receives_cancel(trial: &Trial) {
    for len in trial.few_sizes() {
        let unmatched = trial.expect(len, Rank::ANY, Tag(0)).request;
        unmatched.cancel();
        assert!(unmatched.wait().unwrap().cancelled);
        trial.meet();

        // This one races with its message.
        let send = trial.isend(1, len, 0, Mode::Standard);
        let mut racing = trial.expect(len, trial.partner, Tag(0));
        let early = racing.request.test();
        racing.request.cancel();
        if early
            .unwrap_or_else(|| racing.request.wait())
            .unwrap()
            .cancelled
        {
            trial.receive(1, len, Tag(0));
        } else {
            racing.parcel.assert_holds(1, len);
        }
        send.wait().unwrap();
        trial.meet();
    }
}

pub fn sends_cancel_or_arrive(trial: &Trial) {
    for len in trial.few_sizes() {
        let unmatched = trial.isend(1, len, 0, Mode::Synchronous);
        unmatched.cancel();
        assert!(unmatched.wait().unwrap().cancelled);

        for (mode, is_awaited) in [
            (Mode::Standard, false),
            (Mode::Standard, true),
            (Mode::Synchronous, true),
        ] {
            race(trial, len, mode, is_awaited);
        }
    }
}

/// Each side cancels a send, and then tells the other by a tag whether that worked.
fn race(trial: &Trial, len: usize, mode: Mode, is_awaited: bool) {
    let expect = || trial.expect(len, trial.partner, Tag(1));
    let awaited = is_awaited.then(expect);
    let send = trial.isend(2, len, 1, mode);
    send.cancel();
    let cancelled = send.wait().unwrap().cancelled;
    let verdict = trial.isend(0, usize::from(cancelled), 2, Mode::Standard);
    let heard = trial.expect(1, trial.partner, Tag(2)).request.wait();
    let expected = awaited.unwrap_or_else(expect);
    if heard.unwrap().bytes == 0 {
        expected.assert_arrives(2, len);
    } else {
        expected.request.cancel();
        let status = expected.request.wait().unwrap();
        assert!(status.cancelled, "a cancelled message arrived");
    }
    verdict.wait().unwrap();
    trial.meet();
}

/// Every third send of a flood is cancelled, the newest first: some still in the outbox, some offered.
pub fn a_flood_is_thinned_out(trial: &Trial) {
    let labels = 0..trial.scale.flood;
    // The second time, other offers lie where the receiver has seen the first ones.
    for remainder in [1, 2] {
        let is_doomed = |label: &usize| label % 3 == remainder;
        let send = |label| trial.isend(label, 8, 0, Mode::Synchronous);
        let mut sends: Vec<_> = labels.clone().map(|label| Some(send(label))).collect();
        let doomed = labels.clone().rev().filter(is_doomed);
        let doomed: Vec<_> = doomed.filter_map(|label| sends[label].take()).collect();
        doomed.iter().for_each(Request::cancel);
        for send in doomed {
            assert!(send.wait().unwrap().cancelled);
        }
        trial.meet();
        for label in labels.clone().filter(|label| !is_doomed(label)) {
            trial.receive(label, 8, Tag(0));
        }
        wait_all(sends.into_iter().flatten());
        trial.meet();
    }
}

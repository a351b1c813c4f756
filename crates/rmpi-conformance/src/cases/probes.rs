//! Looking at messages before receiving them.

use rmpi_core::{Mode, Rank, Tag};

use crate::Trial;
use crate::parcel::room;
use crate::trial::{Expected, wait_all};

pub fn probes_see_the_next_match(trial: &Trial) {
    let (channel, partner) = (&trial.channel, trial.partner);
    for len in trial.few_sizes() {
        assert_eq!(channel.iprobe(Rank::ANY, Tag::ANY).unwrap(), None);
        trial.meet();
        let first = trial.isend(1, len, 1, Mode::Standard);
        let second = trial.isend(2, 5, 2, Mode::Standard);
        while channel.iprobe(partner, Tag(2)).unwrap().is_none() {}
        for _ in 0..2 {
            let seen = channel.probe(Rank::ANY, Tag::ANY).unwrap();
            assert_eq!((seen.source, seen.tag, seen.bytes), (partner, Tag(1), len));
        }
        trial.receive(1, len, Tag::ANY);
        trial.receive(2, 5, Tag::ANY);
        wait_all([first, second]);
    }
}

pub fn claimed_messages_are_private(trial: &Trial) {
    let (channel, partner) = (&trial.channel, trial.partner);
    for len in trial.few_sizes() {
        let sends = [1, 2, 3].map(|label| trial.isend(label, len, 0, Mode::Standard));
        let [first, second] = [(); 2].map(|()| channel.mprobe(partner, Tag::ANY).unwrap());
        channel.probe(partner, Tag(0)).unwrap();
        // One that is let go regains its place ahead of the third.
        drop(second);
        trial.receive(2, len, Tag(0));
        trial.receive(3, len, Tag(0));
        assert_eq!(first.status().bytes, len);
        let parcel = room(len);
        let request = first.receive(&parcel.buffer);
        Expected { request, parcel }.assert_arrives(1, len);
        wait_all(sends);
    }
}

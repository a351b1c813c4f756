//! Every byte arrives, whatever the size, the shape and who came first.

use rmpi_core::{ErrorClass, Mode, Tag};

use crate::Trial;
use crate::parcel::{Parcel, Shape, payload, room};

pub fn every_size_arrives_when_expected(trial: &Trial) {
    for (label, len) in trial.sizes().into_iter().enumerate() {
        let expected = trial.expect(len + label % 2, trial.partner, Tag(3));
        trial.meet();
        let parcel = Parcel::filled(label, len, Shape::Dense);
        let sent = trial
            .channel
            .send(&parcel.buffer, trial.partner, Tag(3), Mode::Standard);
        sent.unwrap();
        parcel.spoil();
        let status = expected.assert_arrives(label, len);
        assert_eq!((status.source, status.tag), (trial.partner, Tag(3)));
    }
}

pub fn every_size_arrives_when_unexpected(trial: &Trial) {
    for (label, len) in trial.sizes().into_iter().enumerate() {
        let send = trial.isend(label, len, 0, Mode::Standard);
        trial.meet();
        trial.receive(label, len, Tag(0));
        send.wait().unwrap();
    }
}

pub fn send_receive_crosses(trial: &Trial) {
    let (channel, partner) = (&trial.channel, trial.partner);
    for len in trial.few_sizes() {
        let (sent, parcel) = (payload(trial.me().index(), len), room(len));
        let status = channel.sendrecv(&sent, partner, Tag(1), &parcel.buffer, partner, Tag::ANY);
        assert_eq!(status.unwrap().bytes, len);
        parcel.assert_holds(partner.index(), len);
    }
}

pub fn truncation_is_an_error(trial: &Trial) {
    for len in trial.few_sizes().into_iter().filter(|&len| len > 0) {
        for (fits, is_posted_first) in [(0, true), (len / 2, false), (len - 1, true), (0, false)] {
            let expect = || trial.expect(fits, trial.partner, Tag(1));
            let posted = is_posted_first.then(expect);
            trial.meet();
            let send = trial.isend(1, len, 1, Mode::Standard);
            let next = trial.isend(2, 100, 1, Mode::Standard);
            trial.meet();
            let expected = posted.unwrap_or_else(expect);
            let error = expected.request.wait().unwrap_err();
            assert_eq!(error.class(), ErrorClass::Truncate);
            assert_eq!(error.status().unwrap().bytes, fits);
            expected.parcel.assert_holds(1, fits);
            trial.receive(2, 100, Tag(1));
            crate::trial::wait_all([send, next]);
        }
    }
}

pub fn derived_types_meet_dense_ones(trial: &Trial) {
    use Shape::{Dense, Strided};
    let (channel, partner) = (&trial.channel, trial.partner);
    // A stride of single bytes is slow enough to make larger sizes tedious.
    for len in trial.few_sizes().map(|len| len.min(500_000)) {
        for (from, into) in [(Strided, Dense), (Dense, Strided), (Strided, Strided)] {
            let (sent, parcel) = (Parcel::filled(len, len, from), Parcel::blank(len, into));
            let (sent, into) = (&sent.buffer, &parcel.buffer);
            let status = channel.sendrecv(sent, partner, Tag(0), into, partner, Tag(0));
            assert_eq!(status.unwrap().bytes, len);
            parcel.assert_holds(len, len);
        }
    }
}

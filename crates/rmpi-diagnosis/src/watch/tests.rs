use rmpi_job::diagnosis::{Activity, CallSite, Place, Wait};

use super::*;

/// The hangs found in a minute of two ranks that wait, and when. `alter` may change the second rank.
fn found(alter: impl Fn(&mut Portrait, &mut Option<Activity>)) -> Vec<(Hang, u64)> {
    let (mut watch, mut found) = (Watch::default(), Vec::new());
    let say = |watch: &mut Watch, rank, it| watch.handle_message(rank, &RankMessage::Testimony(it));
    for tick in 1..=60 {
        (0..2).for_each(|rank| say(&mut watch, rank, Testimony::Idle));
        watch.handle_tick(2);
        while let Some(step) = watch.poll() {
            let round = match step {
                Step::Ask { round } => round,
                Step::Show(hang, _) => {
                    found.push((hang.unwrap(), tick));
                    continue;
                }
            };
            for rank in 0..2 {
                let call = CallSite {
                    name: "recv".into(),
                    place: Place::Unknown,
                };
                let waits = vec![Wait {
                    id: 1,
                    naps: round,
                    call,
                    awaited: None,
                }];
                let mut portrait = Portrait {
                    round,
                    waits,
                    ..Portrait::default()
                };
                let mut activity = Some(Activity::default());
                if rank == 1 {
                    alter(&mut portrait, &mut activity);
                }
                activity.inspect(|&it| say(&mut watch, rank, Testimony::Activity(it)));
                say(&mut watch, rank, Testimony::Portrait(Box::new(portrait)));
            }
        }
    }
    found
}

/// The same, where the second rank has a free thread whose activity depends on the round.
fn found_beside(thread: impl Fn(u64) -> (u64, bool)) -> Vec<(Hang, u64)> {
    found(|rank, activity| {
        let (cpu_milliseconds, is_running) = thread(rank.round);
        (rank.free_threads, *activity) = (
            1,
            Some(Activity {
                cpu_milliseconds,
                is_running,
            }),
        );
    })
}

#[test]
fn a_standstill_is_accused_in_its_second_round() {
    assert_eq!(found(|_, _| {}), [(Hang::Deadlock, 2)]);
    assert_eq!(
        found(|rank, _| (rank.has_finalized, rank.waits) = (true, vec![])),
        [(Hang::Deadlock, 2)]
    );
    assert_eq!(
        found(|rank, _| rank.waits[0].naps /= 3),
        [(Hang::Deadlock, 3)]
    );
}

#[test]
fn anything_that_moves_acquits() {
    assert_eq!(found(|rank, _| rank.waits.clear()), []);
    assert_eq!(found(|rank, _| rank.frames_sent = 1), []);
    assert_eq!(found(|rank, _| rank.is_transferring = true), []);
    assert_eq!(found(|rank, _| rank.waits[0].id = rank.round), []);
    assert_eq!(
        found(|it, _| (it.frames_sent, it.frames_received) = (it.round, it.round)),
        []
    );
}

#[test]
fn what_cannot_be_proved_only_looks_stuck_and_is_said_once() {
    assert_eq!(found(|rank, _| rank.waits[0].naps = 0), [(Hang::Stall, 16)]);
    assert_eq!(
        found_beside(|round| (round * 5, round % 3 == 0)),
        [(Hang::Stall, 16)]
    );
    assert_eq!(
        found_beside(|round| (round.min(20) * 1000, round < 20)),
        [(Hang::Stall, 35)]
    );
}

#[test]
fn a_thread_that_works_however_slowly_is_no_stall() {
    assert_eq!(found_beside(|round| (round * 20, false)), []);
    assert_eq!(found_beside(|_| (0, true)), []);
}

#[test]
fn a_rank_that_waits_for_another_launcher_is_no_stall() {
    assert_eq!(
        found(|rank, activity| (rank.free_threads, *activity) = (1, None)),
        []
    );
}

#[test]
fn nobody_is_asked_while_a_rank_works() {
    let mut watch = Watch::default();
    watch.handle_message(0, &RankMessage::Testimony(Testimony::Idle));
    watch.handle_tick(2);
    assert!(watch.poll().is_none());
}

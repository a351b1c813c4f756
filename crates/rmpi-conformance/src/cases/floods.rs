//! More messages than any queue, window or budget holds.

use std::thread;

use rmpi_core::{Mode, Tag};

use crate::Trial;
use crate::trial::wait_all;

const THREADS: usize = 4;

/// Mostly small, with a larger one now and then.
fn flood_len(label: usize) -> usize {
    match label % 100 {
        99 => 70_000,
        9 | 49 => 5000,
        step => step * 3,
    }
}

pub fn both_ways_at_once(trial: &Trial) {
    let labels = 0..trial.scale.flood;
    let send = |label| trial.isend(label, flood_len(label), 0, Mode::Standard);
    let sends: Vec<_> = labels.clone().map(send).collect();
    for label in labels {
        trial.receive(label, flood_len(label), Tag(0));
    }
    wait_all(sends);
}

pub fn last_is_received_first(trial: &Trial) {
    let (labels, last) = (0..trial.scale.flood, trial.scale.flood);
    let send = |label| trial.isend(label, flood_len(label), 0, Mode::Standard);
    let sends: Vec<_> = labels.clone().map(send).collect();
    let straggler = trial.isend(last, 10, 1, Mode::Standard);
    trial.receive(last, 10, Tag(1));
    for label in labels {
        trial.receive(label, flood_len(label), Tag::ANY);
    }
    wait_all(sends.into_iter().chain([straggler]));
}

/// Each thread plays ping-pong with its counterpart on a tag of its own.
pub fn threads_share_the_engine(trial: &Trial) {
    let play = |tag: i32| {
        for step in 0..trial.scale.flood / 20 {
            let label = step * 33 + tag as usize;
            if trial.leads() {
                trial.send(label, flood_len(label), tag);
            }
            trial.receive(label, flood_len(label), Tag(tag));
            if !trial.leads() {
                trial.send(label, flood_len(label), tag);
            }
        }
    };
    thread::scope(|scope| {
        let start = |tag| scope.spawn(move || play(tag as i32));
        let players: Vec<_> = (0..THREADS).map(start).collect();
        // Unlike joining, this lets the other ranks of a simulation run.
        let all_done = || players.iter().all(|player| player.is_finished());
        trial.runtime().block_on(trial.runtime().until(all_done));
    });
}

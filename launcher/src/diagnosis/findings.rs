//! Shows what `--check` finds, and fails the job for it.

use std::collections::HashMap;

use rmpi_diagnosis::Symbols;
use rmpi_job::RankMessage;
use rmpi_job::diagnosis::{CallSite, Testimony};

use crate::supervisor::{Job, Observer};

/// Many ranks make a mistake in the same line, and a few of them tell its story.
const MOST_PER_PLACE: usize = 4;
const MOST_UNPLACED: usize = 16;
const MISTAKE_STATUS: u8 = 1;

#[derive(Default)]
pub struct Findings {
    counts: HashMap<Option<CallSite>, usize>,
    shown: usize,
    symbols: Symbols,
}

impl Observer for Findings {
    fn on_message(&mut self, job: &mut Job, _rank: u32, message: &RankMessage) {
        let RankMessage::Testimony(Testimony::Finding(finding)) = message else {
            return;
        };
        let mut finding = finding.clone();
        for (_, call) in &mut finding.evidence {
            self.symbols.resolve(&mut call.place);
        }
        let place = finding.evidence.first().map(|(_, call)| call.clone());
        let most = if place.is_some() {
            MOST_PER_PLACE
        } else {
            MOST_UNPLACED
        };
        let count = self.counts.entry(place).or_default();
        *count += 1;
        if *count <= most || finding.is_fatal {
            self.shown += 1;
            job.print(format!("rmpirun: {finding}\n"));
        }
        if finding.is_fatal {
            job.end(MISTAKE_STATUS, "--check has ended the job".into());
        }
    }

    fn on_finish(&mut self, job: &mut Job) {
        let reason = match (self.counts.values().sum(), self.shown) {
            (0, _) => return,
            (1, _) => "--check found a mistake".into(),
            (all, shown) if all == shown => format!("--check found {all} mistakes"),
            (all, shown) => format!("--check found {all} mistakes, and showed {shown}"),
        };
        job.end(MISTAKE_STATUS, reason);
    }
}

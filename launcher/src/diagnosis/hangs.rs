//! Shows a job that hangs, and one that the user asks about: its ranks' waits, processes and stacks.

use std::collections::BTreeMap;

use rmpi_diagnosis::stack::{Stacks, describe_stacks};
use rmpi_diagnosis::{Hang, Portraits, Step, Symbols, Watch, picture};
use rmpi_job::diagnosis::name_ranks;
use rmpi_job::{LauncherMessage, RankMessage};

use crate::protocol::{Audience, Inspection};
use crate::supervisor::{Job, Observer};

const DEADLOCK_STATUS: u8 = 111;
/// How many ticks may pass with no stack before the rest are given up.
const STACK_TICKS: u8 = 5;

/// The stacks that have been asked for.
#[derive(Default)]
struct Gathering {
    stacks: BTreeMap<u32, Stacks>,
    expected: usize,
    silent_ticks: u8,
}

#[derive(Default)]
pub struct Hangs {
    watch: Watch,
    gathering: Option<Gathering>,
    /// The stacks come after it.
    awaits_picture: bool,
    symbols: Symbols,
}

impl Hangs {
    fn advance(&mut self, job: &mut Job) {
        while let Some(step) = self.watch.poll() {
            match step {
                Step::Ask { round } => job.tell(Audience::All, LauncherMessage::Portray { round }),
                Step::Show(hang, portraits) => self.show(job, hang, portraits),
            }
        }
        if self.gathering.as_ref().is_some_and(Gathering::is_over) && !self.awaits_picture {
            self.show_stacks(job);
        }
    }

    fn show(&mut self, job: &mut Job, hang: Option<Hang>, mut portraits: Portraits) {
        picture::resolve(&mut portraits, &mut self.symbols);
        let blames_buffering = hang.is_some() && job.request.settings.check;
        let mut text = picture::draw(&portraits, job.ranks.len() as u32, blames_buffering);
        for (number, world) in job.worlds.iter().filter(|(number, _)| **number > 1) {
            let ranks = name_ranks(&Vec::from_iter(world.ranks.clone()));
            text += &format!("job {number} ({}) is shown as {ranks}\n", world.title);
        }
        let host = |rank: u32| &*job.request.hosts[job.ranks[rank as usize].host].name;
        text += &picture::processes(
            job.processes
                .iter()
                .map(|(&rank, &id)| (rank, host(rank), id)),
        );
        let heading = hang.map_or("what the ranks are doing".into(), Hang::heading);
        job.print(format!("rmpirun: {heading}\n{text}"));
        self.awaits_picture &= hang.is_some();
        if hang.is_some() && job.request.settings.get_stack_traces {
            self.ask_for_stacks(job);
        }
        match hang {
            Some(Hang::Deadlock) if job.request.settings.keep_deadlock => {
                job.print("rmpirun: the ranks are left alive for a debugger\n".into());
            }
            Some(Hang::Deadlock) => {
                let reason =
                    "ended the deadlocked job; --keep-deadlock leaves it alive for a debugger";
                job.end(DEADLOCK_STATUS, reason.into());
            }
            _ => {}
        }
    }

    fn ask_for_stacks(&mut self, job: &mut Job) {
        self.gathering.get_or_insert_with(|| Gathering {
            expected: job.ask_for_stacks(),
            ..Gathering::default()
        });
    }

    fn show_stacks(&mut self, job: &Job) {
        if let Some(gathering) = self.gathering.take().filter(|_| !job.ranks.is_empty()) {
            let stacks =
                describe_stacks(&gathering.stacks, job.ranks.len() as u32, &mut self.symbols);
            job.print(format!("rmpirun: the ranks' stacks\n{stacks}"));
        }
    }
}

impl Gathering {
    fn is_over(&self) -> bool {
        self.stacks.len() >= self.expected || self.silent_ticks >= STACK_TICKS
    }
}

impl Observer for Hangs {
    fn on_message(&mut self, job: &mut Job, rank: u32, message: &RankMessage) {
        self.watch.handle_message(rank, message);
        self.advance(job);
    }

    fn on_inspection(&mut self, job: &mut Job, rank: u32, inspection: &Inspection) {
        if let (Inspection::Stacks(stacks), Some(gathering)) = (inspection, &mut self.gathering) {
            gathering.stacks.insert(rank, stacks.clone());
            gathering.silent_ticks = 0;
            self.advance(job);
        }
    }

    fn on_tick(&mut self, job: &mut Job) {
        match self.gathering.as_mut().filter(|it| !it.is_over()) {
            // A daemon that reads stacks passes on no portrait.
            Some(gathering) => gathering.silent_ticks += 1,
            None => self.watch.handle_tick(job.ranks.len()),
        }
        self.advance(job);
    }

    fn on_picture_wanted(&mut self, job: &mut Job, with_stacks: bool) {
        self.awaits_picture = !job.ranks.is_empty();
        self.watch.want_picture(job.ranks.len());
        self.advance(job);
        if with_stacks {
            self.ask_for_stacks(job);
        }
    }

    fn on_finish(&mut self, job: &mut Job) {
        self.watch.handle_finish();
        self.advance(job);
        self.show_stacks(job);
    }
}

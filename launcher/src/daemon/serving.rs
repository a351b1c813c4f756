//! What the daemon does for running ranks: PMI, control messages, input and output.

use rmpi_diagnosis::stack::CrashReport;
use rmpi_job::ancestry::shares_our_network;
use rmpi_job::control::unix_socket;
use rmpi_job::dynamic::Universe;
use rmpi_job::passing::MOST_FILES;
use rmpi_job::{LauncherMessage, RankMessage};

use super::Daemon;
use super::pmi::Client;
use super::rank::Which;
use crate::protocol::{Audience, Inspection, Report, Stage};

impl Daemon {
    pub(super) fn serve_rank(&mut self, index: usize, which: Which) {
        match which {
            Which::Pmi => self.serve_pmi(index),
            Which::Control => self.serve_control(index),
            Which::Output(stream) => {
                self.ranks[index].forward(stream, &mut self.buffer, &mut self.uplink)
            }
            Which::Input => {}
        }
    }

    fn serve_pmi(&mut self, index: usize) {
        let rank = &mut self.ranks[index];
        let Some(job) = self.jobs.get_mut(&rank.job) else {
            return;
        };
        let client = Client {
            rank: rank.number,
            program: rank.program,
        };
        for request in rank.pmi_requests(&mut self.buffer) {
            let outcome = job.pmi.serve(&request, client, &job.plan);
            rank.stage = outcome.stage.unwrap_or(rank.stage);
            if let Some(reply) = outcome.reply {
                rank.ports.pmi.send(reply.as_bytes());
            }
            if let Some(report) = outcome.report {
                rank.is_at_fence |= matches!(report, Report::AtFence { .. });
                self.uplink.report(&report);
            }
        }
    }

    fn serve_control(&mut self, index: usize) {
        let rank = &mut self.ranks[index];
        let Some(job) = self.jobs.get_mut(&rank.job) else {
            return;
        };
        for message in rank.messages(&mut self.buffer) {
            if let RankMessage::Crashing { crash, registers } = message {
                let report = CrashReport::read(crash, registers, std::mem::take(&mut rank.files));
                let (rank, inspection) = (rank.number, Inspection::Crash(report));
                self.uplink.report(&Report::Inspected { rank, inspection });
                continue;
            }
            let sockets = match message {
                RankMessage::Hello { .. } if !rank.member.is_none_or(shares_our_network) => {
                    MOST_FILES
                }
                RankMessage::NeedSocket => 1,
                _ => 0,
            };
            match (0..sockets).map(|_| unix_socket()).collect() {
 Ok(sockets) => rank.ports.control.attach(sockets),
 Err(error) => self.uplink.report(&Report::Failed {
   status: 1,
   reason: format!("rank {} cannot be given a socket: {error}. Raise the limit on open files (ulimit -n)", rank.number),
 }),
}
            if let RankMessage::NeedSocket = message {
                rank.tell(&LauncherMessage::Socket);
                continue;
            }
            if let RankMessage::Hello { .. } = message {
                rank.is_welcomed = true;
                if rank.member != rank.process {
                    self.uplink.report(&rank.identify());
                }
                let has_parent = std::mem::take(&mut rank.has_parent);
                rank.tell(&LauncherMessage::Universe(Universe {
                    has_parent,
                    ..job.plan.universe
                }));
                rank.tell(&LauncherMessage::Welcome(job.plan.welcome.clone()));
                job.failures.iter().for_each(|failure| rank.tell(failure));
            }
            match (&message, rank.stage) {
                (RankMessage::MayExit(true), Stage::Joined) => rank.stage = Stage::Idle,
                (RankMessage::MayExit(false), _) => rank.stage = Stage::Joined,
                _ => {}
            }
            rank.has_aborted |= matches!(message, RankMessage::Abort { .. });
            self.uplink.report(&Report::Message {
                rank: rank.number,
                message,
            });
        }
    }

    pub(super) fn release_fence(&mut self, number: u32) {
        let Some(job) = self.jobs.get_mut(&number) else {
            return;
        };
        let reply = job.pmi.release();
        for rank in self
            .ranks
            .iter_mut()
            .filter(|it| it.job == number && it.is_at_fence)
        {
            rank.is_at_fence = false;
            rank.ports.pmi.send(reply.as_bytes());
        }
    }

    pub(super) fn answer_lookup(&mut self, job: u32, key: String, value: Option<String>) {
        let Some(job) = self.jobs.get_mut(&job) else {
            return;
        };
        let (reply, waiting) = job.pmi.answer(key, value);
        for number in waiting {
            self.rank(number)
                .into_iter()
                .for_each(|rank| rank.ports.pmi.send(reply.as_bytes()));
        }
    }

    pub(super) fn tell(&mut self, audience: Audience, message: LauncherMessage) {
        let hearers = self.ranks.iter_mut().filter(|rank| match audience {
            Audience::Rank(number) => rank.number == number,
            Audience::Job(job) => rank.job == job,
            Audience::OtherJobs(job) => rank.job != job,
            Audience::All => true,
        });
        hearers.for_each(|rank| rank.tell(&message));
        if let (Audience::Job(job), LauncherMessage::RankFailed { .. }) = (audience, &message) {
            self.jobs
                .entry(job)
                .and_modify(|job| job.failures.push(message));
        }
    }

    pub(super) fn accept_input(&mut self, bytes: &[u8]) {
        self.ranks
            .iter_mut()
            .for_each(|rank| rank.ports.input.queue(bytes));
        self.input_in_flight = Some(bytes.is_empty());
    }

    /// Feeds the readers, and asks for more once all have taken what they were given.
    pub(super) fn advance_input(&mut self) {
        let Some(has_ended) = self.input_in_flight else {
            return;
        };
        for input in self.ranks.iter_mut().map(|rank| &mut rank.ports.input) {
            if !input.flush() || has_ended {
                input.close();
            }
        }
        let inputs = || self.ranks.iter().map(|rank| &rank.ports.input);
        if !inputs().any(|input| input.has_unsent()) {
            self.uplink.report(&Report::InputTaken {
                wants_more: inputs().any(|input| input.is_open()),
            });
            self.input_in_flight = None;
        }
    }
}

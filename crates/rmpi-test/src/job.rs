//! One job: starting its ranks, watching them, and reporting how it ended.

use std::io::{self, Write};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::{Duration, Instant};

use rmpi_diagnosis::stack::{CrashReport, describe_crashes};
use rmpi_diagnosis::{Hang, Portraits, Step, Symbols, TICK, Watch, picture};
use rmpi_job::control::{Welcome, new_identity};
use rmpi_job::diagnosis::Testimony;
use rmpi_job::{LauncherMessage, RankMessage};

use crate::Test;
use crate::control::{self, News};
use crate::pmi::Server;
use crate::rank::Rank;

const POLL_INTERVAL: Duration = Duration::from_millis(5);

pub struct Ending {
    pub failure: Option<String>,
    /// The reports of hangs and crashes.
    diagnosis: String,
    outputs: Vec<String>,
}

impl Ending {
    /// The cause of a failure and what is known of it, then each rank's lines behind its number.
    pub fn report(&self) -> String {
        let ranks = self.outputs.len();
        let cause = (self.failure.iter())
            .map(|cause| format!("in a job of {ranks}, {cause}\n{}", self.diagnosis));
        let lines = (self.outputs.iter().enumerate())
            .flat_map(|(rank, text)| text.lines().map(move |line| format!("[{rank}] {line}\n")));
        cause.chain(lines).collect()
    }
}

struct Job<'a> {
    test: &'a Test,
    ranks: Vec<Rank>,
    server: Arc<Server>,
    welcome: Welcome,
    watch: Watch,
    symbols: Symbols,
    crashes: Vec<(u32, CrashReport)>,
    failure: Option<String>,
    diagnosis: String,
}

pub fn run(test: &Test, size: usize) -> io::Result<Ending> {
    let hosts = test.hosts.min(size);
    let (id, secret) = new_identity().map_err(io::Error::other)?;
    let name = rustix::system::uname()
        .nodename()
        .to_string_lossy()
        .into_owned();
    let mut job = Job {
        test,
        ranks: Vec::new(),
        server: Arc::new(Server::new(size)),
        welcome: Welcome {
            id,
            secret,
            hosts: (0..size).map(|rank| (rank * hosts / size) as u32).collect(),
            host_names: vec![name; hosts],
        },
        watch: Watch::default(),
        symbols: Symbols::default(),
        crashes: Vec::new(),
        failure: None,
        diagnosis: String::new(),
    };
    let (sender, news) = mpsc::channel();
    for number in 0..size {
        let rank = Rank::start(test, number, size)?;
        let (pmi, server) = (rank.pmi.clone(), job.server.clone());
        thread::Builder::new().spawn(move || server.serve(number, &pmi))?;
        let (socket, sender) = (rank.control.clone(), sender.clone());
        thread::Builder::new().spawn(move || {
            let _ = control::listen(number, &socket, &sender);
            sender.send((number, News::End)).is_ok()
        })?;
        job.ranks.push(rank);
    }
    job.supervise(&news)?;
    job.finish(&news)
}

impl Job<'_> {
    /// Returns when every rank has finished, or at the first sign of failure.
    fn supervise(&mut self, news: &Receiver<(usize, News)>) -> io::Result<()> {
        let (started, mut ticked) = (Instant::now(), Instant::now());
        while self.failure.is_none() {
            let running = self.running()?;
            if running.is_empty() {
                break;
            }
            if ticked.elapsed() >= TICK {
                ticked = Instant::now();
                self.watch.handle_tick(self.ranks.len());
            }
            if started.elapsed() > self.test.timeout {
                self.watch.want_picture(self.ranks.len());
            }
            for (rank, item) in news
                .recv_timeout(POLL_INTERVAL)
                .into_iter()
                .chain(news.try_iter())
            {
                self.hear(rank, item);
            }
            while let Some(step) = self.watch.poll() {
                match step {
                    Step::Ask { round } => (self.ranks.iter())
                        .for_each(|rank| rank.tell(&LauncherMessage::Portray { round })),
                    Step::Show(hang, portraits) => self.show(hang, portraits, &running),
                }
            }
        }
        Ok(())
    }

    /// The ranks that have not ended. It notes those that have failed.
    fn running(&mut self) -> io::Result<Vec<usize>> {
        let (mut running, mut faults) = (Vec::new(), Vec::new());
        for (index, rank) in self.ranks.iter_mut().enumerate() {
            match rank.exit_status()? {
                None => running.push(index),
                Some(status) if !status.success() => {
                    faults.push(format!("rank {index} failed ({status})"));
                }
                Some(_) if self.server.has_finalized(index) => {}
                Some(_) => faults.push(format!("rank {index} exited without leaving the job")),
            }
        }
        self.failure = (!faults.is_empty()).then(|| faults.join(", "));
        Ok(running)
    }

    fn hear(&mut self, number: usize, news: News) {
        let message = match news {
            News::Message(message) => message,
            News::Crash(report) => return self.crashes.push((number as u32, report)),
            News::End => return self.ranks[number].is_silent = true,
        };
        self.watch.handle_message(number as u32, &message);
        let rank = &mut self.ranks[number];
        match message {
            RankMessage::Hello { .. } => rank.welcome(self.welcome.clone()),
            RankMessage::Notice(text) => rank.add_line(&text),
            RankMessage::Abort { reason, .. } => {
                rank.add_line(&format!("rank {number} ended the job: {reason}"));
                rank.let_exit();
            }
            RankMessage::Testimony(Testimony::Finding(finding)) => {
                rank.add_line(&finding.to_string());
                if finding.is_fatal {
                    self.failure
                        .get_or_insert(format!("rank {number} failed a check"));
                }
            }
            RankMessage::Testimony(Testimony::Profile(_)) => {
                rank.add_line("profile and trace are ignored: only rmpirun collects them");
            }
            RankMessage::EndWithOtherJob => {
                self.failure.get_or_insert(format!(
                    "rank {number} failed with a job that it is connected to"
                ));
            }
            _ => {}
        }
    }

    fn show(&mut self, hang: Option<Hang>, mut portraits: Portraits, running: &[usize]) {
        picture::resolve(&mut portraits, &mut self.symbols);
        let host = &*self.welcome.host_names[0];
        let text = format!(
            "{}\n{}{}",
            hang.map_or("what the ranks were doing".into(), Hang::heading),
            picture::draw(&portraits, self.ranks.len() as u32, false),
            picture::processes((0..).zip(&self.ranks).map(|(number, rank)| (
                number,
                host,
                rank.id()
            ))),
        );
        self.diagnosis += &text;
        let cause = match hang {
            // Past the harness's capture, which would keep it until the test's timeout.
            Some(Hang::Stall) => {
                return drop(
                    io::stderr().write_all(format!("test {}: {text}", self.test.name).as_bytes()),
                );
            }
            Some(Hang::Deadlock) => "the ranks are deadlocked".into(),
            None => format!(
                "ranks {running:?} were still running after {:?}",
                self.test.timeout
            ),
        };
        self.failure.get_or_insert(cause);
    }

    fn finish(mut self, news: &Receiver<(usize, News)>) -> io::Result<Ending> {
        self.ranks.iter_mut().for_each(Rank::end);
        while self.ranks.iter().any(|rank| !rank.is_silent)
            && let Ok((rank, item)) = news.recv()
        {
            self.hear(rank, item);
        }
        let name = |rank: u32| format!("rank {rank} (process {})", self.ranks[rank as usize].id());
        self.diagnosis
            .extend(describe_crashes(&self.crashes, name, &mut self.symbols));
        Ok(Ending {
            outputs: self
                .ranks
                .iter_mut()
                .map(Rank::output)
                .collect::<Result<_, _>>()?,
            failure: self.failure,
            diagnosis: self.diagnosis,
        })
    }
}

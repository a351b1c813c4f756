//! Runs a job: one loop that takes each event in turn until the last link has closed.

mod births;
mod events;
mod faults;
mod fence;
mod hosts;
mod input;
mod job;
mod observer;
mod outages;
mod patron;
mod records;
mod spawns;
mod start;
mod verdict;
mod worlds;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet, VecDeque};
use std::io::ErrorKind;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use rmpi_diagnosis::TICK;
use rmpi_job::RankMessage;
use rustix::process::Signal;
use tokio::sync::mpsc::UnboundedReceiver;

pub use events::{Event, Events};
pub use job::Job;
pub use observer::Observer;

use crate::link::{Agent, Link, Route};
use crate::protocol::{Action, Inspection, Order, Report};
use crate::request::Request;
use crate::topology::Hardware;
use events::Alarm;
use patron::Patron;
use spawns::Ticket;
use verdict::{Cause, Failure};

const SLOW_START: Duration = Duration::from_secs(5);
pub const TIMEOUT_STATUS: u8 = 110;
/// How long the ranks of a job past its timeout have to say what they are doing.
const PICTURE_TIME: Duration = Duration::from_millis(500);

/// Runs the job to its end, and gives its status.
pub fn run(request: Request) -> Result<u8> {
    let hosts = crate::placement::hosts_to_reach(&request)?;
    launch(request, hosts, false)
}

/// Runs the jobs that a [`Patron`] spawns, on the request's hosts.
pub fn serve(mut request: Request) -> Result<u8> {
    let mut directory = crate::hosts::Directory::of(request.hosts);
    let name = crate::hosts::local::name();
    let here = directory.index_of(
        &crate::hosts::Entry {
            name,
            ..Default::default()
        },
        &mut Vec::new(),
    );
    request.hosts = directory.hosts;
    launch(request, vec![here], true)
}

fn launch(request: Request, hosts: Vec<usize>, has_patron: bool) -> Result<u8> {
    let observers = observer::for_request(&request)?;
    // A job on this machine alone needs no agent, so it may name one that is missing.
    let is_remote = |&index: &usize| !request.hosts[index].is_local;
    let agent = Arc::new(match hosts.iter().any(is_remote) {
        true => Agent::new(&request)?,
        false => Agent::local()?,
    });
    let mut routes = Vec::new();
    for index in hosts {
        let host = &request.hosts[index];
        let route = if host.is_local {
            let (watchdog, stream) = crate::daemon::fork_local()?;
            Route::Local(watchdog, stream)
        } else {
            Route::Remote(agent.clone(), host.clone())
        };
        routes.push((index, route));
    }
    crate::sys::raise_open_file_limit();
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    runtime.block_on(async {
        let (events, queue) = Events::new();
        events.catch_signals()?;
        let patron = has_patron.then(|| Patron::listen(events.clone()));
        let supervisor = Supervisor {
            patron: patron.transpose()?,
            ..Supervisor::new(request, routes, observers, events)
        };
        Ok(supervisor.supervise(queue).await)
    })
}

struct Supervisor {
    /// Tells this launcher from any other.
    id: u64,
    job: Job,
    events: Events,
    observers: Vec<Box<dyn Observer>>,
    /// The hosts that have not answered yet, and the CPUs of those that have.
    pending: BTreeSet<usize>,
    hardware: Vec<Hardware>,
    open_links: usize,
    hosts: hosts::Hosts,
    patron: Option<Patron>,
    spawns: VecDeque<spawns::Waiting>,
    has_told_of_crowding: bool,
    /// By job: why it has failed, until its spawner asks.
    failed_births: HashMap<u32, String>,
    /// The port of each published name, and the rank that published it.
    names: HashMap<String, (String, Option<u32>)>,
    input: input::Input,
    interrupted_at: Option<Instant>,
    has_given_up: bool,
    first_death: Option<Failure>,
    has_survivor: bool,
    /// The ranks that died of our SIGTERM.
    terminated: Vec<u32>,
    /// What some daemon has done about processes that were slow to end.
    actions: HashSet<Action>,
    /// How often the link to each host was repaired.
    repairs: BTreeMap<usize, u32>,
}

impl Supervisor {
    fn new(
        request: Request,
        routes: Vec<(usize, Route)>,
        observers: Vec<Box<dyn Observer>>,
        events: Events,
    ) -> Supervisor {
        events.set_alarm(Alarm::SlowStart, SLOW_START);
        request
            .timeout
            .into_iter()
            .for_each(|timeout| events.set_alarm(Alarm::Timeout, timeout));
        let open = |(host, route)| {
            (
                host,
                Link::open(host, route, &request.settings, events.clone()),
            )
        };
        let links: BTreeMap<_, _> = routes.into_iter().map(open).collect();
        Supervisor {
            observers,
            pending: links.keys().copied().collect(),
            hardware: vec![Hardware::default(); request.hosts.len()],
            open_links: links.len(),
            id: fastrand::u64(..),
            hosts: hosts::Hosts::new(request.hosts.len()),
            patron: None,
            spawns: VecDeque::new(),
            has_told_of_crowding: false,
            failed_births: HashMap::new(),
            names: HashMap::new(),
            input: Default::default(),
            interrupted_at: None,
            has_given_up: false,
            first_death: None,
            has_survivor: false,
            terminated: Vec::new(),
            actions: HashSet::new(),
            repairs: BTreeMap::new(),
            events: events.clone(),
            job: Job {
                events,
                processes: BTreeMap::new(),
                recording: HashSet::new(),
                request,
                ranks: Vec::new(),
                firsts: Vec::new(),
                worlds: BTreeMap::new(),
                links,
                output: None,
                verdict: Default::default(),
                is_stopping: false,
            },
        }
    }

    async fn supervise(mut self, mut queue: UnboundedReceiver<Event>) -> u8 {
        while self.open_links > 0
            && !self.has_given_up
            && let Some(event) = queue.recv().await
        {
            self.handle(event).await;
            if self.job.is_stopping {
                self.hosts.opening.clear();
            }
        }
        self.job.links.clear();
        self.observers
            .iter_mut()
            .for_each(|observer| observer.on_finish(&mut self.job));
        if let Some(death) = self.first_death.take().filter(|_| !self.has_survivor) {
            self.job.verdict.record(death);
        }
        self.report_repairs();
        let explanation = self.explanation();
        let Some(output) = self.job.output.take() else {
            self.job.print(explanation);
            return self.job.verdict.status();
        };
        let (mut busy_sinks, status) = (output.sink_count(), self.job.verdict.status());
        output.finish(explanation);
        if self.has_given_up {
            self.events
                .set_alarm(Alarm::GiveUp, Duration::from_millis(500));
        } else if self.interrupted_at.is_some() {
            self.events.set_alarm(Alarm::GiveUp, self.time_to_end());
        }
        while busy_sinks > 0
            && let Some(event) = queue.recv().await
        {
            match event {
                Event::OutputDone => busy_sinks -= 1,
                Event::Alarm(Alarm::GiveUp) => break,
                Event::Alarm(Alarm::Overdue) if !self.is_saving() => break,
                event => self.handle(event).await,
            }
        }
        // Writing the last of the output may have failed.
        if status != self.job.verdict.status() && busy_sinks == 0 {
            self.job.print(self.job.verdict.explanation());
        }
        self.job.verdict.status()
    }

    async fn handle(&mut self, event: Event) {
        match event {
            Event::Report { host, report } => self.on_report(host, report),
            Event::Link { host, news } => self.on_link_news(host, news),
            Event::Closed { host, failure } => self.on_closed(host, failure),
            Event::Patron(message) => self.on_patron(message),
            Event::Signal(signal) => self.on_signal(signal).await,
            Event::Input(bytes) => {
                let order = Order::Input(bytes.into());
                self.input
                    .recipients()
                    .into_iter()
                    .for_each(|host| self.job.order(host, &order));
            }
            Event::Written { source, bytes } => {
                self.job.order(
                    self.job.ranks[source.rank as usize].host,
                    &Order::Credit { source, bytes },
                );
            }
            // Like any other command before `| head`, the job ends without a word.
            Event::OutputFailed(error) if error.kind() == ErrorKind::BrokenPipe => {
                self.job.end(128 + libc::SIGPIPE as u8, String::new());
            }
            Event::OutputFailed(error) => self
                .job
                .end(1, format!("cannot write the ranks' output: {error}")),
            Event::OutputDone => {}
            Event::Alarm(alarm) => self.on_alarm(alarm),
        }
    }

    fn on_report(&mut self, host: usize, report: Report) {
        match report {
            Report::Watching { .. } | Report::Finished => {}
            Report::Ready { cpus, machine } => self.on_ready(host, cpus, machine),
            Report::Put { job, key, value } => {
                self.job
                    .worlds
                    .entry(job)
                    .and_modify(|it| _ = it.values.insert(key, value));
            }
            Report::Get { job, key } => {
                let value = self
                    .job
                    .worlds
                    .get(&job)
                    .and_then(|it| it.values.get(&key).cloned());
                self.job.order(host, &Order::Value { job, key, value });
            }
            Report::AtFence { rank } => {
                let (job, rank) = self.job.locate(rank);
                self.job
                    .worlds
                    .entry(job)
                    .and_modify(|it| it.fence.enter(rank));
                self.check_fence(job);
            }
            Report::Message { rank, message } => self.on_message(rank, message),
            Report::Refused { job, reason } => {
                self.fail_birth(
                    job,
                    &format!("on {}, {reason}", self.job.request.hosts[host].name),
                );
            }
            Report::Output { source, bytes } => {
                if let Some(output) = &self.job.output {
                    output.forward(source, bytes.into_vec());
                }
            }
            Report::InputTaken { wants_more } => self.input.taken(host, wants_more),
            Report::Inspected {
                rank,
                inspection: Inspection::Process(id),
            } => _ = self.job.processes.insert(rank, id),
            Report::Inspected { rank, inspection } => {
                for observer in &mut self.observers {
                    observer.on_inspection(&mut self.job, rank, &inspection);
                }
            }
            Report::Exited { rank, exit } => self.on_exit(rank, exit),
            Report::Handling { action, names } => self.on_handling(host, action, &names),
            Report::Failed { status, reason } => {
                let subject = format!("on {}, ", self.job.request.hosts[host].name);
                self.job.fail(Failure {
                    cause: Cause::Outside,
                    status,
                    subject,
                    text: reason,
                });
            }
        }
    }

    fn on_message(&mut self, rank: u32, message: RankMessage) {
        for observer in &mut self.observers {
            observer.on_message(&mut self.job, rank, &message);
        }
        self.job.follow_records(rank, &message);
        let (world, _) = self.job.locate(rank);
        match message {
            RankMessage::Abort { status, reason } => {
                let failure = Failure::of_abort(self.job.name_rank(rank) + " ", status, &reason);
                if !self.fail_birth(world, &format!("{}{}", failure.subject, failure.text)) {
                    self.fail_world(world, Some(failure));
                }
            }
            RankMessage::EndWithOtherJob => self.fail_world(world, None),
            RankMessage::Ask { ticket, question } => {
                self.on_question(
                    Ticket {
                        rank: Some(rank),
                        number: ticket,
                    },
                    question,
                );
            }
            _ => {}
        }
    }

    fn is_saving(&self) -> bool {
        self.actions.contains(&Action::AwaitSaving)
    }

    fn want_picture(&mut self, with_stacks: bool) {
        for observer in &mut self.observers {
            observer.on_picture_wanted(&mut self.job, with_stacks);
        }
    }

    fn on_alarm(&mut self, alarm: Alarm) {
        match alarm {
            Alarm::Tick if self.job.is_stopping || self.open_links == 0 => {}
            Alarm::Tick if self.patron.as_ref().is_some_and(Patron::has_died) => {
                self.on_patron(None)
            }
            Alarm::Tick => {
                self.observers
                    .iter_mut()
                    .for_each(|observer| observer.on_tick(&mut self.job));
                self.events.set_alarm(Alarm::Tick, TICK);
            }
            Alarm::SlowStart => self.name_pending_hosts(),
            Alarm::Timeout => {
                let seconds = self.job.request.timeout.unwrap_or_default().as_secs();
                self.name_pending_hosts();
                let reason = format!("the job ran past its timeout of {seconds} s");
                self.job
                    .verdict
                    .record(Failure::of_launcher(TIMEOUT_STATUS, reason));
                self.want_picture(self.job.request.settings.get_stack_traces);
                self.events.set_alarm(Alarm::PictureTaken, PICTURE_TIME);
            }
            Alarm::PictureTaken => self.interrupt(TIMEOUT_STATUS, String::new()),
            Alarm::Outlived(_) | Alarm::JobOutlived(_) | Alarm::JobOverdue(_)
                if self.job.is_stopping || self.open_links == 0 => {}
            Alarm::Outlived(rank) => self.notify(format!(
                "{} failed after MPI_Finalize; waiting for the other ranks",
                self.job.name_rank(rank)
            )),
            Alarm::JobOutlived(_) if self.patron.is_some() => {}
            Alarm::JobOutlived(job) => self.notify(format!(
                "job {job} has failed; waiting for the jobs that are not connected to it"
            )),
            Alarm::JobOverdue(job) => {
                if self.job.worlds.contains_key(&job) {
                    self.notify(format!(
                        "sending SIGKILL to job {job}, which SIGTERM has not ended"
                    ));
                }
                self.signal_world(job, Signal::KILL);
            }
            Alarm::SlowBirth(job) => self.name_slow_birth(job),
            Alarm::FlushOverdue => self.job.give_up_flush(),
            Alarm::Slots => self.advance_spawns(),
            Alarm::Overdue => self.has_given_up |= !self.is_saving(),
            Alarm::GiveUp => self.has_given_up = true,
        }
    }
}

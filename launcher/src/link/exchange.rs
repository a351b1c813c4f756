//! A link once its daemon has greeted: orders out, reports in, and a new stream when one fails.

use std::future::pending;
use std::net::IpAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use rmpi_job::codec::CodecError;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt};
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::{Instant, MissedTickBehavior, interval_at};

use super::login::{Connection, Rejoined, Relogin};
use super::process::Process;
use super::{Agent, Command, News, interface};
use crate::channel::{Arrival, Beat, Channel, Frame};
use crate::hosts::Host;
use crate::protocol::{Order, Pace, Report};
use crate::rejoin::Key;
use crate::supervisor::{Event, Events};

/// At this many beats in a row with no answer, the link counts as down.
const DOWN_AFTER: u64 = 3;
const DIED: &str = "its daemon or the connection to it died";

pub struct Exchange<'a> {
    host: usize,
    events: &'a Events,
    /// The daemon descends from the first login, so that process stays to the end.
    first: &'a mut Process,
    later: Option<Process>,
    /// `None` from a reset until its repair.
    connection: Option<Connection>,
    can_write: bool,
    channel: Channel,
    /// `None` for this machine's daemon, which is not watched.
    pace: Option<Pace>,
    link_timeout: u32,
    beats: u64,
    unanswered: u64,
    /// The user has been told that the link is down.
    is_down: bool,
    is_job_ending: bool,
    has_finished: bool,
    own_addresses: Vec<IpAddr>,
    /// Becomes `relogin` when the daemon has said that it has the key.
    way_back: Option<(Arc<Agent>, Host, Key)>,
    relogin: Option<Arc<Relogin>>,
    attempts: Option<Pin<Box<dyn Future<Output = Option<Rejoined>> + Send>>>,
}

enum Step {
    Read(usize),
    Wrote(std::io::Result<usize>),
    Command(Option<Command>),
    Beat,
    LoggedIn(Option<Box<Rejoined>>),
}

impl<'a> Exchange<'a> {
    pub fn new(
        host: usize,
        events: &'a Events,
        first: &'a mut Process,
        connection: Connection,
    ) -> Exchange<'a> {
        Exchange {
            host,
            events,
            first,
            later: None,
            connection: Some(connection),
            can_write: true,
            channel: Channel::default(),
            pace: None,
            link_timeout: 0,
            beats: 0,
            unanswered: 0,
            is_down: false,
            is_job_ending: false,
            has_finished: false,
            own_addresses: Vec::new(),
            way_back: None,
            relogin: None,
            attempts: None,
        }
    }

    /// Returns when the daemon has finished, the host is lost, or the supervisor drops the link.
    pub async fn run(
        mut self,
        remote: Option<(Arc<Agent>, Host)>,
        link_timeout: u32,
        mut commands: UnboundedReceiver<Command>,
    ) -> Result<()> {
        self.link_timeout = link_timeout;
        self.pace = (remote.as_ref()).map(|(it, _)| Pace::new(link_timeout, it.waits_for_tcp()));
        if let Some((agent, host)) = remote.filter(|(it, _)| it.can_log_in_again()) {
            self.way_back = Some((agent, host, Key::new()?));
        }
        self.channel.send(Frame::new(&Order::Watch {
            pace: self.pace,
            key: self.way_back.as_ref().map(|(.., key)| key.clone()),
        })?);
        let outcome = self.exchange(&mut commands).await;
        if self.has_finished { Ok(()) } else { outcome }
    }

    async fn exchange(&mut self, commands: &mut UnboundedReceiver<Command>) -> Result<()> {
        let mut timer = self.pace.map(|pace| {
            let mut timer = interval_at(Instant::now() + pace.interval, pace.interval);
            timer.set_missed_tick_behavior(MissedTickBehavior::Delay);
            timer
        });
        while !(self.is_down && self.is_job_ending) {
            let halves = (self.connection.as_mut()).map(|it| (&mut it.reader, &mut it.writer));
            let (reader, writer) = halves.unzip();
            let unsent = self.channel.unsent();
            let writer = writer.filter(|_| self.can_write && !unsent.is_empty());
            let step = tokio::select! {
                read = or_never(reader.map(|it| it.fill_buf())) => Step::Read(read.map_or(0, <[u8]>::len)),
                written = or_never(writer.map(|it| it.write(unsent))) => Step::Wrote(written),
                command = commands.recv() => Step::Command(command),
                _ = or_never(timer.as_mut().map(|it| it.tick())) => Step::Beat,
                found = or_never(self.attempts.as_mut()) => Step::LoggedIn(found.map(Box::new)),
            };
            match step {
                Step::Read(0) => self.on_end_of_stream().await?,
                Step::Read(count) => self.on_bytes(count).map_err(explain_junk)?,
                Step::Wrote(Ok(count)) => self.channel.wrote(count),
                // The reader finds out that the stream is broken, after the reports that came before.
                Step::Wrote(Err(_)) => self.can_write = false,
                Step::Command(Some(Command::Send(frame))) => self.channel.send(frame),
                Step::Command(Some(Command::StopWaiting)) => self.is_job_ending = true,
                Step::Command(None) => return Ok(()),
                Step::Beat => self.on_beat()?,
                Step::LoggedIn(Some(rejoined)) => self.on_rejoined(*rejoined).await,
                Step::LoggedIn(None) => bail!("its daemon died, or gave up waiting for the link"),
            }
        }
        self.tell(News::Abandoned);
        Ok(())
    }

    fn on_bytes(&mut self, count: usize) -> Result<(), CodecError> {
        if let Some(Connection { reader, .. }) = &mut self.connection {
            self.channel.extend(reader.buffer());
            reader.consume(count);
        }
        if !self.is_down {
            self.unanswered = 0;
        }
        while let Some(arrival) = self.channel.next()? {
            match arrival {
                // The two directions of TCP recover apart, and only a fresh answer shows both.
                Arrival::Beat(beat) if self.is_down && beat.number + 1 >= self.beats => {
                    self.on_repair();
                }
                Arrival::Beat(_) => {}
                Arrival::Message(report) => self.on_report(report),
            }
        }
        Ok(())
    }

    fn on_report(&mut self, report: Report) {
        if let Report::Watching { daemon, launcher } = report {
            self.own_addresses = launcher;
            self.relogin = self.way_back.take().map(|(agent, host, key)| {
                Arc::new(Relogin {
                    agent,
                    host,
                    key,
                    daemon,
                    login_time: self.first.login_time,
                    complaint: Default::default(),
                })
            });
            return;
        }
        self.has_finished |= matches!(report, Report::Finished);
        if self.has_finished {
            // The daemon exits once all is acknowledged, its answers to late orders included.
            self.channel.acknowledge();
        }
        let host = self.host;
        self.events.send(Event::Report { host, report });
    }

    async fn on_end_of_stream(&mut self) -> Result<()> {
        let process = self.later.as_mut().unwrap_or(self.first);
        let may_be_reset = process.await_exit().await;
        if !may_be_reset || self.has_finished || self.relogin.is_none() {
            bail!(DIED);
        }
        self.connection = None;
        self.log_in_again();
        Ok(())
    }

    fn on_beat(&mut self) -> Result<()> {
        let Some(pace) = self.pace else {
            return Ok(());
        };
        self.unanswered += 1;
        if pace.patience.is_some_and(|most| self.unanswered >= most) {
            let mut text = format!(
                "it was silent for {} s (the link_timeout setting)",
                self.link_timeout
            );
            if let Some(complaint) = self.take_complaint() {
                text += &format!("; logging in again gave: {complaint}");
            }
            bail!(text);
        }
        if self.unanswered >= DOWN_AFTER && !self.is_down {
            if self.has_finished {
                bail!(DIED);
            }
            self.is_down = true;
            self.tell(News::Down(self.describe(pace.interval)));
            self.log_in_again();
        }
        self.beats += 1;
        self.send_beat();
        Ok(())
    }

    fn describe(&self, interval: Duration) -> String {
        let silence = (interval * (DOWN_AFTER as u32 - 1)).as_secs().max(1);
        let symptom = match self.connection {
            Some(_) => format!("nothing has arrived for {silence} s"),
            None => "the connection was closed".into(),
        };
        interface::describe(&self.own_addresses, &symptom)
    }

    fn send_beat(&mut self) {
        self.channel.beat(Beat {
            number: self.beats,
            is_unanswered: self.is_down,
        });
    }

    fn log_in_again(&mut self) {
        if let (Some(relogin), None) = (&self.relogin, &self.attempts) {
            self.attempts = Some(Box::pin(relogin.clone().run()));
        }
    }

    async fn on_rejoined(&mut self, mut rejoined: Rejoined) {
        // The socket is empty, so this does not wait. If it fails, the stream ends like any other.
        self.can_write = (rejoined.connection.writer.write_all(&rejoined.proof).await).is_ok();
        (self.later, self.connection) = (Some(rejoined.process), Some(rejoined.connection));
        self.channel.change_stream();
        self.first.forget_error_output();
        self.on_repair();
    }

    fn on_repair(&mut self) {
        let was_down = std::mem::take(&mut self.is_down);
        (self.attempts, self.unanswered) = (None, 0);
        self.take_complaint();
        self.send_beat();
        self.tell(News::Repaired { was_down });
    }

    fn take_complaint(&self) -> Option<String> {
        rmpi_job::locked(&self.relogin.as_ref()?.complaint).take()
    }

    fn tell(&self, news: News) {
        let host = self.host;
        self.events.send(Event::Link { host, news });
    }
}

async fn or_never<F: Future>(future: Option<F>) -> F::Output {
    match future {
        Some(future) => future.await,
        None => pending().await,
    }
}

fn explain_junk(error: CodecError) -> anyhow::Error {
    let cause = match error {
        CodecError::FrameTooLarge(_) => "something else wrote to the daemon's output",
        _ => "its daemon is a different build of rmpirun",
    };
    anyhow!(error).context(cause)
}

//! The launcher's link to one daemon, from the first connection to the last byte. Everything between
//! the two travels on the streams of a login, so nothing dials back, unless a scheduler's tool has none.

mod agent;
pub mod callback;
mod exchange;
mod interface;
mod login;
mod process;
mod scheduler_tool;
mod ssh;

use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use rmpi_job::Settings;
use rustix::process::Pid;
use tokio::sync::Semaphore;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::time::{sleep, timeout};

pub use agent::{Agent, own_path};

use crate::channel::Frame;
use crate::hosts::Host;
use crate::supervisor::{Event, Events};
use exchange::Exchange;
use login::Connection;
use process::Process;

/// By default sshd starts to refuse at 10 connections that have not logged in yet.
static SECOND_CALLS: Semaphore = Semaphore::const_new(8);
/// The pauses between them add up to about 10 s.
const MOST_REFUSALS: u32 = 7;

pub enum Route {
    Local(Pid, UnixStream),
    Remote(Arc<Agent>, Host),
}

pub enum News {
    /// With words that follow the host's name, such as " over eth0: the interface is down".
    Down(String),
    Repaired {
        /// False for a reset that was repaired before the link counted as down.
        was_down: bool,
    },
    /// The link is down and the job is ending, so the host is left to clean up by itself.
    Abandoned,
}

enum Command {
    Send(Frame),
    StopWaiting,
}

/// The supervisor's handle. Dropping it, or ordering anything before the daemon is ready, gives the
/// host up. Every link ends with one [`Event::Closed`].
pub struct Link(UnboundedSender<Command>);

impl Link {
    pub fn open(host: usize, route: Route, settings: &Settings, events: Events) -> Link {
        let (sender, commands) = unbounded_channel();
        let launch_timeout = match settings.launch_timeout {
            0 => Duration::MAX,
            seconds => Duration::from_secs(seconds.into()),
        };
        let task = Task {
            host,
            events,
            launch_timeout,
            link_timeout: settings.link_timeout,
        };
        tokio::spawn(task.run(route, commands));
        Link(sender)
    }

    pub fn send(&self, frame: Frame) {
        // A link that has closed has told the supervisor so.
        let _ = self.0.send(Command::Send(frame));
    }

    /// From now on, a link that is down is given up.
    pub fn stop_waiting(&self) {
        let _ = self.0.send(Command::StopWaiting);
    }
}

struct Task {
    host: usize,
    events: Events,
    launch_timeout: Duration,
    link_timeout: u32,
}

impl Task {
    async fn run(self, route: Route, mut commands: UnboundedReceiver<Command>) {
        let (mut process, mut stream_has_ended) = (Process::default(), false);
        let remote = match &route {
            Route::Local(..) => None,
            Route::Remote(agent, host) => Some((agent.clone(), host.clone())),
        };
        let greeted = tokio::select! {
            greeted = self.log_in(route, &mut process, &mut stream_has_ended) => Some(greeted),
            _ = commands.recv() => None,
        };
        let outcome = match greeted {
            None => Ok(()),
            Some(Err(error)) => Err(error),
            Some(Ok(connection)) => {
                let exchange = Exchange::new(self.host, &self.events, &mut process, connection);
                Box::pin(exchange.run(remote, self.link_timeout, commands)).await
            }
        };
        if stream_has_ended {
            Box::pin(process.await_exit()).await;
        }
        process.end().await;
        let failure = match outcome {
            Err(error) => Some(explain(&error, &process.error_output().await)),
            Ok(()) => None,
        };
        self.events.send(Event::Closed {
            host: self.host,
            failure,
        });
    }

    /// All hosts are called at once. Those that a busy server, such as a jump host, turns away are
    /// called again a few at a time.
    async fn log_in(
        &self,
        route: Route,
        process: &mut Process,
        has_ended: &mut bool,
    ) -> Result<Connection> {
        let Route::Remote(agent, host) = route else {
            return start(route, process, has_ended).await;
        };
        let (mut _turn, mut refusals) = (None, 0);
        loop {
            let attempt = start(
                Route::Remote(agent.clone(), host.clone()),
                process,
                has_ended,
            );
            let seconds = self.launch_timeout.as_secs();
            let outcome = (timeout(self.launch_timeout, attempt).await)
                .map_err(|_| anyhow!("no answer in {seconds} s (the launch_timeout setting)"))?;
            if outcome.is_ok()
                || !agent.is_ssh()
                || refusals == MOST_REFUSALS
                || !Box::pin(process.was_turned_away()).await
            {
                return outcome;
            }
            (*process, *has_ended, _turn) = (Process::default(), false, None);
            sleep(Duration::from_millis(fastrand::u64(50..100) << refusals)).await;
            (_turn, refusals) = (Some(SECOND_CALLS.acquire().await?), refusals + 1);
        }
    }
}

/// Starts the daemon and reads up to the end of its greeting.
async fn start(route: Route, process: &mut Process, has_ended: &mut bool) -> Result<Connection> {
    let started = Instant::now();
    let stream = match route {
        Route::Local(watchdog, stream) => {
            process.adopt_watchdog(watchdog);
            stream
        }
        Route::Remote(agent, host) => process.start_agent(&agent, &host).await?,
    };
    let connection = login::greet(stream, has_ended).await?;
    process.login_time = started.elapsed();
    Ok(connection)
}

fn explain(error: &anyhow::Error, error_output: &str) -> String {
    let mut text = format!("{error:#}");
    let os_error = error
        .downcast_ref::<std::io::Error>()
        .and_then(std::io::Error::raw_os_error);
    if os_error == Some(libc::EMFILE) {
        text += ". Each host takes up to seven; raise the hard limit with ulimit -Hn";
    }
    error_output
        .lines()
        .for_each(|line| text.extend(["\n    ", line.trim_end()]));
    text
}

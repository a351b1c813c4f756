//! Everything that can happen to a job, as one queue.

use std::io;
use std::time::Duration;

use rustix::process::Signal;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use crate::link::News;
use crate::protocol::{Report, Source};

pub enum Event {
    Report {
        host: usize,
        report: Report,
    },
    Link {
        host: usize,
        news: News,
    },
    /// The link is gone, and so is its process.
    Closed {
        host: usize,
        failure: Option<String>,
    },
    Signal(Signal),
    /// `None` is its end.
    Patron(Option<rmpi_job::RankMessage>),
    /// From standard input; no bytes mean its end.
    Input(Vec<u8>),
    Written {
        source: Source,
        bytes: usize,
    },
    OutputFailed(io::Error),
    OutputDone,
    Alarm(Alarm),
}

#[derive(Clone, Copy)]
pub enum Alarm {
    /// Once a second while the job runs.
    Tick,
    SlowStart,
    Timeout,
    /// A job past its timeout has had its time to show what it was doing.
    PictureTaken,
    /// The ranks of a job that is to end have had their time to hand in their records.
    FlushOverdue,
    /// A while ago, this rank failed after `MPI_Finalize`.
    Outlived(u32),
    /// A while ago, this job was ended while others went on.
    JobOutlived(u32),
    /// Its ranks have had their grace period.
    JobOverdue(u32),
    SlowBirth(u32),
    /// A spawn has waited long enough for slots.
    Slots,
    /// An interrupted job has had its time to end in order, unless ranks are saving their state.
    Overdue,
    /// The launcher waits no longer.
    GiveUp,
}

#[derive(Clone)]
pub struct Events(UnboundedSender<Event>);

impl Events {
    pub fn new() -> (Events, UnboundedReceiver<Event>) {
        let (sender, receiver) = unbounded_channel();
        (Events(sender), receiver)
    }

    pub fn send(&self, event: Event) {
        // Nobody listens once the job is over.
        let _ = self.0.send(event);
    }

    pub fn set_alarm(&self, alarm: Alarm, after: Duration) {
        let events = self.clone();
        tokio::spawn(async move {
            tokio::time::sleep(after).await;
            events.send(Event::Alarm(alarm));
        });
    }

    pub fn catch_signals(&self) -> io::Result<()> {
        use Signal as S;
        for caught in [S::INT, S::TERM, S::HUP, S::QUIT, S::USR1, S::USR2, S::TSTP] {
            if caught == S::HUP && crate::sys::is_ignored(caught) {
                continue; // Under nohup.
            }
            let (mut arrivals, events) =
                (signal(SignalKind::from_raw(caught.as_raw()))?, self.clone());
            tokio::spawn(async move {
                while arrivals.recv().await.is_some() {
                    events.send(Event::Signal(caught));
                }
            });
        }
        Ok(())
    }
}

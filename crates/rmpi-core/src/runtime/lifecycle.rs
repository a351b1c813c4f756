//! Starting and ending a rank.

use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex};

use rmpi_job::diagnosis::Testimony;
use rmpi_job::{Job, Settings};
use rmpi_transport::sim::Fabric;
use rmpi_transport::{Directory, Peer, Transport};

use super::Runtime;
use super::lock::BiasedLock;
use super::sharing::CpuSharing;
use super::transports::Opener;
use super::wait::Sleepers;
use crate::diagnosis::{self, LongWaits, Recorder};
use crate::engine::Engine;
use crate::{Context, Error, ErrorClass, Rank, Result};

impl Runtime {
    /// Joins the job that started this process, or becomes rank 0 of 1. Call it once.
    pub fn start() -> Result<&'static Self> {
        Self::start_in(Box::leak(Box::new(Job::join()?)))
    }

    /// A new runtime in place of this one, which has finalized. Every rank must call it.
    pub fn restart(&self) -> Result<&'static Self> {
        let job = self.job().expect("a simulated rank starts only once");
        job.rejoin()?;
        Self::start_in(job)
    }

    fn start_in(job: &'static Job) -> Result<&'static Self> {
        let (me, hosts) = (Peer(job.rank()), job.hosts().clone());
        let (settings, size, most) = (job.settings().clone(), hosts.len(), Rank::LIMIT - 1);
        if size > most {
            let message = format!("a job may have at most {most} ranks, and this one has {size}");
            return Err(Error::new(ErrorClass::Size, message));
        }
        let failed = |error| Error::new(ErrorClass::Other, format!("{me} cannot start: {error}"));
        let ranks_on_host = hosts.iter().filter(|&&it| it == hosts[me.index()]).count();
        let cpu = CpuSharing::new(ranks_on_host);
        // The lock comes first: a transport may start a thread, which makes its registration slow.
        let engine = BiasedLock::biased(Engine::new(me, settings.eager_budget));
        let directory = &*Box::leak(Box::new(Directory::new(job)));
        let mut opener = Opener::new(directory, cpu.is_crowded());
        let links = opener.for_job(ranks_on_host)?;
        let wake_fds = links.wake_fds();
        let sleepers = wake_fds.and_then(Sleepers::new).map_err(failed)?;
        engine.lock().links = links;
        diagnosis::watch(directory, &mut engine.lock());
        job.fence()?;
        let runtime = Self {
            long_waits: LongWaits::of(directory),
            directory: Some(directory),
            opener: Some(Mutex::new(opener)),
            cpu,
            sleepers,
            ..Self::around(engine, me, hosts, settings)
        };
        let runtime: &'static Self = Box::leak(Box::new(runtime));
        runtime.start_service().map_err(failed)?;
        runtime.align_clocks();
        Recorder::get().inspect(|it| it.begin());
        Ok(runtime)
    }

    /// A rank of a simulated job. It has no service thread, and calls `pause` where it would wait.
    pub fn simulated(
        me: Peer,
        hosts: Arc<[u32]>,
        settings: Settings,
        fabric: &Fabric,
        pause: Box<dyn Fn() + Send + Sync>,
    ) -> &'static Self {
        let mut engine = Engine::new(me, settings.eager_budget);
        fabric
            .endpoints(me)
            .into_iter()
            .for_each(|it| engine.links.add(it));
        engine.links.sessions = fabric.sessions(me);
        let runtime = Self::around(BiasedLock::new(engine, false), me, hosts, settings);
        Box::leak(Box::new(Self {
            pause: Some(pause),
            ..runtime
        }))
    }

    fn around(engine: BiasedLock<Engine>, me: Peer, hosts: Arc<[u32]>, settings: Settings) -> Self {
        let may_hold_output = engine.lock().may_hold_output.clone();
        Self {
            engine,
            me,
            hosts,
            settings,
            directory: None,
            opener: None,
            tasks: Default::default(),
            cpu: Default::default(),
            sleepers: Default::default(),
            service: Default::default(),
            long_waits: Default::default(),
            pending: Default::default(),
            boards: Default::default(),
            pause: None,
            may_hold_output,
            next_context: AtomicU64::new(Context::FIRST_SERIAL),
        }
    }

    /// Waits for every rank to get here, and closes the transports. Later calls on the runtime are
    /// errors, but for this one, which then does nothing.
    pub fn finalize(&'static self) -> Result<()> {
        if self.is_forked_child() || !self.engine().protocol.begin_closing() {
            return Ok(());
        }
        Recorder::get().inspect(|it| it.end());
        self.long_waits.note_finalizing();
        self.drain();
        // The fence would hold up a look-up of the service thread's, which peers may still need.
        self.wait_until(|| self.engine().links.look_ups == 0);
        let met = self.job().map(|job| {
            // Sends that nobody waited for may still be asked for their payload.
            self.hand_over();
            job.fence()
        });
        self.align_clocks();
        self.take_leave();
        if self.settings.check {
            let mut engine = self.engine();
            while engine.service() {}
            engine.end_observation();
        }
        self.stop_service();
        // A sender may be writing its half of a message straight into the receive's buffer.
        self.wait_until(|| !self.engine().is_fetching());
        self.report_links();
        self.close();
        met.transpose()?;
        Ok(self.job().map_or(Ok(()), Job::finalize)?)
    }

    fn close(&self) {
        let links = self.engine().take_links();
        drop(links);
        self.engine().close();
        self.boards.clear();
    }

    fn drain(&'static self) {
        self.block_on(self.until(|| self.pending.are_done()));
        self.wait_until(|| !self.engine().has_output());
    }

    /// Says whether the process may end without finalizing, as when no session is open.
    pub fn allow_exit(&'static self, allowed: bool) {
        if allowed {
            self.drain();
        }
        self.job().inspect(|job| job.allow_exit(allowed));
    }

    /// Frees what a simulated rank holds. Nothing of it may be used afterwards.
    pub fn dismantle(&'static self) {
        self.close();
        // Tasks end on the errors that closing gave them.
        for _ in 0..64 {
            self.run_tasks(super::tasks::Which::All);
        }
        self.drop_tasks();
        self.engine().free_memory();
    }

    /// Ends the whole job.
    pub fn abort(&self, status: i32, reason: &str) -> ! {
        let me = self.me;
        match self.job() {
            Some(job) => job.abort(status, reason),
            None => panic!("simulated {me} aborted with status {status}: {reason}"),
        }
    }

    /// What each transport has done so far, by name.
    pub fn transport_counts(&self) -> Vec<(&'static str, Vec<(&'static str, u64)>)> {
        let counts_of = |(_, link): (_, &dyn Transport)| (link.name(), link.counts());
        self.engine().links.iter().map(counts_of).collect()
    }

    fn report_links(&self) {
        let Some(job) = self.job() else {
            return;
        };
        let frames = self.engine().protocol.frames;
        let (frames_sent, frames_received) = (frames.sent, frames.received);
        diagnosis::testify(
            job,
            Testimony::Left {
                frames_sent,
                frames_received,
            },
        );
        let repairs = self.engine().links.repairs();
        repairs.iter().for_each(|line| job.notice(line));
        let counts = self.settings.report_counts.then(|| self.transport_counts());
        for (transport, counts) in counts.unwrap_or_default() {
            let word = |(name, count)| format!(" {name}={count}");
            let counts: String = counts.into_iter().map(word).collect();
            job.notice(&format!("counts: {} {transport}{counts}", self.me));
        }
    }
}

//! Asking a launcher to spawn. A process that `rmpirun` did not start, starts one to ask.

use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use super::Job;
use crate::dynamic::{Question, Reply, SERVE_FLAG, environment};
use crate::error::{JobError, Result};
use crate::{Control, RankMessage, locked};

/// A launcher that ends its jobs when this process ends.
#[derive(Debug)]
pub(super) struct Helper {
    control: Control,
    process: Mutex<Child>,
}

impl Helper {
    fn start() -> Result<Helper> {
        let program = beside_library().unwrap_or_else(|| "rmpirun".into());
        let failed = |error| JobError::NoLauncher(program.display().to_string(), error);
        let (ours, theirs) = UnixStream::pair().map_err(failed)?;
        let mut command = Command::new(&program);
        // In a group of its own it is spared a Ctrl-C that this process survives.
        command.arg(SERVE_FLAG).process_group(0);
        command.env_clear().envs(environment());
        let process = command.stdin(OwnedFd::from(theirs)).spawn();
        Ok(Helper {
            control: Control::new(ours.into()),
            process: Mutex::new(process.map_err(failed)?),
        })
    }
}

/// The `rmpirun` of the prefix, if this code is in one of its libraries.
fn beside_library() -> Option<PathBuf> {
    let here = (beside_library as *const ()).addr();
    let maps = std::fs::read("/proc/self/maps").ok()?;
    let file_if_here = |line: &str| {
        let (start, rest) = line.split_once('-')?;
        let [start, end] = [start, rest.split(' ').next()?].map(|it| usize::from_str_radix(it, 16));
        (start.ok()?..end.ok()?).contains(&here).then_some(())?;
        Some(PathBuf::from(&line[line.find('/')?..]))
    };
    let file = String::from_utf8_lossy(&maps)
        .lines()
        .find_map(file_if_here)?;
    let is_library_folder = |it: &&Path| it.ends_with("lib") || it.ends_with("lib64");
    let prefix = file.parent().filter(is_library_folder)?.parent()?;
    Some(prefix.join("bin/rmpirun")).filter(|it| it.exists())
}

/// A question that awaits its reply.
pub struct Asked<'a> {
    job: &'a Job,
    helper: Option<Arc<Helper>>,
    ticket: u64,
}

impl Asked<'_> {
    /// It does not wait. Some other thread must be reading [`Job::control`].
    pub fn reply(&self) -> Option<Reply> {
        let Some(helper) = &self.helper else {
            return self.job.control()?.take_reply(self.ticket);
        };
        let ending = helper.control.try_receive().err();
        let refusal = ending.map(|_| Reply::Refused("rmpirun has ended".into()));
        helper.control.take_reply(self.ticket).or(refusal)
    }
}

impl Job {
    /// Whether [`Job::ask`] goes to the launcher of this job.
    pub fn has_own_launcher(&self) -> bool {
        self.takes_questions
    }

    pub fn ask(&self, question: Question) -> Result<Asked<'_>> {
        static TICKETS: AtomicU64 = AtomicU64::new(0);
        let ticket = TICKETS.fetch_add(1, Relaxed);
        let mut helper = locked(&self.helper);
        if !self.takes_questions && helper.is_none() {
            *helper = Some(Arc::new(Helper::start()?));
        }
        let control = helper.as_ref().map(|it| &it.control).or(self.control());
        (control.expect("there is a launcher by now"))
            .send(&RankMessage::Ask { ticket, question })?;
        Ok(Asked {
            job: self,
            helper: helper.clone(),
            ticket,
        })
    }

    /// Waits until the helper's jobs have ended.
    pub(super) fn dismiss_helper(&self) {
        let Some(helper) = locked(&self.helper).take() else {
            return;
        };
        // It may have ended already, and a program that reaps all its children may have seen that.
        let _ = helper.control.send(&RankMessage::MayExit(true));
        let _ = locked(&helper.process).wait();
    }
}

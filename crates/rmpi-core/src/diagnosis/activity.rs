//! What `/proc` tells of the threads that are in no long wait.

use std::io;
use std::path::Path;

use rmpi_job::diagnosis::{Activity, FILE_THREAD, PASSIVE_THREADS};

#[derive(Default)]
pub struct Threads {
    /// Those that could make this rank send or end something, whether or not they wait.
    pub programs: usize,
    pub files: usize,
    pub activity: Activity,
}

/// The fields of a `stat` file that matter here.
struct Stat {
    name: String,
    is_running: bool,
    milliseconds: u64,
}

impl Stat {
    fn read(folder: &Path) -> io::Result<Stat> {
        let bytes = std::fs::read(folder.join("stat"))?;
        Stat::parse(&String::from_utf8_lossy(&bytes)).ok_or(io::ErrorKind::InvalidData.into())
    }

    fn parse(text: &str) -> Option<Stat> {
        let (name, rest) = text.split_once('(')?.1.rsplit_once(") ")?;
        let fields = Vec::from_iter(rest.split(' '));
        let ticks = |index: usize| fields.get(index)?.parse::<u64>().ok();
        Some(Stat {
            name: name.into(),
            is_running: matches!(fields[0], "R" | "D"),
            milliseconds: (ticks(11)? + ticks(12)?) * 1000
                / rustix::param::clock_ticks_per_second(),
        })
    }
}

impl Threads {
    /// `waiting` has the ids of the threads that are in long waits.
    pub fn survey(waiting: &[i32]) -> io::Result<Threads> {
        let (mut threads, mut excused) = (Threads::default(), 0);
        for task in std::fs::read_dir("/proc/self/task")? {
            let task = task?;
            let stat = Stat::read(&task.path())?;
            let is_passive = PASSIVE_THREADS.contains(&&*stat.name);
            match &*stat.name {
                _ if is_passive => {}
                FILE_THREAD => threads.files += 1,
                _ => threads.programs += 1,
            }
            if is_passive || waiting.iter().any(|id| task.file_name() == *id.to_string()) {
                excused += stat.milliseconds;
            } else {
                threads.activity.is_running |= stat.is_running;
            }
        }
        // The whole includes threads that have come and gone.
        let whole = Stat::read("/proc/self".as_ref())?.milliseconds;
        threads.activity.cpu_milliseconds = whole.saturating_sub(excused);
        Ok(threads)
    }
}

//! Runs a file's large non-blocking transfers, in order, on a thread that lives while there are any.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard};

use rmpi_job::locked;
use rmpi_transport::with_signals_blocked;

type Job = Box<dyn FnOnce() + Send>;

/// `None` while no thread is at work.
#[derive(Clone, Default)]
pub(super) struct Worker(Arc<Mutex<Option<VecDeque<Job>>>>);

impl Worker {
    pub fn submit(&self, job: Job) {
        let mut queue = self.queue();
        let idle = queue.is_none();
        queue.get_or_insert_default().push_back(job);
        drop(queue);
        if idle {
            let worker = self.clone();
            let thread = std::thread::Builder::new().name("rmpi-file".into());
            if with_signals_blocked(|| thread.spawn(move || worker.drain())).is_err() {
                self.drain();
            }
        }
    }

    fn drain(&self) {
        while let Some(job) = self.next() {
            job();
        }
    }

    fn next(&self) -> Option<Job> {
        let mut queue = self.queue();
        let job = queue.as_mut()?.pop_front();
        if job.is_none() {
            *queue = None;
        }
        job
    }

    fn queue(&self) -> MutexGuard<'_, Option<VecDeque<Job>>> {
        locked(&self.0)
    }
}

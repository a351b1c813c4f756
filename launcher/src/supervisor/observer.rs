//! Features that watch a running job, each in a module of its own.

use std::collections::HashSet;

use rmpi_job::RankMessage;

use super::Job;
use crate::protocol::Inspection;
use crate::request::Request;

/// Every method has a [`Job`] through which to tell ranks, print, or end the job.
pub trait Observer {
    fn on_message(&mut self, _job: &mut Job, _rank: u32, _message: &RankMessage) {}
    fn on_inspection(&mut self, _job: &mut Job, _rank: u32, _inspection: &Inspection) {}
    /// Called once a second until the job starts to end.
    fn on_tick(&mut self, _job: &mut Job) {}
    /// Called on SIGQUIT, and shortly before the job is ended for its timeout.
    fn on_picture_wanted(&mut self, _job: &mut Job, _with_stacks: bool) {}
    /// Called when every rank is gone, before the verdict is printed.
    fn on_finish(&mut self, _job: &mut Job) {}
}

/// The observers that this job needs.
pub fn for_request(request: &Request) -> anyhow::Result<Vec<Box<dyn Observer>>> {
    let mut observers = crate::diagnosis::observers(&request.settings)?;
    if !request.options.quiet {
        observers.push(Box::new(Notices::default()));
    }
    Ok(observers)
}

/// Shows each notice once, however many ranks send it.
#[derive(Default)]
struct Notices(HashSet<String>);

impl Observer for Notices {
    fn on_message(&mut self, job: &mut Job, _rank: u32, message: &RankMessage) {
        if let RankMessage::Notice(text) = message
            && self.0.insert(text.clone())
        {
            job.print(format!("rmpi: {text}\n"));
        }
    }
}

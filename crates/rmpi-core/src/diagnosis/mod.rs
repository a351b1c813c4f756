//! A rank's part in hang and crash reports, `--check`, `--profile` and `--trace`. The launcher does the judging
//! and the drawing.
//!
//! A job that asks for none of them pays an untaken branch a call, and notes a wait only once it has
//! slept in it for a while.

mod activity;
mod call;
mod checker;
mod code_address;
mod crash;
mod observer;
mod python;
mod recorder;
mod signals;
mod waits;

use rmpi_job::diagnosis::{CallSite, Communicator, Exchange, Finding, Place, Role, Testimony};
use rmpi_job::{Job, RankMessage};
use rmpi_transport::{Directory, Peer};

pub use call::{Call, CallGuard, Site};
pub use crash::PATIENCE;
pub use observer::{portrait, unmatched};
pub use recorder::{Recorder, now};
pub use waits::{LongWait, LongWaits, NOTED_AFTER};

use crate::engine::{Engine, Key};
use crate::{Context, Plane, Tag};

/// Starts whatever the job's settings ask for. It is called on the thread that starts the rank.
pub fn watch(directory: &'static Directory, engine: &mut Engine) {
    let (job, recorder) = (directory.job, Recorder::start(directory));
    let checker = job.settings().check.then(|| checker::Checker::new(job));
    python::find_interpreter();
    // A process that is on its own has the shell to tell of its end. Valgrind, for which memory
    // is sealed, shows the stack itself, and takes the handler's change of stacks for errors.
    if (job.control().is_some() || job.size() > 1) && !engine.links.seals_memory {
        signals::catch_crashes(job);
    }
    if recorder.is_none() {
        call::reserve_for_this_thread();
    }
    if checker.is_some() || recorder.is_some() {
        engine.set_observer(Box::new(observer::Observers { checker, recorder }));
    }
}

/// Says whether there is a launcher to listen.
pub fn testify(job: &Job, testimony: Testimony) -> bool {
    let message = RankMessage::Testimony(testimony);
    job.control()
        .is_some_and(|control| control.send(&message).is_ok())
}

pub fn report(job: &Job, finding: Finding) {
    if !testify(job, Testimony::Finding(finding.clone())) {
        match finding.is_fatal {
            true => job.abort(1, &finding.to_string()),
            false => job.notice(&finding.to_string()),
        }
    }
}

/// The call that this thread is in.
pub fn call_site() -> CallSite {
    let call @ Call { name, .. } = Call::latest();
    CallSite {
        name: if name.is_empty() { "a call" } else { name }.into(),
        place: match call.source() {
            Some((file, line)) => Place::Source(format!("{file}:{line}")),
            None => python::place()
                .or_else(code_address::of_caller)
                .unwrap_or(Place::Unknown),
        },
    }
}

pub fn communicator(context: Context) -> Communicator {
    match context.on(Plane::Program) {
        Context::WORLD => Communicator::World,
        Context::SELF => Communicator::Alone,
        made if made.is_joint() => Communicator::Joint((made.to_bits() >> 4) as u32),
        made => {
            let (maker, serial) = made.origin();
            Communicator::Made {
                maker: maker.0,
                number: (serial + 1).saturating_sub(Context::FIRST_SERIAL),
            }
        }
    }
}

/// One end of a message as users know it. `None` for those of windows and files, which they do not.
pub fn exchange(role: Role, peer: Option<Peer>, key: Key, bytes: usize) -> Option<Exchange> {
    let is_its = |&plane: &Plane| key.context().is_on(plane);
    let role = match Plane::ALL.into_iter().find(is_its)? {
        Plane::Program => role,
        Plane::Collective | Plane::Constructor | Plane::GroupConstructor => Role::Collective,
        _ => return None,
    };
    Some(Exchange {
        role,
        peer: peer.map(|peer| peer.0),
        tag: (key.tag() != Tag::ANY).then_some(key.tag().0),
        communicator: communicator(key.context()),
        bytes: bytes as u64,
    })
}

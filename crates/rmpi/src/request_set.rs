//! Waiting for any, some or all of several operations.

use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Poll, Waker};

use crate::engine::{Completion, State};
use crate::{Pending, Persistent, Report, Request, Result, engine, world};

/// An operation in flight: a [`Request`], a [`Pending`], or a started `&mut` [`Persistent`].
pub trait Wait {
    /// What waiting for it gives.
    type Output;

    /// Whether it has ended. This makes no progress.
    fn is_done(&self) -> bool;

    /// Blocks until it has ended.
    #[track_caller]
    fn wait(self) -> Result<Self::Output>;

    /// Has `waker` woken when it ends. Without this, any event wakes a thread that waits for it.
    #[doc(hidden)]
    fn wake_at_end(&self, _waker: &Waker) -> bool {
        false
    }
}

/// Waits for every operation, and returns their results in order or else the first error.
#[track_caller]
pub fn wait_all<W: Wait>(operations: impl IntoIterator<Item = W>) -> Result<Vec<W::Output>> {
    // Collecting first starts every operation of a lazy iterator before any is waited for.
    operations.into_iter().collect::<RequestSet<W>>().wait_all()
}

/// Operations to take as they finish. Each keeps the index that it was added with.
///
/// ```
/// # let world = rmpi::init()?;
/// # world.send(&7, world.rank())?;
/// let mut answers = (0..world.size())
///     .map(|rank| world.irecv(0, rank))
///     .collect::<Result<rmpi::RequestSet<_>, _>>()?;
/// while let Some((rank, outcome)) = answers.wait_any() {
///     let (answer, status) = outcome?;
///     assert_eq!((answer, status.source()), (7, rank));
/// }
/// # Ok::<(), rmpi::Error>(())
/// ```
#[derive(Debug)]
pub struct RequestSet<W> {
    /// In the order of their indexes.
    entries: Vec<Entry<W>>,
    added: usize,
}

#[derive(Debug)]
struct Entry<W> {
    index: usize,
    operation: W,
}

impl<W: Wait> Completion for Entry<W> {
    fn state(&self) -> State {
        State::of(self.operation.is_done())
    }

    fn wake_at_end(&self, waker: &Waker) -> bool {
        self.operation.wake_at_end(waker)
    }
}

impl<W: Wait> RequestSet<W> {
    /// An empty set.
    pub fn new() -> Self {
        RequestSet {
            entries: Vec::new(),
            added: 0,
        }
    }

    /// Adds an operation and returns its index: the number of those added before it.
    pub fn push(&mut self, operation: W) -> usize {
        let index = self.added;
        self.entries.push(Entry { index, operation });
        self.added += 1;
        index
    }

    /// How many operations have not been taken.
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    /// Whether all have been taken.
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// Waits for one operation and takes it. Gives `None` if the set is empty.
    #[track_caller]
    pub fn wait_any(&mut self) -> Option<(usize, Result<W::Output>)> {
        if self.is_empty() {
            return None;
        }
        let _call = world::enter("wait_any");
        let position = world::runtime().wait_any(&self.entries)?;
        Some(self.entries.remove(position).finish())
    }

    /// Makes progress, and takes one operation if any has finished.
    pub fn test_any(&mut self) -> Option<(usize, Result<W::Output>)> {
        self.progress();
        let position = self.entries.iter().position(Entry::is_done)?;
        Some(self.entries.remove(position).finish())
    }

    /// Waits for one operation, and takes all that have finished. Gives none if the set is empty.
    #[track_caller]
    pub fn wait_some(&mut self) -> Vec<(usize, Result<W::Output>)> {
        if !self.is_empty() {
            let _call = world::enter("wait_some");
            world::runtime().wait_any(&self.entries);
        }
        self.take_finished()
    }

    /// Makes progress, and takes all that have finished.
    pub fn test_some(&mut self) -> Vec<(usize, Result<W::Output>)> {
        self.progress();
        self.take_finished()
    }

    /// Waits for all that remain, and returns their results in order or else the first error.
    #[track_caller]
    pub fn wait_all(self) -> Result<Vec<W::Output>> {
        let mut outcomes = Vec::with_capacity(self.len());
        for entry in self.entries {
            outcomes.push(entry.operation.wait());
        }
        outcomes.into_iter().collect()
    }

    /// Makes progress, and says whether [`wait_all`](Self::wait_all) would return at once.
    pub fn test_all(&self) -> bool {
        self.is_empty() || world::runtime().test_all(&self.entries)
    }

    fn progress(&self) {
        if !self.is_empty() {
            world::runtime().progress();
        }
    }

    fn take_finished(&mut self) -> Vec<(usize, Result<W::Output>)> {
        let finished = self.entries.extract_if(.., |entry| entry.is_done());
        finished.map(Entry::finish).collect()
    }
}

impl<B: Send + 'static, R: Report> RequestSet<Request<B, R>> {
    /// Like [`wait_any`](Self::wait_any), as a future. Dropping it leaves the set as it was.
    pub async fn any(&mut self) -> Option<(usize, Result<R::With<B>>)> {
        poll_fn(|context| {
            for position in 0..self.entries.len() {
                let request = Pin::new(&mut self.entries[position].operation);
                if let Poll::Ready(outcome) = request.poll(context) {
                    return Poll::Ready(Some((self.entries.remove(position).index, outcome)));
                }
            }
            match self.entries[..] {
                [] => Poll::Ready(None),
                _ => Poll::Pending,
            }
        })
        .await
    }
}

impl<W: Wait> Entry<W> {
    fn is_done(&self) -> bool {
        self.operation.is_done()
    }

    fn finish(self) -> (usize, Result<W::Output>) {
        (self.index, self.operation.wait())
    }
}

impl<W: Wait> Default for RequestSet<W> {
    fn default() -> Self {
        RequestSet::new()
    }
}

impl<W: Wait> FromIterator<W> for RequestSet<W> {
    fn from_iter<I: IntoIterator<Item = W>>(operations: I) -> Self {
        let mut set = RequestSet::new();
        for operation in operations {
            set.push(operation);
        }
        set
    }
}

impl<B: Send + 'static, R: Report> Wait for Request<B, R> {
    type Output = R::With<B>;

    fn is_done(&self) -> bool {
        self.core().is_none_or(engine::Request::is_done)
    }

    fn wait(self) -> Result<Self::Output> {
        Request::wait(self)
    }

    fn wake_at_end(&self, waker: &Waker) -> bool {
        self.core().wake_at_end(waker)
    }
}

impl<B, R: Report> Wait for Pending<'_, B, R> {
    type Output = R::With<B>;

    fn is_done(&self) -> bool {
        self.with_core(engine::Request::is_done)
    }

    fn wait(self) -> Result<Self::Output> {
        Pending::wait(self)
    }

    fn wake_at_end(&self, waker: &Waker) -> bool {
        self.with_core(|core| core.wake_at_end(waker))
    }
}

impl<'p, B: Send + 'static, R: Report> Wait for &'p mut Persistent<B, R> {
    type Output = R::With<&'p mut B>;

    fn is_done(&self) -> bool {
        self.request().is_none_or(Wait::is_done)
    }

    fn wait(self) -> Result<Self::Output> {
        Persistent::wait(self)
    }

    fn wake_at_end(&self, waker: &Waker) -> bool {
        self.request().is_none_or(|it| it.wake_at_end(waker))
    }
}

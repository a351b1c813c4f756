//! Keeps a panic from unwinding past operations in flight, whose buffers it would free.

use super::Runtime;

struct EndJobOnUnwind<'a>(&'a Runtime);

impl Drop for EndJobOnUnwind<'_> {
    fn drop(&mut self) {
        // A simulation reports a rank's panic itself, with the seed.
        if self.0.job().is_some() {
            let reason = "a panic inside a call, as from a waker or a destructor that the call ran, \
                          would have freed buffers that are in use";
            self.0.abort(Runtime::PANIC_STATUS, reason);
        }
    }
}

impl Runtime {
    /// The exit status of a Rust program whose main thread panics.
    pub const PANIC_STATUS: i32 = 101;

    /// Ends the job if `work` panics. Any call may run any waker or task, so none can know what its
    /// callers have in flight.
    #[inline(always)]
    pub(super) fn without_unwinding<T>(&self, work: impl FnOnce() -> T) -> T {
        let guard = EndJobOnUnwind(self);
        let value = work();
        std::mem::forget(guard);
        value
    }
}

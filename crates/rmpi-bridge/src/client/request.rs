//! Operations in flight.

use std::pin::Pin;
use std::task::{Context, Poll, Waker};

use rmpi_core::{Completion, Result, State, Status};

use crate::objects::{Exclusive, Function, Given, Proxy, Returned, give, ready};
use crate::table::rows;

pub type Request = Proxy<rmpi_core::Request>;
/// What a row gives for a new request.
pub(super) type Started = Result<Given<rmpi_core::Request>>;

rows! {
    in request;
    impl Request {
        pub fn is_done(&self as request) -> bool = request.is_done();
        pub fn cancel(&self as request) -> () = request.cancel();
        fn watch(&self as request, waker: &Waker) -> bool = request.wake_at_end(&waker);
        fn wait_for(request: Returned<rmpi_core::Request>) -> Result<Status> = request.wait();
        fn poll_with(request: Exclusive<'_, rmpi_core::Request>, waker: &Waker) -> Option<Result<Status>> =
            ready(Pin::new(request).poll(&mut Context::from_waker(&waker)));
        fn follow(request: Returned<rmpi_core::Request>, next: Function<bool, ()>) -> Given<rmpi_core::Request> =
            give(request.then(move |has_succeeded| next.call(&has_succeeded)));
        fn leave_with(request: Returned<rmpi_core::Request>, next: Function<(), ()>) -> () =
            request.leave(move || next.call(&()));
    }
}

impl Request {
    pub fn wait(self) -> Result<Status> {
        Self::wait_for(self.returned())
    }

    pub fn then(self, next: impl FnOnce(bool) + Send + 'static) -> Request {
        Self::follow(self.returned(), Function::once(next))
    }

    pub fn leave(self, next: impl FnOnce() + Send + 'static) {
        Self::leave_with(self.returned(), Function::once(|()| next()));
    }
}

impl Future for Request {
    type Output = Result<Status>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        Self::poll_with(Exclusive(&mut self), context.waker()).map_or(Poll::Pending, Poll::Ready)
    }
}

impl Completion for Request {
    fn state(&self) -> State {
        State::of(self.is_done())
    }

    fn wake_at_end(&self, waker: &Waker) -> bool {
        self.watch(waker)
    }
}

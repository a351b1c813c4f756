//! Objects and closures, which only the side that made them may look into, run or free.
#![allow(unsafe_code)]

use std::future::poll_fn;
use std::marker::PhantomData;
use std::mem::{ManuallyDrop, transmute};
use std::ptr::with_exposed_provenance_mut;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Wake, Waker};

use rmpi_job::locked;

use crate::frame::{Cross, Entry, Reader, Reply, Writer, call, serve, without_unwinding};

/// An object of this side, for the other to own. It must cross exactly once.
pub struct Given<T>(usize, PhantomData<T>);

/// Owns an object of the other side. It crosses back as a reference, which the taker must not keep.
pub struct Proxy<T> {
    address: usize,
    free: Free,
    object: PhantomData<T>,
}

/// Crosses back as an exclusive reference.
pub struct Exclusive<'a, T>(pub &'a mut Proxy<T>);

/// Crosses back as the object itself. It must do so exactly once.
pub struct Returned<T>(ManuallyDrop<Proxy<T>>);

type Free = unsafe extern "C" fn(usize);

#[inline]
pub fn give<T>(object: T) -> Given<T> {
    Given(
        Box::into_raw(Box::new(object)).expose_provenance(),
        PhantomData,
    )
}

impl<T> Proxy<T> {
    #[inline]
    pub(crate) fn returned(self) -> Returned<T> {
        Returned(ManuallyDrop::new(self))
    }
}

impl<T> Drop for Proxy<T> {
    fn drop(&mut self) {
        // SAFETY: it owns the object, and the function came with that.
        unsafe { (self.free)(self.address) }
    }
}

impl<T> Cross for Given<T> {
    type Far = Proxy<T>;

    fn put(&self, out: &mut Writer) {
        unsafe extern "C" fn free<T>(address: usize) {
            // SAFETY: `give` made the box, and its one proxy is gone.
            let object = unsafe { Box::<T>::from_raw(with_exposed_provenance_mut(address)) };
            without_unwinding(|| drop(object));
        }
        out.word(self.0);
        out.word(free::<T> as Free as usize);
    }

    fn take(from: &mut Reader) -> Proxy<T> {
        Proxy {
            address: from.word(),
            // SAFETY: it is such a function, and neither side is ever unloaded.
            free: unsafe { transmute::<*mut (), Free>(from.value()) },
            object: PhantomData,
        }
    }
}

impl<T: 'static> Cross for Proxy<T> {
    type Far = &'static T;

    fn put(&self, out: &mut Writer) {
        out.word(self.address);
    }

    fn take(from: &mut Reader) -> &'static T {
        // SAFETY: the object is this side's, and its proxy is borrowed during the call.
        unsafe { &*from.value::<*mut T>() }
    }
}

impl<T: 'static> Cross for Exclusive<'_, T> {
    type Far = &'static mut T;

    fn put(&self, out: &mut Writer) {
        self.0.put(out);
    }

    fn take(from: &mut Reader) -> &'static mut T {
        // SAFETY: the object is this side's, and its proxy is borrowed mutably during the call.
        unsafe { &mut *from.value::<*mut T>() }
    }
}

impl<T: 'static> Cross for Returned<T> {
    type Far = T;

    fn put(&self, out: &mut Writer) {
        self.0.put(out);
    }

    fn take(from: &mut Reader) -> T {
        // SAFETY: `give` made the box on this side, and its one proxy is gone.
        *unsafe { Box::from_raw(from.value::<*mut T>()) }
    }
}

/// A closure of this side, for the other to call with an `A`. It must cross exactly once.
pub struct Function<A: Cross, R>(Given<Closure<'static, A, R>>);

/// Owns a closure of the other side.
pub struct FarFunction<A: Cross, R>(Proxy<Closure<'static, A, R>>, Entry);

type Closure<'a, A, R> = Box<dyn Fn(<A as Cross>::Far) -> R + 'a>;

// SAFETY: the closure is `Send` and `Sync`, unless the maker of its `Function` has seen to that.
unsafe impl<A: Cross, R> Send for FarFunction<A, R> {}
// SAFETY: as above.
unsafe impl<A: Cross, R> Sync for FarFunction<A, R> {}

impl<A: Cross, R> Function<A, R> {
    pub fn new(closure: impl Fn(A::Far) -> R + Send + Sync + 'static) -> Self {
        Function(give(Box::new(closure)))
    }

    /// # Safety
    /// The other side calls and drops it on this thread, while all that it borrows is alive.
    pub unsafe fn local(closure: impl Fn(A::Far) -> R) -> Self {
        // SAFETY: the caller's promise.
        Function(give(unsafe {
            transmute::<Closure<'_, A, R>, Closure<'static, A, R>>(Box::new(closure))
        }))
    }
}

impl<A: Cross> Function<A, ()> {
    /// Calls after the first do nothing.
    pub fn once(closure: impl FnOnce(A::Far) + Send + 'static) -> Self {
        let closure = Mutex::new(Some(closure));
        Function::new(move |argument| _ = locked(&closure).take().map(|it| it(argument)))
    }
}

impl<A: Cross + 'static, R: Cross + 'static> Cross for Function<A, R> {
    type Far = FarFunction<A, R>;

    fn put(&self, out: &mut Writer) {
        unsafe extern "C" fn entry<A: Cross + 'static, R: Cross + 'static>(
            arguments: *const usize,
            reply: Reply,
            place: *mut (),
        ) {
            let work = |from: &mut Reader| Proxy::<Closure<A, R>>::take(from)(A::take(from));
            // SAFETY: only `FarFunction::call` calls this.
            unsafe { serve(arguments, reply, place, work) }
        }
        self.0.put(out);
        out.word(entry::<A, R> as Entry as usize);
    }

    fn take(from: &mut Reader) -> Self::Far {
        let closure = Given::take(from);
        // SAFETY: it is such a function, and neither side is ever unloaded.
        FarFunction(closure, unsafe {
            transmute::<*mut (), Entry>(from.value())
        })
    }
}

impl<A: Cross + 'static, R: Cross + 'static> FarFunction<A, R> {
    pub fn call(&self, argument: &A) -> R::Far {
        // SAFETY: the entry was made for these types.
        unsafe { call::<R>(self.1, |out| (&self.0, argument).put(out)) }
    }
}

/// A future, as the function that polls it.
pub type Polled<R> = Function<Waker, Option<R>>;

pub fn polled<R>(future: impl Future<Output = R> + Send + 'static) -> Polled<R> {
    let future = Mutex::new(Box::pin(future));
    Function::new(move |waker| {
        ready(
            locked(&future)
                .as_mut()
                .poll(&mut Context::from_waker(&waker)),
        )
    })
}

pub fn ready<T>(poll: Poll<T>) -> Option<T> {
    match poll {
        Poll::Ready(value) => Some(value),
        Poll::Pending => None,
    }
}

impl<R: Cross + 'static> FarFunction<Waker, Option<R>> {
    pub async fn outcome(self) -> R::Far {
        poll_fn(|context| {
            self.call(context.waker())
                .map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }
}

impl Cross for Waker {
    type Far = Waker;

    fn put(&self, out: &mut Writer) {
        let waker = self.clone();
        Function::<(), ()>::new(move |()| waker.wake_by_ref()).put(out);
    }

    fn take(from: &mut Reader) -> Waker {
        Arc::new(Function::<(), ()>::take(from)).into()
    }
}

impl Wake for FarFunction<(), ()> {
    fn wake(self: Arc<Self>) {
        self.call(&());
    }
}

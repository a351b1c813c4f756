//! Classic MPI mistakes, and programs that only look stuck, for three ranks or more. A comment that
//! names a case marks the line that its report must point to. `ci/checks/diagnosis` runs them.

use std::hint::black_box;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Wake};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use rmpi::op::{Max, Sum};
use rmpi::{Any, Communicator, Result};

/// Longer than it takes to find a deadlock.
const PATIENCE: Duration = Duration::from_secs(6);

fn main() -> Result<()> {
    let world = rmpi::init()?;
    let (rank, next) = (world.rank(), (world.rank() + 1) % world.size());
    match (&*std::env::args().nth(1).unwrap_or_default(), rank) {
        ("all_receive_first", _) => world.recv::<i32>((next, 7)).map(drop), // all_receive_first
        ("all_send_first", _) => world.send(&vec![0_u8; 8 << 20], (next, 7)), // all_send_first
        ("wrong_tag", 1) => world.send(&1, (0, 8)),
        ("wrong_tag", 0) => world.recv::<i32>((1, 7)).map(drop), // wrong_tag
        ("wrong_source", 2) => world.send(&1, (0, 7)),
        ("wrong_source", 0) => world.probe((1, 7)).map(drop), // wrong_source
        ("wrong_communicator", _) => wrong_communicator(&world),
        ("missing_send", 1) => world.send(&1, (0, 7)),
        ("missing_send", 0) => world.irecv(vec![0], (2, 7))?.wait().map(drop), // missing_send
        ("skipped_barrier", 0 | 2..) => world.barrier(),                       // skipped_barrier
        ("other_collective", 0) => world.broadcast(&mut 1, 0),                 // other_collective
        ("other_collective", _) => world.barrier(),
        ("other_root", _) => world.broadcast(&mut 1, usize::from(rank == 0)), // other_root
        ("other_operation", 0) => world.allreduce(&1, Max).map(drop),         // other_operation
        ("other_operation", _) => world.allreduce(&1, Sum).map(drop),
        ("other_size", 0) => world.broadcast(&mut [0_i32; 2], 0), // other_size
        ("other_size", _) => world.broadcast(&mut 0_i32, 0),
        ("other_type", 1) => world.send(&1_i32, (0, 7)),
        ("other_type", 0) => world.recv::<f32>((1, 7)).map(drop), // other_type
        ("relies_on_buffering", _) => {
            world.send(&1, (next, 7))?; // relies_on_buffering
            world.recv::<i32>(Any).map(drop)
        }
        ("leftover_request", 0) => {
            std::mem::forget(world.irecv(vec![0], (1, 7))?); // leftover_request
            Ok(())
        }
        ("leftover_message", 1) => world.isend(vec![0], (0, 7)).map(drop),
        ("slow", 0) => {
            thread::sleep(PATIENCE);
            world.barrier()
        }
        ("slow", _) => world.barrier(),
        ("polling", _) => polling(&world),
        ("helper_thread", _) => helper_thread(&world, next),
        ("awaiting", _) => awaiting(&world),
        ("idle_pool", _) => {
            thread::spawn(|| thread::sleep(Duration::MAX));
            world.recv::<i32>((next, 7)).map(drop) // idle_pool
        }
        (case, 2) => {
            crash(case);
            Ok(())
        }
        _ => Ok(()),
    }
}

#[allow(unsafe_code)]
fn crash(case: &str) {
    match case {
        // SAFETY: it is not safe, which is the point. No system maps the first page.
        "bad_pointer" => unsafe { black_box(8 as *mut i32).write_volatile(1) }, // bad_pointer
        "aborts" => std::process::abort(),                                      // aborts
        "overflow" => _ = descend(0),
        "thread_overflow" => _ = thread::spawn(|| descend(0)).join(),
        _ => {}
    }
}

#[rustfmt::skip]
fn descend(depth: u64) -> u64 { if black_box(true) { descend(depth + 1) + 1 } else { depth } } // overflow

fn wrong_communicator(world: &Communicator) -> Result<()> {
    let copy = world.duplicate()?;
    match world.rank() {
        0 => copy.recv::<i32>((1, 7)).map(drop), // wrong_communicator
        1 => world.send(&1, (0, 7)),
        _ => Ok(()),
    }
}

/// Rank 0 gives up on a message that never comes, and then frees the others.
fn polling(world: &Communicator) -> Result<()> {
    let start = Instant::now();
    while world.rank() == 0 && start.elapsed() < PATIENCE {
        world.try_probe((1, 7))?;
        thread::sleep(Duration::from_millis(1));
    }
    world.barrier()
}

fn helper_thread(world: &Communicator, next: usize) -> Result<()> {
    thread::scope(|scope| {
        let helper = scope.spawn(|| {
            thread::sleep(PATIENCE);
            world.send(&1, next)
        });
        world.recv::<i32>(Any)?;
        helper.join().expect("the helper does not panic")
    })
}

/// Every rank awaits a message that never comes, under an executor with a timeout.
fn awaiting(world: &Communicator) -> Result<()> {
    struct Unpark(Thread);
    impl Wake for Unpark {
        fn wake(self: Arc<Self>) {
            self.0.unpark();
        }
    }
    let waker = Arc::new(Unpark(thread::current())).into();
    let receive = pin!(world.irecv(vec![0], Any)?);
    if receive.poll(&mut Context::from_waker(&waker)).is_pending() {
        thread::park_timeout(PATIENCE);
    }
    Ok(())
}

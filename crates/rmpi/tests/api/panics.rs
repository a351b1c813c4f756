//! Panics that other threads carry back to `catch_panic`, and those that they do not.

use std::panic::AssertUnwindSafe;
use std::sync::{Barrier, mpsc};
use std::thread;

use rmpi::op::Sum;
use rmpi::{Communicator, Result, catch_panic};

fn bad_task() {
    panic!("on purpose");
}

#[rmpi_test::test(ranks = 2)]
fn a_carried_panic_spares_the_job(world: Communicator) -> Result<()> {
    assert!(catch_panic(|| rayon_core::join(|| (), bad_task)).is_err());
    assert!(catch_panic(|| rayon_core::join(bad_task, bad_task)).is_err());
    assert!(catch_panic(|| thread::scope(|scope| drop(scope.spawn(bad_task)))).is_err());
    assert!(catch_panic(|| thread::spawn(bad_task).join().unwrap()).is_err());
    let nested = catch_panic(|| catch_panic(|| rayon_core::join(bad_task, || ())).is_err());
    assert!(nested.unwrap());
    assert_eq!(
        catch_panic(|| rayon_core::join(|| 1, || 2)).unwrap(),
        (1, 2)
    );
    assert_eq!(world.allreduce(&1, Sum)?, 2);
    Ok(())
}

/// The good task runs when the panic happens, and ends before the panic has been carried back.
#[rmpi_test::test(ranks = 2)]
fn a_good_task_does_not_answer_for_a_bad_one_beside_it(world: Communicator) -> Result<()> {
    let step = Barrier::new(2);
    let meet = || _ = step.wait();
    thread::scope(|scope| {
        let good = scope.spawn(|| catch_panic(|| [meet(), meet()]).is_ok());
        let bad = catch_panic(AssertUnwindSafe(|| {
            meet();
            let panic = thread::spawn(bad_task).join().unwrap_err();
            meet();
            assert!(good.join().unwrap());
            std::panic::resume_unwind(panic)
        }));
        assert_eq!(bad.unwrap_err().downcast_ref(), Some(&"on purpose"));
    });
    world.barrier()
}

#[rmpi_test::test(ranks = 2, fails_with = "ended the job: it panicked at")]
fn a_panic_that_is_not_carried_back_ends_the_job() {
    let _ = catch_panic(|| thread::spawn(bad_task).join().is_err());
    thread::park();
}

#[rmpi_test::test(ranks = 2, fails_with = "ended the job: it panicked at")]
fn exiting_does_not_lose_a_panic() {
    let (begun, running) = mpsc::channel();
    thread::spawn(move || {
        catch_panic(|| {
            begun.send(()).unwrap();
            loop {
                thread::park();
            }
        })
    });
    running.recv().unwrap();
    assert!(thread::spawn(bad_task).join().is_err());
}

//! The harness starts what it says, and notices each way in which a rank can fail.

use rmpi::{Communicator, Result};

#[rmpi_test::test(ranks = 4)]
fn ranks_are_separate_processes(world: Communicator) -> Result<()> {
    let mut processes = world.allgather(&std::process::id())?;
    processes.sort_unstable();
    processes.dedup();
    assert_eq!(processes.len(), 4);
    Ok(())
}

mod nested {
    #[rmpi_test::test(ranks = 5, hosts = 2)]
    fn ranks_are_dealt_to_hosts_in_blocks() -> rmpi::Result<()> {
        let world = rmpi::init()?;
        let host = world.host_of(world.rank())?;
        assert_eq!(world.allgather(&host)?, [0, 0, 0, 1, 1]);
        Ok(())
    }
}

#[rmpi_test::test(ranks = [1, 2, 3])]
#[should_panic(expected = "in a job of 3, ")]
fn every_rank_count_runs(world: Communicator) {
    assert!(world.size() < 3);
}

#[rmpi_test::test(ranks = [1, 3], fails_with = "[0] the zeroth rank is unhappy")]
fn a_panic_fails_the_test(world: Communicator) -> Result<()> {
    assert!(world.rank() != 0, "the zeroth rank is unhappy");
    world.barrier()
}

#[rmpi_test::test(ranks = 3, fails_with = "rank 2 failed")]
fn an_error_fails_the_test(world: Communicator) -> Result<()> {
    if world.rank() == 2 {
        world.send(&0, 9)?;
    }
    world.barrier()
}

#[rmpi_test::test(ranks = 2, timeout = 1, fails_with = "still running after 1s")]
fn a_stuck_job_is_ended() {
    loop {
        std::thread::park();
    }
}

#[rmpi_test::test(
    ranks = 2,
    hosts = 2,
    fails_with = "no message is on its way\n  rank 0: in recv at crates/rmpi-test/tests/harness.rs:"
)]
fn a_deadlock_is_reported(world: Communicator) -> Result<()> {
    world.recv::<i32>(1 - world.rank()).map(drop)
}

#[rmpi_test::test(ranks = 2, hosts = 2, timeout = 28, fails_with = "the job looks stuck")]
#[ignore = "takes half a minute; ci/checks/diagnosis runs it beside its other jobs"]
fn an_idle_thread_does_not_hide_a_hang(world: Communicator) -> Result<()> {
    std::thread::spawn(|| std::thread::sleep(std::time::Duration::MAX));
    world.recv::<i32>(1 - world.rank()).map(drop)
}

#[rmpi_test::test(ranks = 2, hosts = 2, fails_with = " harness::a_crash_shows_its_stack")]
fn a_crash_shows_its_stack(world: Communicator) -> Result<()> {
    if world.rank() == 1 {
        std::process::abort();
    }
    world.barrier()
}

/// Each handler differs in one way from the standard library's, which the crash report stands before.
#[rmpi_test::test(ranks = 1)]
#[allow(unsafe_code)]
fn a_program_keeps_its_own_signal_handlers() -> Result<()> {
    extern "C" fn handler(_: i32, _: *mut libc::siginfo_t, _: *mut libc::c_void) {}
    let own = handler as *const () as usize;
    // SAFETY: zeros are valid for the record, which the call only fills.
    let handler_of = |signal| unsafe {
        let mut action = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &raw mut action);
        action.sa_sigaction
    };
    let cases = [
        (libc::SIGSEGV, libc::SA_NODEFER, None),
        (libc::SIGBUS, 0, Some(libc::SIGUSR1)),
        (libc::SIGILL, 0, None),
    ];
    for (signal, flag, blocked) in cases {
        // SAFETY: zeros are valid for the record, and the handler has the signature that its flags announce.
        unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            action.sa_sigaction = own;
            action.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK | flag;
            if let Some(blocked) = blocked {
                libc::sigaddset(&raw mut action.sa_mask, blocked);
            }
            libc::sigaction(signal, &raw const action, std::ptr::null_mut());
        }
    }
    assert_eq!(handler_of(libc::SIGFPE), libc::SIG_DFL);
    let _world = rmpi::init()?;
    assert_ne!(handler_of(libc::SIGFPE), libc::SIG_DFL);
    assert_eq!(cases.map(|(signal, ..)| handler_of(signal)), [own; 3]);
    Ok(())
}

#[rmpi_test::test(ranks = 2, fails_with = "anything")]
#[should_panic(expected = "the job should have failed")]
fn an_expected_failure_must_happen() {}

#[rmpi_test::test(ranks = 2, setting = "btl=carrier-pigeon")]
#[should_panic(expected = "carrier-pigeon")]
fn a_bad_setting_is_refused() {}

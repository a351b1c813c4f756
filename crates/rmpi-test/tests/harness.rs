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

#[rmpi_test::test(ranks = 2, fails_with = "anything")]
#[should_panic(expected = "the job should have failed")]
fn an_expected_failure_must_happen() {}

#[rmpi_test::test(ranks = 2, setting = "btl=carrier-pigeon")]
#[should_panic(expected = "carrier-pigeon")]
fn a_bad_setting_is_refused() {}

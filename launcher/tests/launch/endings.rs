//! However a job ends, its status is that of the cause and no process is left.

use rustix::process::Signal;

use crate::harness::{Run, Running, Scratch, eventually, is_alive, is_stopped, kill, parent};

/// Prints the rank, a child, and a grandchild that has left for a session of its own.
const FAMILY: &str = "sleep 600 & echo $$ $! $(setsid sleep 600 >/dev/null 2>&1 & echo $!); wait";
const BOTH_WAYS: [&str; 2] = ["-H localhost:2", "-H far,near"];

fn families(scratch: &Scratch, flags: &str) -> (Running, Vec<i32>) {
    let mut job = scratch.script(flags, FAMILY).start();
    let processes = job.processes(2);
    assert!(processes.len() == 6 && processes.iter().all(|&process| is_alive(process)));
    (job, processes)
}

#[track_caller]
fn assert_gone(processes: &[i32]) {
    assert_eq!(processes.iter().find(|&&process| is_alive(process)), None);
}

#[test]
fn the_first_real_failure_gives_the_status() {
    let script = |ending: &str| {
        format!(
            "if [ $PMI_RANK = 0 ]; then trap 'exit 9' TERM; touch ready; sleep 600 & wait
             else until [ -e ready ]; do sleep 0.05; done; {ending}; fi"
        )
    };
    let run = |ending| {
        Scratch::new()
            .script("-H localhost,far", &script(ending))
            .run()
    };
    assert_eq!(
        run("exit 3").fails(3, "").stderr,
        "rmpirun: rank 1 on far exited with status 3\n"
    );
    run("kill -SEGV $$").fails(139, "rank 1 on far was killed by signal 11 (SIGSEGV)");
}

#[test]
fn a_killed_rank_or_an_interrupt_ends_every_process() {
    for flags in BOTH_WAYS {
        let scratch = Scratch::new();
        let (job, processes) = families(&scratch, flags);
        kill(processes[0], Signal::KILL);
        job.end().fails(137, "was killed by signal 9");
        assert_gone(&processes);
        let (job, processes) = families(&scratch, flags);
        job.signal(Signal::INT);
        job.end().fails(130, "SIGINT");
        assert_gone(&processes);
    }
}

#[test]
fn a_timeout_gives_110() {
    Scratch::new()
        .rmpirun("--timeout 1 -H localhost,far sleep 600")
        .run()
        .fails(110, "timeout of 1 s");
}

#[test]
fn a_killed_launcher_leaves_no_process() {
    for flags in BOTH_WAYS {
        let scratch = Scratch::new();
        let (job, mut processes) = families(&scratch, flags);
        processes.extend([parent(processes[0]), parent(parent(processes[0]))]);
        job.signal(Signal::KILL);
        job.end();
        eventually("every process ends", || {
            !processes.iter().any(|&process| is_alive(process))
        });
    }
}

#[test]
fn a_killed_daemon_or_guardian_ends_the_job_and_names_the_host() {
    for (flags, host) in [("-H localhost:2", "localhost"), ("-H far:2", "far")] {
        let scratch = Scratch::new();
        let (job, processes) = families(&scratch, flags);
        kill(parent(processes[0]), Signal::KILL);
        job.end().fails(1, &format!("lost host {host}"));
        assert_gone(&processes);
        let (job, processes) = families(&scratch, flags);
        kill(parent(parent(processes[0])), Signal::KILL);
        job.end()
            .fails(143, &format!("on {host}, the daemon was ended"));
        assert_gone(&processes);
    }
}

#[test]
fn ranks_and_their_children_die_even_if_all_of_rmpirun_is_killed_at_once() {
    let scratch = Scratch::new();
    let mut job = scratch
        .script("-n 1", "sleep 600 & echo $$ $!; wait")
        .start();
    let processes = job.processes(1);
    let ours = [
        job.child.id() as i32,
        parent(parent(processes[0])),
        parent(processes[0]),
    ];
    ours.iter().for_each(|&process| kill(process, Signal::STOP));
    ours.iter()
        .rev()
        .for_each(|&process| kill(process, Signal::KILL));
    job.end();
    eventually("every process ends", || {
        !processes.iter().any(|&process| is_alive(process))
    });
}

#[test]
fn what_a_finished_rank_leaves_running_is_ended() {
    let scratch = Scratch::new();
    let mut job = scratch.script("-n 1", "sleep 600 & echo $!").start();
    let processes = job.processes(1);
    job.end().succeeds();
    assert_gone(&processes);
}

#[test]
fn a_rank_has_the_grace_period_to_save_its_state_and_no_more() {
    let interrupted = |flags, on_term: &str| {
        let scratch = Scratch::new();
        let mut job = scratch
            .script(
                flags,
                &format!("trap '{on_term}' TERM; echo; while :; do sleep 0.1; done"),
            )
            .start();
        job.line();
        job.signal(Signal::TERM);
        job.end().fails(143, "SIGTERM").stdout
    };
    assert_eq!(
        interrupted("-H far --grace-period 200", "sleep 4; echo saved; exit"),
        "saved\n"
    );
    assert_eq!(interrupted("-H far --grace-period 1", ""), "");
}

#[test]
fn user_signals_reach_the_ranks() {
    let scratch = Scratch::new();
    let mut job = scratch
        .script(
            "-H far",
            "trap 'echo got; exit 0' USR1; echo; while :; do sleep 0.1; done",
        )
        .start();
    job.line();
    job.signal(Signal::USR1);
    assert_eq!(job.end().succeeds().stdout, "got\n");
}

#[test]
fn ctrl_z_stops_the_ranks_and_they_go_on_afterwards() {
    let scratch = Scratch::new();
    let mut job = scratch.script("-H far", "echo $$; exec sleep 600").start();
    let rank = job.processes(1)[0];
    job.signal(Signal::TSTP);
    eventually("the job stops", || {
        is_stopped(job.child.id() as i32) && is_stopped(rank)
    });
    job.signal(Signal::CONT);
    eventually("the rank goes on", || !is_stopped(rank));
    job.signal(Signal::INT);
    job.end().fails(130, "SIGINT");
}

#[test]
fn running_out_of_files_names_the_host_and_the_cure() {
    let scratch = Scratch::new();
    let line = [
        "-c",
        "ulimit -n 64; exec \"$0\" -H far:40 sleep 600",
        crate::harness::RMPIRUN,
    ];
    let ended = scratch
        .command("sh")
        .args(line)
        .run()
        .fails(1, "on far, cannot start rank");
    assert!(ended.stderr.contains("ulimit -n"), "{ended:?}");
}

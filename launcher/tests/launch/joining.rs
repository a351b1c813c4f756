//! Ranks that join the job through `rmpi-job`. This test program plays them itself.

use std::process::Command;

use rmpi_job::{Job, LauncherMessage};
use rustix::process::Signal;

use crate::harness::{Ended, Run, Scratch, eventually};

const ROLE: &str = "ROLE_OF_TEST_RANK";

/// Appends the command that makes this program play `role`.
fn playing<'a>(command: &'a mut Command, role: &str) -> &'a mut Command {
    let arguments = [
        "--exact",
        "joining::rank",
        "--ignored",
        "--nocapture",
        "--quiet",
    ];
    command
        .env(ROLE, role)
        .arg(std::env::current_exe().unwrap())
        .args(arguments)
}

/// What the ranks said, without the words of the test harness.
fn said(ended: &Ended) -> Vec<&str> {
    ended
        .sorted_lines()
        .into_iter()
        .filter_map(|line| line.strip_prefix("> "))
        .collect()
}

#[test]
#[ignore = "the other tests run it as a rank"]
fn rank() {
    let Ok(role) = std::env::var(ROLE) else {
        return eprintln!("skipped: not started as a rank");
    };
    let job = Job::join().unwrap_or_else(|error| {
        eprintln!("{error}");
        std::process::exit(2)
    });
    match (role.as_str(), job.rank()) {
        ("exchange", _) => exchange(&job),
        ("introduce", _) => println!("> {} of {}", job.rank(), job.size()),
        ("parent", _) => assert!(
            playing(&mut Command::new("env"), "introduce")
                .status()
                .unwrap()
                .success()
        ),
        ("abort", 1) => job.abort(7, "the mesh is torn"),
        ("forget", 1) => std::process::exit(0),
        ("die", 1) => {
            rustix::process::kill_process(rustix::process::getpid(), Signal::KILL).unwrap()
        }
        ("die", _) => eventually("the news arrives", || {
            matches!(
                job.control().unwrap().try_receive().unwrap(),
                Some(LauncherMessage::RankFailed { rank: 1 })
            )
        }),
        _ => {}
    }
    job.fence().unwrap();
    job.finalize().unwrap();
}

fn exchange(job: &Job) {
    let value = |rank: u32| {
        [
            job.secret().as_slice(),
            &vec![rank as u8; 1000 * rank as usize],
        ]
        .concat()
    };
    job.publish("value", &value(job.rank())).unwrap();
    job.fence().unwrap();
    for rank in 0..job.size() {
        assert_eq!(job.lookup(rank, "value").unwrap(), value(rank));
    }
    assert!(job.lookup(0, "absent").is_err());
    for file in ["cmdline", "environ"] {
        let text = std::fs::read(format!("/proc/self/{file}")).unwrap();
        let hex: String = job
            .secret()
            .iter()
            .map(|byte| format!("{byte:02x}"))
            .collect();
        assert!(
            !text
                .windows(32)
                .any(|bytes| bytes == job.secret() || bytes == &hex.as_bytes()[..32])
        );
    }
    job.notice("every rank says this");
    println!(
        "> {} {} {:?}",
        job.rank(),
        job.host_name(job.rank()),
        job.hosts()
    );
}

#[test]
fn ranks_share_values_a_secret_and_the_map_of_hosts() {
    let ended = playing(
        &mut Scratch::new().rmpirun("-hosts far,near -n 3"),
        "exchange",
    )
    .run()
    .succeeds();
    assert_eq!(
        said(&ended),
        ["0 far [0, 1, 0]", "1 near [0, 1, 0]", "2 far [0, 1, 0]"]
    );
    assert_eq!(ended.stderr, "rmpi: every rank says this\n");
}

#[test]
fn plain_pmi_is_enough() {
    let scratch = Scratch::new();
    let ended = playing(
        &mut scratch.rmpirun("-H far:2,near env -u RMPI_CONTROL_FD"),
        "exchange",
    )
    .run()
    .succeeds();
    assert!(
        said(&ended).len() == 3 && said(&ended).iter().all(|line| line.ends_with("[0, 0, 1]")),
        "{ended:?}"
    );
}

#[test]
fn a_script_may_run_one_program_after_another() {
    let scratch = Scratch::new();
    let ended = playing(
        scratch.script("-H far:2", r#""$@" && "$@""#).arg("sh"),
        "introduce",
    )
    .run()
    .succeeds();
    assert_eq!(said(&ended), ["0 of 2", "0 of 2", "1 of 2", "1 of 2"]);
}

#[test]
fn a_rank_s_child_and_a_bare_program_in_a_batch_script_are_jobs_of_one() {
    let scratch = Scratch::new();
    assert_eq!(
        said(
            &playing(&mut scratch.rmpirun("-H far:2"), "parent")
                .run()
                .succeeds()
        ),
        ["0 of 1"; 2]
    );
    let bare = playing(
        scratch
            .command("env")
            .args(["SLURM_NTASKS=4", "SLURM_PROCID=0"]),
        "introduce",
    )
    .run();
    assert_eq!(said(&bare.succeeds()), ["0 of 1"]);
}

#[test]
fn under_the_wrong_launcher_a_program_fails_and_says_so() {
    for (variable, cure) in [
        ("OMPI_COMM_WORLD_SIZE=2", "rmpirun"),
        ("SLURM_STEP_NUM_TASKS=2", "--mpi=pmi2"),
    ] {
        playing(Scratch::new().command("env").arg(variable), "introduce")
            .run()
            .fails(2, cure);
    }
}

#[test]
fn a_wrapper_that_closes_the_socket_is_named() {
    let scratch = Scratch::new();
    let mut command =
        scratch.rmpirun(r#"-H far:2 bash -c '(exec {PMI_FD}>&- "$@"); exit $?' bash"#);
    playing(&mut command, "introduce")
        .run()
        .fails(2, "a wrapper");
}

#[test]
fn a_rank_that_leaves_early_ends_the_job() {
    let scratch = Scratch::new();
    let run = |line, role| playing(&mut scratch.rmpirun(line), role).run();
    run("-H far,near", "abort").fails(7, "rank 1 on near ended the job: the mesh is torn");
    run("-H far,near", "forget").fails(1, "rank 1 on near exited without calling MPI_Finalize");
    run("-H far,near -n 1 true : -n 1", "wait")
        .fails(1, "rank 0 on far exited while other ranks wait");
}

#[test]
fn with_keep_going_survivors_hear_of_a_death_and_finish() {
    let scratch = Scratch::new();
    let ended = playing(&mut scratch.rmpirun("--keep-going -H far:2,near"), "die")
        .run()
        .succeeds();
    assert_eq!(
        ended.stderr,
        "rmpirun: rank 1 on far was killed by signal 9 (SIGKILL); the job goes on\n"
    );
    scratch
        .script("--keep-going -H far:2", "kill -9 $$")
        .run()
        .fails(137, "SIGKILL");
}

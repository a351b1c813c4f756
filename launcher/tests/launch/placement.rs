//! Which host and CPUs each rank gets.

use std::process::Command;

use crate::harness::{Run, Scratch};

/// The host of each rank, joined into one word.
pub fn hosts(command: &mut Command) -> String {
    let ended = command.run().succeeds();
    ended
        .stdout
        .lines()
        .filter_map(|line| line.split_once(" on ")?.1.split(',').next())
        .collect()
}

#[test]
fn slots_follow_open_mpi_unless_the_spelling_is_hydra_s() {
    let scratch = Scratch::new();
    scratch
        .write("mixed", "q slots=2 max_slots=2\nr\nr\n")
        .write("hydra", "q:2\nr\nq");
    scratch.write("ranks", "rank 0=r\nrank 2=+n0\nrank 1=s slot=0");
    for (flags, expected) in [
        ("-H r,q:2", "rqq"),
        ("-H q,r,q", "qqr"),
        ("-H q:2,r:2 -np 3", "qqr"),
        ("-H q:3,r --map-by node", "qrqq"),
        ("-H q:2,r:2 -bynode --rank-by slot", "qqrr"),
        ("-H q:2,r:2 --rank-by node", "qrqr"),
        ("-H q,r -n 5 --oversubscribe", "qqqrr"),
        ("-H q,r -n 4 --map-by node:OVERSUBSCRIBE", "qrqr"),
        ("-H q:4,r:4 -N 2", "qqrr"),
        ("-H q:4,r:4 --map-by ppr:1:node", "qr"),
        ("-hosts q,r -n 5", "qrqrq"),
        ("-hosts q,r -ppn 2 -n 5", "qqrrq"),
        ("-machinefile mixed", "qqrr"),
        ("--hostfile mixed -n 6 --oversubscribe", "qqrrrr"),
        ("--hostfile mixed --host r", "r"),
        ("--hostfile mixed --host r -n 2", "rr"),
        ("-f hydra -n 7", "qqrqqqr"),
        ("-H q --rankfile ranks", "rsq"),
        ("-H q:2,r:2 -n 1 first :", "qqrr"),
        ("-host r -n 1 first : -host q:2", "rqq"),
    ] {
        assert_eq!(
            hosts(&mut scratch.rmpirun(&format!("--dry-run {flags} app"))),
            expected,
            "{flags}"
        );
    }
}

#[test]
fn every_scheduler_s_allocation_is_read() {
    let scratch = Scratch::new();
    scratch
        .write("pbs", "q\nq\nr\n")
        .write("sge", "q 2 all.q@q UNDEFINED\nr 1 all.q@r <NULL>\n");
    let placed = |variables: &[(&str, &str)]| {
        hosts(scratch.rmpirun("--dry-run app").envs(variables.to_vec()))
    };
    assert_eq!(placed(&[("PBS_NODEFILE", "pbs")]), "qqr");
    assert_eq!(placed(&[("PE_HOSTFILE", "sge")]), "qqr");
    assert_eq!(placed(&[("LSB_MCPU_HOSTS", "q 2 r 1 ")]), "qqr");
    let slurm = [
        ("SLURM_JOB_NODELIST", "q[08-09],r"),
        ("SLURM_TASKS_PER_NODE", "2(x2),1"),
    ];
    assert_eq!(placed(&slurm), "q08q08q09q09r");
    scratch
        .rmpirun("-H s true")
        .envs(slurm)
        .run()
        .fails(1, "s is not in the Slurm allocation");
}

#[test]
fn a_slots_error_explains_itself_before_any_host_is_contacted() {
    let scratch = Scratch::new();
    scratch
        .agent("touch contacted")
        .write("hosts", "q slots=2\nr slots=1");
    scratch.rmpirun("--hostfile hosts -n 4 true").run().fails(
        1,
        "4 ranks were asked for, but the hosts have 3 slots (q:2, r:1), from hosts. Add --oversubscribe",
    );
    scratch
        .rmpirun("--dry-run --hostfile hosts true")
        .run()
        .succeeds();
    assert!(!scratch.path("contacted").exists());
}

#[test]
fn a_port_written_as_slots_gets_a_warning() {
    let ended = Scratch::new()
        .rmpirun("--dry-run -n 1 -H far:2222 app")
        .run()
        .succeeds();
    assert!(ended.stderr.contains("far port=2222"), "{ended:?}");
}

#[test]
fn a_range_past_the_limit_is_refused() {
    Scratch::new()
        .rmpirun("-H 'n[1-99999999999]' true")
        .run()
        .fails(1, "limit of 100000 hosts");
}

#[test]
fn a_bare_host_in_a_file_has_a_slot_for_each_of_its_cores() {
    let scratch = Scratch::new();
    scratch.write("hosts", "far");
    let count = |flags| scratch.script(flags, "echo").run().succeeds().stdout.len();
    assert_eq!(count("--hostfile hosts"), count(""));
    assert_eq!(count("--hostfile hosts --cpu-set 0"), 1);
}

#[test]
fn ranks_run_on_the_cpus_that_are_reported() {
    let script = "echo $PMI_RANK $(grep Cpus_allowed_list /proc/self/status | cut -f2)";
    for flags in ["", "--bind-to core", "--bind-to none", "--cpu-set 0"] {
        let ended = Scratch::new()
            .script(&format!("-H far:2 --report-bindings {flags}"), script)
            .run()
            .succeeds();
        let reported: Vec<String> = ended
            .stderr
            .lines()
            .map(|line| {
                line.replace("rmpirun: rank ", "")
                    .replace("on far is bound to CPUs ", "")
            })
            .collect();
        assert_eq!(ended.sorted_lines(), reported, "{flags}");
        assert_eq!(reported.len(), 2);
    }
}

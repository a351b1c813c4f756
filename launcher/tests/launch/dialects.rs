//! The lines, files and variables of other launchers. `ci/suites/command-lines` compares with the real ones.

use crate::harness::{RMPIRUN, Run, Scratch};
use crate::placement::hosts;

fn with_files() -> Scratch {
    let scratch = Scratch::new();
    for (name, text) in [
        ("open", "q slots=2\nr slots=2\n"),
        ("bare", "q\nr\n"),
        ("lines", "r\nq\nr\ns\n"),
        ("counts", "q:2\nr:1\n"),
        ("Ranks", "rank 0=r\nrank 1=q\n"),
    ] {
        scratch.write(name, text);
    }
    scratch
}

#[test]
fn a_line_places_ranks_as_its_own_launcher_does() {
    let scratch = with_files();
    for (variables, flags, expected) in [
        (
            "",
            "--hostfile open -np 2 --map-by node --cpus-per-proc 1",
            "qr",
        ),
        (
            "",
            "--hostfile open -np 2 --cpus-per-proc 1 --map-by node",
            "qr",
        ),
        (
            "",
            "--hostfile open --map-by ppr:1:node --cpus-per-proc 1",
            "qr",
        ),
        (
            "",
            "--hostfile open --cpu-set 0 -npersocket 1 -cpus-per-proc 1",
            "qr",
        ),
        (
            "",
            "--hostfile open --cpu-set 0 --map-by socket --rank-by span",
            "qrqr",
        ),
        ("", "-np 4 -machinefile lines", "rqrs"),
        ("", "-np 3 -machinefile lines -x A=1", "rrq"),
        ("", "-np 4 --hostfile lines --mca rmaps seq", "rqrs"),
        ("", "--map-by seq:file=lines", "rqrs"),
        ("", "--map-by rankfile:file=Ranks", "rq"),
        ("", "-np 0 --hostfile open", "qqrr"),
        ("", "-np 5 -hostfile counts", "qqrqq"),
        ("", "-n 3 -host q,r", "qrq"),
        ("", "-n 3 -host q,r --oversubscribe", "qqr"),
        ("", "-H localhost,r --nolocal", "r"),
        ("", "-f counts -n 4 first : -n 3", "qqrqqrq"),
        ("", "-f lines -ppn 2 -n 7", "rrqqrrs"),
        ("", "-f counts -rr -n 3", "qrq"),
        ("", "-machinefile counts -perhost 1 -n 3", "qqr"),
        ("HYDRA_HOST_FILE=bare", "-n 3", "qrq"),
        ("HYDRA_HOST_FILE=bare", "-H s", "s"),
        ("I_MPI_HYDRA_HOST_FILE=bare I_MPI_PERHOST=3", "-n 4", "qqqr"),
        ("I_MPI_PERHOST=3", "-f bare -ppn 1", "qr"),
        ("I_MPI_PERHOST=1", "-x A=1 --hostfile open", "qqrr"),
        ("I_MPI_JOB_TIMEOUT=-1", "-tune -machinefile counts", "qqr"),
        (
            "OMPI_MCA_orte_launch_agent=orted",
            "--hostfile open",
            "qqrr",
        ),
        ("PRTE_MCA_prte_default_hostfile=open", "", "qqrr"),
        (
            "OMPI_MCA_orte_set_default_slots=3",
            "--hostfile bare",
            "qqqrrr",
        ),
        ("OMPI_MCA_rmaps_base_bynode=1", "--hostfile open", "qrqr"),
        ("OMPI_MCA_rmaps_base_bynode=0", "--hostfile open", "qqrr"),
        (
            "OMPI_MCA_rmaps_base_bynode=1",
            "--hostfile open --map-by slot",
            "qqrr",
        ),
        (
            "PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe",
            "-H q,r -n 3",
            "qqr",
        ),
        (
            "SLURM_JOB_NODELIST=q,r SLURM_STEP_NODELIST=r SLURM_TASKS_PER_NODE=2",
            "",
            "rr",
        ),
    ] {
        let mut command = scratch.rmpirun(&format!("--dry-run {flags} app"));
        command.envs(variables.split(' ').filter_map(|it| it.split_once('=')));
        assert_eq!(hosts(&mut command), expected, "{variables} {flags}");
    }
}

#[test]
fn lines_from_job_scripts_run() {
    let scratch = Scratch::new();
    (scratch
        .write("tune", "-x ONE=1\n")
        .write("hydra", "localhost:2\n"))
    .write("config", "-genv A 1\n-n 1 echo :\n-n 1 \\\n echo\n");
    for (line, ranks) in [
        ("-n 2 -host localhost echo", 2),
        ("-configfile config", 2),
        ("-np 3 -hostfile hydra echo", 3),
        ("-n 1 -usize 4 echo", 1),
        ("-n 2 -bind-to core -map-by core:1 echo", 2),
        ("-n 2 -print-all-exitcodes echo", 2),
        ("-n 2 -bootstrap=ssh -bootstrap-exec-args '-p 22' echo", 2),
        (
            "-n 2 -s all -genv I_MPI_PIN_DOMAIN omp -genv OMP_NUM_THREADS 2 echo",
            2,
        ),
        ("-n 2 -d -timeout 200 --report-state-on-timeout echo", 2),
        ("-n 2 --tune tune printenv ONE", 2),
        ("-n 2 --display-devel-map true", 2),
        (
            "-n 2 --output tag,timestamp --runtime-options show-progress=false echo",
            2,
        ),
        ("-trace -n 2 echo", 2),
        ("-n 2 -binding 'pin=on;domain=core' echo", 2),
        ("-n 2 -errfile-pattern err.%r -bind-to rr echo", 2),
    ] {
        let ended = scratch.rmpirun(line).run().succeeds();
        assert_eq!(ended.stdout.lines().count(), ranks, "{line}");
    }
}

#[test]
fn one_machine_runs_more_ranks_than_cores_even_inside_a_rank() {
    let scratch = Scratch::new();
    let ended = scratch.rmpirun("--cpu-set 0 -n 3 echo").run().succeeds();
    assert_eq!(ended.stdout.len(), 3);
    assert!(
        ended.stderr.starts_with("rmpirun: 3 ranks share 1 core;"),
        "{ended:?}"
    );
    let mut nested = scratch.rmpirun("-n 1 --bind-to hwthread");
    assert_eq!(
        nested
            .args([RMPIRUN, "-n", "2", "echo"])
            .run()
            .succeeds()
            .stdout
            .len(),
        2
    );
    for line in [
        "--cpu-set 0 -n 3 --nooversubscribe true",
        "-H localhost:2 -n 3 true",
    ] {
        scratch
            .rmpirun(line)
            .run()
            .fails(1, "3 ranks were asked for");
    }
}

#[test]
fn files_of_settings_are_read_and_the_line_overrules_them() {
    let scratch = Scratch::new();
    let settings = "rmaps_base_oversubscribe=true\r\nmca_base_env_list = \"ONE=1;TWO=2\"\r\n";
    (scratch.write(".openmpi/mca-params.conf", settings))
        .write(".mpiexec.hydra.conf", "-genv ONE h");
    let run = |flags| {
        scratch
            .script(flags, "echo $ONE$TWO")
            .env("HOME", scratch.path(""))
            .run()
    };
    assert_eq!(run("-H far -n 2").succeeds().stdout, "12\n12\n");
    assert_eq!(run("-H far -x TWO=x").succeeds().stdout, "1x\n");
    assert_eq!(
        run("-H far --mca mca_base_env_list ONE=a")
            .succeeds()
            .stdout,
        "a\n"
    );
    assert_eq!(run("-hosts far").succeeds().stdout, "h2\n");
    run("-H far -n 2 --noconf").fails(1, "--oversubscribe");
}

#[test]
fn another_user_s_mpiexec_conf_is_not_read() {
    let scratch = Scratch::new();
    scratch.write("mpiexec.conf", "-genv ONE 1");
    let run = || {
        let mut command = scratch.script("-n 1", "echo $ONE");
        command.env("I_MPI_PERHOST", "1").run().succeeds()
    };
    assert_eq!(run().stdout, "1\n");
    let other = rustix::process::geteuid().as_raw() + 1;
    if let Err(error) = std::os::unix::fs::chown(scratch.path("mpiexec.conf"), Some(other), None) {
        return eprintln!("skipped: cannot give a file to another user: {error}");
    }
    let ended = run();
    assert_eq!(ended.stdout, "\n");
    let notice = "ignoring mpiexec.conf, which is another user's";
    assert!(ended.stderr.contains(notice), "{ended:?}");
}

#[test]
fn a_scheduler_s_tool_is_needed_only_for_other_hosts() {
    let scratch = Scratch::new();
    for name in ["lsf", "pbs", "sge"] {
        let run = |flags| {
            let mut command = scratch.rmpirun(&format!("{flags} /bin/echo ran"));
            (command.env_remove("OMPI_MCA_plm_rsh_agent")).env("PATH", scratch.path(""));
            command.env("I_MPI_HYDRA_BOOTSTRAP", name).run()
        };
        assert_eq!(run("-n 1").succeeds().stdout, "ran\n");
        run("-hosts far").fails(1, &format!("cannot find the tool of {name}"));
    }
}

#[test]
fn each_program_has_its_own_variables() {
    let show = "sh -c 'echo $PMI_RANK $A $B'";
    let own = [
        "-envnone",
        "-envlist B",
        "-envexcl B",
        "--unset-env A",
        "--prepend-env 'A[,]' z",
        "",
    ];
    let line = own.map(|flags| format!("-n 1 {flags} {show}")).join(" : ");
    let scratch = Scratch::new();
    let mut command = scratch.rmpirun(&format!("-hosts far {line}"));
    let ended = command.envs([("A", "a"), ("B", "b")]).run().succeeds();
    assert_eq!(
        ended.sorted_lines(),
        ["0", "1 b", "2 a", "3 b", "4 z,a b", "5 a b"]
    );
}

#[test]
fn btl_limits_the_transports_only_where_open_mpi_would_use_it() {
    for (flags, expected) in [
        ("--mca pml ucx --mca btl ^vader,tcp,openib,uct", ""),
        ("--mca btl self,vader --mca mtl ofi", ""),
        ("--mca btl ^vader,tcp,openib", ""),
        (
            "--mca pml ob1 --mca mtl ofi --mca btl self,vader",
            "self,vader",
        ),
        ("--mca pml ucx --transports tcp", "tcp"),
    ] {
        let ended = Scratch::new()
            .script(&format!("-n 1 {flags}"), "echo $RMPI_TRANSPORTS")
            .run();
        assert_eq!(ended.succeeds().stdout.trim(), expected, "{flags}");
    }
}

#[test]
fn patterns_label_lines_and_name_files() {
    let scratch = Scratch::new();
    let script = "echo out; echo err >&2";
    let flags = "-hosts far,near -prepend-pattern '%h/%r%% ' -errfile-pattern e.%r";
    let ended = scratch.script(flags, script).run().succeeds();
    assert_eq!(
        (ended.sorted_lines(), &*ended.stderr),
        (vec!["far/0% out", "near/1% out"], "")
    );
    assert_eq!(scratch.read("e.1"), "near/1% err\n");
    let ended = scratch
        .script("-hosts far,near -outfile all", script)
        .run()
        .succeeds();
    assert_eq!((&*ended.stdout, &*scratch.read("all")), ("", "out\nout\n"));
    scratch
        .script("-H far --output file=F:nocopy", script)
        .run()
        .succeeds();
    assert_eq!(scratch.read("F.1.0.err"), "err\n");
}

#[test]
fn what_is_not_honoured_is_said() {
    let scratch = Scratch::new();
    (scratch.rmpirun("--preload-binary true").run())
        .fails(1, "--preload-binary is not supported: copy");
    scratch
        .rmpirun("--output tga true")
        .run()
        .fails(1, "did you mean --output tag?");
    let mut command = scratch.rmpirun("-n 1 -localhost a -localhost b true");
    assert_eq!(
        command
            .env("I_MPI_FABRICS", "shm")
            .env("I_MPI_CC", "cc")
            .run()
            .succeeds()
            .stderr,
        "rmpirun: -localhost has no effect: hosts need no name for this one\n\
         rmpirun: ignoring variables that mean nothing to rmpi: I_MPI_FABRICS\n"
    );
}

#[test]
fn the_version_says_who_we_are_and_whose_lines_we_read() {
    for flag in ["--version", "-V", "-info"] {
        let text = Scratch::new().rmpirun(flag).run().succeeds().stdout;
        assert!(
            text.starts_with("rmpirun (rmpi) ") && text.contains("Open MPI"),
            "{text}"
        );
    }
}

#[test]
fn placing_is_never_dropped_in_silence() {
    let scratch = with_files();
    for (line, words) in [
        ("--hostfile open -N 1 a : -N 2 b", "different values of -N"),
        (
            "-n 1 --bind-to core a : -n 1 --bind-to none b",
            "different values of --bind-to",
        ),
        (
            "-n 1 -env I_MPI_PIN 0 a : -n 1 b",
            "different I_MPI_PIN variables",
        ),
        (
            "-n 1 -env I_MPI_PIN_PROCESSOR_EXCLUDE_LIST 0 a",
            "name the cores to use",
        ),
    ] {
        scratch
            .rmpirun(&format!("--dry-run {line}"))
            .run()
            .fails(1, words);
    }
    for (variable, line, words) in [
        (
            "I_MPI_PIN_PROCESSOR_LIST",
            "-x A=1 -n 1 a",
            "this line is Open MPI's",
        ),
        (
            "I_MPI_ROOT",
            "-hosts q:1,r:3 -n 2 a",
            "counts have no effect",
        ),
    ] {
        let mut command = scratch.rmpirun(&format!("--dry-run {line}"));
        let notices = command.env(variable, "0").run().succeeds().stderr;
        assert!(notices.contains(words), "{notices}");
    }
}

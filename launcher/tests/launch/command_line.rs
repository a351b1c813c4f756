//! Flags, arguments and the environment.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use crate::harness::{Run, Scratch};

#[test]
fn arguments_reach_every_rank_byte_for_byte() {
    let awkward: [&[u8]; 9] = [
        b"",
        b"a b",
        b"$HOME `id` *",
        b"'\"\\",
        b"\n",
        b"\xff\xfe",
        b"-n",
        b"--",
        b"--help",
    ];
    let scratch = Scratch::new();
    let save = format!(
        r#"printf '%s\0' "$@" >'{}'$PMI_RANK"#,
        scratch.path("saved").display()
    );
    scratch
        .script("-H localhost,far", &save)
        .arg("sh")
        .args(awkward.map(OsStr::from_bytes))
        .run()
        .succeeds();
    for name in ["saved0", "saved1"] {
        assert_eq!(
            std::fs::read(scratch.path(name)).unwrap(),
            [awkward.join(&0), vec![0]].concat()
        );
    }
}

#[test]
fn a_colon_joins_programs_unless_dashes_come_first() {
    let scratch = Scratch::new();
    let line = "-genv A 1 -H far:3 -n 1 -env B 2 sh -c 'echo $PMI_RANK $A$B' : -np 2 -env A=3 sh -c 'echo $PMI_RANK $A$B'";
    assert_eq!(
        scratch.rmpirun(line).run().succeeds().sorted_lines(),
        ["0 12", "1 3", "2 3"]
    );
    assert_eq!(
        scratch.rmpirun("-n1 -- echo a : b").run().succeeds().stdout,
        "a : b\n"
    );
}

#[test]
fn programs_can_come_from_a_file() {
    let scratch = Scratch::new();
    scratch.write(
        "programs",
        "# two\r\n-n 1 echo 'a://b #c'\r\n-n 1 echo d # e",
    );
    let ended = scratch
        .rmpirun("-launcher fork -configfile programs -hosts far,near --output TAG")
        .run();
    assert_eq!(
        ended.succeeds().sorted_lines(),
        ["[1,0]<stdout>: a://b #c", "[1,1]<stdout>: d"]
    );
}

#[test]
fn ranks_get_the_variables_of_both_launchers() {
    let script = "echo $OMPI_COMM_WORLD_RANK/$OMPI_COMM_WORLD_SIZE $PMI_RANK/$PMI_SIZE \
        $OMPI_COMM_WORLD_LOCAL_RANK/$OMPI_COMM_WORLD_LOCAL_SIZE $MPI_LOCALRANKID/$MPI_LOCALNRANKS $ON";
    let ended = Scratch::new()
        .script("--host far,near:2", script)
        .run()
        .succeeds();
    assert_eq!(
        ended.sorted_lines(),
        [
            "0/3 0/3 0/1 0/1 far",
            "1/3 1/3 0/2 0/2 near",
            "2/3 2/3 1/2 1/2 near"
        ]
    );
}

#[test]
fn the_environment_is_forwarded_less_what_belongs_to_a_host_or_another_job() {
    let script = r#"echo "$PLAIN|$DISPLAY|$SSH_TTY|$PMIX_RANK|$SET""#;
    let variables = [
        ("PLAIN", "a b"),
        ("DISPLAY", ":0"),
        ("SSH_TTY", "tty"),
        ("PMIX_RANK", "7"),
    ];
    let scratch = Scratch::new();
    let run = |flags| {
        scratch
            .script(flags, script)
            .envs(variables)
            .run()
            .succeeds()
            .stdout
    };
    assert_eq!(run("-H far -x SSH_TTY -x SET=x=y"), "a b||tty||x=y\n");
    assert_eq!(run("-H localhost"), "a b|:0|tty||\n");
    assert_eq!(run("-H far -genvnone -genvlist DISPLAY"), "|:0|||\n");
}

#[test]
fn ranks_start_in_our_directory_or_in_wdir() {
    let scratch = Scratch::new();
    scratch
        .write("note", "outer\n")
        .write("inner/note", "inner\n");
    assert_eq!(
        scratch.rmpirun("-H far cat note").run().succeeds().stdout,
        "outer\n"
    );
    assert_eq!(
        scratch
            .rmpirun("-H far -wdir inner cat note")
            .run()
            .succeeds()
            .stdout,
        "inner\n"
    );
    scratch
        .rmpirun("-H far -wdir absent true")
        .run()
        .fails(1, "on far, cannot enter the directory");
}

#[test]
fn a_program_that_cannot_run_has_the_shell_s_status() {
    let scratch = Scratch::new();
    scratch.write("text", "");
    scratch
        .rmpirun("-H far ./absent")
        .run()
        .fails(127, "on far, cannot find the program ./absent");
    scratch
        .rmpirun("-n 1 text")
        .run()
        .fails(126, "Permission denied");
}

#[test]
fn mistakes_are_explained() {
    for (line, message) in [
        ("--oversubscibe true", "did you mean --oversubscribe?"),
        ("-n", "-n lacks a value"),
        ("-N 0 true", "0 is not in 1..=1000000"),
        ("-n 2", "name a program"),
        ("true :", "name a program"),
        ("--host '' true", "--host is empty"),
        ("--map-by sock true", "use slot, node"),
        ("-n 1 --stdin 1 true", "the last is 0"),
    ] {
        Scratch::new().rmpirun(line).run().fails(1, message);
    }
}

#[test]
fn root_is_refused_unless_allowed() {
    let scratch = Scratch::new();
    let run = |line| {
        scratch
            .rmpirun(line)
            .env_remove("RMPI_ALLOW_RUN_AS_ROOT")
            .run()
    };
    if rustix::process::geteuid().is_root() {
        run("-n 1 true").fails(1, "--allow-run-as-root");
    } else {
        run("-n 1 true").succeeds();
    }
    run("--allow-run-as-root -n 1 true").succeeds();
}

#[test]
fn the_help_fits_one_screen() {
    let help = Scratch::new().rmpirun("--help").run().succeeds().stdout;
    assert!(
        help.lines().count() <= 24 && help.lines().all(|line| line.len() <= 80),
        "{help}"
    );
}

#[test]
fn every_reference_page_has_the_rarer_flags() {
    for line in [
        "--help-all",
        "--print man",
        "--print bash",
        "--print zsh",
        "--print fish",
    ] {
        assert!(
            Scratch::new()
                .rmpirun(line)
                .run()
                .succeeds()
                .stdout
                .contains("rankfile"),
            "{line}"
        );
    }
}

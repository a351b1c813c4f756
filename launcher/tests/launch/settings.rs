//! Where settings come from, and what a wrong one gets.

use crate::harness::{RMPIRUN, Run, Scratch};

#[test]
fn the_command_line_beats_variables_which_beat_the_prefix_s_file() {
    let scratch = Scratch::new();
    scratch.write(
        "my prefix/etc/rmpi.conf",
        "\u{feff}version = 1\r\n# site\r\nbtl = \"tcp\"\r\n",
    );
    // A child copies, so that no thread of ours holds the program open for writing.
    let install = "mkdir 'my prefix/bin' && cp \"$0\" 'my prefix/bin'";
    scratch
        .command("sh")
        .args(["-c", install, RMPIRUN])
        .run()
        .succeeds();
    let transports = |flags: &[&str], variables: &[(&str, &str)]| {
        let mut command = scratch.command(scratch.path("my prefix/bin/rmpirun"));
        command.envs(variables.to_vec()).args(flags).args([
            "-H",
            "far",
            "printenv",
            "RMPI_TRANSPORTS",
        ]);
        command.run().succeeds().stdout
    };
    let variables = [("OMPI_MCA_btl", "sm"), ("RMPI_BTL", "vader")];
    assert_eq!(transports(&[], &[]), "tcp\n");
    assert_eq!(transports(&[], &variables[..1]), "sm\n");
    assert_eq!(transports(&[], &variables), "vader\n");
    assert_eq!(
        transports(&["-x", "OMPI_MCA_btl=self"], &variables),
        "self\n"
    );
    assert_eq!(transports(&["-mca", "btl", "^tcp"], &variables), "^tcp\n");
}

#[test]
fn foreign_keys_get_one_notice_and_near_misses_a_suggestion() {
    let line = "--mca pml ob1 --mca coll_hcoll_enable 0 --mca btl_tcp_if_inclde lo -H far:2 true";
    let ended = Scratch::new()
        .rmpirun(line)
        .env("OMPI_MCA_mtl", "^ofi")
        .run()
        .succeeds();
    assert_eq!(
        ended.stderr,
        "rmpirun: there is no setting btl_tcp_if_inclde; did you mean btl_tcp_if_include?\n\
         rmpirun: ignoring settings that mean nothing to rmpi: coll_hcoll_enable, mtl\n"
    );
}

#[test]
fn a_bad_queue_string_is_refused_before_any_rank_starts() {
    let line = "--mca btl_openib_receive_queues P,65536,1024,2000 -n 1 echo started";
    let ended = Scratch::new()
        .rmpirun(line)
        .run()
        .fails(1, "field 3 (low watermark) is 2000");
    assert_eq!(ended.stdout, "");
}

#[test]
fn the_pages_of_settings_and_flags_are_current() {
    for name in ["settings", "flags"] {
        let page = Scratch::new()
            .rmpirun(&format!("--print {name}"))
            .run()
            .succeeds()
            .stdout;
        let path = format!("{}/../docs/{name}.md", env!("CARGO_MANIFEST_DIR"));
        assert!(
            page == std::fs::read_to_string(path).unwrap(),
            "run `make docs`"
        );
    }
}

//! Runs `rmpi-bench` as a user would, with no launcher.

use std::path::Path;
use std::process::{Command, Output};

use serde_json::Value;

fn bench(folder: &Path, line: &str) -> Output {
    let mut command = Command::new(env!("CARGO_BIN_EXE_rmpi-bench"));
    command
        .current_dir(folder)
        .args(line.split(' '))
        .output()
        .unwrap()
}

fn printed(folder: &Path, line: &str) -> String {
    let output = bench(folder, line);
    assert!(
        output.status.success(),
        "{line}: {}",
        String::from_utf8_lossy(&output.stderr)
    );
    String::from_utf8(output.stdout).unwrap()
}

/// The tables of a short run under `-check`, which must leave no file behind.
fn checked(line: &str) -> Vec<Value> {
    let folder = tempfile::tempdir().unwrap();
    let text = printed(
        folder.path(),
        &format!("-check -iter 2 -pause 0 -msgsz 0,8,20008 -window_size 4 -json - {line}"),
    );
    assert_eq!(std::fs::read_dir(&folder).unwrap().count(), 0);
    let results: Value = serde_json::from_str(&text).unwrap();
    assert_eq!(
        (&results["format_version"], &results["checked"]),
        (&1.into(), &true.into())
    );
    results["tables"].as_array().unwrap().clone()
}

fn listed(suite: &str) -> Vec<String> {
    let list = printed(Path::new("."), &format!("-suite {suite} -list"));
    list.lines()
        .skip(1)
        .filter_map(|line| line.split_whitespace().next().map(String::from))
        .collect()
}

#[test]
fn ping_pong_prints_the_imb_table() {
    let text = printed(Path::new("."), "pingpong -iter 3 -pause 0");
    let mut lines = text.lines().skip_while(|line| !line.contains("#bytes"));
    assert_eq!(
        lines.next(),
        Some("       #bytes #repetitions      t[usec]   Mbytes/sec      Msg/sec")
    );
    let rows: Vec<&str> = lines.take_while(|line| !line.is_empty()).collect();
    assert_eq!(rows.len(), 24);
    assert!(
        rows[23].starts_with("      4194304            3 ")
            && rows.iter().all(|row| row.len() == 65)
    );
}

#[test]
fn every_benchmark_passes_its_check() {
    let list = printed(Path::new("."), "-list");
    for suite in list.lines().filter_map(|line| line.strip_prefix("-suite ")) {
        let names = listed(suite);
        let ranks = if suite == "p2p" { 8 } else { 3 };
        let tables = checked(&format!(
            "-np {ranks} -npmin {ranks} -root_shift on -suite {suite} {}",
            names.join(",")
        ));
        for name in names {
            let is_named = |table: &&Value| {
                table["benchmark"].as_str().unwrap().split(' ').next() == Some(&name)
            };
            let table = tables
                .iter()
                .find(is_named)
                .unwrap_or_else(|| panic!("{name} did not run"));
            assert!(!table["rows"].as_array().unwrap().is_empty(), "{name}");
        }
    }
}

#[test]
fn groups_double_and_run_side_by_side() {
    let flags = "-np 6 -multi 1 -map 3x2 -off_cache 0.1 -imb_barrier on -red_data_type double";
    let tables = checked(&format!("{flags} Allreduce"));
    let groups: Vec<_> = tables
        .iter()
        .map(|table| ["processes", "group"].map(|key| table[key].as_u64().unwrap()))
        .collect();
    assert_eq!(groups, [[2, 0], [2, 1], [2, 2], [4, 0], [6, 0]]);
}

#[test]
fn results_are_stored_and_plotted() {
    let folder = tempfile::tempdir().unwrap();
    let text = printed(
        folder.path(),
        "PingPong Barrier -iter 2 -pause 0 -msglog 3:5 -json a&b.json -csv c.csv",
    );
    std::fs::write(folder.path().join("printed.txt"), text).unwrap();
    let csv = std::fs::read_to_string(folder.path().join("c.csv")).unwrap();
    assert!(
        csv.lines()
            .nth(1)
            .unwrap()
            .starts_with("1,p2p,PingPong,2,1,,,8,2,"),
        "{csv}"
    );
    let picture = printed(folder.path(), "plot a&b.json printed.txt");
    assert_eq!(picture.matches("<polyline").count(), 2 * 3);
    assert!(picture.contains(">a&amp;b<"));
    assert_eq!(
        printed(folder.path(), "plot c.csv -labels same"),
        printed(folder.path(), "plot a&b.json -labels same")
    );
    assert!(
        !bench(folder.path(), "plot -o c.csv printed.txt")
            .status
            .success()
    );
    assert_eq!(
        std::fs::read_to_string(folder.path().join("c.csv")).unwrap(),
        csv
    );
}

#[test]
fn a_users_file_is_never_the_scratch_file() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("mine"), "precious").unwrap();
    let output = bench(folder.path(), "S_Write_expl -file mine");
    assert!(
        !output.status.success() && String::from_utf8_lossy(&output.stderr).contains("mine exists")
    );
    assert_eq!(
        std::fs::read_to_string(folder.path().join("mine")).unwrap(),
        "precious"
    );
}

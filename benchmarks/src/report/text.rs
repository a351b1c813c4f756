//! The printed tables, laid out as IMB's are so that scripts written for those can read them.

use std::fmt::Write;

use super::{Results, Table};
use crate::options::Options;
use crate::suites::Choice;

const RULE: &str = "#----------------------------------------------------------------";

pub fn preamble(results: &Results, options: &Options, chosen: &[Choice]) -> String {
    let system = rustix::system::uname();
    let mut text = format!(
        "{RULE}\n#    {}, IMB-like benchmarks\n{RULE}\n",
        results.program
    );
    for (name, value) in [
        ("Date", results.date.as_str().into()),
        ("Machine", system.machine().to_string_lossy()),
        ("System", system.sysname().to_string_lossy()),
        ("Release", system.release().to_string_lossy()),
        ("Hosts", results.hosts.join(" ").into()),
    ] {
        let _ = writeln!(text, "# {name:22}: {value}");
    }
    let call = results.arguments.join(" ").replace(char::is_control, " ");
    let _ = writeln!(
        text,
        "#\n# Calling sequence was:\n#\n# rmpi-bench {call}\n#"
    );
    text.push_str("# List of Benchmarks to run:\n#\n");
    for (_, benchmark) in chosen {
        let _ = writeln!(text, "# {}", benchmark.name);
    }
    let sizes = || {
        chosen
            .iter()
            .flat_map(|(suite, _)| options.sizes(&suite.method))
    };
    let _ = writeln!(
        text,
        "#\n# Minimum message length in bytes:   {}",
        sizes().min().unwrap_or(0)
    );
    let _ = writeln!(
        text,
        "# Maximum message length in bytes:   {}\n#",
        sizes().max().unwrap_or(0)
    );
    if options.check {
        text.push_str("# -check is on: the times include writing and verifying every byte.\n#\n");
    }
    if cfg!(debug_assertions) {
        text.push_str(
            "# This is a debug build. Build with --release for times that mean something.\n#\n",
        );
    }
    text
}

pub fn heading(table: &Table, idle_ranks: usize) -> String {
    let Table {
        benchmark,
        processes,
        groups,
        ..
    } = table;
    let prefix = if *groups > 1 { "Multi-" } else { "" };
    let mut text =
        format!("\n{RULE}\n# Benchmarking {prefix}{benchmark}\n# #processes = {processes}\n");
    if *groups > 1 {
        let _ = writeln!(
            text,
            "# ( {groups} groups of {processes} processes each, running at once )"
        );
    }
    if let Some(group) = table.group {
        let _ = writeln!(text, "# Group {group}");
    }
    if idle_ranks > 0 {
        let _ = writeln!(
            text,
            "# ( {idle_ranks} additional processes waiting in a barrier )"
        );
    }
    let _ = writeln!(text, "{RULE}");
    if let Some(mode) = &table.mode {
        let _ = writeln!(text, "#\n#    MODE: {mode}\n#");
    }
    text.extend(table.columns.iter().map(|name| format!(" {name:>12}")));
    text + "\n"
}

pub fn row(table: &Table, row: &[f64]) -> String {
    let cell = |(name, value): (&String, &f64)| {
        let decimals = if name.starts_with('#') || name == "Msg/sec" {
            0
        } else {
            2
        };
        format!(" {value:12.decimals$}")
    };
    table.columns.iter().zip(row).map(cell).collect::<String>() + "\n"
}

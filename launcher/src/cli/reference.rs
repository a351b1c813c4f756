//! The pages that `rmpirun` prints about itself, all made from its flags and the table of settings.

use std::io::{self, Write};

use clap::ValueEnum;
use clap_complete::Shell;
use rmpi_job::Settings;

use super::spellings::{Dialect, Effect, ROWS};

#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum Page {
    Man,
    Settings,
    Flags,
    Bash,
    Zsh,
    Fish,
}

pub fn write(page: Page, out: &mut Vec<u8>) -> io::Result<()> {
    let shell = match page {
        Page::Man => return manual(out),
        Page::Settings => return settings_page(out),
        Page::Flags => return flags_page(out),
        Page::Bash => Shell::Bash,
        Page::Zsh => Shell::Zsh,
        Page::Fish => Shell::Fish,
    };
    clap_complete::generate(shell, &mut super::command(), "rmpirun", out);
    Ok(())
}

fn manual(out: &mut Vec<u8>) -> io::Result<()> {
    let man = clap_mangen::Man::new(super::command());
    man.render_title(out)?;
    man.render_name_section(out)?;
    out.write_all(include_bytes!("introduction.roff"))?;
    man.render_options_section(out)?;
    out.write_all(include_bytes!("conclusion.roff"))
}

fn settings_page(out: &mut Vec<u8>) -> io::Result<()> {
    out.write_all(include_bytes!("settings-introduction.md"))?;
    let code = |text: &str| {
        if text.is_empty() {
            String::new()
        } else {
            format!("`{text}`")
        }
    };
    for row in Settings::TABLE {
        let aliases: Vec<String> = row.aliases.iter().map(|alias| code(alias)).collect();
        let (name, default, help) = (row.name, code(row.default), row.help().replace('|', "\\|"));
        writeln!(
            out,
            "| `{name}` | {default} | {help} | {} |",
            aliases.join(", ")
        )?;
    }
    Ok(())
}

fn flags_page(out: &mut Vec<u8>) -> io::Result<()> {
    out.write_all(include_bytes!("flags-introduction.md"))?;
    for rows in ROWS.chunk_by(|a, b| a.topic == b.topic) {
        writeln!(
            out,
            "\n## {}\n\n| Name | Value | Of | Effect |\n|---|---|---|---|",
            rows[0].topic
        )?;
        for row in rows {
            let code =
                |name: &&str| format!("`{}`", name.trim_start_matches('$').replace(':', " "));
            let names = Vec::from_iter(row.names.iter().map(code)).join(", ");
            let values = match row.values.strip_prefix('=') {
                Some(words) => format!("`{}`", words.replace(' ', "`, `")),
                None => row.values.into(),
            };
            let launcher = match row.launcher {
                Dialect::Hydra => "Hydra",
                Dialect::Intel => "Intel MPI",
                _ => "Open MPI",
            };
            let mark = if row.sign == row.launcher { " †" } else { "" };
            let effect = match row.effect {
                Effect::Flags(flags) => format!("`{}`", flags.replace("{}", "…")),
                Effect::Own => "Ours too".into(),
                Effect::Items => "That of each item in the list".into(),
                Effect::Nothing => "None is needed".into(),
                Effect::Notice(why) => format!("A notice: {why}"),
                Effect::Refused(cure) => format!("Refused: {cure}"),
            };
            writeln!(out, "| {names} | {values} | {launcher}{mark} | {effect} |")?;
        }
    }
    Ok(())
}

/// The settings, for a terminal.
pub fn list_settings(out: &mut Vec<u8>) -> io::Result<()> {
    for row in Settings::TABLE {
        let names: Vec<&str> = row.names().collect();
        writeln!(
            out,
            "{} (default {:?})\n    {}",
            names.join(", "),
            row.default,
            row.help()
        )?;
    }
    Ok(())
}

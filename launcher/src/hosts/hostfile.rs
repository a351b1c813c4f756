//! Hostfiles in the dialects of Open MPI, Hydra and Intel MPI, which can be told apart line by line.

use anyhow::{Context, Result, bail, ensure};

use super::entry::{self, Entry, parse_slots, parse_user};
use crate::text_file::{TextFile, words};

pub fn parse(file: &TextFile, notices: &mut Vec<String>) -> Result<Vec<Entry>> {
    let mut entries = Vec::new();
    file.for_each_line(|line| entry::extend(&mut entries, parse_line(line, notices)?))?;
    ensure!(
        !entries.is_empty(),
        "{} names no host; write one on each line",
        file.name()
    );
    Ok(entries)
}

/// Whether a line has an attribute that Hydra lacks.
pub fn is_open_mpi_s(file: &TextFile) -> bool {
    let is_hydra_s = |word: &String| {
        ["user=", "ifhn=", "binding="]
            .iter()
            .any(|it| word.starts_with(it))
    };
    let check = |line: &str| {
        ensure!(words(line)[1..].iter().all(is_hydra_s));
        Ok(())
    };
    file.for_each_line(check).is_err()
}

fn parse_line(line: &str, notices: &mut Vec<String>) -> Result<Vec<Entry>> {
    let words = words(line);
    let mut entries = entry::parse_list(&words[0], notices)?;
    let mut shared = Entry::default();
    for word in &words[1..] {
        apply_attribute(&mut shared, word, notices)?;
    }
    for entry in &mut entries {
        if let (Some(first), Some(second)) = (entry.slots, shared.slots) {
            ensure!(
                first == second,
                "the slots are given as both {first} and {second}; keep one"
            );
        }
        entry.slots = entry.slots.or(shared.slots).or(shared.max_slots);
        entry.max_slots = shared.max_slots;
        entry.port = shared.port;
        entry.user = shared.user.clone().or(entry.user.take());
        ensure!(
            entry.max_slots.is_none() || entry.slots <= entry.max_slots,
            "max_slots is less than slots; raise it or leave it out"
        );
    }
    Ok(entries)
}

fn apply_attribute(entry: &mut Entry, word: &str, notices: &mut Vec<String>) -> Result<()> {
    let Some((key, value)) = word.split_once('=') else {
        match word.parse::<u32>() {
            Ok(count) => bail!("a bare number follows the host; write slots={count}"),
            Err(_) => {
                bail!("{word:?} follows the host; write one host on each line, then KEY=VALUE")
            }
        }
    };
    match key.to_ascii_lowercase().replace('-', "_").as_str() {
        "slots" | "cpu" | "count" => {
            let slots = parse_slots(value)?;
            let earlier = entry.slots.replace(slots).unwrap_or(slots);
            ensure!(
                earlier == slots,
                "the slots are given as both {earlier} and {slots}; keep one"
            );
        }
        "max_slots" | "slots_max" | "max_cpu" | "cpu_max" | "max_count" | "count_max" => {
            entry.max_slots = Some(parse_slots(value)?);
        }
        "user" | "username" | "user_name" => entry.user = Some(parse_user(value)?),
        "port" => {
            let port = value.parse().ok().filter(|&port| port != 0);
            entry.port =
                Some(port.with_context(|| format!("{value:?} is not a port from 1 to 65535"))?);
        }
        "ifhn" => {
            notices.push("ifhn= is ignored: ranks find a working address by themselves".into())
        }
        "binding" => notices.push("binding= is ignored: use --bind-to or --rankfile".into()),
        _ => bail!("{key:?} is not an attribute; use slots=, max_slots=, user= or port="),
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(bytes: &[u8]) -> Result<Vec<Entry>> {
        parse(&TextFile::new("hosts", bytes), &mut Vec::new())
    }

    #[test]
    fn every_dialect_and_editor_gives_the_same_hosts() {
        let clean = read(b"a slots=4\nme@b\n").unwrap();
        assert_eq!(
            (clean[0].slots, clean[1].user.as_deref()),
            (Some(4), Some("me"))
        );
        let utf16: Vec<u8> = "\u{feff}a:4\r\nme@b"
            .encode_utf16()
            .flat_map(u16::to_le_bytes)
            .collect();
        for bytes in [
            b"a:4\nb user=me ifhn=b-ib".as_slice(),
            b"\xef\xbb\xbfa cpu=4\r\n\r\nme@b\r\n",
            b"# caf\xe9\r\ta\tSLOTS = 4 // big\rme@b  ",
            "a\u{a0}count=4\nme@b".as_bytes(),
            b"a : 4 binding=user:0,1\nme@b",
            &utf16,
        ] {
            assert_eq!(read(bytes).unwrap(), clean, "{}", bytes.escape_ascii());
        }
    }

    #[test]
    fn an_error_gives_file_line_and_cure() {
        for (text, expected) in [
            (
                "a\r\n\r\nb 4",
                "hosts:3: a bare number follows the host; write slots=4",
            ),
            (
                "a slot=4",
                "hosts:1: \"slot\" is not an attribute; use slots=",
            ),
            (
                "a slots=4 max-slots=2",
                "hosts:1: max_slots is less than slots",
            ),
            (
                "a:2 slots=4",
                "hosts:1: the slots are given as both 2 and 4",
            ),
            ("a port=0", "hosts:1: \"0\" is not a port"),
            ("# empty", "hosts names no host"),
        ] {
            let error = format!("{:#}", read(text.as_bytes()).unwrap_err());
            assert!(error.starts_with(expected), "{error}");
        }
    }
}

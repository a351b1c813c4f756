//! The ways in for `fuzz/`: each feeds arbitrary bytes to parsers, which must not panic or hang.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use rmpi_job::codec::{self, Frames};

use crate::cli::CommandLine;
use crate::config::Config;
use crate::hosts::{hostfile, scheduler};
use crate::placement::{self, rankfile};
use crate::protocol::{Order, Report};
use crate::request::Request;
use crate::text_file::TextFile;
use crate::topology::Cpu;

/// Hostfiles, rankfiles, the settings file and the schedulers' lists.
pub fn files(bytes: &[u8]) {
    let file = TextFile::new("fuzzed", bytes);
    for entry in hostfile::parse(&file, &mut Vec::new()).unwrap_or_default() {
        for word in entry.user.iter().chain([&entry.name]) {
            let is_plain = |c: char| c.is_ascii_alphanumeric() || "._-:%@".contains(c);
            assert!(
                !word.starts_with('-') && word.chars().all(is_plain),
                "{word:?} could reach ssh"
            );
        }
    }
    let _ = rankfile::parse(&file);
    let _ = Config::default().read_file(&file);
    let text = String::from_utf8_lossy(bytes);
    let _ = scheduler::lsf(&text);
    let _ = text
        .split_once(' ')
        .map(|(nodes, tasks)| scheduler::slurm(nodes, Some(tasks)));
}

/// Words separated by spaces, taken as far as the placement. Nothing is started.
pub fn command_line(bytes: &[u8]) {
    let words = bytes
        .split(|&byte| byte == b' ')
        .map(|word| OsStr::from_bytes(word).into());
    // With no slash, a flag can name no file outside the fuzzer's directory.
    if !bytes.contains(&b'/')
        && let Ok(request) = CommandLine::parse(words.collect()).and_then(Request::new)
    {
        let cpu = |id| Cpu {
            socket: id / 4,
            numa: id / 4,
            cache: id / 4,
            core: id / 2,
            id,
        };
        let _ = placement::place(
            &request,
            &vec![(0..8).map(cpu).collect(); request.hosts.len()],
        );
    }
}

/// The frames between the launcher, a daemon and a rank.
pub fn frames(bytes: &[u8]) {
    let mut frames = Frames::default();
    frames.extend(bytes);
    while let Ok(Some(body)) = frames.next_body() {
        let _ = (codec::decode::<Order>(body), codec::decode::<Report>(body));
    }
}

//! The ways in for `rmpi-fuzz`: each feeds arbitrary bytes to parsers, which must not panic or hang.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use rmpi_job::codec::{self, Frames};
use rmpi_job::control::{Secret, Welcome};
use rmpi_job::pmi::Line;
use rmpi_job::{LauncherMessage, RankMessage};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::channel::Channel;
use crate::cli::CommandLine;
use crate::config::Config;
use crate::daemon::pmi;
use crate::hosts::{hostfile, scheduler};
use crate::placement::{self, rankfile};
use crate::protocol::{JobPlan, Order, Readers, Report};
use crate::request::Request;
use crate::text_file::TextFile;
use crate::topology::{Cpu, Hardware};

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
        let cpus = (0..8).map(cpu).collect();
        let hardware = vec![Hardware { cpus, quota: None }; request.hosts.len()];
        for rank in placement::place(&request, &hardware).unwrap_or_default() {
            assert!(rank.host < request.hosts.len() && !rank.cpus.is_empty());
        }
    }
}

/// The frames between the launcher, a daemon and a rank.
pub fn frames(bytes: &[u8]) {
    let mut frames = Frames::default();
    frames.extend(bytes);
    while let Ok(Some(body)) = frames.next_body() {
        assert!(body.len() < bytes.len());
    }
    let mut channel = Channel::default();
    channel.extend(bytes);
    while let Ok(Some(_)) = channel.next::<Report>() {}
    decode_twice::<crate::rejoin::Request>(bytes);
    decode_twice::<Order>(bytes);
    decode_twice::<Report>(bytes);
    decode_twice::<RankMessage>(bytes);
    decode_twice::<LauncherMessage>(bytes);
}

fn decode_twice<T: Serialize + DeserializeOwned>(bytes: &[u8]) {
    if let Ok(value) = codec::decode::<T>(bytes) {
        let encoded = codec::encode(&value).unwrap();
        let again = codec::decode::<T>(&encoded).unwrap();
        assert_eq!(codec::encode(&again).unwrap(), encoded);
    }
}

/// A rank's requests to its daemon. Each gets one line back, goes to the launcher, or waits for a key.
pub fn pmi_requests(text: &str) {
    let job = JobPlan {
        welcome: Welcome {
            id: 1,
            secret: Secret([0; 32]),
            hosts: vec![0],
            host_names: vec!["a".into()],
        },
        universe: Default::default(),
        process_mapping: None,
        programs: Vec::new(),
        environment: Vec::new(),
        readers: Readers::Nobody,
        wants_terminal: false,
        output_window: 0,
        periods: Default::default(),
        keeps_mpi: false,
    };
    let client = pmi::Client {
        rank: 0,
        program: 0,
    };
    let mut server = pmi::Server::default();
    for request in text.lines() {
        let outcome = server.serve(request, client, &job);
        match outcome.reply {
            Some(reply) => assert!(reply.lines().count() == 1 && Line(&reply).command().is_some()),
            None => assert!(outcome.report.is_some() || Line(request).command() == Some("get")),
        }
    }
}

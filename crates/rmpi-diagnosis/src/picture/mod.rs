//! Words for who waits for whom, and for what nearly went right.

mod lines;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use rmpi_job::diagnosis::{Exchange, OUTSIDER, Portrait, Role, Wait, name_ranks};

use crate::Symbols;
use crate::deadlock::{Portraits, is_quiet};
use lines::{Line, Lines};

/// How many of a rank's operations one line names.
const MOST_NAMED: usize = 3;

/// Turns the addresses of the calls into source lines.
pub fn resolve(portraits: &mut Portraits, symbols: &mut Symbols) {
    for wait in portraits.values_mut().flat_map(|rank| &mut rank.waits) {
        symbols.resolve(&mut wait.call.place);
    }
}

/// A line for each host. It takes each rank, in rising order, with its host and its process id.
pub fn processes<'a>(ranks: impl Iterator<Item = (u32, &'a str, u32)>) -> String {
    let mut hosts = BTreeMap::<_, (Vec<_>, Vec<_>)>::new();
    for (rank, host, id) in ranks {
        hosts
            .entry(host)
            .or_default()
            .extend([(rank, id.to_string())]);
    }
    let mut hosts = Vec::from_iter(hosts);
    hosts.sort_by_key(|(_, (ranks, _))| ranks[0]);
    let lines = hosts.into_iter().map(|(host, (ranks, ids))| {
        let noun = if ids.len() == 1 {
            "process"
        } else {
            "processes"
        };
        format!(
            "  {} on {host}: {noun} {}\n",
            name_ranks(&ranks),
            ids.join(", ")
        )
    });
    format!("where they run:\n{}", String::from_iter(lines))
}

/// `blames_buffering` is for a hang under `--check`, which buffers no send.
pub fn draw(portraits: &Portraits, ranks: u32, blames_buffering: bool) -> String {
    let (mut states, mut misses) = (Lines::default(), Lines::default());
    let is_quiet = is_quiet(portraits);
    for rank in 0..ranks {
        let Some(portrait) = portraits.get(&rank) else {
            states.add(
                rank,
                Line::new("no answer; stopped, ended, or not yet in MPI_Init"),
            );
            continue;
        };
        for line in describe(portrait, portraits) {
            states.add(rank, line);
        }
        for line in near_misses(portrait, portraits, is_quiet) {
            misses.add(rank, line);
        }
    }
    let mut picture = states.render(ranks);
    if !misses.is_empty() {
        picture += &format!("near misses:\n{}", misses.render(ranks));
    }
    let waits_to_send = |rank: &Portrait| awaited(rank).any(|it| it.role == Role::Send);
    if blames_buffering && portraits.values().any(waits_to_send) {
        picture += "--check lets no send end before its receive has started. If the program runs \
                    without it, it works only because small sends are buffered\n";
    }
    picture
}

fn describe(rank: &Portrait, all: &Portraits) -> Vec<Line> {
    if rank.has_finalized {
        return vec![Line::new("finalized")];
    }
    if rank.waits.is_empty() {
        let pending = rank.pending.iter().filter(|it| it.role != Role::Collective);
        let line = Line::new("computing, polling, or in short waits");
        return vec![list(
            line,
            "; pending: ",
            &pending.copied().collect::<Vec<_>>(),
        )];
    }
    let describe_wait = |wait| {
        let exchanges = exchanges_of(wait, rank);
        let mut line = Line::new(&format!("in {}", wait.call));
        line = match exchanges.first() {
            Some(first) if first.role == Role::Collective => line.text(&format!(
                " on {}{}",
                first.communicator,
                absentees(wait, first, all)
            )),
            _ => list(line, ", waiting for ", &exchanges),
        };
        match rank.free_threads {
            0 => line,
            _ => line.text("; other threads are outside MPI"),
        }
    };
    rank.waits.iter().map(describe_wait).collect()
}

/// What a wait is for, as far as can be told.
fn exchanges_of(wait: &Wait, rank: &Portrait) -> Vec<Exchange> {
    if let Some(awaited) = wait.awaited {
        return vec![awaited];
    }
    let (collective, own): (Vec<_>, Vec<_>) = rank
        .pending
        .iter()
        .partition(|it| it.role == Role::Collective);
    let name = wait.call.name.to_lowercase();
    let awaits_requests = name.contains("wait") || name == "scope";
    if collective.is_empty() || awaits_requests && !own.is_empty() {
        own
    } else {
        collective
    }
}

fn awaited(rank: &Portrait) -> impl Iterator<Item = Exchange> {
    rank.waits.iter().flat_map(|wait| exchanges_of(wait, rank))
}

/// The ranks that those in a collective wait for, and that are not in it themselves.
fn absentees(wait: &Wait, step: &Exchange, all: &Portraits) -> String {
    let is_of_it =
        |it: &Exchange| it.role == Role::Collective && it.communicator == step.communicator;
    let is_inside = |rank: &Portrait| {
        rank.waits
            .iter()
            .any(|other| other.call.name == wait.call.name)
            && rank.pending.iter().any(is_of_it)
    };
    let steps = all
        .values()
        .filter(|rank| is_inside(rank))
        .flat_map(|rank| &rank.pending);
    let awaited: BTreeSet<u32> = steps
        .filter(|it| is_of_it(it))
        .filter_map(|it| it.peer)
        .collect();
    let outside = awaited
        .into_iter()
        .filter(|peer| !all.get(peer).is_some_and(is_inside));
    match &outside.collect::<Vec<_>>()[..] {
        [] => ", whose ranks wait for each other: --check compares their arguments".into(),
        [.., OUTSIDER] => ", waiting for processes of another launcher".into(),
        outside => format!(", waiting for {}", name_ranks(outside)),
    }
}

fn list(mut line: Line, lead: &str, exchanges: &[Exchange]) -> Line {
    for (index, exchange) in exchanges.iter().take(MOST_NAMED).enumerate() {
        line = line.text(if index == 0 { lead } else { "; " });
        line = match exchange.role {
            Role::Send => address(line.text("a send to "), exchange),
            _ => address(line.text("a message from "), exchange),
        };
    }
    line.text(if exchanges.len() > MOST_NAMED {
        "; and more"
    } else {
        ""
    })
}

fn address(line: Line, exchange: &Exchange) -> Line {
    let tag = exchange
        .tag
        .map_or("any tag".into(), |tag| format!("tag {tag}"));
    let line = match exchange.peer {
        Some(peer) => line.rank(peer),
        None => line.text("any rank"),
    };
    line.text(&format!(" with {tag} on {}", exchange.communicator))
}

/// Unless the job is quiet, a rank that has finalized may have sent what is awaited of it.
fn near_misses(rank: &Portrait, all: &Portraits, is_quiet: bool) -> Vec<Line> {
    let mut lines = Vec::new();
    let awaited: Vec<_> = awaited(rank).collect();
    let has_finalized =
        |peer: &u32| is_quiet && all.get(peer).is_some_and(|peer| peer.has_finalized);
    let gone: BTreeSet<u32> = awaited
        .iter()
        .filter_map(|it| it.peer)
        .filter(has_finalized)
        .collect();
    for peer in gone.into_iter().take(MOST_NAMED) {
        lines.push(
            Line::new("waiting for ")
                .rank(peer)
                .text(", which has already finalized"),
        );
    }
    let receives = || awaited.iter().filter(|it| it.role == Role::Receive);
    let messages = rank.unreceived.iter().filter(|it| it.role == Role::Receive);
    let mut messages: Vec<_> = messages
        .map(|message| {
            (
                receives().find_map(|receive| sole_difference(message, receive)),
                message,
            )
        })
        .collect();
    messages.sort_by_key(|(difference, _)| difference.is_none());
    for (difference, message) in messages.into_iter().take(MOST_NAMED) {
        let line = address(Line::new("holds an unreceived message from "), message);
        lines.push(match difference {
            Some(what) => line.text(&format!("; only the {what} differs from what it waits for")),
            None => line,
        });
    }
    lines
}

fn sole_difference(message: &Exchange, receive: &Exchange) -> Option<&'static str> {
    let tag_fits = receive.tag.is_none() || receive.tag == message.tag;
    let source_fits = receive.peer.is_none() || receive.peer == message.peer;
    match (
        tag_fits,
        source_fits,
        receive.communicator == message.communicator,
    ) {
        (false, true, true) => Some("tag"),
        (true, false, true) => Some("source"),
        (true, true, false) => Some("communicator"),
        _ => None,
    }
}

//! Words for stacks. Ranks with equal stacks share one.

use std::collections::{BTreeMap, HashMap};
use std::hash::Hash;

use rmpi_job::diagnosis::{CallSite, Place, name_ranks};

use super::{CrashReport, Stack, Stacks};
use crate::Symbols;

/// How many different crashes are shown with their stacks.
const MOST_CRASHES: usize = 4;
/// The longest round of a recursion that is shown only once.
const LONGEST_CYCLE: usize = 8;
const SYSTEM_FILES: [&str; 7] = [
    "libc.",
    "libc-",
    "libpthread",
    "libgcc_s",
    "ld-",
    "libibverbs",
    "[vdso]",
];
const SYSTEM_CRATES: [&str; 6] = ["std", "core", "alloc", "rustix", "hashbrown", "test"];
const OUR_CRATES: [&str; 8] = [
    "rmpi",
    "rmpi_c",
    "rmpi_core",
    "rmpi_transport",
    "rmpi_job",
    "rmpi_datatype",
    "rmpi_copy",
    "rmpi_test",
];

#[derive(Clone, Copy, PartialEq)]
enum Owner {
    Program,
    Mpi,
    System,
}

fn owner(place: &Place, function: &str) -> Owner {
    let file = match place {
        Place::Code { object, .. } => object.file_name().unwrap_or_default().to_string_lossy(),
        _ => "".into(),
    };
    let root = function
        .trim_start_matches(['<', '&'])
        .split_once("::")
        .map_or("", |it| it.0);
    if file.starts_with("libmpi") || file.starts_with("librmpi") || OUR_CRATES.contains(&root) {
        Owner::Mpi
    } else if SYSTEM_FILES.iter().any(|it| file.starts_with(it)) || SYSTEM_CRATES.contains(&root) {
        Owner::System
    } else {
        Owner::Program
    }
}

/// The frames up to the program's outermost. Unless `is_whole`, an MPI call is one frame, since what it
/// does inside changes by the microsecond.
fn frames_of(stack: &Stack, is_whole: bool, symbols: &mut Symbols) -> Vec<CallSite> {
    let mut frames = Vec::new();
    for place in &stack.frames {
        let sites = symbols.frames(place);
        // An inlined function may have no path in its name, and then goes with the one that it is in.
        let mut outer = Owner::Program;
        let owned = Vec::from_iter(sites.into_iter().rev().map(|site| {
            if site.name.contains("::") || outer == Owner::Program {
                outer = owner(place, &site.name);
            }
            (outer, site)
        }));
        frames.extend(owned.into_iter().rev());
    }
    let is_start = |(owner, site): &(Owner, CallSite)| {
        *owner != Owner::Program
            || matches!(site.place, Place::Code { .. }) && site.name == "_start"
    };
    // Rust's `main` is called by a runtime that the executable's own `main` calls.
    let runtime = frames
        .iter()
        .position(|it| it.1.name.contains("__rust_begin_short_backtrace"));
    let end = frames[..runtime.unwrap_or(frames.len())]
        .iter()
        .rposition(|it| !is_start(it));
    frames.truncate(end.map_or(frames.len(), |it| it + 1));
    let runs = frames.chunk_by_mut(|a, b| (a.0 == Owner::Program) == (b.0 == Owner::Program));
    let mut shown = Vec::new();
    for run in runs {
        let call = run.iter().rposition(|it| it.0 == Owner::Mpi);
        if let Some(site) = call.map(|it| &mut run[it].1)
            && let Some(name) = call_of_entry(&site.name)
        {
            site.name = name;
        }
        let call = call.filter(|_| !is_whole);
        let start = shown.len();
        shown.extend(run[call.unwrap_or(0)..].iter().map(|it| it.1.clone()));
        if call.is_some() {
            shown[start].place = Place::Unknown;
        }
    }
    shown
}

/// An optimised export jumps to its entry, and leaves no frame with the call's own name.
fn call_of_entry(function: &str) -> Option<String> {
    let entry = function
        .strip_prefix("rmpi_c::entries::")?
        .split("::")
        .next()?;
    let (start, rest) = entry.split_at_checked(entry.find('_')? + 2)?;
    Some(start.to_uppercase() + rest)
}

fn numbered(frames: &[CallSite], is_cut: bool) -> String {
    let (mut text, mut at) = (String::new(), 0);
    while at < frames.len() {
        let rest = &frames[at..];
        let rounds = |length: usize| {
            rest.chunks(length)
                .take_while(|it| **it == rest[..it.len()])
                .count()
        };
        let cycle = (1..=LONGEST_CYCLE).find(|&length| rounds(length) > 3);
        let length = cycle.unwrap_or(1);
        for (number, frame) in (at..).zip(&rest[..length]) {
            text += &format!("    #{number} {frame}\n");
        }
        let end = cycle.map_or(at + 1, |it| frames.len().min(at + it * rounds(it)));
        if cycle.is_some() {
            text += &format!("    #{} to #{} repeat that\n", at + length, end - 1);
        }
        at = end;
    }
    text + if is_cut { "    and more\n" } else { "" }
}

/// The ranks of each item, in the order in which the items first come.
fn merge<T: Eq + Hash>(items: impl Iterator<Item = (u32, T)>) -> Vec<(T, Vec<u32>)> {
    let mut groups = HashMap::new();
    for (index, (rank, item)) in items.enumerate() {
        groups
            .entry(item)
            .or_insert((index, Vec::new()))
            .1
            .push(rank);
    }
    let mut groups = Vec::from_iter(groups);
    groups.sort_by_key(|(_, (index, _))| *index);
    groups
        .into_iter()
        .map(|(item, (_, ranks))| (item, ranks))
        .collect()
}

/// Lines for the stacks of ranks `0..ranks`.
pub fn describe_stacks(
    stacks: &BTreeMap<u32, Stacks>,
    ranks: u32,
    symbols: &mut Symbols,
) -> String {
    let mut threads = Vec::new();
    for rank in 0..ranks {
        match stacks.get(&rank) {
            Some(Ok(stacks)) => threads.extend(stacks.iter().map(|stack| {
                (
                    rank,
                    format!(
                        "\n{}",
                        numbered(&frames_of(stack, false, symbols), stack.is_cut)
                    ),
                )
            })),
            Some(Err(why)) => threads.push((rank, format!(" no stack: {why}\n"))),
            None => threads.push((
                rank,
                " no stack: it has ended, or its host has not answered\n".into(),
            )),
        }
    }
    let describe = |(text, mut ranks): (String, Vec<u32>)| {
        let threads = ranks.len();
        ranks.dedup();
        match threads == ranks.len() {
            true => format!("  {}:{text}", name_ranks(&ranks)),
            false => format!("  {}, {threads} threads:{text}", name_ranks(&ranks)),
        }
    };
    merge(threads.into_iter())
        .into_iter()
        .map(describe)
        .collect()
}

/// A paragraph for each different crash, the earliest first. `name` gives a rank with its host and process.
pub fn describe_crashes(
    crashes: &[(u32, CrashReport)],
    name: impl Fn(u32) -> String,
    symbols: &mut Symbols,
) -> Vec<String> {
    let stacks = crashes.iter().zip(0..).map(|((_, report), index)| {
        let mut text = numbered(
            &frames_of(&report.stack, true, symbols),
            report.stack.is_cut,
        );
        if !report.script.is_empty() {
            text += &format!("  in Python:\n{}", numbered(&report.script, false));
        }
        (index, (report.crash.signal, text))
    });
    let describe = |(place, ((_, stack), indexes)): (usize, ((i32, String), Vec<u32>))| {
        let (first, report) = &crashes[indexes[0] as usize];
        let mut text = format!("{} crashed with {}\n", name(*first), report.crash);
        text += if place < MOST_CRASHES { &stack } else { "" };
        let mut others = Vec::from_iter(indexes[1..].iter().map(|&it| crashes[it as usize].0));
        others.sort_unstable();
        if !others.is_empty() {
            text += &format!("  {} crashed in the same place\n", name_ranks(&others));
        }
        text
    };
    merge(stacks)
        .into_iter()
        .enumerate()
        .map(describe)
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_is_named_as_its_call() {
        let name = |entry: &str| call_of_entry(&format!("rmpi_c::entries::{entry}")).unwrap();
        assert_eq!(name("mpi_recv::mpi_recv"), "MPI_Recv");
        assert_eq!(name("mpix_comm_agree"), "MPIX_Comm_agree");
        assert_eq!(call_of_entry("MPI_Recv"), None);
    }

    #[test]
    fn a_recursion_shows_one_round() {
        let site = |name: char| CallSite {
            name: name.into(),
            place: Place::Unknown,
        };
        let text = |names: &str| numbered(&Vec::from_iter(names.chars().map(site)), false);
        assert_eq!(text("aab"), "    #0 a\n    #1 a\n    #2 b\n");
        assert_eq!(
            text("xababababm"),
            "    #0 x\n    #1 a\n    #2 b\n    #3 to #8 repeat that\n    #9 m\n"
        );
        assert_eq!(
            text("ababababa"),
            "    #0 a\n    #1 b\n    #2 to #8 repeat that\n"
        );
    }
}

//! Open MPI's rankfiles: `rank 0=a slot=1:0-2`, with logical indexes.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};

use super::binding::pick;
use crate::hosts::{Entry, entry};
use crate::text_file::{TextFile, words};
use crate::topology::{Cpu, Level, objects, parse_list};

#[derive(Debug)]
pub enum Place {
    Named(Entry),
    /// `+n2`: the third host of the job's list.
    Relative(usize),
}

/// The CPUs after `slot=`: groups separated by `;`. With no group the rank is not bound.
#[derive(Clone, Debug, Default)]
pub struct Pinning(Vec<Group>);

/// `1:0-2` or `0-2`. `None` stands for `*`, or for no socket at all.
#[derive(Clone, Debug)]
struct Group {
    sockets: Option<Vec<u32>>,
    cores: Option<Vec<u32>>,
}

/// The place and CPUs of ranks 0, 1, and so on.
pub fn parse(file: &TextFile) -> Result<Vec<(Place, Pinning)>> {
    let mut ranks = BTreeMap::new();
    file.for_each_line(|line| {
        let (rank, place, pinning) = parse_line(line)?;
        ensure!(
            ranks.insert(rank, (place, pinning)).is_none(),
            "rank {rank} is placed twice; keep one line"
        );
        Ok(())
    })?;
    if let Some(rank) = (0..ranks.len().max(1)).find(|rank| !ranks.contains_key(rank)) {
        bail!(
            "{} does not place rank {rank}; add \"rank {rank}=HOST\"",
            file.name()
        );
    }
    Ok(ranks.into_values().collect())
}

fn parse_line(line: &str) -> Result<(usize, Place, Pinning)> {
    const FORM: &str = "write \"rank N=HOST\", then perhaps slot=CORES or slot=SOCKET:CORES";
    let words = words(line);
    let (assignment, slot) = match words.as_slice() {
        [rank, assignment, rest @ ..] if rank.eq_ignore_ascii_case("rank") && rest.len() < 2 => {
            (assignment, rest.first())
        }
        _ => bail!(FORM),
    };
    let (rank, host) = assignment.split_once('=').context(FORM)?;
    let place = match host.strip_prefix("+n") {
        Some(index) => Place::Relative(index.parse().context(FORM)?),
        None => {
            let [entry] = entry::parse_list(host, &mut Vec::new())?
                .try_into()
                .ok()
                .context(FORM)?;
            Place::Named(entry)
        }
    };
    let groups = match slot.map(|word| word.to_ascii_lowercase()) {
        None => Some(Vec::new()),
        Some(word) => (word.strip_prefix("slot=").or(word.strip_prefix("slots=")))
            .and_then(|list| list.split(';').map(parse_group).collect()),
    };
    Ok((
        rank.parse().ok().context(FORM)?,
        place,
        Pinning(groups.context(FORM)?),
    ))
}

fn parse_group(text: &str) -> Option<Group> {
    let list = |text| {
        if text == "*" {
            Some(None)
        } else {
            parse_list(text).map(Some)
        }
    };
    Some(match text.split_once(':') {
        Some((sockets, cores)) => Group {
            sockets: Some(parse_list(sockets)?),
            cores: list(cores)?,
        },
        None => Group {
            sockets: None,
            cores: list(text)?,
        },
    })
}

impl Pinning {
    pub fn cpus(&self, host: &[Cpu], cpu_level: Level) -> Result<Vec<Cpu>> {
        let mut cpus = if self.0.is_empty() {
            host.to_vec()
        } else {
            Vec::new()
        };
        for group in &self.0 {
            let scopes = match &group.sockets {
                Some(sockets) => (sockets.iter())
                    .map(|&socket| pick(&objects(host, Level::Socket), &[socket], "socket"))
                    .collect::<Result<_>>()?,
                None => vec![host.to_vec()],
            };
            for scope in scopes {
                match &group.cores {
                    Some(cores) => cpus.extend(pick(&objects(&scope, cpu_level), cores, "core")?),
                    None => cpus.extend(scope),
                }
            }
        }
        Ok(cpus)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slots_are_logical_indexes() {
        let host: Vec<Cpu> = (0..8)
            .map(|n| Cpu {
                socket: n / 4,
                numa: 0,
                cache: 0,
                core: n,
                id: n + 10,
            })
            .collect();
        let text = b"rank 1=b slot=0:*;1:3\r\nRANK 0 = a slot=1:0-2\nrank 2=+n1 slot=1,7\nrank 3=a";
        let ranks = parse(&TextFile::new("ranks", text)).unwrap();
        let ids = |rank: usize| super::super::ids(&ranks[rank].1.cpus(&host, Level::Core).unwrap());
        assert_eq!(ids(0), [14, 15, 16]);
        assert_eq!(ids(1), [10, 11, 12, 13, 17]);
        assert_eq!(ids(2), [11, 17]);
        assert_eq!(ids(3).len(), 8);
    }

    #[test]
    fn gaps_and_repeats_are_refused() {
        for text in [
            "rank 1=a",
            "rank 0=a\nrank 0=b",
            "rank 0=a slot=x",
            "a slots=2",
            "",
        ] {
            assert!(
                parse(&TextFile::new("ranks", text.as_bytes())).is_err(),
                "{text}"
            );
        }
    }
}

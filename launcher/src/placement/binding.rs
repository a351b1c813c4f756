//! Which CPUs each rank of one host may run on.

use anyhow::{Context, Result, ensure};

use super::policy::{Binding, Numbering, Policy};
use crate::topology::{Cpu, Hardware, Level, format_list, objects};

/// The CPUs of a host that `--cpu-set` leaves.
pub fn usable(all: &Hardware, policy: &Policy) -> Result<Hardware> {
    let Some(indexes) = &policy.cpu_set else {
        return Ok(all.clone());
    };
    let mut chosen =
        pick(&objects(&all.cpus, policy.cpu_level()), indexes, "CPU").context("in --cpu-set")?;
    chosen.sort();
    chosen.dedup();
    let quota = all.quota.filter(|&it| (it as usize) < chosen.len());
    Ok(Hardware {
        cpus: chosen,
        quota,
    })
}

/// The CPUs of the objects with these logical indexes.
pub fn pick(objects: &[&[Cpu]], indexes: &[u32], noun: &str) -> Result<Vec<Cpu>> {
    let object = |&index: &u32| {
        let last = objects.len().saturating_sub(1);
        let missing =
            || format!("there is no {noun} {index}: those that we may use are 0 to {last}");
        objects.get(index as usize).copied().with_context(missing)
    };
    Ok(indexes
        .iter()
        .map(object)
        .collect::<Result<Vec<_>>>()?
        .concat())
}

/// The CPUs of each of `ranks` ranks that share `cpus`.
pub fn bind(cpus: &[Cpu], ranks: usize, policy: &Policy) -> Result<Vec<Vec<Cpu>>> {
    match &policy.binding {
        Some(Binding::Unbound) => return Ok(vec![cpus.to_vec(); ranks]),
        Some(Binding::Sets(sets)) => {
            return sets
                .iter()
                .cycle()
                .take(ranks)
                .map(|it| numbered(cpus, it))
                .collect();
        }
        &Some(Binding::Run { level, width }) => return Ok(runs(cpus, ranks, level, width, policy)),
        _ => {}
    }
    let spread_over = policy
        .object
        .filter(|&level| level > Level::Core)
        .unwrap_or(Level::Host);
    let domains = objects(cpus, spread_over);
    let homes = domain_of_each_rank(domains.len(), ranks, policy);
    let mut sharers = vec![0; domains.len()];
    homes.iter().for_each(|&home| sharers[home] += 1);
    let mut placed = vec![0; domains.len()];
    let bind_next = |home: usize| {
        placed[home] += 1;
        bind_within(cpus, domains[home], placed[home] - 1, sharers[home], policy)
    };
    homes.into_iter().map(bind_next).collect()
}

fn numbered(cpus: &[Cpu], ids: &[u32]) -> Result<Vec<Cpu>> {
    let find = |id: &u32| {
        cpus.iter()
            .find(|cpu| cpu.id == *id)
            .copied()
            .with_context(|| {
                format!(
                    "there is no CPU {id}: those that we may use are {}",
                    format_list(&super::ids(cpus))
                )
            })
    };
    ids.iter().map(find).collect()
}

/// Each rank gets `width` objects of `level`, from where `--map-by` puts it or after the last rank's.
fn runs(cpus: &[Cpu], ranks: usize, level: Level, width: u32, policy: &Policy) -> Vec<Vec<Cpu>> {
    let (starts, units) = (
        objects(cpus, policy.object.unwrap_or(level)),
        objects(cpus, level),
    );
    let stride = policy.object.map_or(width, |_| policy.stride.unwrap_or(1)) as usize;
    let run = |rank: usize| {
        let start = &starts[rank % (starts.len() / stride).max(1) * stride][0];
        let own = units.iter().cycle().skip_while(|it| !it.contains(start));
        own.take(units.len().min(width as usize))
            .flat_map(|it| it.iter().copied())
            .collect()
    };
    (0..ranks).map(run).collect()
}

fn domain_of_each_rank(domains: usize, ranks: usize, policy: &Policy) -> Vec<usize> {
    let in_blocks = policy
        .ranks_per_object
        .filter(|_| policy.numbering != Some(Numbering::AcrossObjects));
    let home = |rank: usize| rank / in_blocks.unwrap_or(1) as usize % domains;
    let mut homes: Vec<usize> = (0..ranks).map(home).collect();
    if policy.numbering == Some(Numbering::Fill) {
        homes.sort_unstable();
    }
    homes
}

/// The CPUs of rank `index` of the `sharers` in `domain`.
fn bind_within(
    host: &[Cpu],
    domain: &[Cpu],
    index: usize,
    sharers: usize,
    policy: &Policy,
) -> Result<Vec<Cpu>> {
    let units = objects(domain, policy.cpu_level());
    if let Some(width) = policy.cpus_per_rank.map(|width| width as usize) {
        ensure!(
            sharers * width <= units.len() || policy.oversubscribe,
            "{sharers} ranks with PE={width} need {} CPUs, and there are {}; lower PE, or add \
             --use-hwthread-cpus or --oversubscribe",
            sharers * width,
            units.len()
        );
        let own = units
            .iter()
            .cycle()
            .skip(index * width % units.len())
            .take(width.min(units.len()));
        return Ok(own.flat_map(|unit| unit.iter().copied()).collect());
    }
    let object = policy.object.filter(|&level| level != Level::Host);
    let level = match (&policy.binding, object) {
        (&Some(Binding::To(level)), _) | (_, Some(level)) => level,
        _ => return Ok(even_share(domain, index, sharers)),
    };
    let anchor = match (object, policy.ranks_per_object) {
        (Some(small @ (Level::Thread | Level::Core)), per_object) => {
            let objects = objects(domain, small);
            let per_object = per_object.unwrap_or(1) as usize;
            let own = objects[index / per_object % objects.len()];
            own[(index % per_object + index / per_object / objects.len()) % own.len()]
        }
        // With only `--bind-to socket`, the sockets share the ranks evenly.
        (None, _) if level > Level::Core => units[index * units.len() / sharers][0],
        _ => units[index % units.len()][0],
    };
    Ok(host
        .iter()
        .filter(|cpu| cpu.place(level) == anchor.place(level))
        .copied()
        .collect())
}

/// Whole cores while they last, then threads. Ranks that outnumber even those are left free.
fn even_share(cpus: &[Cpu], index: usize, sharers: usize) -> Vec<Cpu> {
    let levels = [Level::Core, Level::Thread].map(|level| objects(cpus, level));
    match levels.iter().find(|units| units.len() >= sharers) {
        Some(units) => {
            units[index * units.len() / sharers..(index + 1) * units.len() / sharers].concat()
        }
        None => cpus.to_vec(),
    }
}

#[cfg(test)]
mod tests {
    use rmpi_job::Settings;

    use super::*;

    /// Two sockets of four cores; CPU n and CPU n + 8 share a core.
    fn bindings(ranks: usize, map_by: &str, rank_by: &str, bind_to: &str) -> Result<String> {
        let cpu = |id| Cpu {
            socket: id % 8 / 4,
            numa: id % 8 / 4,
            cache: 0,
            core: id % 8,
            id,
        };
        let mut cpus: Vec<Cpu> = (0..16).map(cpu).collect();
        cpus.sort();
        let (map_by, rank_by, bind_to) = (map_by.into(), rank_by.into(), bind_to.into());
        let policy = Policy::new(
            &Settings {
                map_by,
                rank_by,
                bind_to,
                ..Settings::default()
            },
            &Default::default(),
            None,
        )?;
        let lists = bind(&cpus, ranks, &policy)?
            .into_iter()
            .map(|own| format_list(&super::super::ids(&own)));
        Ok(lists.collect::<Vec<_>>().join(" "))
    }

    #[test]
    fn by_default_the_cpus_are_split_evenly_at_every_count() {
        assert_eq!(bindings(1, "", "", "").unwrap(), "0-15");
        assert_eq!(bindings(2, "", "", "").unwrap(), "0-3,8-11 4-7,12-15");
        assert_eq!(
            bindings(3, "", "", "").unwrap(),
            "0-1,8-9 2-4,10-12 5-7,13-15"
        );
        assert!(bindings(16, "", "", "").unwrap().starts_with("0 8 1 9 "));
        assert!(bindings(17, "", "", "").unwrap().starts_with("0-15 0-15 "));
    }

    #[test]
    fn policies_follow_open_mpi() {
        for (ranks, map_by, rank_by, bind_to, expected) in [
            (2, "", "", "core", "0,8 1,9"),
            (2, "", "", "hwthread", "0 8"),
            (2, "", "", "socket", "0-3,8-11 4-7,12-15"),
            (2, "core", "", "socket", "0-3,8-11 0-3,8-11"),
            (2, "socket", "", "none", "0-15 0-15"),
            (3, "socket", "", "core", "0,8 4,12 1,9"),
            (3, "numa", "core", "core", "0,8 1,9 4,12"),
            (4, "ppr:2:socket", "", "core", "0,8 1,9 4,12 5,13"),
            (3, "ppr:2:core", "", "hwthread", "0 8 1"),
            (2, "slot:PE=3", "", "", "0-2,8-10 3-5,11-13"),
            (2, "socket:PE=2", "", "", "0-1,8-9 4-5,12-13"),
            (2, "", "", "core:2", "0-1,8-9 2-3,10-11"),
            (3, "", "", "core:4", "0-3,8-11 4-7,12-15 0-3,8-11"),
            (2, "core:3", "", "core", "0,8 3,11"),
            (2, "socket", "", "core:2", "0-1,8-9 4-5,12-13"),
            (3, "", "", "user:9+2,4", "2,9 4 2,9"),
            (2, "slot,PE=3", "", "", "0-2,8-10 3-5,11-13"),
        ] {
            let found = bindings(ranks, map_by, rank_by, bind_to).unwrap();
            assert_eq!(
                found, expected,
                "--map-by {map_by} --rank-by {rank_by} --bind-to {bind_to}"
            );
        }
        assert!(bindings(3, "slot:PE=3", "", "").is_err());
    }
}

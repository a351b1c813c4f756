//! `PMI_process_mapping`, which says which ranks share a host.
//!
//! `(vector,(0,2,4),(2,1,1))` is a list of blocks: first host, number of hosts, ranks on each.
//! The list repeats until every rank has a host.

/// The key under which a launcher publishes the mapping.
pub const KEY: &str = "PMI_process_mapping";

/// The host of each of `size` ranks, numbered from 0 in order of first appearance.
pub fn parse(text: &str, size: usize) -> Option<Vec<u32>> {
    let list = text.strip_prefix("(vector,(")?.strip_suffix("))")?;
    let blocks: Vec<[u32; 3]> = list.split("),(").map(parse_block).collect::<Option<_>>()?;
    let hosts = blocks.iter().cycle().flat_map(|&[first, hosts, ranks]| {
        (first..first + hosts).flat_map(move |host| std::iter::repeat_n(host, ranks as usize))
    });
    Some(number_in_order(hosts.take(size)))
}

fn parse_block(text: &str) -> Option<[u32; 3]> {
    let numbers: Vec<u32> = text
        .split(',')
        .map(|n| n.parse().ok())
        .collect::<Option<_>>()?;
    let [first, hosts, ranks] = numbers.try_into().ok()?;
    first.checked_add(hosts)?;
    (hosts > 0 && ranks > 0).then_some([first, hosts, ranks])
}

/// Replaces each host by its place among the distinct hosts.
pub fn number_in_order<T: Ord>(hosts: impl IntoIterator<Item = T>) -> Vec<u32> {
    let mut numbers = std::collections::BTreeMap::new();
    let number = |host| {
        let next = numbers.len() as u32;
        *numbers.entry(host).or_insert(next)
    };
    hosts.into_iter().map(number).collect()
}

/// The mapping of ranks that run on `hosts`, if it fits in a PMI value.
pub fn format(hosts: &[u32]) -> Option<String> {
    let mut blocks: Vec<[usize; 3]> = Vec::new();
    for run in hosts.chunk_by(|a, b| a == b) {
        let host = run[0] as usize;
        match blocks.last_mut() {
            Some([first, count, ranks]) if *first + *count == host && *ranks == run.len() => {
                *count += 1;
            }
            _ => blocks.push([host, 1, run.len()]),
        }
    }
    if blocks.windows(2).all(|pair| pair[0] == pair[1]) {
        blocks.truncate(1);
    }
    let list: String = blocks
        .iter()
        .map(|[a, b, c]| format!(",({a},{b},{c})"))
        .collect();
    Some(format!("(vector{list})")).filter(|text| text.len() < super::VALUE_LIMIT)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn blocks_repeat_until_every_rank_is_placed() {
        assert_eq!(parse("(vector,(0,2,1))", 5).unwrap(), [0, 1, 0, 1, 0]);
        assert_eq!(parse("(vector,(0,1,2),(1,2,1))", 4).unwrap(), [0, 0, 1, 2]);
    }

    #[test]
    fn a_mapping_that_places_nobody_is_refused() {
        for text in [
            "",
            "(vector)",
            "(vector,(0,0,1))",
            "(vector,(4294967295,2,1))",
        ] {
            assert_eq!(parse(text, 2), None, "{text}");
        }
    }

    #[test]
    fn formatting_is_undone_by_parsing() {
        for hosts in [&[0, 0, 1, 1][..], &[0, 1, 0, 1], &[0, 1, 1, 0, 2], &[0]] {
            assert_eq!(parse(&format(hosts).unwrap(), hosts.len()).unwrap(), hosts);
        }
    }
}

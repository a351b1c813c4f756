//! One mention of a host, `[user@]name[:slots]`, checked so that it can never be an option or a
//! shell word.

use std::net::Ipv6Addr;

use anyhow::{Context, Result, ensure};

use super::ranges::{self, HOST_LIMIT};
use crate::placement::RANK_LIMIT;

/// A slot count from here up is more likely to be a port.
const PORT_LIKE: u32 = 1000;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Entry {
    pub name: String,
    pub user: Option<String>,
    pub port: Option<u16>,
    pub slots: Option<u32>,
    pub max_slots: Option<u32>,
}

/// Parses hosts separated by commas.
pub fn parse_list(list: &str, notices: &mut Vec<String>) -> Result<Vec<Entry>> {
    let mut entries = Vec::new();
    for item in ranges::split(list) {
        extend(&mut entries, parse_item(item, notices)?)?;
    }
    ensure!(!entries.is_empty(), "{list:?} names no host");
    Ok(entries)
}

pub fn extend(entries: &mut Vec<Entry>, more: Vec<Entry>) -> Result<()> {
    ensure!(
        entries.len() + more.len() <= HOST_LIMIT,
        "the list passes the limit of {HOST_LIMIT} hosts"
    );
    entries.extend(more);
    Ok(())
}

fn parse_item(item: &str, notices: &mut Vec<String>) -> Result<Vec<Entry>> {
    let (user, rest) = match item.rsplit_once('@') {
        Some((user, rest)) => (Some(parse_user(user)?), rest),
        None => (None, item),
    };
    let (names, slots) = match split_ipv6(rest) {
        Some((address, slots)) => (vec![address.to_owned()], slots),
        None => {
            let (pattern, slots) = rest
                .split_once(':')
                .map_or((rest, None), |(a, b)| (a, Some(b)));
            let names = ranges::expand(pattern)?;
            ensure!(
                names.iter().all(|name| is_plain_word(name)),
                "{pattern:?} is not a host name; use letters, digits, dots, dashes and \
                 underscores, with no dash first"
            );
            (names, slots)
        }
    };
    let slots = slots
        .map(parse_slots)
        .transpose()
        .with_context(|| format!("in {item:?}"))?;
    if let Some(count @ PORT_LIKE..=65535) = slots {
        let name = &names[0];
        notices.push(format!(
            "{item} means {count} slots. For an SSH port, write \"{name} port={count}\" in a hostfile"
        ));
    }
    let entry = |name| Entry {
        name,
        user: user.clone(),
        slots,
        ..Entry::default()
    };
    Ok(names.into_iter().map(entry).collect())
}

/// Splits `fe80::1%eth0`, `[::1]` or `[::1]:4` into the address and the slots.
fn split_ipv6(text: &str) -> Option<(&str, Option<&str>)> {
    let (address, slots) = match text.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
        Some((address, "")) => (address, None),
        Some((address, rest)) => (address, Some(rest.strip_prefix(':')?)),
        None => (text, None),
    };
    let (bare, zone) = address
        .split_once('%')
        .map_or((address, None), |(a, z)| (a, Some(z)));
    (bare.parse::<Ipv6Addr>().is_ok() && zone.is_none_or(is_plain_word)).then_some((address, slots))
}

pub fn parse_slots(text: &str) -> Result<u32> {
    (text
        .trim()
        .parse()
        .ok()
        .filter(|&slots| slots <= RANK_LIMIT))
    .with_context(|| {
        format!("{text:?} is not a count of slots; write a number from 0 to {RANK_LIMIT}")
    })
}

pub fn parse_user(text: &str) -> Result<String> {
    // Directory services make names such as `ann@example.org`.
    ensure!(
        text.len() <= 255 && text.split('@').all(is_plain_word),
        "{text:?} is not a user name; use letters, digits, dots, dashes and underscores"
    );
    Ok(text.into())
}

fn is_plain_word(text: &str) -> bool {
    let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
    !text.is_empty() && !text.starts_with('-') && text.bytes().all(allowed)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(list: &str) -> Result<Vec<(String, Option<u32>)>> {
        Ok(parse_list(list, &mut Vec::new())?
            .into_iter()
            .map(|e| (e.name, e.slots))
            .collect())
    }

    #[test]
    fn addresses_ranges_and_slots_combine() {
        let expected = [
            ("::1", None),
            ("fe80::1%ib0", Some(4)),
            ("n1", Some(2)),
            ("n2", Some(2)),
        ];
        let parsed = parse("::1,[fe80::1%ib0]:4, me@n[1-2]:2").unwrap();
        assert_eq!(
            parsed,
            expected.map(|(name, slots)| (name.to_owned(), slots))
        );
    }

    #[test]
    fn a_name_is_never_an_option_or_a_shell_word() {
        for list in [
            "-oProxyCommand=x",
            "a;b",
            "$(id)",
            "`id`",
            "a b",
            "-l@a",
            "a@-b",
            "::1%$x",
            "",
        ] {
            assert!(parse(list).is_err(), "{list}");
        }
    }
}

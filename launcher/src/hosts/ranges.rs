//! Host lists with bracket ranges, as Slurm writes them: `n-[001-002,004],m7`.

use anyhow::{Context, Result, bail, ensure};

/// The most hosts that one list or file may name.
pub const HOST_LIMIT: usize = 100_000;
const NAME_LIMIT: usize = 255;

/// The items of a list, split at the commas outside brackets.
pub fn split(list: &str) -> impl Iterator<Item = &str> {
    let mut inside = false;
    let separates = move |c| {
        inside = c == '[' || (inside && c != ']');
        c == ',' && !inside
    };
    list.split(separates)
        .map(str::trim)
        .filter(|item| !item.is_empty())
}

/// Every name that one item stands for, in order.
pub fn expand(item: &str) -> Result<Vec<String>> {
    let mut names = vec![String::new()];
    let mut rest = item;
    loop {
        let (literal, bracketed) = match rest.split_once('[') {
            Some((literal, bracketed)) => (literal, Some(bracketed)),
            None => (rest, None),
        };
        ensure!(
            names[0].len() + literal.len() <= NAME_LIMIT,
            "a host name is past the limit of {NAME_LIMIT} characters"
        );
        names.iter_mut().for_each(|name| name.push_str(literal));
        let Some(bracketed) = bracketed else {
            return Ok(names);
        };
        let (inside, after) = bracketed
            .split_once(']')
            .with_context(|| format!("{item:?} lacks a closing ]"))?;
        let numbers =
            numbers(inside, HOST_LIMIT / names.len()).with_context(|| format!("in {item:?}"))?;
        names = (names.iter())
            .flat_map(|name| numbers.iter().map(move |number| format!("{name}{number}")))
            .collect();
        rest = after;
    }
}

fn numbers(ranges: &str, room: usize) -> Result<Vec<String>> {
    let mut numbers = Vec::new();
    for range in ranges.split(',').map(str::trim) {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let width = first.len();
        let (Ok(first), Ok(last), ..=20) = (first.parse::<u64>(), last.parse::<u64>(), width)
        else {
            bail!("{range:?} is not a range; write numbers, as in node[01-04,07]");
        };
        ensure!(
            first <= last,
            "the range {range} runs backwards; put the smaller number first"
        );
        ensure!(
            last - first < (room - numbers.len()) as u64,
            "the range expands past the limit of {HOST_LIMIT} hosts"
        );
        numbers.extend((first..=last).map(|number| format!("{number:0width$}")));
    }
    Ok(numbers)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_keep_their_padding_and_order() {
        let items: Vec<_> = split("n-[009-010,004],m7,").collect();
        assert_eq!(items, ["n-[009-010,004]", "m7"]);
        assert_eq!(expand(items[0]).unwrap(), ["n-009", "n-010", "n-004"]);
        assert_eq!(
            expand("r[1-2]n[8-9].x").unwrap(),
            ["r1n8.x", "r1n9.x", "r2n8.x", "r2n9.x"]
        );
    }

    #[test]
    fn a_huge_or_broken_range_is_refused() {
        for item in [
            "n[0-18446744073709551615]",
            "a[1-999]b[1-999]",
            "n[4-1]",
            "n[1",
            "n[]",
        ] {
            assert!(expand(item).is_err(), "{item}");
        }
    }
}

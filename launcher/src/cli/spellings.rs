//! The table of other launchers' flags, MCA keys and variables, which `spellings.txt` holds.

use std::sync::LazyLock;

use rmpi_job::settings::Value;

/// Whose rules a command line expects. Of several signs, the last in this order wins.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Dialect {
    #[default]
    Unknown,
    Hydra,
    Intel,
    OpenMpi,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    /// Our flags, with `{}` for the value.
    Flags(&'static str),
    /// That of our flag of the same name.
    Own,
    /// The value is a list of items, each of which has a row.
    Items,
    Nothing,
    Notice(&'static str),
    Refused(&'static str),
}

#[derive(Debug)]
pub struct Row {
    pub topic: &'static str,
    pub names: Vec<&'static str>,
    pub values: &'static str,
    /// Who spells it so, and the same if that tells whose line this is.
    pub launcher: Dialect,
    pub sign: Dialect,
    pub effect: Effect,
}

pub static ROWS: LazyLock<Vec<Row>> = LazyLock::new(|| {
    let (mut rows, mut topic) = (Vec::new(), "");
    for line in include_str!("spellings.txt").lines() {
        if let Some(heading) = line.strip_prefix("## ") {
            topic = heading;
        } else if !line.is_empty() && !line.starts_with('#') {
            rows.push(Row::parse(topic, line).expect("each row has four columns"));
        }
    }
    rows
});

/// The first row for `-flag`, `mca_key` or `$VARIABLE` that takes this value.
pub fn find(name: &str, value: &str) -> Option<&'static Row> {
    (ROWS.iter()).find(|row| row.names.contains(&name) && row.takes(value))
}

/// Whether some row has this name. A switch that is off fits none, and means nothing.
pub fn is_known(name: &str) -> bool {
    ROWS.iter().any(|row| row.names.contains(&name))
}

impl Row {
    fn parse(topic: &'static str, line: &'static str) -> Option<Row> {
        let [names, values, letter, effect] = Vec::from_iter(line.split('|').map(str::trim))
            .try_into()
            .ok()?;
        let launcher = match letter {
            "O" | "o" => Dialect::OpenMpi,
            "H" | "h" => Dialect::Hydra,
            "I" | "i" => Dialect::Intel,
            _ => return None,
        };
        let is_sign = letter.starts_with(char::is_uppercase);
        Some(Row {
            topic,
            names: names.split(' ').collect(),
            values,
            launcher,
            sign: if is_sign { launcher } else { Dialect::Unknown },
            effect: match effect.split_once(": ").unwrap_or((effect, "")) {
                ("own", _) => Effect::Own,
                ("items", _) => Effect::Items,
                ("nothing", _) => Effect::Nothing,
                ("notice", why) => Effect::Notice(why),
                ("refused", cure) => Effect::Refused(cure),
                _ => Effect::Flags(effect),
            },
        })
    }

    pub fn places_ranks(&self) -> bool {
        matches!(self.topic, "Ranks on hosts" | "CPUs and memory") && self.effect != Effect::Nothing
    }

    fn takes(&self, value: &str) -> bool {
        let value = value.trim().to_ascii_lowercase();
        // Intel MPI also writes "enable" and "disable".
        let switch = || bool::parse(&value).or_else(|_| bool::parse(&format!("{value}d")));
        match self.values.strip_prefix('=') {
            None => true,
            Some(word @ ("true" | "false")) => !value.is_empty() && switch() == Ok(word == "true"),
            Some(patterns) => (patterns.split(' ')).any(|it| fits(it.as_bytes(), value.as_bytes())),
        }
    }
}

fn fits(pattern: &[u8], text: &[u8]) -> bool {
    match (pattern, text) {
        ([], _) => text.is_empty(),
        ([b'*', rest @ ..], _) => (0..=text.len()).any(|start| fits(rest, &text[start..])),
        ([b'#', rest @ ..], [b'0'..=b'9', more @ ..]) => fits(rest, more),
        ([wanted, rest @ ..], [found, more @ ..]) => wanted == found && fits(rest, more),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_row_leads_to_flags_that_exist() {
        let command = super::super::command();
        let exists = |flag: &str| {
            let name = flag.trim_start_matches('-').split('=').next();
            (command
                .get_arguments()
                .flat_map(super::super::dialect::names))
            .any(|it| Some(it.as_str()) == name)
        };
        for row in ROWS.iter() {
            match row.effect {
                Effect::Flags(flags) => assert!(flags.split(' ').all(exists), "{row:?}"),
                Effect::Own => assert!(row.names.iter().all(|it| exists(it)), "{row:?}"),
                _ => {}
            }
        }
    }
}

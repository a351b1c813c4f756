//! `calls.txt`, with each collective expanded into its three forms.

use crate::Abi;
use crate::parameter::Parameter;

pub struct Chapter {
    pub title: &'static str,
    pub calls: Vec<Call>,
}

/// What the implementation gets after the row's own arguments.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Extra {
    Nothing,
    Large,
    Blocking,
    Immediate,
    Persistent,
}

#[derive(Clone)]
pub struct Call {
    /// The name in C.
    pub name: String,
    /// The name of the Rust function that serves it.
    pub implementation: String,
    /// The implementation's arguments, each made of one parameter or of a `{ group }`.
    pub arguments: Vec<Vec<Parameter>>,
    pub extra: Extra,
    /// The type that it returns in place of an error code.
    pub result: Option<&'static str>,
    pub variadic: bool,
    /// Its implementation takes no arguments.
    pub bare: bool,
    /// It has a shortcut in `boundary::plain`.
    pub plain: bool,
    abis: Vec<Abi>,
}

impl Call {
    pub fn is_in(&self, abi: Abi) -> bool {
        self.abis.is_empty() || self.abis.contains(&abi)
    }

    /// Every C parameter, with those that the form adds.
    pub fn parameters(&self) -> Vec<Parameter> {
        let added: &[&'static str] = match self.extra {
            Extra::Immediate => &["Request *request"],
            Extra::Persistent => &["Info info", "Request *request"],
            _ => &[],
        };
        let own = self.arguments.iter().flatten().cloned();
        own.chain(added.iter().copied().map(Parameter::parse))
            .collect()
    }

    pub fn has_large_form(&self) -> bool {
        self.arguments.iter().flatten().any(Parameter::grows)
    }

    /// Each exported name, and whether it is of the large-count form.
    pub fn symbols(&self) -> Vec<(String, bool)> {
        let mut symbols = vec![(self.name.clone(), false)];
        if self.has_large_form() {
            symbols.push((format!("{}_c", self.name), true));
        }
        if self.name.starts_with("MPI_") || self.name.starts_with("MPIX_") {
            let profiled = |(name, large)| (format!("P{name}"), large);
            symbols.extend(symbols.clone().into_iter().map(profiled));
        }
        symbols
    }

    /// The name of its function in `rmpi_c::entries`.
    pub fn entry(&self) -> String {
        self.name.to_lowercase()
    }
}

pub fn chapters() -> Vec<Chapter> {
    let parse_chapter = |(heading, rows): (&'static str, Vec<&'static str>)| Chapter {
        title: heading.trim_matches(['[', ']']),
        calls: rows.into_iter().flat_map(parse_row).collect(),
    };
    let sections = crate::sections(include_str!("../calls.txt"));
    sections.into_iter().map(parse_chapter).collect()
}

pub fn all() -> impl Iterator<Item = Call> {
    chapters().into_iter().flat_map(|chapter| chapter.calls)
}

fn parse_row(row: &'static str) -> Vec<Call> {
    let [head, list, tail] = row.split(['(', ')']).collect::<Vec<_>>()[..] else {
        panic!("calls.txt: expected one pair of parentheses in {row:?}");
    };
    let mut flags: Vec<&str> = head.split_whitespace().collect();
    let name = flags.pop().expect("a row has a name");
    let (result, served_by) = tail.split_once(" = ").unwrap_or((tail, name));
    let call = Call {
        name: if name.starts_with("MPI") {
            name.to_owned()
        } else {
            format!("MPI_{name}")
        },
        implementation: served_by.to_lowercase(),
        arguments: parse_arguments(list.trim_end_matches(", ...")),
        extra: if flags.contains(&"constructor") {
            Extra::Large
        } else {
            Extra::Nothing
        },
        result: result.strip_prefix(" -> "),
        variadic: list.ends_with("..."),
        bare: flags.contains(&"bare"),
        plain: flags.contains(&"plain"),
        abis: Vec::from_iter(
            Abi::ALL
                .into_iter()
                .filter(|abi| flags.contains(&abi.flag())),
        ),
    };
    if !flags.contains(&"collective") {
        return vec![call];
    }
    let forms = [
        (format!("MPI_{name}"), Extra::Blocking),
        (format!("MPI_I{}", name.to_lowercase()), Extra::Immediate),
        (format!("MPI_{name}_init"), Extra::Persistent),
    ];
    forms
        .map(|(name, extra)| Call {
            name,
            extra,
            plain: call.plain && extra == Extra::Blocking,
            ..call.clone()
        })
        .into()
}

fn parse_arguments(list: &'static str) -> Vec<Vec<Parameter>> {
    let mut arguments: Vec<Vec<Parameter>> = Vec::new();
    let mut in_group = false;
    for text in list.split_terminator(", ") {
        let parameter = Parameter::parse(text.trim_matches(['{', '}']));
        match arguments.last_mut() {
            Some(group) if in_group => group.push(parameter),
            _ => arguments.push(vec![parameter]),
        }
        in_group = (in_group || text.starts_with('{')) && !text.ends_with('}');
    }
    arguments
}

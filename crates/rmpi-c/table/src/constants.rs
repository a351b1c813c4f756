//! `constants.txt`, and its Rust form.

use crate::Abi;

pub struct Group {
    pub title: &'static str,
    pub c_type: &'static str,
    pub rows: Vec<Constant>,
}

pub struct Constant {
    pub name: &'static str,
    mpich: &'static str,
    standard: &'static str,
}

impl Constant {
    pub fn value(&self, abi: Abi) -> Option<&'static str> {
        let text = match abi {
            Abi::Mpich => self.mpich,
            Abi::Standard => self.standard,
        };
        (text != "-").then_some(text)
    }
}

pub fn groups() -> Vec<Group> {
    let parse_row = |row: &'static str| match row.split_whitespace().collect::<Vec<_>>()[..] {
        [name, mpich, standard] => Constant {
            name,
            mpich,
            standard,
        },
        _ => panic!("constants.txt: expected a name and two values in {row:?}"),
    };
    let parse_group = |(heading, rows): (&'static str, Vec<&'static str>)| {
        let (title, c_type) = heading[1..]
            .split_once("] ")
            .expect("a heading ends in a type");
        let rows = rows.into_iter().map(parse_row).collect();
        Group {
            title,
            c_type,
            rows,
        }
    };
    let sections = crate::sections(include_str!("../constants.txt"));
    sections.into_iter().map(parse_group).collect()
}

/// A Rust constant for each row, named without `MPI_`.
pub fn rust_constants() -> String {
    let mut out = String::new();
    for row in groups().iter().flat_map(|group| &group.rows) {
        let name = row.name;
        let short = match name.strip_prefix("MPI_") {
            Some(short) if short.starts_with('2') => format!("TWO_{}", &short[1..]),
            short => short.unwrap_or(name).to_owned(),
        };
        let [mpich, standard] =
            [Abi::Mpich, Abi::Standard].map(|abi| row.value(abi).unwrap_or("Constant::ABSENT"));
        out += &format!(
            "pub const {short}: Constant = \
             Constant {{ name: {name:?}, mpich: {mpich}, standard: {standard} }};\n"
        );
    }
    out
}

//! `constants.txt`, and its Rust form.

use crate::Abi;
use crate::parameter::HANDLES;

/// In Open MPI's ABI, the engine's handle for a predefined object is this, plus `NUMBERS` for each
/// kind before its own, plus its Fortran number.
const FIRST_OBJECT: usize = 0x1000;
const NUMBERS: usize = 128;

pub struct Group {
    pub title: &'static str,
    pub c_type: &'static str,
    pub rows: Vec<Constant>,
}

pub struct Constant {
    pub name: &'static str,
    c_type: &'static str,
    /// In the order of [`Abi::ALL`].
    values: [&'static str; 3],
}

/// What a predefined handle points to in Open MPI's ABI.
pub struct Object {
    pub symbol: &'static str,
    /// A program copies so many into itself as it is loaded.
    pub bytes: usize,
    /// Its place among all objects.
    pub index: usize,
}

impl Object {
    pub const PLACES: usize = HANDLES.len() * NUMBERS;

    pub fn handle(&self) -> usize {
        FIRST_OBJECT + self.index
    }
}

impl Constant {
    /// For a handle of Open MPI's ABI, its value in Fortran.
    pub fn value(&self, abi: Abi) -> Option<&'static str> {
        let text = self.values[abi as usize].rsplit(':').next()?;
        (text != "-").then_some(text)
    }

    pub fn number(&self, abi: Abi) -> Option<i64> {
        let text = self.value(abi)?;
        let number = match text.strip_prefix("0x") {
            Some(digits) => i64::from_str_radix(digits, 16),
            None => text.parse(),
        };
        Some(number.expect("a constant is a number"))
    }

    pub fn object(&self) -> Option<Object> {
        let (symbol, number) = self.values[Abi::OpenMpi as usize].split_once(':')?;
        let kind = self.c_type.trim_start_matches("MPI_");
        let kinds_before = HANDLES.iter().position(|&handle| handle == kind);
        let number = number.parse::<usize>().ok().filter(|&it| it < NUMBERS);
        let bytes = match kind {
            "Group" | "Info" | "Message" | "Request" => 256,
            "Errhandler" => 1024,
            "File" => 1536,
            "Op" => 2048,
            _ => 512,
        };
        Some(Object {
            symbol,
            bytes,
            index: kinds_before.expect("an object is of a handle's type") * NUMBERS
                + number.expect("an object has a small number"),
        })
    }
}

/// The constants that programs see.
pub fn groups() -> Vec<Group> {
    let mut groups = all_groups();
    for group in &mut groups {
        group.rows.retain(|row| !row.name.starts_with("MPIR_"));
    }
    groups
}

/// Every constant, in headers or not.
pub fn all() -> impl Iterator<Item = Constant> {
    all_groups().into_iter().flat_map(|group| group.rows)
}

fn all_groups() -> Vec<Group> {
    let parse_group = |(heading, rows): (&'static str, Vec<&'static str>)| {
        let (title, c_type) = heading[1..]
            .split_once("] ")
            .expect("a heading ends in a type");
        let parse_row = |row: &'static str| match row.split_whitespace().collect::<Vec<_>>()[..] {
            [name, mpich, standard, open_mpi] => Constant {
                name,
                c_type,
                values: [mpich, standard, open_mpi],
            },
            _ => panic!("constants.txt: expected a name and three values in {row:?}"),
        };
        Group {
            title,
            c_type,
            rows: rows.into_iter().map(parse_row).collect(),
        }
    };
    let sections = crate::sections(include_str!("../constants.txt"));
    sections.into_iter().map(parse_group).collect()
}

/// A Rust constant for each row, named without `MPI_`.
pub fn rust_constants() -> String {
    let mut out = format!(
        "pub(crate) const FIRST_OBJECT: u32 = {FIRST_OBJECT};\n\
         pub(crate) const FORTRAN_NUMBERS: u32 = {NUMBERS};\n"
    );
    for row in all() {
        let name = row.name;
        let short = match name.strip_prefix("MPI_") {
            Some(short) if short.starts_with('2') => format!("TWO_{}", &short[1..]),
            short => short.unwrap_or(name).to_owned(),
        };
        let values = Abi::ALL.map(|abi| match row.object() {
            Some(object) if abi == Abi::OpenMpi => object.handle().to_string(),
            _ => row.value(abi).unwrap_or("Constant::ABSENT").to_owned(),
        });
        out += &format!(
            "pub const {short}: Constant = Constant {{ name: {name:?}, values: [{}] }};\n",
            values.join(", ")
        );
    }
    out
}

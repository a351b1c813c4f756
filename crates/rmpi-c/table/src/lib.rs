//! Reads the table of the C interface (`calls.txt`, `constants.txt`) and writes what follows from
//! it: the two headers, each library's exports, the entries that convert arguments for the
//! implementations in `rmpi-c`, and the coverage page. A malformed table is a panic at build time.

mod calls;
mod constants;
mod coverage;
mod entries;
mod exports;
pub mod fortran;
mod header;
mod implementations;
mod parameter;

use std::path::Path;
use std::{env, fs};

pub use coverage::coverage;
pub use header::header;

/// A binary interface.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Abi {
    Mpich,
    Standard,
    /// Its header is Open MPI's own.
    OpenMpi,
}

impl Abi {
    pub const ALL: [Abi; 3] = [Abi::Mpich, Abi::Standard, Abi::OpenMpi];

    /// Its flag in `calls.txt`.
    fn flag(self) -> &'static str {
        match self {
            Abi::Mpich => "mpich",
            Abi::Standard => "standard",
            Abi::OpenMpi => "open-mpi",
        }
    }
}

/// The names of the constants that an ABI has.
pub fn constant_names(abi: Abi) -> Vec<&'static str> {
    let rows = constants::groups().into_iter().flat_map(|group| group.rows);
    rows.filter(|row| row.value(abi).is_some())
        .map(|row| row.name)
        .collect()
}

/// The build script of `rmpi-c`.
pub fn build_entries() {
    println!("cargo::rerun-if-changed=src/calls");
    let found = implementations::find(Path::new("src/calls"));
    write_output("entries.rs", &entries::entries(&found));
    write_output("constants.rs", &constants::rust_constants());
}

/// The build script of a library.
pub fn build_library(abi: Abi, soname: &str) {
    println!("cargo::rerun-if-changed=build.rs");
    // The service thread and the exit handler outlive a `dlclose`.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,{soname},-z,nodelete");
    write_output("exports.rs", &exports::exports(abi));
}

fn write_output(name: &str, text: &str) {
    let directory = env::var_os("OUT_DIR").expect("cargo sets OUT_DIR for a build script");
    fs::write(Path::new(&directory).join(name), text).expect("OUT_DIR is writable");
}

/// A table's rows under their `[headings]`, without comments and blank lines.
fn sections(table: &'static str) -> Vec<(&'static str, Vec<&'static str>)> {
    let mut sections: Vec<(&str, Vec<&str>)> = Vec::new();
    for line in table.lines().map(str::trim) {
        if line.starts_with('[') {
            sections.push((line, Vec::new()));
        } else if !line.is_empty() && !line.starts_with('#') {
            let (_, rows) = sections.last_mut().expect("a heading comes first");
            rows.push(line);
        }
    }
    sections
}

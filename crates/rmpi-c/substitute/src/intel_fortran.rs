//! MPICH's and Intel's Fortran libraries have one name. MPICH's works on top of rmpi and holds the
//! code of its modules, so it stays. Intel's needs private symbols of Intel MPI, so it is replaced.

use std::fs::File;
use std::path::Path;

use object::elf::{FileHeader64, SHT_DYNSYM};
use object::read::elf::{FileHeader, Sym};
use object::{Endianness, ReadCache};

const PRIVATE: [&[u8]; 3] = [b"MPII_F_TRUE", b"MPIR_F_TRUE", b"impi_malloc"];

/// Whether to take ours in place of a file that the loader is about to try. At the end of its
/// search, ours is better than none.
pub fn is_replaced(candidate: &Path, is_last_resort: bool) -> bool {
    let name = candidate.file_name().and_then(|name| name.to_str());
    // A bare name is not a file yet.
    if !name.is_some_and(|name| name.starts_with("libmpifort.so")) || candidate.iter().count() < 2 {
        return false;
    }
    match File::open(candidate) {
        Ok(file) => needs_intel_mpi(file).unwrap_or(false),
        Err(_) => is_last_resort,
    }
}

fn needs_intel_mpi(file: File) -> Option<bool> {
    let file = &ReadCache::new(file);
    let header = FileHeader64::<Endianness>::parse(file).ok()?;
    let endian = header.endian().ok()?;
    let symbols = header
        .sections(endian, file)
        .ok()?
        .symbols(endian, file, SHT_DYNSYM)
        .ok()?;
    let imports = symbols.iter().filter(|symbol| symbol.is_undefined(endian));
    let mut names = imports.filter_map(|symbol| symbols.symbol_name(endian, symbol).ok());
    Some(names.any(|name| PRIVATE.contains(&name)))
}

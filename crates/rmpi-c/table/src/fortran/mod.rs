//! What Fortran gets from the table: the library's Rust code and symbols, `mpif.h` and the modules.

mod bindings;
mod declarations;
mod imports;
mod procedure;
mod source;
mod symbols;

use std::env;
use std::process::{Command, Stdio};

pub use source::{gfortran_entries, include_file, modules};

use crate::{Abi, write_output};

/// The build script of a Fortran library, which needs the C library named `c_soname`.
pub fn build_library(abi: Abi, soname: &str, c_soname: &str) {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-check-cfg=cfg(mpich)");
    if abi == Abi::Mpich {
        println!("cargo::rustc-cfg=mpich");
    }
    write_output("imports.rs", &imports::imports(abi));
    write_output("bindings.rs", &bindings::bindings(abi));

    // Cargo cannot link one shared library to another, so an empty one of that name stands in.
    let variable = |name| env::var(name).expect("cargo sets it for a build script");
    let stand_in = format!("{}/{c_soname}", variable("OUT_DIR"));
    let linker = env::var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}"));
    let status = Command::new(variable("RUSTC"))
        .args(["-", "--crate-type=cdylib", "-o", &stand_in])
        .args(["--target", &variable("TARGET")])
        .arg(format!("-Clink-arg=-Wl,-soname,{c_soname}"))
        .args(linker)
        .stdin(Stdio::null())
        .status();
    assert!(
        status.is_ok_and(|it| it.success()),
        "cannot make {stand_in}"
    );
    // The C library keeps pointers to our callbacks, which so must outlive a `dlclose`.
    let own = format!("-Wl,-soname,{soname},-z,nodelete,-rpath,$ORIGIN,--no-as-needed");
    println!("cargo::rustc-cdylib-link-arg={own}");
    println!("cargo::rustc-cdylib-link-arg={stand_in}");
}

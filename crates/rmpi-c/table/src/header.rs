//! Fills in `header.h.in`. A line that begins `@mpich` or `@standard` is in that ABI's header only.

use crate::parameter::{HANDLES, c_type};
use crate::{Abi, calls, constants};

/// The text of `mpi.h` or `mpi_abi.h`.
pub fn header(abi: Abi) -> String {
    let mut out = String::new();
    for line in include_str!("../header.h.in").lines() {
        let (marker, rest) = line.split_once(' ').unwrap_or((line, ""));
        out += &match (marker, abi) {
            ("@mpich", Abi::Mpich) | ("@standard", Abi::Standard) => format!("{rest}\n"),
            ("@mpich" | "@standard", _) => continue,
            ("@handles", _) => HANDLES.map(|name| handle_type(name, abi)).concat(),
            ("@constants", _) => definitions(abi),
            ("@calls", _) => prototypes(abi),
            _ => line.replace("@version", env!("CARGO_PKG_VERSION")) + "\n",
        };
    }
    out
}

fn handle_type(name: &str, abi: Abi) -> String {
    // The structs' names are part of the ABI, since C++ mangles them into a program's symbols.
    match (abi, name) {
        (Abi::Mpich, "File") => "typedef struct ADIOI_FileD *MPI_File;\n".to_owned(),
        (Abi::Mpich, _) => format!("typedef int MPI_{name};\n"),
        _ => format!("typedef struct MPI_ABI_{name} *MPI_{name};\n"),
    }
}

fn definitions(abi: Abi) -> String {
    let mut out = String::new();
    for group in constants::groups() {
        let enumeration = group.c_type.strip_prefix("enum ");
        let define = |row: &constants::Constant| {
            let (name, value) = (row.name, row.value(abi)?);
            Some(match group.c_type {
                _ if enumeration.is_some() => format!("    {name} = {value}"),
                "int" if value.starts_with('-') => format!("#define {name} ({value})"),
                "int" => format!("#define {name} {value}"),
                c_type => format!("#define {name} (({c_type}){value})"),
            })
        };
        let lines: Vec<String> = group.rows.iter().filter_map(define).collect();
        if lines.is_empty() {
            continue;
        }
        out += &format!("\n/* {} */\n", group.title);
        out += &match enumeration {
            Some(name) => format!(
                "typedef enum {name} {{\n{}\n}} {name};\n",
                lines.join(",\n")
            ),
            None => lines.join("\n") + "\n",
        };
    }
    out
}

fn prototypes(abi: Abi) -> String {
    let mut out = String::new();
    for chapter in calls::chapters() {
        let mut lines = String::new();
        for call in chapter.calls.iter().filter(|call| call.is_in(abi)) {
            let result = c_type(call.result.unwrap_or("int"));
            for (symbol, large) in call.symbols() {
                let parameters = call.parameters();
                let mut list: Vec<_> = parameters.iter().map(|p| p.c_declaration(large)).collect();
                list.extend(call.variadic.then(|| "...".to_owned()));
                list.extend(parameters.is_empty().then(|| "void".to_owned()));
                lines += &format!("{result} {symbol}({});\n", list.join(", "));
            }
        }
        if !lines.is_empty() {
            out += &format!("\n/* {} */\n{lines}", chapter.title);
        }
    }
    out
}

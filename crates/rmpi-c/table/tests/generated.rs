//! The generated files against their references.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use rmpi_c_table::{Abi, constant_names, coverage, header};

/// What newer versions of MPICH changed or added, so that Debian's header cannot confirm it.
const NEWER_THAN_DEBIAN: [&str; 4] = [
    "MPI_VERSION",
    "MPI_SUBVERSION",
    "MPI_INTEGER16",
    "MPI_COMM_TYPE_HW_",
];

const TYPES: &str = "Aint Count Offset Status Comm Datatype Errhandler File Group Info Message Op \
    Request Session Win T_enum T_cvar_handle T_pvar_handle T_pvar_session T_event_registration \
    T_event_instance T_cb_safety T_source_order";
const FUNCTION_CONSTANTS: &str = "NULL_COPY_FN NULL_DELETE_FN COMM_NULL_COPY_FN COMM_NULL_DELETE_FN \
    TYPE_NULL_COPY_FN TYPE_NULL_DELETE_FN WIN_NULL_COPY_FN WIN_NULL_DELETE_FN CONVERSION_FN_NULL \
    CONVERSION_FN_NULL_C";

/// C expressions for every constant and layout of an ABI.
fn facts(abi: Abi) -> Vec<String> {
    let mut facts: Vec<String> = constant_names(abi).into_iter().map(Into::into).collect();
    facts.extend(
        FUNCTION_CONSTANTS
            .split_whitespace()
            .map(|name| format!("MPI_{name}")),
    );
    for name in TYPES.split_whitespace() {
        facts.extend([
            format!("sizeof(MPI_{name})"),
            format!("_Alignof(MPI_{name})"),
        ]);
    }
    let (structs, hidden, others) = match abi {
        Abi::Mpich => (
            "Status F08_status",
            "count_lo count_hi_and_cancelled",
            "sizeof(MPI_Fint) sizeof(MPI_F08_status)",
        ),
        _ => (
            "Status",
            "MPI_internal",
            "MPI_DUP_FN MPI_COMM_DUP_FN MPI_TYPE_DUP_FN MPI_WIN_DUP_FN",
        ),
    };
    for name in structs.split(' ') {
        let fields = ["MPI_SOURCE", "MPI_TAG", "MPI_ERROR"]
            .into_iter()
            .chain(hidden.split(' '));
        facts.extend(fields.map(|field| format!("offsetof(MPI_{name}, {field})")));
    }
    facts.extend(others.split(' ').map(Into::into));
    facts
}

/// Compiles and runs a program that includes `header`, and returns its output.
fn run_c(header: &Path, declarations: &str, body: &str) -> String {
    let folder = tempfile::tempdir().unwrap();
    let source = format!(
        "#include <stddef.h>\n#include <stdint.h>\n#include <stdio.h>\n#include {header:?}\n\
         {declarations}\nint main(void) {{\n{body}return 0;\n}}\n"
    );
    fs::write(folder.path().join("probe.c"), source).unwrap();
    let mut compile = Command::new("cc");
    compile
        .args(["probe.c", "-o", "probe", "-I"])
        .arg(header.parent().unwrap());
    let compiled = compile.current_dir(&folder).output().unwrap();
    assert!(
        compiled.status.success(),
        "{}",
        String::from_utf8_lossy(&compiled.stderr)
    );
    let output = Command::new(folder.path().join("probe")).output().unwrap();
    String::from_utf8(output.stdout).unwrap()
}

fn assert_same_values(abi: Abi, reference: &Path, facts: &[String]) {
    let folder = tempfile::tempdir().unwrap();
    let ours = folder.path().join("ours.h");
    fs::write(&ours, header(abi)).unwrap();
    let print = |fact| format!("printf(\"{fact} = %lld\\n\", (long long)({fact}));\n");
    let body: String = facts.iter().map(print).collect();
    let [found, expected] = [&ours, reference].map(|header| run_c(header, "", &body));
    assert_eq!(found.lines().count(), facts.len());
    let differing: Vec<_> = found
        .lines()
        .zip(expected.lines())
        .filter(|(a, b)| a != b)
        .collect();
    assert!(
        differing.is_empty(),
        "ours, then {}'s: {differing:#?}",
        reference.display()
    );
}

fn installed(reference: PathBuf) -> Option<PathBuf> {
    if !reference.exists() {
        assert!(
            env::var_os("REQUIRE_REFERENCE_HEADERS").is_none(),
            "{reference:?} is missing"
        );
        eprintln!("skipped: {} is not installed", reference.display());
    }
    reference.exists().then_some(reference)
}

#[test]
fn both_headers_agree_with_mpich_5() {
    let cache = env::home_dir()
        .unwrap_or_default()
        .join(".cache/rmpi/peers");
    let include = env::var_os("PEERS")
        .map_or(cache, PathBuf::from)
        .join("mpich/include");
    for (abi, name) in [(Abi::Mpich, "mpi.h"), (Abi::Standard, "mpi_abi.h")] {
        let Some(reference) = installed(include.join(name)) else {
            return;
        };
        assert_same_values(abi, &reference, &facts(abi));
        // C refuses a second declaration of a function that differs from the first.
        let ours = header(abi);
        let is_prototype = |line: &&str| line.ends_with(");") && !line.starts_with("typedef");
        let prototypes: Vec<&str> = ours.lines().filter(is_prototype).collect();
        assert!(prototypes.len() > 1000);
        run_c(
            &reference,
            &prototypes
                .iter()
                .map(|line| redeclaration(line))
                .collect::<String>(),
            "",
        );
    }
}

/// A prototype, after removing any macro of its name.
fn redeclaration(prototype: &str) -> String {
    let name = prototype.split([' ', '(']).nth(1).unwrap();
    format!("#undef {name}\n{prototype}\n")
}

#[test]
fn the_mpich_header_agrees_with_debians() {
    let path = format!("/usr/include/{}-linux-gnu/mpich/mpi.h", env::consts::ARCH);
    let Some(reference) = installed(path.into()) else {
        return;
    };
    let text = ["mpi.h", "mpio.h"]
        .map(|name| fs::read_to_string(reference.with_file_name(name)).unwrap_or_default())
        .concat();
    let words: Vec<&str> = text
        .split(|c: char| !c.is_alphanumeric() && c != '_')
        .collect();
    let mut facts = facts(Abi::Mpich);
    facts.retain(|fact| fact.contains('(') || words.contains(&fact.as_str()));
    facts.retain(|fact| {
        !NEWER_THAN_DEBIAN
            .iter()
            .any(|newer| fact.starts_with(newer))
    });
    assert!(facts.len() > 300);
    assert_same_values(Abi::Mpich, &reference, &facts);
}

#[test]
fn the_coverage_page_is_current() {
    let page = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../docs/coverage.md");
    assert!(
        fs::read_to_string(page).unwrap() == coverage(),
        "run `make docs`"
    );
}

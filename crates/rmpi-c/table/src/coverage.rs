//! Writes `docs/coverage.md`.

use std::path::Path;

use crate::calls::{self, Call};
use crate::implementations;

const INTRODUCTION: &str = "\
# Coverage of the C interface

A missing call is still exported, so that programs load, and returns
`MPI_ERR_UNSUPPORTED_OPERATION`. A call's large-count (`_c`) and `PMPI_` forms exist whenever it
does, and are not counted apart. `make docs` generates this page from the sources.

| Chapter | Present | Missing |
|---|---:|---:|
";

/// The page that says which calls have an implementation.
pub fn coverage() -> String {
    let sources = Path::new(env!("CARGO_MANIFEST_DIR")).join("../src/calls");
    let found = implementations::find(&sources);
    let mut summary = String::from(INTRODUCTION);
    let mut details = String::new();
    for chapter in calls::chapters() {
        let exists = |call: &&Call| found.contains_key(&call.implementation);
        let (present, missing): (Vec<&Call>, Vec<&Call>) = chapter.calls.iter().partition(exists);
        summary += &format!(
            "| {} | {} | {} |\n",
            chapter.title,
            present.len(),
            missing.len()
        );
        details += &format!("\n## {}\n", chapter.title);
        for (label, calls) in [("Present", present), ("**Missing**", missing)] {
            let names: Vec<String> = calls
                .iter()
                .map(|call| format!("`{}`", call.name))
                .collect();
            if !names.is_empty() {
                details += &format!("\n{label}: {}\n", names.join(", "));
            }
        }
    }
    summary + &details
}

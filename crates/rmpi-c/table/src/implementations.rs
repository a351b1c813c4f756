//! Finds which calls have an implementation.

use std::collections::HashMap;
use std::fs;
use std::path::Path;

/// The Rust path of each implementation, by its name.
pub type Implementations = HashMap<String, String>;

/// Every top-level `pub fn` in the modules under `directory`, which is `rmpi-c`'s `src/calls`.
pub fn find(directory: &Path) -> Implementations {
    let mut found = HashMap::new();
    search(directory, "crate::calls", &mut found);
    found
}

fn search(directory: &Path, parent: &str, found: &mut Implementations) {
    for entry in fs::read_dir(directory).expect("the calls' folder is readable") {
        let path = entry.expect("the calls' folder is readable").path();
        let module = match path.file_stem().and_then(|stem| stem.to_str()) {
            Some("mod") | None => parent.to_owned(),
            Some(stem) => format!("{parent}::{stem}"),
        };
        if path.is_dir() {
            search(&path, &module, found);
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            let source = fs::read_to_string(&path).expect("a source file is readable");
            let signatures = source
                .lines()
                .filter_map(|line| line.strip_prefix("pub fn "));
            for (name, _) in signatures.filter_map(|signature| signature.split_once('(')) {
                let earlier = found.insert(name.to_owned(), format!("{module}::{name}"));
                assert!(
                    earlier.is_none(),
                    "two modules under calls/ have a `pub fn {name}`"
                );
            }
        }
    }
}

//! The core's modules stand in layers, so no two of them import each other.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

/// Lowest first. A module may name only those before it.
const LAYERS: [&str; 16] = [
    "threads",
    "ids",
    "types",
    "error",
    "board",
    "engine",
    "diagnosis",
    "runtime",
    "p2p",
    "comm",
    "coll",
    "rma",
    "io",
    "dynamic",
    "simulation",
    "fuzzing",
];

fn words(text: &str) -> impl Iterator<Item = &str> {
    let words = text.split(|it: char| !it.is_alphanumeric() && it != '_');
    words.filter(|word| !word.is_empty())
}

/// The code of a module, without its comments and tests.
fn code(path: &Path) -> String {
    if path.is_dir() {
        let files = fs::read_dir(path).unwrap().map(|it| it.unwrap().path());
        let files = files.filter(|file| !file.ends_with("tests.rs"));
        return files.map(|file| code(&file)).collect();
    }
    let text = fs::read_to_string(path.with_extension("rs")).unwrap();
    let lines = text.lines().take_while(|line| *line != "mod tests {");
    lines.filter_map(|line| line.split("//").next()).collect()
}

/// The first name of each path that follows `crate::`.
fn imports(code: &str) -> Vec<&str> {
    let mut names = Vec::new();
    for rest in code.split("crate::").skip(1) {
        match rest.strip_prefix('{').and_then(|it| it.split_once('}')) {
            Some((list, _)) => names.extend(list.split(',').filter_map(|it| words(it).next())),
            None => names.extend(words(rest).next()),
        }
    }
    names
}

#[test]
fn each_module_names_only_lower_ones() {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let root = code(&source.join("lib"));
    let level = |name: &str| LAYERS.iter().position(|layer| *layer == name);
    // The root declares each module, and lends its name to what it exports from one.
    let mut levels = BTreeMap::new();
    for statement in root.split(';') {
        match words(statement).collect::<Vec<_>>()[..] {
            [.., "mod", name] => _ = levels.insert(name, level(name).expect(name)),
            ["pub", "use", from, ref names @ ..] => {
                levels.extend(names.iter().map(|name| (*name, level(from).unwrap_or(0))));
            }
            _ => {}
        }
    }
    for (own, module) in LAYERS.into_iter().enumerate() {
        for name in imports(&code(&source.join(module))) {
            assert!(levels[name] <= own, "{module} names {name}, from above");
        }
    }
}

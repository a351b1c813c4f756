//! Turns an address in a program into functions and source lines, as far as its file tells them.

use std::collections::HashMap;
use std::fs::File;
use std::ops::Range;
use std::path::{Path, PathBuf};

use addr2line::{Loader, Location};
use object::{Object, ObjectSymbol, ReadCache, SymbolKind};
use rmpi_job::diagnosis::{CallSite, Place};

const NO_NAME: &str = "?";

#[derive(Default)]
pub struct Symbols {
    /// `None` for a file that this host cannot read.
    lines: HashMap<PathBuf, Option<Loader>>,
    functions: HashMap<PathBuf, Vec<(Range<u64>, String)>>,
    known: HashMap<Place, Vec<CallSite>>,
}

impl Symbols {
    /// Leaves the address as it is if nothing better is known.
    pub fn resolve(&mut self, place: &mut Place) {
        if let Place::Code { object, address } = place
            && let Some(loader) = self.loader(object)
            && let Some(line) = source(loader.find_location(*address).ok().flatten())
        {
            *place = line;
        }
    }

    /// The function at an address, after those that were inlined there.
    pub(crate) fn frames(&mut self, place: &Place) -> Vec<CallSite> {
        if !self.known.contains_key(place) {
            let frames = self.look_up(place);
            self.known.insert(place.clone(), frames);
        }
        self.known[place].clone()
    }

    fn look_up(&mut self, place: &Place) -> Vec<CallSite> {
        let (mut found, mut symbol) = (Vec::new(), None);
        if let Place::Code { object, address } = place {
            let functions = self.functions.entry(object.clone());
            let functions = functions.or_insert_with(|| functions_of(object).unwrap_or_default());
            // Of several names for one function, the shortest is the one that programs use.
            let names = functions.iter().filter(|it| it.0.contains(address));
            symbol = names.map(|it| it.1.clone()).min_by_key(String::len);
            if let Some(Ok(mut frames)) = self.loader(object).map(|it| it.find_frames(*address)) {
                while let Ok(Some(frame)) = frames.next() {
                    let name = frame
                        .function
                        .and_then(|it| Some(it.raw_name().ok()?.into_owned()));
                    found.push((name, source(frame.location)));
                }
            }
        }
        // Debug information may have only the last part of a name.
        let (name, line) = found.pop().unwrap_or_default();
        found.push((symbol.or(name), line));
        let site = |(name, line): (Option<String>, Option<Place>)| CallSite {
            name: name.map_or(NO_NAME.into(), |it| readable(&it)),
            place: line.unwrap_or_else(|| place.clone()),
        };
        found.into_iter().map(site).collect()
    }

    fn loader(&mut self, object: &Path) -> Option<&Loader> {
        let loader = self.lines.entry(object.into());
        loader.or_insert_with(|| Loader::new(object).ok()).as_ref()
    }
}

fn source(location: Option<Location<'_>>) -> Option<Place> {
    let Location { file, line, .. } = location?;
    Some(Place::Source(format!("{}:{}", file?, line?)))
}

/// With their sizes, since in a stripped library the nearest name is mostly a wrong one.
fn functions_of(object: &Path) -> Option<Vec<(Range<u64>, String)>> {
    let data = ReadCache::new(File::open(object).ok()?);
    let file = object::File::parse(&data).ok()?;
    let symbols = file.symbols().chain(file.dynamic_symbols());
    let functions = symbols.filter(|it| it.kind() == SymbolKind::Text);
    let named = functions.filter_map(|it| {
        let end = it.address().checked_add(it.size())?;
        Some((it.address()..end, it.name().ok()?.into()))
    });
    Some(named.collect())
}

fn readable(symbol: &str) -> String {
    match symbol
        .strip_prefix("__")
        .and_then(|it| it.split_once("_MOD_"))
    {
        Some((module, procedure)) => format!("{module}::{procedure}"),
        None => addr2line::demangle_auto(symbol.into(), None).into(),
    }
}

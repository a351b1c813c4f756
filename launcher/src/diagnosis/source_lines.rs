//! Turns an address in a program into a source line, where the program has debug information.

use std::collections::HashMap;
use std::path::PathBuf;

use addr2line::Loader;
use rmpi_job::diagnosis::Place;

/// `None` for an object that this host cannot read.
#[derive(Default)]
pub struct SourceLines(HashMap<PathBuf, Option<Loader>>);

impl SourceLines {
    /// Leaves the address as it is if nothing better is known.
    pub fn resolve(&mut self, place: &mut Place) {
        if let Place::Code { object, address } = place
            && let Some(loader) = self
                .0
                .entry(object.clone())
                .or_insert_with(|| Loader::new(&*object).ok())
            && let Ok(Some(location)) = loader.find_location(*address)
            && let (Some(file), Some(line)) = (location.file, location.line)
        {
            *place = Place::Source(format!("{file}:{line}"));
        }
    }
}

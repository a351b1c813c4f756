//! Info objects: strings by key, in the order they were first set.

use std::sync::Mutex;

use rmpi_job::locked;

use crate::handles::{Ref, object};
use crate::mpi;

#[derive(Default)]
pub struct Info(Mutex<Vec<(String, String)>>);

object!(Info, Info, predefine_environment);

fn predefine_environment() {
    Ref::predefine(mpi::INFO_ENV, Info::environment());
}

impl Info {
    pub fn of(pairs: &[(&str, &str)]) -> Info {
        let info = Info::default();
        pairs.iter().for_each(|(key, value)| info.set(key, value));
        info
    }

    /// How this process was started.
    pub fn environment() -> Info {
        let mut words = std::env::args_os().map(|word| word.to_string_lossy().into_owned());
        let info = Info::of(&[("command", &words.next().unwrap_or_default())]);
        let arguments = words.collect::<Vec<_>>().join(" ");
        if !arguments.is_empty() && arguments.len() < mpi::MAX_INFO_VAL.size() {
            info.set("argv", &arguments);
        }
        info
    }

    pub fn get(&self, key: &str) -> Option<String> {
        let pairs = locked(&self.0);
        pairs
            .iter()
            .find(|(known, _)| known == key)
            .map(|(_, value)| value.clone())
    }

    pub fn set(&self, key: &str, value: &str) {
        let mut pairs = locked(&self.0);
        match pairs.iter_mut().find(|(known, _)| known == key) {
            Some((_, old)) => value.clone_into(old),
            None => pairs.push((key.to_owned(), value.to_owned())),
        }
    }

    /// Returns whether the key was there.
    pub fn remove(&self, key: &str) -> bool {
        locked(&self.0)
            .extract_if(.., |(known, _)| known == key)
            .count()
            > 0
    }

    pub fn key_count(&self) -> usize {
        locked(&self.0).len()
    }

    pub fn key(&self, index: usize) -> Option<String> {
        locked(&self.0).get(index).map(|(key, _)| key.clone())
    }

    pub fn pairs(&self) -> Vec<(String, String)> {
        locked(&self.0).clone()
    }

    pub fn update(&self, other: &Info) {
        other
            .pairs()
            .iter()
            .for_each(|(key, value)| self.set(key, value));
    }
}

impl Clone for Info {
    fn clone(&self) -> Info {
        Info(Mutex::new(self.pairs()))
    }
}

//! Chains together the entries of a queue that have equal keys, oldest first.

use std::hash::BuildHasher;

use hashbrown::HashTable;
use hashbrown::hash_table::Entry;
use rustc_hash::FxBuildHasher;

use super::Key;

/// A chain is a circle, so its oldest entry leads to its newest.
#[derive(Clone, Copy, Default)]
struct Link {
    older: u32,
    newer: u32,
}

/// Entries are numbers, and `key_of` gives each one's key.
#[derive(Default)]
pub struct Index {
    oldest: HashTable<u32>,
    links: Vec<Link>,
}

#[inline]
fn hash(key: Key) -> u64 {
    FxBuildHasher.hash_one(key)
}

impl Index {
    #[inline]
    pub fn oldest(&self, key: Key, key_of: impl Fn(u32) -> Key) -> Option<u32> {
        self.oldest
            .find(hash(key), |&at| key_of(at) == key)
            .copied()
    }

    #[inline]
    pub fn append(&mut self, at: u32, key_of: impl Fn(u32) -> Key) {
        if at as usize >= self.links.len() {
            self.links.resize(at as usize + 1, Link::default());
        }
        let key = key_of(at);
        let link =
            match self
                .oldest
                .entry(hash(key), |&it| key_of(it) == key, |&it| hash(key_of(it)))
            {
                Entry::Vacant(chain) => {
                    chain.insert(at);
                    Link {
                        older: at,
                        newer: at,
                    }
                }
                Entry::Occupied(chain) => {
                    let oldest = *chain.get();
                    let newest = std::mem::replace(&mut self.links[oldest as usize].older, at);
                    self.links[newest as usize].newer = at;
                    Link {
                        older: newest,
                        newer: oldest,
                    }
                }
            };
        self.links[at as usize] = link;
    }

    #[inline]
    pub fn remove(&mut self, at: u32, key: Key) {
        let Link { older, newer } = self.links[at as usize];
        self.links[older as usize].newer = newer;
        self.links[newer as usize].older = older;
        match self.oldest.find_entry(hash(key), |&oldest| oldest == at) {
            Ok(chain) if newer == at => drop(chain.remove()),
            Ok(chain) => *chain.into_mut() = newer,
            Err(_) => {}
        }
    }
}

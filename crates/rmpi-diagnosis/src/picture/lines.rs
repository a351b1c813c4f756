//! Lets ranks in the same state share a line, even where each names its own neighbour.

use std::collections::{BTreeMap, HashMap};

use rmpi_job::diagnosis::{OUTSIDER, name_ranks};

/// A few ranks read better on lines of their own than by a rule.
const FEWEST_BY_RULE: usize = 5;
const MOST_LINES: usize = 64;

/// A sentence about one rank: texts, with a peer between each two.
pub struct Line {
    texts: Vec<String>,
    peers: Vec<u32>,
}

impl Line {
    pub fn new(text: &str) -> Line {
        Line {
            texts: vec![text.into()],
            peers: Vec::new(),
        }
    }

    pub fn text(mut self, text: &str) -> Line {
        self.texts[self.peers.len()] += text;
        self
    }

    pub fn rank(mut self, peer: u32) -> Line {
        if peer == OUTSIDER {
            return self.text("a process of another launcher");
        }
        self.peers.push(peer);
        self.texts.push(String::new());
        self
    }
}

/// For each form of sentence, the ranks that it is said of, each with its peers.
#[derive(Default)]
pub struct Lines(HashMap<Vec<String>, Vec<(u32, Vec<u32>)>>);

impl Lines {
    /// Ranks come in rising order.
    pub fn add(&mut self, rank: u32, line: Line) {
        let (speakers, speaker) = (self.0.entry(line.texts).or_default(), (rank, line.peers));
        if speakers.last() != Some(&speaker) {
            speakers.push(speaker);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn render(&self, size: u32) -> String {
        let mut lines = Vec::new();
        for (texts, speakers) in &self.0 {
            let (mut by_offsets, mut by_peers) = (BTreeMap::new(), BTreeMap::new());
            for speaker @ (rank, peers) in speakers {
                let offsets: Vec<u32> = peers
                    .iter()
                    .map(|peer| (peer + size - rank) % size)
                    .collect();
                by_offsets
                    .entry(offsets)
                    .or_insert_with(Vec::new)
                    .push(speaker);
            }
            for (offsets, speakers) in by_offsets {
                if speakers.len() >= FEWEST_BY_RULE && !offsets.is_empty() {
                    let ranks = speakers.iter().map(|(rank, _)| *rank).collect();
                    let peers = offsets.iter().map(|&offset| relative(offset, size));
                    lines.push((ranks, weave(texts, peers)));
                } else {
                    for (rank, peers) in speakers {
                        by_peers.entry(peers).or_insert_with(Vec::new).push(*rank);
                    }
                }
            }
            for (peers, mut ranks) in by_peers {
                ranks.sort_unstable();
                lines.push((
                    ranks,
                    weave(texts, peers.iter().map(|peer| format!("rank {peer}"))),
                ));
            }
        }
        lines.sort();
        let shown = lines.iter().take(MOST_LINES);
        let shown =
            shown.map(|(ranks, text): &(Vec<u32>, _)| format!("  {}: {text}\n", name_ranks(ranks)));
        let more = lines.len().saturating_sub(MOST_LINES);
        shown
            .chain((more > 0).then(|| format!("  and {more} more lines\n")))
            .collect()
    }
}

/// The peer that lies `offset` ranks ahead, round the job.
fn relative(offset: u32, size: u32) -> String {
    match (offset, size - offset) {
        (0, _) => "itself".into(),
        (1, _) => "the next rank".into(),
        (_, 1) => "the previous rank".into(),
        (ahead, behind) if ahead <= behind => format!("the rank {ahead} ahead"),
        (_, behind) => format!("the rank {behind} behind"),
    }
}

fn weave(texts: &[String], peers: impl Iterator<Item = String>) -> String {
    let peers = peers.chain([String::new()]);
    texts
        .iter()
        .zip(peers)
        .map(|(text, peer)| text.clone() + &peer)
        .collect()
}

//! The files that users write for the launcher, as numbered lines.

use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, ensure};

const SIZE_LIMIT: u64 = 64 << 20;

pub struct TextFile {
    name: String,
    text: String,
}

impl TextFile {
    pub fn read(path: &Path) -> Result<TextFile> {
        let name = path.display().to_string();
        let mut bytes = Vec::new();
        std::fs::File::open(path)
            .and_then(|file| file.take(SIZE_LIMIT + 1).read_to_end(&mut bytes))
            .with_context(|| format!("cannot read {name}"))?;
        ensure!(
            bytes.len() as u64 <= SIZE_LIMIT,
            "{name} is past the limit of 64 MiB"
        );
        Ok(TextFile::new(&name, &bytes))
    }

    pub fn new(name: &str, bytes: &[u8]) -> TextFile {
        let (text, ..) = encoding_rs::UTF_8.decode(bytes);
        TextFile {
            name: name.into(),
            text: text.replace("\r\n", "\n"),
        }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// Calls `parse` on each line that says something, and puts file and line before its error.
    pub fn for_each_line(&self, mut parse: impl FnMut(&str) -> Result<()>) -> Result<()> {
        for (index, line) in self.text.split(['\n', '\r']).enumerate() {
            // Files joined with `cat` have byte order marks in the middle.
            let line = line.trim_matches(|c: char| c.is_whitespace() || c == '\u{feff}');
            if !without_comment(line).is_empty() {
                parse(line).with_context(|| format!("{}:{}", self.name, index + 1))?;
            }
        }
        Ok(())
    }
}

pub fn without_comment(line: &str) -> &str {
    let comment = [line.find('#'), line.find("//")]
        .into_iter()
        .flatten()
        .min();
    &line[..comment.unwrap_or(line.len())]
}

/// The words before a line's comment, with `slots = 4` and `a : 4` closed up into one word each.
pub fn words(line: &str) -> Vec<String> {
    let mut words: Vec<String> = Vec::new();
    for word in without_comment(line).split_whitespace() {
        let joins = |text: &str| {
            text.ends_with(['=', ',']) || (text.ends_with(':') && !text.ends_with("::"))
        };
        match words.last_mut() {
            Some(last) if joins(last) || word.starts_with(['=', ':', ',']) => last.push_str(word),
            _ => words.push(word.into()),
        }
    }
    words
}

//! The files that users write for the launcher, as numbered lines.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use anyhow::{Context, Result};

const SIZE_LIMIT: u64 = 64 << 20;

pub struct TextFile {
    name: String,
    text: String,
}

/// Reads a file of up to 64 MiB as any editor saves it. Its lines then end in `\n`.
pub fn read_text(path: &Path) -> io::Result<String> {
    let mut bytes = Vec::new();
    File::open(path)?
        .take(SIZE_LIMIT + 1)
        .read_to_end(&mut bytes)?;
    if bytes.len() as u64 > SIZE_LIMIT {
        return Err(io::Error::other("it is past the limit of 64 MiB"));
    }
    Ok(decode(&bytes))
}

fn decode(bytes: &[u8]) -> String {
    let (text, ..) = encoding_rs::UTF_8.decode(bytes);
    // Files joined with `cat` have byte order marks in the middle.
    let text = text.replace('\u{feff}', "");
    text.replace("\r\n", "\n").replace('\r', "\n")
}

impl TextFile {
    pub fn read(path: &Path) -> Result<TextFile> {
        let name = path.display().to_string();
        let text = read_text(path).with_context(|| format!("cannot read {name}"))?;
        Ok(TextFile { name, text })
    }

    #[cfg(any(test, feature = "fuzzing"))]
    pub fn new(name: &str, bytes: &[u8]) -> TextFile {
        TextFile {
            name: name.into(),
            text: decode(bytes),
        }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// Calls `parse` on each line that says something, and puts file and line before its error.
    pub fn for_each_line(&self, mut parse: impl FnMut(&str) -> Result<()>) -> Result<()> {
        for (index, line) in self.text.lines().map(str::trim).enumerate() {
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

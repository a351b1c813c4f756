//! Turns the command lines of other launchers into ones that clap reads: one dash becomes two, their
//! spellings become ours, and programs joined by `:` come apart. A program's own arguments are never
//! looked at, except for the `:` that ends them.

use std::collections::{HashMap, VecDeque};
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use clap::{Arg, Command};
use rmpi_job::Setting;
use rmpi_job::settings::Value;
use rustix::fs::Access;

use super::spellings::{self, Dialect, Effect, Row};
use crate::config::closest;
use crate::text_file::TextFile;

/// Stands between the lines of a file. No argument can hold it.
const LINE_END: &str = "\0";

/// Flags of the whole job that other launchers let each program have.
const PLACING: [&str; 6] = [
    "map_by",
    "rank_by",
    "bind_to",
    "npernode",
    "npersocket",
    "ppn",
];

/// One of the programs joined by `:`.
#[derive(Debug, Default)]
pub struct Segment {
    pub flags: Vec<OsString>,
    pub command: Vec<OsString>,
}

/// A command line in our own spelling.
pub struct Translation<'a> {
    /// Every flag, and those that a program has for itself.
    all: &'a Command,
    program: &'a Command,
    pub job_flags: Vec<OsString>,
    /// Never empty.
    pub segments: Vec<Segment>,
    pub dialect: Dialect,
    pub notices: Vec<String>,
    pub has_read_programs: bool,
    /// The latest value of each flag of [`PLACING`], and which program gave it.
    placing: HashMap<&'a str, (usize, Option<OsString>)>,
}

type Words = VecDeque<OsString>;

impl<'a> Translation<'a> {
    pub fn new(all: &'a Command, program: &'a Command) -> Translation<'a> {
        Translation {
            all,
            program,
            job_flags: Vec::new(),
            segments: vec![Segment::default()],
            dialect: Dialect::Unknown,
            notices: Vec::new(),
            has_read_programs: false,
            placing: HashMap::new(),
        }
    }

    pub fn read(&mut self, mut rest: Words) -> Result<()> {
        while let Some(word) = rest.pop_front() {
            let command = &mut self.segment().command;
            if word == "--" && command.is_empty() {
                let end = rest.iter().position(|it| it == LINE_END);
                command.extend(rest.drain(..end.unwrap_or(rest.len())));
            } else if word == ":" || (word == LINE_END && !command.is_empty()) {
                self.segments.push(Segment::default());
            } else if word == LINE_END {
                // A line of flags alone goes with the next.
            } else if !command.is_empty() || !word.as_bytes().starts_with(b"-") {
                command.push(word);
            } else {
                self.read_flag(Flag::new(&word), &mut rest)?;
            }
        }
        Ok(())
    }

    /// Takes an MCA key or a `$VARIABLE`, and says whether the table knows it.
    pub fn assign(&mut self, name: &str, value: &str) -> Result<bool> {
        if let Some(row) = spellings::find(name, value) {
            self.apply(row, name.trim_start_matches('$'), value.as_ref())?;
        }
        Ok(spellings::is_known(name))
    }

    pub fn ignore_intel_tuning(&mut self) {
        (self.notices).push("-tune has no effect: it tunes Intel MPI".into());
    }

    fn segment(&mut self) -> &mut Segment {
        self.segments.last_mut().expect("there is always one")
    }

    fn read_flag(&mut self, mut flag: Flag, rest: &mut Words) -> Result<()> {
        let next = flag.value.as_ref().or(rest.front());
        let next = next.cloned().unwrap_or_default();
        // Intel's `-trace` takes no file, and ours would write over the program.
        if flag.typed == "-trace" && flag.value.is_none() && is_flag_or_program(&next) {
            flag.name = "t".into();
        }
        // Nor need its `-tune` have a value.
        if flag.typed == "-tune" && flag.value.is_none() && is_flag_or_program(&next) {
            self.ignore_intel_tuning();
            return Ok(());
        }
        match spellings::find(&format!("-{}", flag.name), &next.to_string_lossy()) {
            Some(row) if row.effect != Effect::Own => {
                let value = match row.values {
                    "" => flag.value.take().unwrap_or_default(),
                    _ => flag.next_value(rest)?,
                };
                let is_off =
                    !value.is_empty() && bool::parse(&value.to_string_lossy()) == Ok(false);
                if row.values.is_empty() && is_off {
                    return Ok(());
                }
                self.apply(row, &flag.typed, &value)
            }
            row => {
                self.dialect = self.dialect.max(row.map_or(self.dialect, |it| it.sign));
                self.read_own(flag, rest)
            }
        }
    }

    fn apply(&mut self, row: &Row, typed: &str, value: &OsStr) -> Result<()> {
        self.dialect = self.dialect.max(row.sign);
        match row.effect {
            Effect::Flags(flags) => {
                for word in flags.split(' ') {
                    let mut own = OsString::from(word.trim_end_matches("{}"));
                    own.extend(word.ends_with("{}").then_some(value));
                    self.read_own(Flag::new(&own), &mut Words::new())?;
                }
            }
            Effect::Items => {
                let separator = if row.launcher == Dialect::Intel {
                    ';'
                } else {
                    ','
                };
                for item in value.to_string_lossy().split(separator) {
                    let mut item = Flag::new(item.trim().as_ref());
                    // Qualifiers, as in `tag:raw`, change only how Open MPI lays its output out.
                    let name = item.name.split(':').next().unwrap_or("").to_lowercase();
                    item.name = format!("{}:{name}", typed.trim_start_matches('-'));
                    item.typed = format!("{typed} {name}");
                    self.read_flag(item, &mut Words::new())?;
                }
            }
            Effect::Own | Effect::Nothing => {}
            Effect::Notice(why) => self.notices.push(format!("{typed} has no effect: {why}")),
            Effect::Refused(cure) => bail!("{typed} is not supported: {cure}"),
        }
        Ok(())
    }

    /// Spells one of our own flags as clap wants it. A setting's flag becomes `--mca`.
    fn read_own(&mut self, mut flag: Flag, rest: &mut Words) -> Result<()> {
        let Some(arg) = flag.find_in(self.all) else {
            rest.push_front(flag.with_glued_count().ok_or_else(|| self.unknown(&flag))?);
            return Ok(());
        };
        let (id, is_hydra_s_too) = (arg.get_id().as_str(), !flag.typed.starts_with("--"));
        let mut word = OsString::from(match arg.get_long() {
            Some(long) => format!("--{long}"),
            None => format!("-{}", flag.name),
        });
        let has_value = flag.value.is_some() || arg.get_action().takes_values();
        let value = has_value.then(|| flag.next_value(rest)).transpose()?;
        if PLACING.contains(&id) {
            self.note_placing(id, value.clone(), &flag.typed)?;
        }
        match (id, value) {
            ("app", Some(path)) => {
                let is_again = std::mem::replace(&mut self.has_read_programs, true);
                ensure!(!is_again, "give {} only once", flag.typed);
                rest.extend(read_words(Path::new(&path))?);
            }
            ("mca", Some(key)) => {
                let value = flag.next_value(rest)?;
                let (name, text) = (key.to_string_lossy(), value.to_string_lossy());
                if spellings::find(&name, &text).is_some() {
                    self.assign(&name, &text)?;
                } else {
                    self.job_flags.extend([word, key, value]);
                }
            }
            (_, value) if Setting::find(id).is_some_and(|row| row.name == id) => {
                (self.job_flags).extend([
                    "--mca".into(),
                    id.into(),
                    value.unwrap_or("true".into()),
                ]);
            }
            (_, value) => {
                if let Some(value) = value {
                    word.extend(["=".as_ref(), value.as_os_str()]);
                    let takes_pair = matches!(id, "env" | "genv" | "prepend_env" | "append_env");
                    if takes_pair && !value.as_bytes().contains(&b'=') {
                        word.extend(["=".into(), flag.next_value(rest)?]);
                    }
                }
                if flag.find_in(self.program).is_none() {
                    self.job_flags.push(word);
                    return Ok(());
                }
                self.segment().flags.push(word);
                if is_hydra_s_too && matches!(id, "host" | "hostfile") {
                    let spelling = format!("--shared-spelling={}", flag.name);
                    self.segment().flags.push(spelling.into());
                }
            }
        }
        Ok(())
    }

    /// Within one program the last mention wins.
    fn note_placing(&mut self, id: &'a str, value: Option<OsString>, typed: &str) -> Result<()> {
        let program = self.segments.len();
        let earlier = self.placing.insert(id, (program, value.clone()));
        ensure!(
            earlier.is_none_or(|earlier| earlier.0 == program || earlier.1 == value),
            "the programs have different values of {typed}, which holds for the whole job; give \
             each its own --host and -n, or use a rankfile"
        );
        Ok(())
    }

    fn unknown(&self, flag: &Flag) -> anyhow::Error {
        let foreign = spellings::ROWS.iter().flat_map(|row| &row.names);
        let own = Vec::from_iter(self.all.get_arguments().flat_map(names));
        let known =
            (foreign.filter_map(|it| it.strip_prefix('-'))).chain(own.iter().map(|it| &**it));
        let advice = match closest(&flag.name, known) {
            Some(name) => format!("did you mean --{}?", name.replace(':', " ")),
            None => "rmpirun --help-all lists them".into(),
        };
        anyhow::anyhow!("there is no flag {}; {advice}", flag.typed)
    }
}

fn is_flag_or_program(word: &OsStr) -> bool {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let mut files = (std::env::split_paths(&path).chain([".".into()])).map(|it| it.join(word));
    word.as_bytes().starts_with(b"-")
        || files.any(|it| it.is_file() && rustix::fs::access(&it, Access::EXEC_OK).is_ok())
}

/// The words of a file of flags and programs. A program ends with its line, or at a `:`.
pub fn read_words(path: &Path) -> Result<Words> {
    let (mut words, mut goes_on) = (Words::new(), true);
    TextFile::read(path)?.for_each_line(|line| {
        let unbroken = line.strip_suffix('\\');
        let own = shlex::split(unbroken.unwrap_or(line)).context("a quote is not closed")?;
        words.extend((!goes_on).then(|| LINE_END.into()));
        let spell = |word: String| {
            if word == ":" {
                LINE_END.into()
            } else {
                word.into()
            }
        };
        words.extend(own.into_iter().map(spell));
        goes_on = unbroken.is_some();
        Ok(())
    })?;
    while words.back().is_some_and(|it| it == LINE_END) {
        words.pop_back();
    }
    Ok(words)
}

struct Flag {
    /// As the user typed it, up to any `=`.
    typed: String,
    name: String,
    value: Option<OsString>,
}

impl Flag {
    fn new(word: &OsStr) -> Flag {
        let mut parts = word.as_bytes().splitn(2, |&byte| byte == b'=');
        let typed = String::from_utf8_lossy(parts.next().unwrap_or_default()).into_owned();
        let value = parts.next().map(|bytes| OsString::from_vec(bytes.to_vec()));
        Flag {
            name: typed.trim_start_matches('-').replace('_', "-"),
            typed,
            value,
        }
    }

    fn find_in<'a>(&self, command: &'a Command) -> Option<&'a Arg> {
        command
            .get_arguments()
            .find(|arg| names(arg).any(|name| name == self.name))
    }

    fn next_value(&mut self, rest: &mut Words) -> Result<OsString> {
        (self.value.take().or_else(|| rest.pop_front()))
            .filter(|it| it != LINE_END)
            .with_context(|| format!("{} lacks a value; see rmpirun --help-all", self.typed))
    }

    /// `-n=4` for `-n4`.
    fn with_glued_count(&self) -> Option<OsString> {
        let letters = self.name.trim_end_matches(|c: char| c.is_ascii_digit());
        (matches!(letters, "n" | "np" | "N") && self.value.is_none())
            .then(|| format!("-{letters}={}", &self.name[letters.len()..]).into())
    }
}

pub fn names(arg: &Arg) -> impl Iterator<Item = String> {
    let longs = arg
        .get_long()
        .into_iter()
        .chain(arg.get_all_aliases().unwrap_or_default());
    let shorts = arg
        .get_short()
        .into_iter()
        .chain(arg.get_all_short_aliases().unwrap_or_default());
    longs.map(String::from).chain(shorts.map(String::from))
}

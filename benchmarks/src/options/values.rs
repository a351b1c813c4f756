//! Reads the values that flags take, and the files that they name.

use super::{Cache, Destination, ElementType};

/// No message is larger than two to this power.
const LARGEST_LOG: u32 = 40;
const LARGEST_COUNT: usize = 1 << 32;

pub fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| c == ',' || c.is_whitespace())
        .filter(|word| !word.is_empty())
}

pub fn whole(text: &str) -> Result<usize, String> {
    text.trim()
        .parse()
        .map_err(|_| format!("{text:?} is not a whole number"))
}

pub fn count(text: &str) -> Result<usize, String> {
    match whole(text)? {
        0 => Err("it must be at least 1".into()),
        count if count > LARGEST_COUNT => Err(format!("it must be at most {LARGEST_COUNT}")),
        count => Ok(count),
    }
}

pub fn positive(text: &str) -> Result<f64, String> {
    let number = text
        .trim()
        .parse()
        .ok()
        .filter(|number| (1e-9..=1e6).contains(number));
    number.ok_or_else(|| format!("{text:?} is not a positive number of at most a million"))
}

pub fn size(text: &str) -> Result<usize, String> {
    let bytes = whole(text)?;
    (bytes <= 1 << LARGEST_LOG)
        .then_some(bytes)
        .ok_or_else(too_large)
}

pub fn logarithm(text: &str) -> Result<u32, String> {
    u32::try_from(whole(text)?)
        .ok()
        .filter(|&log| log <= LARGEST_LOG)
        .ok_or_else(too_large)
}

fn too_large() -> String {
    format!("the largest size is 1 TiB, two to the power {LARGEST_LOG}")
}

pub fn switch(text: &str) -> Result<bool, String> {
    match text.to_ascii_lowercase().as_str() {
        "on" | "1" | "true" | "yes" | "enable" => Ok(true),
        "off" | "0" | "false" | "no" | "disable" => Ok(false),
        _ => Err("say on or off".into()),
    }
}

pub fn one_of<T: Copy>(text: &str, choices: &[(&str, T)]) -> Result<T, String> {
    let found = choices
        .iter()
        .find(|(name, _)| name.eq_ignore_ascii_case(text));
    found.map(|&(_, choice)| choice).ok_or_else(|| {
        let names: Vec<&str> = choices.iter().map(|&(name, _)| name).collect();
        format!("it must be one of: {}", names.join(", "))
    })
}

pub fn element_type(text: &str) -> Result<ElementType, String> {
    use ElementType::{Byte, Double, Float, Int};
    one_of(
        text,
        &[
            ("byte", Byte),
            ("char", Byte),
            ("int", Int),
            ("float", Float),
            ("double", Double),
        ],
    )
}

pub fn destination(text: &str) -> Result<Destination, String> {
    match text {
        "" | "-" => Ok(Destination::StandardOutput),
        path if path.ends_with('/') => Err("name a file, not a directory".into()),
        path => Ok(Destination::File(path.into())),
    }
}

/// `MIB[,LINE]`, where -1 stands for this host's largest cache.
pub fn cache(text: &str) -> Result<Cache, String> {
    let (size, line) = text.split_once(',').unwrap_or((text, "64"));
    let size = match size {
        "-1" => largest_cache().ok_or("the kernel reports no cache here: give its size in MiB")?,
        mebibytes => (positive(mebibytes)? * f64::from(1 << 20)) as usize,
    };
    Ok(Cache {
        size,
        line: count(line)?,
    })
}

fn largest_cache() -> Option<usize> {
    let levels = std::fs::read_dir("/sys/devices/system/cpu/cpu0/cache").ok()?;
    let sizes = levels.flatten().filter_map(|level| {
        let size = std::fs::read_to_string(level.path().join("size")).ok()?;
        Some(size.trim().strip_suffix('K')?.parse::<usize>().ok()? << 10)
    });
    sizes.max()
}

/// The entries of a file with one a line, where `#` starts a comment.
pub fn list_file<T>(
    path: &str,
    entry: impl Fn(&str) -> Result<T, String>,
) -> Result<Vec<T>, String> {
    let text = rmpirun::read_text(path.as_ref());
    list(
        &text.map_err(|error| format!("cannot read it: {error}"))?,
        entry,
    )
}

fn list<T>(text: &str, entry: impl Fn(&str) -> Result<T, String>) -> Result<Vec<T>, String> {
    let mut entries = Vec::new();
    for (index, line) in text.lines().enumerate() {
        let content = line.split('#').next().unwrap_or_default();
        // Commas do not separate here: 1,024 would silently become two sizes.
        for word in content.split_whitespace() {
            entries.push(entry(word).map_err(|why| format!("line {}: {why}", index + 1))?);
        }
    }
    if entries.is_empty() {
        Err("the file lists nothing".into())
    } else {
        Ok(entries)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_may_be_saved_untidily() {
        let saved = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(
            &saved,
            b"\xef\xbb\xbf# gr\xf6\xdfen\r\n 0\r\n\r\n\t100 # odd\r7",
        )
        .unwrap();
        assert_eq!(
            list_file(saved.path().to_str().unwrap(), size),
            Ok(vec![0, 100, 7])
        );
    }

    #[test]
    fn a_bad_entry_is_named_by_its_line() {
        assert_eq!(
            list("8\n1,024\n", size),
            Err("line 2: \"1,024\" is not a whole number".into())
        );
    }
}

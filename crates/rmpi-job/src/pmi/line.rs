//! One PMI-1 line: `cmd=NAME key=value ...`.

#[derive(Clone, Copy, Debug)]
pub struct Line<'a>(pub &'a str);

impl<'a> Line<'a> {
    pub fn command(self) -> Option<&'a str> {
        self.field("cmd")
    }

    pub fn field(self, name: &str) -> Option<&'a str> {
        self.0
            .split_ascii_whitespace()
            .find_map(|word| word.strip_prefix(name)?.strip_prefix('='))
    }

    /// Whether a reply reports success, which some do by having no `rc`.
    pub fn succeeded(self) -> bool {
        self.field("rc").is_none_or(|code| code == "0")
    }
}

#[cfg(test)]
mod tests {
    use super::Line;

    #[test]
    fn fields_match_by_whole_name() {
        let line = Line("cmd=put keyx=1 key=a value=b=c\n");
        assert_eq!(line.command(), Some("put"));
        assert_eq!(line.field("key"), Some("a"));
        assert_eq!(line.field("value"), Some("b=c"));
        assert_eq!(line.field("val"), None);
        assert!(line.succeeded());
        assert!(!Line("cmd=get_result rc=-1").succeeded());
    }
}

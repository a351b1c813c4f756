//! The ways in for `rmpi-fuzz`: each feeds arbitrary text to parsers, which must not panic or hang.

use crate::options::{self, Command};
use crate::{plot, suites};

/// Tables that can be read can be drawn, with a finite place for everything.
pub fn results(text: &str) {
    if let Ok(tables) = plot::read::tables(text) {
        let entries = tables.into_iter().map(|table| (0, table)).collect();
        let picture = plot::draw(entries, &["fuzzed"]).unwrap();
        let mut attributes = picture.split('<').filter_map(|tag| tag.split('>').next());
        assert!(attributes.all(|tag| !tag.contains("NaN") && !tag.contains("inf")));
    }
}

/// Words separated by spaces, taken as far as the sizes. Nothing is started.
pub fn command_line(text: &str) {
    let words: Vec<String> = text.split(' ').map(String::from).collect();
    // With no slash, a flag can name no file outside the fuzzer's directory.
    if !text.contains('/')
        && let Ok(Command::Run(options)) = options::parse(&words)
    {
        for suite in suites::ALL {
            assert!(
                options
                    .sizes(&suite.method)
                    .iter()
                    .all(|&size| size <= 1 << 40)
            );
        }
    }
}

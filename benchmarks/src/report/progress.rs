//! The progress line on a terminal.
//!
//! A launcher passes on whole lines, so the line ends in a newline and moves the cursor up just
//! before it. Whatever is printed next then lands on top of it.

use std::io::{self, IsTerminal, Write};

/// A rank's own standard error is a pipe.
const LAUNCHER_HAS_TERMINAL: &str = "RMPIRUN_STDERR_IS_TERMINAL";
const ERASE_AND_STAY: &str = "\x1b[K\x1b[A\n";
const BAR_WIDTH: usize = 20;

pub struct Progress {
    stream: Box<dyn Write>,
    showing: bool,
}

impl Progress {
    /// `None` if nobody is watching, or if `wanted` says no.
    pub fn open(wanted: Option<bool>) -> Option<Progress> {
        let watched = io::stderr().is_terminal()
            || std::env::var(LAUNCHER_HAS_TERMINAL).is_ok_and(|value| value == "1");
        let stream: Box<dyn Write> = match wanted {
            Some(false) => return None,
            // Sharing the tables' stream keeps the two in order.
            _ if io::stdout().is_terminal() => Box::new(io::stdout()),
            None if !watched => return None,
            _ => Box::new(io::stderr()),
        };
        Some(Progress {
            stream,
            showing: false,
        })
    }

    pub fn show(&mut self, share_done: f64, what: &str) -> io::Result<()> {
        let bar = "#".repeat((share_done * BAR_WIDTH as f64) as usize);
        let line = format!(
            "[{bar:-<BAR_WIDTH$}] {:3.0}% {what}{ERASE_AND_STAY}",
            share_done * 100.0
        );
        self.showing = true;
        self.stream.write_all(line.as_bytes())
    }

    pub fn erase(&mut self) -> io::Result<()> {
        if std::mem::take(&mut self.showing) {
            self.stream.write_all(ERASE_AND_STAY.as_bytes())?;
        }
        Ok(())
    }
}

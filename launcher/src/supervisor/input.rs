//! Standard input, read one piece at a time and only when every reader has taken the last.

use std::collections::BTreeSet;
use std::io::{self, IsTerminal};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::Duration;

use rustix::io::Errno;
use rustix::process::Signal;

use super::{Event, Events};

const PIECE_BYTES: usize = 256 << 10;

#[derive(Default)]
pub struct Input {
    /// The hosts whose ranks still read.
    hosts: BTreeSet<usize>,
    /// Those that have not taken the last piece, or not yet started their ranks.
    busy: BTreeSet<usize>,
    requests: Option<Sender<()>>,
}

impl Input {
    pub fn start(hosts: BTreeSet<usize>, events: Events) -> io::Result<Input> {
        let (requests, received) = channel();
        if !hosts.is_empty() {
            std::thread::Builder::new().spawn(move || read_on_request(&received, &events))?;
        }
        Ok(Input {
            busy: hosts.clone(),
            hosts,
            requests: Some(requests),
        })
    }

    /// The hosts to send a new piece to.
    pub fn recipients(&mut self) -> BTreeSet<usize> {
        self.busy = self.hosts.clone();
        self.hosts.clone()
    }

    pub fn taken(&mut self, host: usize, wants_more: bool) {
        if !wants_more {
            self.hosts.remove(&host);
        }
        if self.busy.remove(&host) && self.busy.is_empty() && !self.hosts.is_empty() {
            let _ = self.requests.as_ref().map(|requests| requests.send(()));
        }
    }
}

fn read_on_request(requests: &Receiver<()>, events: &Events) {
    // With SIGTTIN blocked, reading the terminal from the background fails instead of stopping us.
    crate::sys::block_only(&[Signal::TTIN]);
    let mut piece = vec![0; PIECE_BYTES];
    while requests.recv().is_ok() {
        let count = loop {
            match rustix::io::read(io::stdin(), &mut piece) {
                Err(Errno::INTR) => {}
                Err(Errno::AGAIN) => std::thread::sleep(Duration::from_millis(5)),
                Err(Errno::IO) if io::stdin().is_terminal() => {
                    std::thread::sleep(Duration::from_millis(200))
                }
                // `nohup` leaves an input that cannot be read, which is as good as an empty one.
                result => break result.unwrap_or(0),
            }
        };
        events.send(Event::Input(piece[..count].to_vec()));
    }
}

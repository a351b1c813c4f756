//! A rank's end of PMI-1: one request at a time, each answered by one line.

use std::os::fd::{AsFd, OwnedFd};
use std::sync::Mutex;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::net::RecvFlags;

use super::{LINE_LIMIT, Line};
use crate::error::{JobError, Result};
use crate::inherited;
use crate::locked;

/// Bytes in one value. In hex, with its key, this stays inside the 1,024-byte lines of old servers.
const PART_BYTES: usize = 384;

#[derive(Debug)]
pub struct Client {
    socket: OwnedFd,
    store: String,
    turn: Mutex<()>,
}

impl Client {
    pub fn open(socket: OwnedFd) -> Result<Client> {
        let mut client = Client {
            socket,
            store: String::new(),
            turn: Mutex::default(),
        };
        client.demand("init pmi_version=1 pmi_subversion=1", "response_to_init")?;
        client.store = client.ask("get_my_kvsname", "my_kvsname", "kvsname")?;
        Ok(client)
    }

    pub fn app_number(&self) -> Result<u32> {
        // Slurm answers -1 for a job of one program.
        Ok(self
            .ask("get_appnum", "appnum", "appnum")?
            .parse()
            .unwrap_or(0))
    }

    /// Stores bytes of any length, as parts in hex that start with `m` (more follow) or `e` (end).
    pub fn put_bytes(&self, key: &str, value: &[u8]) -> Result<()> {
        let parts = value.len().div_ceil(PART_BYTES).max(1);
        for part in 0..parts {
            let bytes = &value[part * PART_BYTES..value.len().min((part + 1) * PART_BYTES)];
            let mark = if part + 1 < parts { 'm' } else { 'e' };
            let (store, text) = (&self.store, hex::encode(bytes));
            let request = format!("put kvsname={store} key={key}-{part} value={mark}{text}");
            self.demand(&request, "put_result")?;
        }
        Ok(())
    }

    pub fn get_bytes(&self, key: &str) -> Result<Option<Vec<u8>>> {
        let mut value = Vec::new();
        for part in 0.. {
            let Some(text) = self.get(&format!("{key}-{part}"))? else {
                return Ok(None);
            };
            let bytes = text.get(1..).and_then(|digits| hex::decode(digits).ok());
            value.extend(bytes.ok_or_else(|| JobError::Protocol(format!("{key} is damaged")))?);
            if !text.starts_with('m') {
                break;
            }
        }
        Ok(Some(value))
    }

    pub fn get(&self, key: &str) -> Result<Option<String>> {
        let reply = self.request(
            &format!("get kvsname={} key={key}", self.store),
            "get_result",
        )?;
        let line = Line(&reply);
        Ok(line
            .field("value")
            .filter(|_| line.succeeded())
            .map(String::from))
    }

    pub fn barrier(&self) -> Result<()> {
        self.demand("barrier_in", "barrier_out").map(drop)
    }

    pub fn finalize(&self) -> Result<()> {
        self.demand("finalize", "finalize_ack").map(drop)
    }

    /// Does not wait for its turn, since another thread may be in a barrier that will never end.
    pub fn abort(&self, status: i32) -> Result<()> {
        self.send(&format!("abort exitcode={status}"))
    }

    /// Waits, for two seconds at most, until the launcher closes its end.
    pub fn wait_for_hang_up(&self) {
        let mut socket = [PollFd::new(&self.socket, PollFlags::empty())];
        let _ = poll(
            &mut socket,
            Some(&Timespec {
                tv_sec: 2,
                tv_nsec: 0,
            }),
        );
    }

    fn ask(&self, request: &str, answer: &str, field: &str) -> Result<String> {
        let reply = self.demand(request, answer)?;
        let value = Line(&reply).field(field).map(String::from);
        value.ok_or_else(|| JobError::Protocol(format!("{reply:?} has no {field}")))
    }

    fn demand(&self, request: &str, answer: &str) -> Result<String> {
        let reply = self.request(request, answer)?;
        if !Line(&reply).succeeded() {
            return Err(JobError::Protocol(format!("it refused with {reply:?}")));
        }
        Ok(reply)
    }

    fn request(&self, request: &str, answer: &str) -> Result<String> {
        let _turn = locked(&self.turn);
        self.send(request)?;
        let mut reply = [0; LINE_LIMIT];
        let mut length = 0;
        while !reply[..length].ends_with(b"\n") {
            if length == LINE_LIMIT {
                return Err(JobError::Protocol(format!(
                    "a line passes {LINE_LIMIT} bytes"
                )));
            }
            length += inherited::receive(
                self.socket.as_fd(),
                &mut reply[length..],
                RecvFlags::empty(),
            )?;
        }
        let reply = String::from_utf8_lossy(&reply[..length - 1]).into_owned();
        match Line(&reply).command() {
            Some(command) if command == answer => Ok(reply),
            other => Err(JobError::Protocol(format!(
                "expected {answer} and got {}",
                other.unwrap_or("no command")
            ))),
        }
    }

    fn send(&self, request: &str) -> Result<()> {
        let line = format!("cmd={request}\n");
        Ok(inherited::send_all(self.socket.as_fd(), line.as_bytes())?)
    }
}

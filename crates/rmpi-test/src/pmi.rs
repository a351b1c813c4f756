//! The least PMI-1 server that starts a job on one machine: a store of values and a barrier.

use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::sync::{Mutex, MutexGuard};

use rmpi_job::locked;
use rmpi_job::pmi::Line;

pub struct Server(Mutex<State>);

struct State {
    values: HashMap<String, String>,
    at_barrier: Vec<UnixStream>,
    finalized: Vec<bool>,
}

impl Server {
    pub fn new(ranks: usize) -> Server {
        Server(Mutex::new(State {
            values: HashMap::new(),
            at_barrier: Vec::new(),
            finalized: vec![false; ranks],
        }))
    }

    pub fn has_finalized(&self, rank: usize) -> bool {
        self.state().finalized[rank]
    }

    /// Answers one rank until it closes its socket. An error means that some rank is gone, which
    /// its exit status will tell.
    pub fn serve(&self, rank: usize, mut socket: &UnixStream) -> io::Result<()> {
        for request in BufReader::new(socket).lines() {
            if let Some(reply) = self.state().answer(rank, Line(&request?), socket)? {
                socket.write_all(format!("cmd={reply}\n").as_bytes())?;
            }
        }
        Ok(())
    }

    fn state(&self) -> MutexGuard<'_, State> {
        locked(&self.0)
    }
}

impl State {
    fn answer(
        &mut self,
        rank: usize,
        request: Line,
        socket: &UnixStream,
    ) -> io::Result<Option<String>> {
        let field = |name| request.field(name).unwrap_or_default().to_owned();
        Ok(Some(match request.command().unwrap_or_default() {
            "init" => "response_to_init pmi_version=1 pmi_subversion=1 rc=0".into(),
            "get_my_kvsname" => "my_kvsname kvsname=test".into(),
            "get_appnum" => "appnum appnum=0".into(),
            "put" => {
                self.values.insert(field("key"), field("value"));
                "put_result rc=0".into()
            }
            "get" => match self.values.get(&field("key")) {
                Some(value) => format!("get_result rc=0 value={value}"),
                None => "get_result rc=-1".into(),
            },
            "barrier_in" => return self.enter_barrier(socket).map(|()| None),
            "finalize" => {
                self.finalized[rank] = true;
                "finalize_ack".into()
            }
            // The rank exits next.
            "abort" => return Ok(None),
            other => format!("{other}_result rc=-1"),
        }))
    }

    fn enter_barrier(&mut self, socket: &UnixStream) -> io::Result<()> {
        self.at_barrier.push(socket.try_clone()?);
        if self.at_barrier.len() == self.finalized.len() {
            for mut waiting in self.at_barrier.drain(..) {
                waiting.write_all(b"cmd=barrier_out\n")?;
            }
        }
        Ok(())
    }
}

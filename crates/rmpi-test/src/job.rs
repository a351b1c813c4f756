//! One job: starting its ranks, watching them, and reporting how it ended.

use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{io, thread};

use crate::Test;
use crate::pmi::Server;
use crate::rank::Rank;

const POLL_INTERVAL: Duration = Duration::from_millis(5);

pub struct Ending {
    pub failure: Option<String>,
    outputs: Vec<String>,
}

impl Ending {
    /// The cause of a failure, then each rank's lines behind its number.
    pub fn report(&self) -> String {
        let ranks = self.outputs.len();
        let cause = (self.failure.iter()).map(|cause| format!("in a job of {ranks}, {cause}\n"));
        let lines = (self.outputs.iter().enumerate())
            .flat_map(|(rank, text)| text.lines().map(move |line| format!("[{rank}] {line}\n")));
        cause.chain(lines).collect()
    }
}

pub fn run(test: &Test, size: usize) -> io::Result<Ending> {
    let hosts = test.hosts.min(size);
    let placement: Vec<_> = (0..size).map(|rank| (rank * hosts / size) as u32).collect();
    let server = Arc::new(Server::new(&placement));
    let mut ranks = Vec::new();
    for rank in 0..size {
        let (ours, theirs) = UnixStream::pair()?;
        ranks.push(Rank::start(test, rank, size, theirs)?);
        let server = Arc::clone(&server);
        thread::Builder::new().spawn(move || server.serve(rank, &ours))?;
    }
    let failure = watch(&mut ranks, &server, test.timeout)?;
    ranks.iter_mut().for_each(Rank::end);
    let outputs = ranks
        .iter_mut()
        .map(Rank::output)
        .collect::<Result<_, _>>()?;
    Ok(Ending { failure, outputs })
}

/// Returns when every rank has finished, or with the cause at the first sign of failure.
fn watch(ranks: &mut [Rank], server: &Server, timeout: Duration) -> io::Result<Option<String>> {
    let started = Instant::now();
    loop {
        let (mut running, mut faults) = (Vec::new(), Vec::new());
        for (index, rank) in ranks.iter_mut().enumerate() {
            match rank.exit_status()? {
                None => running.push(index),
                Some(status) if !status.success() => {
                    faults.push(format!("rank {index} failed ({status})"));
                }
                Some(_) if server.has_finalized(index) => {}
                Some(_) => faults.push(format!("rank {index} exited without leaving the job")),
            }
        }
        if !faults.is_empty() || running.is_empty() {
            return Ok((!faults.is_empty()).then(|| faults.join(", ")));
        }
        if started.elapsed() > timeout {
            let cause = format!("ranks {running:?} were still running after {timeout:?}");
            return Ok(Some(cause));
        }
        thread::sleep(POLL_INTERVAL);
    }
}

//! The launcher's end of each rank's control channel, over which ranks tell of hangs and crashes.

use std::io;
use std::os::unix::net::UnixStream;
use std::sync::mpsc::Sender;

use rmpi_diagnosis::stack::CrashReport;
use rmpi_job::codec::{self, Frames};
use rmpi_job::{RankMessage, passing};
use rustix::net::RecvFlags;

pub enum News {
    Message(RankMessage),
    Crash(CrashReport),
    /// The rank's end has closed.
    End,
}

/// Passes on what a rank says, until it or the test has ended.
pub fn listen(rank: usize, socket: &UnixStream, news: &Sender<(usize, News)>) -> io::Result<()> {
    let (mut frames, mut files, mut bytes) = (Frames::default(), Vec::new(), [0; 4096]);
    loop {
        let received = passing::receive(socket, &mut bytes, RecvFlags::empty())?;
        if received.bytes == 0 {
            return Ok(());
        }
        frames.extend(&bytes[..received.bytes]);
        files.extend(received.files);
        while let Some(body) = frames.next_body().map_err(io::Error::other)? {
            let item = match codec::decode(body).map_err(io::Error::other)? {
                RankMessage::Crashing { crash, registers } => News::Crash(CrashReport::read(
                    crash,
                    registers,
                    std::mem::take(&mut files),
                )),
                message => News::Message(message),
            };
            news.send((rank, item)).map_err(io::Error::other)?;
        }
    }
}

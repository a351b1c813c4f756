//! Where two jobs that were started apart find each other. No call here blocks.
//!
//! A port's name holds a key, which each end proves to the other and never sends.
//!
//! ```text
//! dialler                      port
//!   a nonce               ->
//!                         <-     a nonce, and its proof of both
//!   its proof of both     ->
//!                         <-     one byte, when this is the caller that is accepted
//! ```

use std::net::{IpAddr, SocketAddr};
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use hmac_sha256::HMAC;
use rmpi_job::{Settings, control};
use rustix::io::Errno;
use rustix::net::{self, RecvFlags, SendFlags, sockopt};

use super::interfaces::Interfaces;
use super::listener::Listener;
use super::{Addresses, descriptors};

/// `MPI_MAX_PORT_NAME` in MPICH's ABI, less the terminator.
const LONGEST_NAME: usize = 255;
/// Further callers wait in the kernel, until one of these is accepted or has had its time.
const MOST_CALLERS: usize = 64;
const TIME_TO_PROVE: Duration = Duration::from_secs(5);
const NONCE: usize = 16;
const PROOF: usize = 32;

type Key = [u8; 16];

fn random() -> Result<Key, String> {
    control::random_bytes().map_err(|error| error.to_string())
}

/// One socket, with the dialler's nonce, the port's nonce, and what is still to be judged.
struct Handshake {
    socket: OwnedFd,
    since: Instant,
    nonces: Vec<u8>,
    heard: Vec<u8>,
}

impl Handshake {
    fn new(socket: OwnedFd) -> Handshake {
        // Without it, each round would only take longer.
        let _ = sockopt::set_tcp_nodelay(&socket, true);
        let (nonces, heard) = Default::default();
        Handshake {
            socket,
            since: Instant::now(),
            nonces,
            heard,
        }
    }

    /// The next `len` bytes, or `AGAIN`.
    fn hear(&mut self, len: usize) -> Result<Vec<u8>, Errno> {
        let room = &mut [0; NONCE + PROOF][self.heard.len()..len];
        match net::recv(&self.socket, &mut *room, RecvFlags::empty())? {
            (0, _) => return Err(Errno::CONNRESET),
            (count, _) => self.heard.extend(&room[..count]),
        }
        (self.heard.len() == len)
            .then(|| std::mem::take(&mut self.heard))
            .ok_or(Errno::AGAIN)
    }

    /// A new socket has room for these few bytes.
    fn say(&self, bytes: &[u8]) -> Result<(), Errno> {
        net::send(&self.socket, bytes, SendFlags::NOSIGNAL).map(drop)
    }

    fn proof(&self, role: &[u8], key: &Key) -> [u8; PROOF] {
        HMAC::mac([role, &self.nonces].concat(), key)
    }

    fn check(&self, role: &[u8], key: &Key, proof: &[u8]) -> Result<(), Errno> {
        let is_right = |it| HMAC::verify([role, &self.nonces].concat(), key, it);
        (proof.first_chunk().is_some_and(is_right))
            .then_some(())
            .ok_or(Errno::ACCESS)
    }

    /// The port's part. It succeeds once the dialler has proved itself.
    fn answer(&mut self, key: &Key) -> Result<(), Errno> {
        if self.nonces.is_empty() {
            let (theirs, ours) = (self.hear(NONCE)?, random().map_err(|_| Errno::IO)?);
            self.nonces = [&theirs[..], &ours].concat();
            self.say(&[&ours[..], &self.proof(b"port", key)].concat())?;
        }
        let proof = self.hear(PROOF)?;
        self.check(b"dialler", key, &proof)?;
        // One that has given up has closed its end.
        match self.hear(1) {
            Err(Errno::AGAIN) => self.say(&[1]),
            _ => Err(Errno::CONNRESET),
        }
    }

    /// The dialler's part. It succeeds once the port has proved itself.
    fn challenge(&mut self, key: &Key, nonce: &Key) -> Result<(), Errno> {
        if self.nonces.is_empty() {
            self.say(nonce)?;
            self.nonces.extend(nonce);
        }
        let answer = self.hear(NONCE + PROOF)?;
        self.nonces.extend(&answer[..NONCE]);
        self.check(b"port", key, &answer[NONCE..])?;
        self.say(&self.proof(b"dialler", key))
    }
}

pub struct Port {
    name: String,
    key: Key,
    listener: Listener,
    callers: Vec<Handshake>,
}

impl Port {
    pub fn open(settings: &Settings) -> Result<Port, String> {
        let hosts = Interfaces::find(settings)?.to_offer(false);
        let (listener, key) = (Listener::bind(&hosts, settings)?, random()?);
        let mut name = format!(
            "rmpi:{:032x}:{}:",
            u128::from_be_bytes(key),
            listener.port()
        );
        for host in hosts.iter().map(IpAddr::to_string) {
            if name.len() + host.len() <= LONGEST_NAME {
                name.extend([&host, ","]);
            }
        }
        name.pop();
        let callers = Vec::new();
        Ok(Port {
            name,
            key,
            listener,
            callers,
        })
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// The socket of the next caller that has proved itself.
    pub fn accept(&mut self) -> Result<Option<OwnedFd>, String> {
        let is_full = self.callers.len() >= MOST_CALLERS;
        match (!is_full).then(|| self.listener.accept()) {
            Some(Ok(socket)) => self.callers.push(Handshake::new(socket)),
            Some(Err(error @ (Errno::MFILE | Errno::NFILE))) => {
                return Err(descriptors::explain(error));
            }
            _ => {}
        }
        let mut at = 0;
        while let Some(caller) = self.callers.get_mut(at) {
            match caller.answer(&self.key) {
                Ok(()) => return Ok(Some(self.callers.remove(at).socket)),
                Err(Errno::AGAIN) if !is_full || caller.since.elapsed() < TIME_TO_PROVE => at += 1,
                Err(_) => drop(self.callers.remove(at)),
            }
        }
        Ok(None)
    }
}

/// Calls all of a port's addresses at once, and keeps the first at which it proves itself.
pub struct Dialler {
    key: Key,
    nonce: Key,
    calls: Vec<(SocketAddr, Handshake)>,
    is_proven: bool,
    failures: Vec<String>,
}

impl Dialler {
    pub fn call(name: &str, settings: &Settings) -> Result<Dialler, String> {
        let (key, addresses) = parse(name).ok_or("that is no name that MPI_Open_port has given")?;
        let (mut calls, mut failures) = (Vec::new(), Vec::new());
        for address in Interfaces::find(settings)?.candidates(&addresses) {
            let socket = descriptors::socket(address.ip()).map_err(descriptors::explain)?;
            match net::connect(&socket, &address) {
                Ok(()) | Err(Errno::INPROGRESS) => calls.push((address, Handshake::new(socket))),
                Err(error) => failures.push(format!("{address}: {error}")),
            }
        }
        let (nonce, is_proven) = (random()?, false);
        Ok(Dialler {
            key,
            nonce,
            calls,
            is_proven,
            failures,
        })
    }

    /// The socket, once the port's owner has accepted.
    pub fn advance(&mut self) -> Result<Option<OwnedFd>, String> {
        let mut at = 0;
        while let Some((address, call)) = self.calls.get_mut(at) {
            let step = match self.is_proven {
                true => call.hear(1).map(drop),
                false => call.challenge(&self.key, &self.nonce),
            };
            let why = match step {
                Ok(()) if self.is_proven => return Ok(Some(self.calls.remove(at).1.socket)),
                Ok(()) => {
                    (self.calls, self.is_proven) = (vec![self.calls.remove(at)], true);
                    return Ok(None);
                }
                Err(Errno::AGAIN) => {
                    at += 1;
                    continue;
                }
                Err(Errno::ACCESS) => "what listens there is another port".into(),
                Err(Errno::CONNREFUSED | Errno::CONNRESET | Errno::PIPE) => "it is closed".into(),
                Err(error) => error.to_string(),
            };
            self.failures.push(format!("{address}: {why}"));
            self.calls.remove(at);
        }
        match self.calls.is_empty() {
            true => Err(self.failures.join("; ")),
            false => Ok(None),
        }
    }
}

/// A name that was read from a file may have space around it.
fn parse(name: &str) -> Option<(Key, Addresses)> {
    let mut parts = name.trim().strip_prefix("rmpi:")?.splitn(3, ':');
    let key = u128::from_str_radix(parts.next()?, 16).ok()?.to_be_bytes();
    let port = parts.next()?.parse().ok()?;
    let hosts = parts.next()?.split(',').map(|host| host.parse().ok());
    let hosts = hosts.collect::<Option<_>>()?;
    Some((key, Addresses { port, hosts }))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn on_loopback() -> Settings {
        let tcp_if_include = vec!["lo".into()];
        Settings {
            tcp_if_include,
            ..Settings::default()
        }
    }

    fn meet(port: &mut Port, name: &str) -> Result<(), String> {
        let (mut dialler, mut accepted) = (Dialler::call(name, &on_loopback())?, None);
        while dialler.advance()?.is_none() {
            accepted = accepted.or(port.accept().unwrap());
        }
        assert!(accepted.is_some());
        Ok(())
    }

    #[test]
    fn a_crowd_of_early_callers_is_all_accepted() {
        let mut port = Port::open(&on_loopback()).unwrap();
        let call = |_| Dialler::call(port.name(), &on_loopback()).unwrap();
        let (mut waiting, mut accepted) =
            (Vec::from_iter((0..MOST_CALLERS + 30).map(call)), Vec::new());
        while !waiting.is_empty() {
            accepted.extend((0..100).filter_map(|_| port.accept().unwrap()));
            waiting.retain_mut(|dialler| dialler.advance().unwrap().is_none());
        }
        assert_eq!(accepted.len(), MOST_CALLERS + 30);
    }

    #[test]
    fn a_port_admits_the_holder_of_its_name_and_nobody_else() {
        let mut port = Port::open(&on_loopback()).unwrap();
        let name = port.name().to_owned();
        let forged = format!("rmpi:{:032x}{}", 7, &name[37..]);
        assert!(
            meet(&mut port, &forged)
                .unwrap_err()
                .contains("another port")
        );

        let address = Dialler::call(&name, &on_loopback()).unwrap().calls[0].0;
        let mut liar = std::net::TcpStream::connect(address).unwrap();
        std::io::Write::write_all(&mut liar, &[0; NONCE + PROOF]).unwrap();
        assert!((0..100).all(|_| port.accept().unwrap().is_none()));

        meet(&mut port, &format!(" {name}\r\n")).unwrap();
        drop(port);
        let mut late = Dialler::call(&name, &on_loopback()).unwrap();
        let ending = std::iter::repeat_with(|| late.advance()).find_map(Result::err);
        assert!(ending.unwrap().contains("closed"));
    }
}

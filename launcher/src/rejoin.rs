//! How a second login proves itself to a daemon that waits for its launcher. It does no I/O.
//!
//! 1. The launcher starts `rmpirun --rejoin`, reads its greeting, and writes it a [`Request`].
//! 2. That process passes its streams and the request's nonce to the daemon, or writes [`GONE`].
//! 3. The daemon writes [`FOUND`], a nonce of its own, and its proof.
//! 4. The launcher writes its proof, and from then on both use only the new streams.
//!
//! A proof covers both nonces, so a recorded one is of no use.

use std::net::SocketAddr;

use hmac_sha256::HMAC;
use rmpi_job::control::Secret;
use rustix::rand::{GetRandomFlags, getrandom};
use serde::{Deserialize, Serialize};

pub const GONE: u8 = b'-';
pub const FOUND: u8 = b'+';

pub type Nonce = [u8; 16];
pub type Proof = [u8; 32];

#[derive(Serialize, Deserialize)]
pub struct Request {
    /// The daemon's process id.
    pub daemon: i32,
    pub socket_name: String,
    pub nonce: Nonce,
}

#[derive(Clone, Copy)]
pub enum Role {
    Launcher,
    Daemon,
}

/// The secret of one link. It travels only on the link's first stream.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Key(Secret);

impl Key {
    pub fn new() -> std::io::Result<Key> {
        Ok(Key(Secret(random()?)))
    }

    /// The daemon's abstract socket. Nobody can guess the name, and so take it first.
    pub fn socket_name(&self) -> String {
        let digest = HMAC::mac("socket", self.0.0);
        let digits: String = digest[..16].iter().map(|it| format!("{it:02x}")).collect();
        format!("rmpirun-{digits}")
    }

    /// A key that holds only between these two sockets, so that nobody can relay its proofs.
    pub fn between(&self, launcher: SocketAddr, daemon: SocketAddr) -> Key {
        let [launcher, daemon] = [launcher, daemon].map(|it| (it.ip().to_canonical(), it.port()));
        let digest = HMAC::mac(format!("between {launcher:?} {daemon:?}"), self.0.0);
        Key(Secret(std::array::from_fn(|index| digest[index])))
    }

    /// The launcher's nonce comes first.
    pub fn prove(&self, role: Role, nonces: [Nonce; 2]) -> Proof {
        HMAC::mac(transcript(role, nonces), self.0.0)
    }

    pub fn accepts(&self, role: Role, nonces: [Nonce; 2], proof: &Proof) -> bool {
        HMAC::verify(transcript(role, nonces), self.0.0, proof)
    }
}

fn transcript(role: Role, nonces: [Nonce; 2]) -> Vec<u8> {
    [&[role as u8], nonces.as_flattened()].concat()
}

pub fn random<const N: usize>() -> std::io::Result<[u8; N]> {
    let mut bytes = [0; N];
    // The kernel fills a request of up to 256 bytes whole.
    getrandom(&mut bytes[..], GetRandomFlags::empty())?;
    Ok(bytes)
}

//! A link that the daemon makes, by TCP, because its scheduler's tool carries no streams: a task of
//! PBS has no input, and its output is the whole job's.
//!
//! The launcher's addresses and the link's key are in a *ticket*, a file in the home directory that
//! only the user can read. Both ends prove that they know the key before anything else is said.

use std::fs::{self, File};
use std::io::Write;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use rmpi_job::codec;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::timeout;

use crate::rejoin::{self, Key, Nonce, Proof, Role};

/// The first argument of a daemon that calls back. The ticket's path follows.
pub const FLAG: &str = "--call-back";
const PATIENCE: Duration = Duration::from_secs(30);
/// Beyond so many callers that have proved nothing, all are dropped.
const MOST_STRANGERS: usize = 64;

#[derive(Serialize, Deserialize)]
struct Ticket {
    addresses: Vec<IpAddr>,
    port: u16,
    key: Key,
}

/// The launcher's end, until the daemon has called.
pub struct Callback {
    listener: TcpListener,
    key: Key,
    pub ticket: PathBuf,
}

impl Callback {
    pub async fn open() -> Result<Callback> {
        let any = [
            IpAddr::from(Ipv6Addr::UNSPECIFIED),
            Ipv4Addr::UNSPECIFIED.into(),
        ];
        let listener = TcpListener::bind(&any.map(|it| (it, 0).into())[..]).await?;
        let interfaces = if_addrs::get_if_addrs()?.into_iter();
        let ticket = Ticket {
            addresses: interfaces
                .filter(|it| !it.is_link_local())
                .map(|it| it.ip())
                .collect(),
            port: listener.local_addr()?.port(),
            key: Key::new()?,
        };
        let folder = std::env::home_dir()
            .context("HOME is not set")?
            .join(".rmpi");
        let path = folder.join(format!("ticket-{:016x}", fastrand::u64(..)));
        let bytes = codec::encode(&ticket)?;
        let callback = Callback {
            listener,
            key: ticket.key,
            ticket: path,
        };
        // Closing it is what makes NFS show it to other hosts.
        fs::create_dir_all(&folder)
            .and_then(|()| {
                File::options()
                    .write(true)
                    .create_new(true)
                    .mode(0o600)
                    .open(&callback.ticket)
            })
            .and_then(|mut file| file.write_all(&bytes))
            .with_context(|| {
                format!(
                    "cannot write in {}; --launch-agent ssh needs no file",
                    folder.display()
                )
            })?;
        Ok(callback)
    }

    pub async fn answer(&self) -> Result<TcpStream> {
        let mut callers = JoinSet::new();
        loop {
            tokio::select! {
                accepted = self.listener.accept() => {
                    if callers.len() >= MOST_STRANGERS {
                        callers = JoinSet::new();
                    }
                    callers.spawn(timeout(PATIENCE, admit(accepted?.0, self.key.clone())));
                }
                Some(outcome) = callers.join_next() => {
                    if let Ok(Ok(Ok(stream))) = outcome {
                        return Ok(stream);
                    }
                }
            }
        }
    }
}

impl Drop for Callback {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.ticket);
    }
}

async fn admit(mut stream: TcpStream, key: Key) -> Result<TcpStream> {
    stream.set_nodelay(true)?;
    let key = key.between(stream.local_addr()?, stream.peer_addr()?);
    let (mut nonces, mut proof) = ([rejoin::random()?, Nonce::default()], Proof::default());
    stream.read_exact(&mut nonces[1]).await?;
    stream
        .write_all(&[&nonces[0][..], &key.prove(Role::Launcher, nonces)].concat())
        .await?;
    stream.read_exact(&mut proof).await?;
    ensure!(
        key.accepts(Role::Daemon, nonces, &proof),
        "a stranger called"
    );
    Ok(stream)
}

/// The daemon's end. It tries all the addresses at once, and proves itself on only one.
pub fn call(path: &Path) -> Result<std::net::TcpStream> {
    let bytes = fs::read(path).with_context(|| {
        format!(
            "cannot read {}; share the home directory between hosts, or give --launch-agent ssh",
            path.display()
        )
    })?;
    let Ticket {
        addresses,
        port,
        key,
    } = codec::decode(&bytes)?;
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    runtime.block_on(async {
        let mut calls = JoinSet::new();
        for &address in &addresses {
            calls.spawn(timeout(PATIENCE, recognise(address, port, key.clone())));
        }
        while let Some(outcome) = calls.join_next().await {
            if let Ok(Ok(Ok((mut stream, proof)))) = outcome {
                stream.write_all(&proof).await?;
                return Ok(stream.into_std()?);
            }
        }
        Err(anyhow!("cannot reach the launcher on port {port} of {addresses:?}; open the firewall, or give --launch-agent ssh"))
    })
}

/// Gives the stream once the launcher has proved itself, and the proof that it waits for.
async fn recognise(address: IpAddr, port: u16, key: Key) -> Result<(TcpStream, Proof)> {
    let mut stream = TcpStream::connect((address, port)).await?;
    stream.set_nodelay(true)?;
    let key = key.between(stream.peer_addr()?, stream.local_addr()?);
    let (mut nonces, mut proof) = ([Nonce::default(), rejoin::random()?], Proof::default());
    stream.write_all(&nonces[1]).await?;
    stream.read_exact(&mut nonces[0]).await?;
    stream.read_exact(&mut proof).await?;
    ensure!(
        key.accepts(Role::Launcher, nonces, &proof),
        "a stranger answered"
    );
    Ok((stream, key.prove(Role::Daemon, nonces)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_call_that_is_passed_on_proves_nothing() {
        let key = Key::new().unwrap();
        let here = IpAddr::from(Ipv4Addr::LOCALHOST);
        let launcher = TcpListener::bind((here, 0)).await.unwrap();
        let relay = TcpListener::bind((here, 0)).await.unwrap();
        let [direct, relayed] = [&launcher, &relay].map(|it| it.local_addr().unwrap().port());
        let own = key.clone();
        tokio::spawn(async move {
            loop {
                tokio::spawn(admit(launcher.accept().await.unwrap().0, own.clone()));
            }
        });
        tokio::spawn(async move {
            let mut from = relay.accept().await.unwrap().0;
            let mut to = TcpStream::connect((here, direct)).await.unwrap();
            tokio::io::copy_bidirectional(&mut from, &mut to).await
        });
        assert!(recognise(here, direct, key.clone()).await.is_ok());
        let refusal = recognise(here, relayed, key).await.unwrap_err();
        assert_eq!(refusal.to_string(), "a stranger answered");
    }
}

//! A session over an `ssh` master that we started ourselves.
//!
//! The `openssh` crate's own way of connecting would override the user's host key policy, and leave
//! its master running if we were killed.

use std::ffi::OsString;
use std::os::fd::OwnedFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use openssh::Session;
use tokio::io::AsyncReadExt;

pub type Remote = openssh::Child<Arc<Session>>;

/// Where a master listens. A socket's path must be short, so it is not under `TMPDIR`.
pub struct MasterSocket(PathBuf);

impl MasterSocket {
    pub fn new() -> MasterSocket {
        MasterSocket(format!("/tmp/rmpi-{:016x}", fastrand::u64(..)).into())
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    /// Runs `words` on the host once `master` has logged in, and removes the socket.
    pub async fn run(
        &self,
        master: &mut tokio::process::Child,
        words: [OsString; 2],
        [input, output, errors]: [OwnedFd; 3],
    ) -> Result<Remote> {
        self.appearance(master).await?;
        let session = Arc::new(Session::resume_mux(self.path().into(), None));
        let [program, argument] = words;
        let mut command = session.arc_raw_command(program);
        command
            .raw_arg(argument)
            .stdin(input)
            .stdout(output)
            .stderr(errors);
        let remote = command.spawn().await;
        self.remove();
        remote.context("ssh could not open a session")
    }

    fn remove(&self) {
        let _ = std::fs::remove_file(&self.0);
    }

    /// A master closes its standard output once it listens. It does not promise to, so we also look
    /// now and then.
    async fn appearance(&self, master: &mut tokio::process::Child) -> Result<()> {
        let mut output = master.stdout.take().context("ssh has no output")?;
        let mut is_open = true;
        loop {
            if let Ok(file) = self.0.symlink_metadata() {
                let is_ours = file.file_type().is_socket()
                    && file.uid() == rustix::process::geteuid().as_raw();
                ensure!(is_ours, "another user has taken {}", self.0.display());
                return Ok(());
            }
            tokio::select! {
                byte = output.read_u8(), if is_open => is_open = byte.is_ok(),
                _ = master.wait() => bail!("ssh could not log in"),
                () = tokio::time::sleep(Duration::from_millis(250)) => {}
            }
        }
    }
}

impl Drop for MasterSocket {
    fn drop(&mut self) {
        self.remove();
    }
}

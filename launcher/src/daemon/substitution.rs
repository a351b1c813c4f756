//! Makes programs that ask for an MPICH library get this prefix's, by giving the dynamic loader an
//! auditor. The auditor is `crates/rmpi-c/substitute`, and decides for each process.

use std::env::{join_paths, split_paths};
use std::ffi::OsStr;

use super::environment::Environment;

const VARIABLE: &str = "LD_AUDIT";
const AUDITOR: &str = "lib/rmpi/substitute.so";

/// Adds the auditor, or with `keeps_mpi` only removes one that an outer job left. The error is a
/// notice for the user.
pub fn arrange(environment: &mut Environment, keeps_mpi: bool) -> Result<(), String> {
    let inherited = environment.remove(OsStr::new(VARIABLE)).unwrap_or_default();
    let mut auditors: Vec<_> = split_paths(&inherited)
        .filter(|path| !path.as_os_str().is_empty() && !path.ends_with(AUDITOR))
        .collect();
    // A launcher that was installed alone, as by `cargo install`, has nothing to substitute.
    let ours = crate::prefix().map(|prefix| prefix.join(AUDITOR));
    let ours = ours.filter(|path| !keeps_mpi && path.exists());
    let unusable = ours
        .as_ref()
        .is_some_and(|path| join_paths([path]).is_err());
    auditors.extend(ours.filter(|_| !unusable));
    if let Some(list) = join_paths(auditors).ok().filter(|list| !list.is_empty()) {
        environment.insert(VARIABLE.into(), list);
    }
    if unusable {
        return Err(
            "programs built for MPICH keep their own library, because rmpi is installed \
                    under a path with a colon; move it"
                .into(),
        );
    }
    Ok(())
}

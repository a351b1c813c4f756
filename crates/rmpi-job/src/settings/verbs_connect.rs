//! The ways in which verbs can connect.

use super::Value;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum VerbsConnect {
    Cm,
    Direct,
}

impl Value for VerbsConnect {
    /// Open MPI takes a list, in which `udcm` and `oob` are its own ways of doing without RDMA CM.
    fn parse(text: &str) -> Result<VerbsConnect, String> {
        let first = text.split(',').next().unwrap_or_default();
        match first.trim().to_ascii_lowercase().as_str() {
            "rdmacm" => Ok(VerbsConnect::Cm),
            "direct" | "udcm" | "oob" => Ok(VerbsConnect::Direct),
            _ => Err("write rdmacm or direct".into()),
        }
    }
}

//! Which transports the user allows, in the words of Open MPI's `btl`.

use super::Value;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    SharedMemory,
    Tcp,
    Verbs,
}

/// Open MPI's networks that have no counterpart here. To ask for one is to ask for the fastest there is.
const FOREIGN: [&str; 5] = ["uct", "ofi", "usnic", "ugni", "portals4"];

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum TransportChoice {
    #[default]
    Any,
    Only(Vec<Kind>),
    Except(Vec<Kind>),
}

impl TransportChoice {
    pub fn allows(&self, kind: Kind) -> bool {
        match self {
            TransportChoice::Any => true,
            TransportChoice::Only(kinds) => kinds.contains(&kind),
            TransportChoice::Except(kinds) => !kinds.contains(&kind),
        }
    }

    /// Whether the user asked for this transport by name, and named none to fall back to.
    pub fn demands(&self, kind: Kind) -> bool {
        let has_fallback = kind == Kind::Verbs && self.allows(Kind::Tcp);
        matches!(self, TransportChoice::Only(kinds) if kinds.contains(&kind)) && !has_fallback
    }
}

impl Value for TransportChoice {
    fn parse(text: &str) -> Result<TransportChoice, String> {
        let text = text.to_ascii_lowercase();
        let excluded = text.strip_prefix('^');
        let names = Vec::<String>::parse(excluded.unwrap_or(&text))?;
        let mut kinds = Vec::new();
        for name in &names {
            match name.as_str() {
                "openib" | "verbs" => kinds.push(Kind::Verbs),
                "vader" | "sm" | "shm" => kinds.push(Kind::SharedMemory),
                "tcp" => kinds.push(Kind::Tcp),
                "smcuda" if excluded.is_none() => kinds.push(Kind::SharedMemory),
                "self" | "smcuda" | "scif" => {}
                name if FOREIGN.contains(&name) => {
                    kinds.extend(
                        [Kind::Verbs, Kind::Tcp]
                            .iter()
                            .filter(|_| excluded.is_none()),
                    );
                }
                name if name.starts_with('^') => {
                    return Err(
                        "one ^ goes at the very start, and applies to the whole list".into(),
                    );
                }
                name => {
                    return Err(format!(
                        "{name:?} is not a transport; choose from openib, vader, sm, tcp and self"
                    ));
                }
            }
        }
        Ok(match excluded {
            _ if names.is_empty() => TransportChoice::Any,
            Some(_) => TransportChoice::Except(kinds),
            None => TransportChoice::Only(kinds),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_include_or_exclude() {
        let only = TransportChoice::parse("self, Vader,openib").unwrap();
        assert!(only.allows(Kind::SharedMemory) && !only.allows(Kind::Tcp));
        assert!(only.demands(Kind::Verbs));
        let except = TransportChoice::parse("^openib,uct").unwrap();
        assert!(except.allows(Kind::Tcp) && !except.allows(Kind::Verbs));
        assert!(!except.demands(Kind::Tcp));
    }

    #[test]
    fn verbs_beside_tcp_may_fall_back() {
        assert!(
            !TransportChoice::parse("openib,tcp")
                .unwrap()
                .demands(Kind::Verbs)
        );
    }

    #[test]
    fn mistakes_are_refused() {
        assert!(TransportChoice::parse("tpc").is_err());
        assert!(TransportChoice::parse("tcp,^sm").is_err());
    }
}

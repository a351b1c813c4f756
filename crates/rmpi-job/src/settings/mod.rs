//! The settings of a job. Each is one row of `table.rs`, from which flags, `--mca`, the
//! environment, the help and the docs all come.

mod algorithms;
mod receive_queues;
mod table;
mod transports;
mod value;
mod verbs;

pub use algorithms::{Algorithm, Family, ForcedAlgorithms};
use std::ffi::OsString;

pub use receive_queues::{Queue, QueueKind, ReceiveQueues};
pub use table::Settings;
pub use transports::{Kind, TransportChoice};
pub use value::Value;
pub use verbs::{Partition, Subnets, VerbsConnect};

/// One row of the table.
#[derive(Debug)]
pub struct Setting {
    pub name: &'static str,
    /// Open MPI's names for the same thing.
    pub aliases: &'static [&'static str],
    pub default: &'static str,
    help: &'static str,
    assign: fn(&mut Settings, &str) -> Result<(), String>,
}

#[derive(Debug, thiserror::Error)]
pub enum SettingError {
    #[error("there is no setting called {0:?}; `rmpirun --list-settings` shows them all")]
    Unknown(String),
    #[error("{name} cannot be {value:?}: {reason}")]
    Invalid {
        name: String,
        value: String,
        reason: String,
    },
}

impl Setting {
    /// The row with this name or alias, in any case and with dashes or underscores.
    pub fn find(name: &str) -> Option<&'static Setting> {
        let name = name.trim().to_ascii_lowercase().replace('-', "_");
        Settings::TABLE
            .iter()
            .find(|row| row.names().any(|known| known == name))
    }

    pub fn names(&self) -> impl Iterator<Item = &'static str> {
        std::iter::once(self.name).chain(self.aliases.iter().copied())
    }

    pub fn help(&self) -> &'static str {
        self.help.trim()
    }

    /// Whether the setting is true or false, so that its flag needs no value.
    pub fn is_switch(&self) -> bool {
        matches!(self.default, "true" | "false")
    }

    /// The variable that carries this setting to a rank.
    pub fn variable(&self) -> String {
        format!("RMPI_{}", self.name.to_ascii_uppercase())
    }
}

impl Settings {
    pub fn set(&mut self, name: &str, value: &str) -> Result<(), SettingError> {
        let row = Setting::find(name).ok_or_else(|| SettingError::Unknown(name.into()))?;
        (row.assign)(self, value.trim()).map_err(|reason| SettingError::Invalid {
            name: name.into(),
            value: value.into(),
            reason,
        })
    }

    /// The defaults, changed by the environment. Variables that name no setting are left to the
    /// launcher to mention, once.
    pub fn from_environment() -> Result<Settings, SettingError> {
        let mut settings = Settings::default();
        for Assignment { name, value, .. } in assignments(std::env::vars_os()) {
            if Setting::find(&name).is_some() {
                settings.set(&name, &value)?;
            }
        }
        Ok(settings)
    }
}

/// A variable that looks like a setting.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Assignment {
    /// It starts with `RMPI_`, which beats `OMPI_MCA_`.
    pub is_native: bool,
    /// It is [`Setting::variable`], by which the launcher overrules any alias.
    is_canonical: bool,
    pub name: String,
    pub value: String,
}

/// MPICH's variables. It gives some of them words in place of numbers, which mean our defaults.
const OF_MPICH: [(&str, &str); 3] = [
    ("MPIEXEC_UNIVERSE_SIZE", "universe_size"),
    ("MPIR_CVAR_CH3_COMM_CONNECT_TIMEOUT", "port_timeout"),
    ("MPIR_CVAR_CH4_COMM_CONNECT_TIMEOUT", "port_timeout"),
];

/// The assignments among `variables`, weakest first.
pub fn assignments(variables: impl Iterator<Item = (OsString, OsString)>) -> Vec<Assignment> {
    let read = |(variable, value): (OsString, OsString)| {
        let variable = variable.to_str()?;
        let native = variable.strip_prefix("RMPI_");
        let is_number = |_: &_| value.to_string_lossy().trim().parse::<u32>().is_ok();
        let of_mpich = OF_MPICH.iter().find(|(known, _)| *known == variable);
        let name = native
            .or(variable.strip_prefix("OMPI_MCA_"))
            .or(variable.strip_prefix("PRTE_MCA_"))
            .or(of_mpich.filter(is_number).map(|(_, name)| *name))?
            .to_ascii_lowercase();
        Some(Assignment {
            is_native: native.is_some(),
            is_canonical: Setting::find(&name).is_some_and(|row| row.variable() == variable),
            name,
            value: value.to_string_lossy().into_owned(),
        })
    };
    let mut found: Vec<Assignment> = variables.filter_map(read).collect();
    found.sort();
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_two_rows_share_a_name() {
        let mut names: Vec<_> = Settings::TABLE.iter().flat_map(Setting::names).collect();
        names.sort();
        assert_eq!(names.windows(2).find(|pair| pair[0] == pair[1]), None);
    }

    #[test]
    fn aliases_reach_the_same_field() {
        let mut settings = Settings::default();
        settings
            .set("btl_tcp_if_include", "eth0, 10.0.0.0/8")
            .unwrap();
        settings.set("Eager-Budget", "2 MiB").unwrap();
        assert_eq!(settings.tcp_if_include, ["eth0", "10.0.0.0/8"]);
        assert_eq!(settings.eager_budget, 2 << 20);
    }

    #[test]
    fn a_bad_value_names_the_setting_as_the_user_spelled_it() {
        let error = Settings::default()
            .set("btl_openib_gid_index", "x")
            .unwrap_err();
        assert!(
            error
                .to_string()
                .starts_with("btl_openib_gid_index cannot be \"x\"")
        );
    }
}

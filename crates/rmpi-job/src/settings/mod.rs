//! The settings of a job. Each is one row of `table.rs`, from which flags, `--mca`, the
//! environment, the help and the docs all come.

mod algorithms;
mod receive_queues;
mod table;
mod transports;
mod value;

pub use algorithms::{Algorithm, Family, ForcedAlgorithms};
pub use receive_queues::{Queue, QueueKind, ReceiveQueues};
pub use table::Settings;
pub use transports::{Kind, TransportChoice};
pub use value::Value;

/// The prefixes of variables that hold settings. The later one wins.
pub const VARIABLE_PREFIXES: [&str; 2] = ["OMPI_MCA_", "RMPI_"];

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
        for (name, value) in environment_assignments() {
            if Setting::find(&name).is_some() {
                settings.set(&name, &value)?;
            }
        }
        Ok(settings)
    }
}

/// The name and value of each variable with one of the [`VARIABLE_PREFIXES`], weakest first.
pub fn environment_assignments() -> Vec<(String, String)> {
    let mut found = Vec::new();
    for (variable, value) in std::env::vars_os() {
        let variable = variable.to_string_lossy();
        for (strength, prefix) in VARIABLE_PREFIXES.iter().enumerate() {
            if let Some(name) = variable.strip_prefix(prefix) {
                // The launcher passes its verdict as `Setting::variable`, which must beat aliases.
                let is_verdict = Setting::find(name).is_some_and(|row| row.variable() == variable);
                let value = value.to_string_lossy().into_owned();
                found.push((strength, is_verdict, name.to_ascii_lowercase(), value));
            }
        }
    }
    found.sort();
    found
        .into_iter()
        .map(|(_, _, name, value)| (name, value))
        .collect()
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

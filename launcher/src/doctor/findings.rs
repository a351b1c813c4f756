//! What the doctor has to say, as a table for people and as data for programs.

use std::fmt::Write;

use serde::Serialize;

/// How many hosts a row names.
const NAMED_HOSTS: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Ok,
    /// Jobs run, but something may surprise or slow them.
    Warning,
    Fault,
}

#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    pub severity: Severity,
    pub check: &'static str,
    pub hosts: Vec<String>,
    pub text: String,
    /// A command, to be run on those hosts unless it names them, or else advice.
    pub cure: Option<String>,
}

#[derive(Debug, Default, Serialize)]
pub struct Findings(pub Vec<Finding>);

impl Findings {
    pub fn ok(&mut self, check: &'static str, host: &str, text: impl Into<String>) {
        self.add(Severity::Ok, check, host, text.into(), None);
    }

    pub fn warn(
        &mut self,
        check: &'static str,
        host: &str,
        text: impl Into<String>,
        cure: impl Into<String>,
    ) {
        self.add(
            Severity::Warning,
            check,
            host,
            text.into(),
            Some(cure.into()),
        );
    }

    pub fn fault(
        &mut self,
        check: &'static str,
        host: &str,
        text: impl Into<String>,
        cure: impl Into<String>,
    ) {
        self.add(Severity::Fault, check, host, text.into(), Some(cure.into()));
    }

    /// Hosts with the same finding share one.
    pub fn add(
        &mut self,
        severity: Severity,
        check: &'static str,
        host: &str,
        text: String,
        cure: Option<String>,
    ) {
        let is_same = |it: &&mut Finding| {
            (it.severity, it.check, &it.text, &it.cure) == (severity, check, &text, &cure)
        };
        match self.0.iter_mut().find(is_same) {
            Some(finding) => finding.hosts.push(host.into()),
            None => self.0.push(Finding {
                severity,
                check,
                hosts: vec![host.into()],
                text,
                cure,
            }),
        }
    }

    pub fn count(&self, severity: Severity) -> usize {
        self.0
            .iter()
            .filter(|finding| finding.severity == severity)
            .count()
    }

    pub fn has_fault(&self, host: &str, checks: &[&str]) -> bool {
        let faults = self
            .0
            .iter()
            .filter(|it| it.severity == Severity::Fault && checks.contains(&it.check));
        faults.flat_map(|it| &it.hosts).any(|faulty| faulty == host)
    }

    /// What is well comes first, so that the faults end up next to the prompt.
    pub fn table(&self) -> String {
        let mut rows: Vec<(&Finding, String)> = self
            .0
            .iter()
            .map(|it| (it, list_hosts(&it.hosts)))
            .collect();
        rows.sort_by_key(|(finding, _)| finding.severity);
        let width = rows
            .iter()
            .map(|(_, hosts)| hosts.len())
            .max()
            .unwrap_or(0)
            .clamp(5, 24);
        let mut table = format!("{:7}  {:9}  {:width$}  finding\n", "", "check", "hosts");
        let indent = " ".repeat(width + 22);
        for (finding, hosts) in rows {
            let severity = match finding.severity {
                Severity::Ok => "ok",
                Severity::Warning => "warning",
                Severity::Fault => "FAULT",
            };
            let text = finding.text.replace('\n', &format!("\n{indent}"));
            let _ = writeln!(
                table,
                "{severity:7}  {:9}  {hosts:width$}  {text}",
                finding.check
            );
            if let Some(cure) = &finding.cure {
                let _ = writeln!(table, "{indent}cure: {cure}");
            }
        }
        let (faults, warnings) = (self.count(Severity::Fault), self.count(Severity::Warning));
        let plural = |count| if count == 1 { "" } else { "s" };
        table
            + &format!(
                "{faults} fault{}, {warnings} warning{}\n",
                plural(faults),
                plural(warnings)
            )
    }
}

pub fn list_hosts(hosts: &[impl AsRef<str>]) -> String {
    let names: Vec<&str> = hosts.iter().take(NAMED_HOSTS).map(AsRef::as_ref).collect();
    match hosts.len() - names.len() {
        0 => names.join(","),
        more => format!("{} and {more} more", names.join(",")),
    }
}

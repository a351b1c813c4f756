//! `rmpirun --doctor`: checks a cluster, and says what is wrong and how to cure it.
//!
//! A rank on each host makes a `survey`. `access`, `fabric` and `software` judge the surveys, `live`
//! runs traffic between the hosts that passed, and all add to the `findings`. For a `report`, two
//! hosts then go through the `trials`. Only `jobs` contacts a host.

mod access;
mod fabric;
mod findings;
mod jobs;
mod live;
pub mod load;
mod losses;
mod report;
mod software;
mod survey;
#[cfg(test)]
mod tests;
mod trials;

use std::ffi::OsString;
use std::io::IsTerminal;
use std::path::Path;

use anyhow::{Result, ensure};
use rmpi_job::Kind;
use serde::Serialize;

use crate::hosts::Host;
use crate::request::Request;
use findings::{Findings, Severity};
use jobs::Runner;
use report::Report;
use survey::Survey;

/// Makes `rmpirun` print this host's survey. The launcher's working directory follows it.
pub const SURVEY_FLAG: &str = "--survey";
const SURVEY_SECONDS: u32 = 15;
/// The version of what `--json` prints.
const FORMAT: u32 = 1;

/// A host that answered.
struct Patient {
    host: Host,
    survey: Survey,
}

impl Patient {
    fn name(&self) -> &str {
        &self.host.name
    }
}

#[derive(Serialize)]
struct Document<'a> {
    version: u32,
    healthy: bool,
    findings: &'a Findings,
    pairs: &'a [live::Pair],
    hosts: std::collections::BTreeMap<&'a str, &'a Survey>,
}

pub fn print_survey(directory: &Path) -> Result<u8> {
    println!(
        "{}",
        serde_json::to_string(&Survey::of_this_host(directory)?)?
    );
    Ok(0)
}

/// Gives the report, and whether the cluster is free of faults.
pub fn examine(request: &Request) -> Result<(String, bool)> {
    let doctor = Doctor {
        request,
        runner: Runner::new(request)?,
    };
    let mut report = doctor.start_report()?;
    let here = Survey::of_this_host(Path::new(doctor.directory()))?;
    let mut findings = Findings::default();
    let patients = doctor.admit(&here, &mut findings);
    if let Some(report) = &mut report {
        for patient in &patients {
            report.section(
                &format!("host {}", patient.name()),
                &report::describe_host(patient),
            )?;
        }
    }
    access::check(&here, &patients, &mut findings);
    let transports = &request.settings.transports;
    if transports.allows(Kind::Verbs) {
        fabric::check(&patients, transports.demands(Kind::Verbs), &mut findings);
    }
    fabric::check_subnet_mtus(&patients, &mut findings);
    let pairs = doctor.test_live(&patients, &mut findings);
    if let Some(report) = &mut report {
        doctor.finish_report(report, &patients, &pairs, &mut findings)?;
    }
    let healthy = findings.count(Severity::Fault) == 0;
    if !request.options.json {
        return Ok((findings.table(), healthy));
    }
    let hosts = patients
        .iter()
        .map(|patient| (patient.name(), &patient.survey))
        .collect();
    let document = Document {
        version: FORMAT,
        healthy,
        findings: &findings,
        pairs: &pairs,
        hosts,
    };
    Ok((serde_json::to_string_pretty(&document)? + "\n", healthy))
}

struct Doctor<'a> {
    request: &'a Request,
    runner: Runner,
}

impl Doctor<'_> {
    fn directory(&self) -> &OsString {
        &self.request.parts[0].program.directory
    }

    fn survey(&self, host: &Host) -> Result<Survey, String> {
        let command = [
            self.runner.own_name(),
            SURVEY_FLAG.into(),
            self.directory().clone(),
        ];
        let ended = self.runner.run(&[host], SURVEY_SECONDS, &command)?;
        let mut survey: Survey = serde_json::from_str(&ended.output)
            .map_err(|error| format!("it runs a different build: {error}"))?;
        survey.read_warnings(&ended.errors);
        Ok(survey)
    }

    /// Surveys every host, and explains each that cannot be surveyed.
    fn admit(&self, here: &Survey, findings: &mut Findings) -> Vec<Patient> {
        let hosts = &self.request.hosts;
        show_progress(&format!(
            "Surveying {}",
            findings::list_hosts(&Vec::from_iter(hosts.iter().map(|it| &it.name)))
        ));
        let own_prefix = here.prefix.as_ref().map(|place| place.path.clone());
        let named_prefix = self
            .request
            .options
            .prefix
            .as_ref()
            .map(|path| path.display().to_string());
        let prefix = named_prefix.or(own_prefix).unwrap_or_default();
        let mut patients = Vec::new();
        for (host, survey) in hosts
            .iter()
            .zip(jobs::in_parallel(hosts, |host| self.survey(host)))
        {
            match survey {
                Ok(survey) => patients.push(Patient {
                    host: host.clone(),
                    survey,
                }),
                Err(complaint) => access::explain_failure(host, &complaint, &prefix, findings),
            }
        }
        patients
    }

    fn test_live(&self, patients: &[Patient], findings: &mut Findings) -> Vec<live::Pair> {
        let (able, unable): (Vec<&Patient>, Vec<&Patient>) =
            patients.iter().partition(|it| it.survey.has_benchmarks);
        for patient in unable.iter().filter(|_| patients.len() > 1) {
            let text = format!(
                "{} is not beside rmpirun, so the live test leaves the host out",
                live::PROGRAM
            );
            findings.warn(
                "prefix",
                patient.name(),
                text,
                "install both programs into the prefix",
            );
        }
        let has_fabric = |it: &&Patient| {
            it.survey.best_port().is_some()
                && !findings.has_fault(it.name(), fabric::BLOCKING_CHECKS)
        };
        let on_fabric: Vec<&Patient> = able.iter().copied().filter(has_fabric).collect();
        let mut all_pairs = Vec::new();
        for (kind, transport, players) in [
            (Kind::Tcp, "tcp", &able),
            (Kind::Verbs, "verbs", &on_fabric),
        ] {
            if self.request.settings.transports.allows(kind) && players.len() > 1 {
                show_progress(&format!("Testing {transport}"));
                let pairs = live::measure(&self.runner, transport, players);
                live::check(&pairs, findings);
                all_pairs.extend(pairs);
            }
        }
        if !all_pairs.is_empty() {
            live::check_load(&all_pairs, findings);
            self.check_losses(&able, findings);
        }
        all_pairs
    }

    /// Surveys the hosts again, to see what the traffic since their last survey has lost.
    fn check_losses(&self, patients: &[&Patient], findings: &mut Findings) {
        let surveys = jobs::in_parallel(patients, |it| self.survey(&it.host));
        for (patient, after) in patients.iter().zip(surveys) {
            match after {
                Ok(after) => losses::check(patient.name(), &patient.survey, &after, findings),
                Err(complaint) => {
                    let gist = jobs::gist(&complaint);
                    let text = format!("it stopped answering during the live test\n{gist}");
                    let cure = "check its link, and run the doctor again";
                    findings.fault("ssh", patient.name(), text, cure);
                }
            }
        }
    }

    fn start_report(&self) -> Result<Option<Report>> {
        let Some(path) = &self.request.options.report else {
            return Ok(None);
        };
        ensure!(
            self.request.hosts.len() > 1,
            "--report tests the link between two hosts; name them, as in --host a,b"
        );
        Report::create(path.clone(), &self.request.parts[0].program.variables).map(Some)
    }

    fn finish_report(
        &self,
        report: &mut Report,
        patients: &[Patient],
        pairs: &[live::Pair],
        findings: &mut Findings,
    ) -> Result<()> {
        report.section("findings", &findings.table())?;
        let mut results = Findings::default();
        if let Some(subjects) = trials::Subjects::choose(patients, pairs) {
            // The live test's losses have been told, so the counters are read anew.
            let before = jobs::in_parallel(&subjects.patients, |it| Patient {
                host: it.host.clone(),
                survey: self.survey(&it.host).unwrap_or_else(|_| it.survey.clone()),
            });
            let limit = self
                .request
                .timeout
                .map(|it| it.as_secs().try_into().unwrap_or(u32::MAX));
            let seconds = limit.unwrap_or(trials::SECONDS);
            subjects.try_all(&self.runner, seconds, report, &mut results)?;
            self.check_losses(&Vec::from_iter(&before), &mut results);
        } else {
            results.fault(
                "report",
                "all",
                "no two hosts passed the live test, so nothing was tested or timed",
                "mend what else was found, or send us the report as it is",
            );
        }
        findings.0.extend(results.0);
        let mut summary = findings.0.clone();
        summary.retain(|it| it.check == "report" || it.severity != Severity::Ok);
        report.section("result", &Findings(summary).table())
    }
}

fn show_progress(step: &str) {
    if std::io::stderr().is_terminal() {
        eprintln!("{step}...");
    }
}

//! JUnit XML: a suite for each device.

use super::plain;
use super::summary::partly_run;
use crate::outcome::{Outcome, Reason, Status};
use indexmap::IndexMap;
use quick_junit::{NonSuccessKind, Report, TestCase, TestCaseStatus, TestSuite};
use std::collections::HashMap;

pub fn junit(outcomes: &[Outcome]) -> anyhow::Result<String> {
    // A source that did not run is a skipped test in a suite that is named after its API.
    let skip = |(case, api, why): (&Outcome, &str, &str)| Outcome {
        file: case.file.clone(),
        id: case.id.clone(),
        device: Some(api.to_owned()),
        ..Outcome::new(Status::Skip, why)
    };
    let not_run: Vec<Outcome> = partly_run(outcomes).map(skip).collect();
    // By id: the one manifest that has it, or none if manifests of several projects do.
    let mut owners = HashMap::new();
    for Outcome { id, file, .. } in outcomes {
        owners.entry(id).or_insert(Some(file)).take_if(|owner| *owner != file);
    }
    let mut suites = IndexMap::new();
    for outcome in outcomes.iter().chain(&not_run) {
        let device = plain(outcome.device.as_deref().unwrap_or("no device"));
        let mut case = test_case(outcome);
        // CI servers tell tests apart by class and name alone.
        case.set_classname(match owners[&outcome.id] {
            Some(_) => device.clone(),
            None => format!("{device} {}", plain(&outcome.file)),
        });
        suites.entry(device.clone()).or_insert_with(|| TestSuite::new(device)).add_test_case(case);
    }
    Ok(Report::new("kerncase").add_test_suites(suites.into_values()).to_string()?)
}

fn test_case(outcome: &Outcome) -> TestCase {
    let mut status = match outcome.status {
        Status::Pass => TestCaseStatus::success(),
        Status::Fail if outcome.reason != Some(Reason::Error) => TestCaseStatus::non_success(NonSuccessKind::Failure),
        Status::Fail | Status::Invalid => TestCaseStatus::non_success(NonSuccessKind::Error),
        Status::Skip | Status::Xfail => TestCaseStatus::skipped(),
    };
    let message = plain(&outcome.message);
    status.set_message(message.lines().next().unwrap_or_default()).set_description(message.as_str());
    if let Some(reason) = outcome.reason {
        status.set_type(reason.name());
    }
    let mut case = TestCase::new(plain(&outcome.id), status);
    case.set_time(outcome.duration());
    case.extra.insert("file".into(), plain(&outcome.file).into());
    if !outcome.output.is_empty() {
        case.set_system_out(plain(&outcome.output));
    }
    if !outcome.warnings.is_empty() {
        case.set_system_err(plain(&outcome.warnings.join("\n")));
    }
    case
}

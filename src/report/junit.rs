//! JUnit XML: a suite for each device.

use super::plain;
use crate::outcome::{Outcome, Status};
use indexmap::IndexMap;
use quick_junit::{NonSuccessKind, Report, TestCase, TestCaseStatus, TestSuite};

pub fn junit(outcomes: &[Outcome]) -> anyhow::Result<String> {
    let mut suites = IndexMap::new();
    for outcome in outcomes {
        let mut status = match outcome.status {
            Status::Pass => TestCaseStatus::success(),
            Status::Fail => TestCaseStatus::non_success(NonSuccessKind::Failure),
            Status::Invalid => TestCaseStatus::non_success(NonSuccessKind::Error),
            Status::Skip | Status::Xfail => TestCaseStatus::skipped(),
        };
        let message = plain(&outcome.message);
        status.set_message(message.lines().next().unwrap_or_default()).set_description(message.as_str());
        if let Some(reason) = outcome.reason {
            status.set_type(reason.name());
        }
        let mut case = TestCase::new(plain(&outcome.id), status);
        let device = plain(outcome.device.as_deref().unwrap_or("no device"));
        // CI servers tell tests apart by class and name alone.
        case.set_classname(device.as_str()).set_time(outcome.duration());
        case.extra.insert("file".into(), plain(&outcome.file).into());
        if !outcome.output.is_empty() {
            case.set_system_out(plain(&outcome.output));
        }
        if !outcome.warnings.is_empty() {
            case.set_system_err(plain(&outcome.warnings.join("\n")));
        }
        suites.entry(device.clone()).or_insert_with(|| TestSuite::new(device)).add_test_case(case);
    }
    Ok(Report::new("kerncase").add_test_suites(suites.into_values()).to_string()?)
}

//! Makes a launch worth keeping: has a worker find what it touches, and takes the smallest shape of it that still
//! reproduces the capture. Every trial runs in a project of its own.

use super::convert::{Plan, Writer};
use super::identity::Identity;
use super::model::{Capture, Ending, Launch};
use super::program::Code;
use super::project::Project;
use super::replay::Replayer;
use super::reshape::{Outline, Shape};
use crate::execute::probe::{Footprint, was_cut_short};
use crate::manifest::case::Intent;
use crate::manifest::schema::Tolerance;
use crate::manifest::value::Form;
use crate::outcome::{Finding, Outcome, Reason};
use anyhow::Result;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use tempfile::TempDir;

/// How many trials may end a worker before a probe is given up.
const MOST_RESTARTS: usize = 24;

pub struct Prober<'a> {
    pub capture: &'a Capture,
    pub code: &'a Code,
    pub tolerance: Option<&'a Form<Tolerance>>,
    pub replayer: Option<&'a Replayer>,
}

pub struct Reshaped {
    pub launch: Launch,
    pub shape: Shape,
    /// What the checker finds in it.
    pub findings: Vec<Finding>,
}

pub enum Probed {
    Reshaped(Box<Reshaped>),
    /// With the cause. It is no error of the import.
    Not(String),
}

impl Reshaped {
    fn strays(&self) -> usize {
        self.findings.iter().filter(|finding| finding.reason == Reason::OutOfBounds).count()
    }
}

/// Captured data may be confidential.
fn private_folder() -> Result<TempDir> {
    Ok(tempfile::Builder::new().permissions(std::fs::Permissions::from_mode(0o700)).tempdir()?)
}

impl Prober<'_> {
    pub fn probe(&self, launch: &Launch) -> Result<Probed> {
        let Some(replayer) = self.replayer else { return Ok(Probed::Not("replay is switched off".into())) };
        let outline = Outline::new(launch, self.code, self.capture.api)?;
        let footprint = match self.footprint(replayer, &outline)? {
            Ok(footprint) => footprint,
            Err(outcome) => return Ok(Probed::Not(cause_of(&outcome))),
        };
        let mut best: Option<Reshaped> = None;
        for shape in outline.shapes(&footprint) {
            let (reshaped, reproduces) = self.try_out(replayer, outline.reshape(&footprint, shape), shape)?;
            // Where the checker sees a read that no result shows, a buffer was cut too short.
            if reproduces && best.as_ref().is_none_or(|best| reshaped.strays() < best.strays()) {
                best = Some(reshaped);
            }
            if best.as_ref().is_some_and(|best| best.strays() == 0) {
                break;
            }
        }
        let whole = || Ok(self.try_out(replayer, outline.reshape(&footprint, Shape::Whole), Shape::Whole)?.0);
        best.map_or_else(whole, Ok).map(|best| Probed::Reshaped(Box::new(best)))
    }

    /// Writes a case under `folder`, and returns its manifest.
    fn write(&self, plan: Plan, folder: &Path) -> Result<PathBuf> {
        let mut project = Project::open(folder)?;
        let path = project.cases().join("trial.toml");
        let mut writer = Writer::new(self.capture, self.code, &mut project, &path, self.tolerance);
        writer.write(&[plan], &[], Identity::new(0, 0), false)?;
        Ok(path)
    }

    /// The footprint, or how the worker ended without one.
    fn footprint(&self, replayer: &Replayer, outline: &Outline) -> Result<Result<Footprint, Box<Outcome>>> {
        let folder = private_folder()?;
        let mut plan = Plan::new(outline.launch, self.code, self.capture.api)?;
        let names = outline.memories.iter().map(|&memory| plan.buffers[memory].name.clone()).collect();
        for field in plan.buffers.iter_mut().flat_map(|buffer| &mut buffer.fields) {
            (field.intent, field.init, field.expect) = (Intent::Scratch, None, None);
        }
        let manifest = self.write(plan, folder.path())?;
        let mut request = outline.request(names);
        request.only_outputs = outline.launch.ending != Ending::Completed;
        request.save(folder.path(), &outline.contents())?;
        for restarts in 1.. {
            let outcome = replayer.probe(&manifest, folder.path())?;
            if let Some(footprint) = Footprint::load(folder.path(), outline.memories.len())? {
                return Ok(Ok(footprint));
            } else if !was_cut_short(folder.path()) || restarts == 2 * MOST_RESTARTS {
                return Ok(Err(Box::new(outcome)));
            } else if restarts == MOST_RESTARTS {
                request.only_outputs = true;
                request.save(folder.path(), &[])?;
            }
        }
        unreachable!("the restarts are limited")
    }

    /// Also returns whether it reproduces the capture.
    fn try_out(&self, replayer: &Replayer, launch: Launch, shape: Shape) -> Result<(Reshaped, bool)> {
        let plan = Plan::new(&launch, self.code, self.capture.api)?;
        if plan.changes_nothing() {
            return Ok((Reshaped { launch, shape, findings: Vec::new() }, true));
        }
        let folder = private_folder()?;
        let manifest = self.write(plan, folder.path())?;
        let reproduces = shape != Shape::Whole && replayer.passes_on_its_device(&manifest)?;
        let is_checked = self.code.is_source() && (reproduces || shape == Shape::Whole);
        let findings = if is_checked { replayer.findings(&manifest)? } else { Vec::new() };
        Ok((Reshaped { launch, shape, findings }, reproduces))
    }
}

fn cause_of(outcome: &Outcome) -> String {
    match outcome.reason {
        Some(reason) => format!("a trial replay failed ({reason})"),
        None if outcome.is_bad() => "its case is invalid".into(),
        None => "there is no device to replay it on".into(),
    }
}

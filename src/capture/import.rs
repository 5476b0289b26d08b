//! The steps of one capture's import. It prints nothing.

use super::convert::{Plan, Writer};
use super::identity::{Identity, digest};
use super::model::{Argument, Capture, Ending, Language};
use super::probe::{Probed, Prober};
use super::program::{self, Code, CodeOptions};
use super::project::{Project, relative};
use super::replay::{Recorded, Replayer};
use super::reshape::Shape;
use super::search::{self, BulletOptions, Format};
use crate::declaration::Kind;
use crate::execute::probe::Variation;
use crate::manifest::schema::Tolerance;
use crate::manifest::value::Form;
use crate::outcome::Reason;
use anyhow::{Result, bail};
use std::path::{Path, PathBuf};

#[derive(Default)]
pub struct Options {
    pub code: CodeOptions,
    pub bullet: BulletOptions,
    /// For every floating-point output.
    pub tolerance: Option<Form<Tolerance>>,
    /// Write the manifest again if the capture was imported before.
    pub force: bool,
    pub replayer: Option<Replayer>,
}

pub enum Imported {
    Added(Added),
    /// The manifest that an earlier import wrote.
    Already(PathBuf),
    /// It is a sound capture, but no test can be made of it.
    Skipped(String),
}

pub struct Added {
    pub manifest: PathBuf,
    pub notes: Vec<String>,
    /// What a replay can be held to, if the capture is of a real launch.
    pub recorded: Option<Recorded>,
    pub kernel: String,
    /// The type of each buffer and image.
    pub buffers: Vec<String>,
    /// Of the manifest, its data and its snapshots.
    pub stored_bytes: u64,
    /// What the checker found, and the case allows.
    pub allowed: Vec<Reason>,
}

/// Reads the capture at `path` and adds its case. A suite keeps its `folders`.
pub fn import(
    path: &Path,
    folders: &Path,
    format: Format,
    project: &mut Project,
    options: &Options,
) -> Result<Imported> {
    let capture = search::read(path, format, &options.bullet)?;
    let folders = if format == Format::Piglit { folders } else { Path::new("") };
    add(capture, &search::folder_of(path)?, folders, project, options)
}

/// `beside` is the folder that the capture came from.
pub fn add(
    mut capture: Capture,
    beside: &Path,
    folders: &Path,
    project: &mut Project,
    options: &Options,
) -> Result<Imported> {
    let capture_digest = capture.digest();
    let code = program::resolve(&mut capture, beside, &project.root, &options.code)?;
    let identity = Identity::new(capture_digest, kernel_digest(&capture, &code, project));
    let replaced = if options.force {
        project.manifest_to_rewrite(folders, &capture.name, identity)?
    } else if let Some(manifest) = project.imported_already(identity) {
        return Ok(Imported::Already(manifest.to_owned()));
    } else {
        None
    };
    fit_to_code(&mut capture, &code)?;

    let mut notes = capture.notes.clone();
    let tolerance = options.tolerance.as_ref();
    let prober = Prober { capture: &capture, code: &code, tolerance, replayer: options.replayer.as_ref() };
    let mut launches: Vec<_> = capture.launches.iter().map(|launch| (launch.clone(), Vec::new())).collect();
    let mut unprobed = None;
    for (launch, findings) in
        launches.iter_mut().filter(|(it, _)| matches!(it.ending, Ending::Completed | Ending::Unrecorded))
    {
        match prober.probe(launch)? {
            Probed::Reshaped(reshaped) => {
                notes.extend(note_on(reshaped.shape).filter(|_| launch.ending == Ending::Completed).map(str::to_owned));
                (*launch, *findings) = (reshaped.launch, reshaped.findings);
            }
            Probed::Not(cause) => {
                notes.push(format!("it was not probed, since {cause}, {UNPROBED}"));
                unprobed = Some(cause);
            }
        }
    }
    let plans = launches.iter().map(|(launch, findings)| Ok(Plan::new(launch, &code, capture.api)?.allowing(findings)));
    let plans = plans.collect::<Result<Vec<_>>>()?;
    if let Some(plan) = plans.iter().find(|plan| plan.changes_nothing()) {
        return Ok(Imported::Skipped(why_useless(plan, unprobed)));
    }
    notes.extend(plans.iter().flat_map(Plan::notes));
    notes.dedup();
    let manifest = replaced.clone().unwrap_or_else(|| project.place_for_manifest(folders, &capture.name, identity));
    let mut writer = Writer::new(&capture, &code, project, &manifest, tolerance);
    writer.write(&plans, &notes, identity, replaced.is_some())?;
    let stored_bytes = writer.stored_bytes;
    let recorded = capture.launches.first().and_then(|launch| match launch.ending {
        Ending::Completed => Some(Recorded::Outputs),
        Ending::Faulted(_) => Some(Recorded::Fault),
        Ending::Unrecorded => Some(Recorded::Inputs),
        Ending::Stated { .. } => None,
    });
    let allowed = plans.iter().flat_map(|plan| &plan.allowed).map(|finding| finding.reason).collect();
    let kernel = capture.launches.first().map_or(String::new(), |launch| program::readable(&launch.entry[0]));
    let buffers = plans.iter().flat_map(|plan| &plan.buffers).filter(|buffer| buffer.is_passed);
    let buffers = buffers.map(|buffer| buffer.type_name()).collect();
    Ok(Imported::Added(Added { manifest, notes, recorded, kernel, buffers, stored_bytes, allowed }))
}

const UNPROBED: &str = "so it holds whole allocations, and may miss a kernel that skips values which were in place \
    already; import it again, with --force, where it can run";

fn note_on(shape: Shape) -> Option<&'static str> {
    match shape {
        Shape::Cut | Shape::Split => None,
        Shape::CutWithFewerPointers => Some("bytes in a struct that only looked like a pointer are kept as they were"),
        Shape::Blanked => Some("its allocations are not cut, since the launch did not reproduce then"),
        Shape::Whole => Some(
            "it holds whole allocations, since the replay differs from the capture; once that is mended, or with a \
             --tolerance, import it again with --force",
        ),
    }
}

/// For a launch that a kernel which does nothing would reproduce.
fn why_useless(plan: &Plan, unprobed: Option<String>) -> String {
    if plan.buffers.iter().any(|buffer| buffer.variation == Variation::Erratic) {
        return "its results vary too much from run to run to be checked".into();
    }
    let found = "it writes no values at all, or only those that it has read";
    format!("the launch changed nothing, so an empty kernel would pass; {}", unprobed.as_deref().unwrap_or(found))
}

/// A source that the project keeps is known by its place, since its text will change.
fn kernel_digest(capture: &Capture, code: &Code, project: &Project) -> u64 {
    let source = match &code.in_project {
        Some(own) => relative(&project.root, &own.source).to_string_lossy().into_owned(),
        None => code.digest().to_string(),
    };
    let entries = capture.launches.iter().flat_map(|launch| &launch.entry);
    digest(entries.chain([&source]).map(String::as_bytes))
}

/// Code that the capture did not bring may differ from what was launched.
fn fit_to_code(capture: &mut Capture, code: &Code) -> Result<()> {
    for launch in capture.launches.iter_mut().filter(|_| !code.is_captured) {
        let (entry, count) = (&launch.entry[0], launch.arguments.len());
        if let Some(expected) = code.parameter_count(entry).filter(|&expected| expected != count) {
            capture.notes.push(format!("{entry} has {expected} parameters, but the capture has {count} arguments"));
        }
        let parameters = code.declaration(launch).map(|kernel| kernel.parameters).unwrap_or_default();
        for (argument, parameter) in launch.arguments.iter().zip(parameters).filter(|_| capture.program.is_none()) {
            if let (Argument::Value { bytes, .. }, Kind::Buffer) = (argument, parameter.kind)
                && bytes.iter().any(|&byte| byte != 0)
            {
                bail!(
                    "{} is a pointer in {entry}, but the capture has only a value for it, and no memory",
                    parameter.name
                );
            }
        }
        // A capture has all that its module had bound, whether or not this kernel uses it.
        let is_absent = |name: &str| code.kind != Language::Fatbin && !name.starts_with("_Z") && !code.mentions(name);
        for (name, _) in launch.globals.extract_if(.., |(name, _)| is_absent(name)) {
            capture.notes.push(format!("{name} is left out, since the code has no such variable"));
        }
    }
    Ok(())
}

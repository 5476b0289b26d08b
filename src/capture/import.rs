//! The steps of one capture's import. It prints nothing.

use super::convert::{Plan, Writer};
use super::identity::{Identity, digest};
use super::model::{Argument, Capture, Ending, Language};
use super::probe::Prober;
use super::program::{self, Code, CodeOptions};
use super::project::{Project, relative};
use super::replay::{Recorded, Replayer};
use super::search::{self, BulletOptions, Format};
use crate::declaration::Kind;
use crate::manifest::schema::Tolerance;
use crate::manifest::value::Form;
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
    let plans = capture.launches.iter().map(|launch| Plan::new(launch, &code, capture.api));
    let mut plans = plans.collect::<Result<Vec<_>>>()?;
    let prober = Prober {
        capture: &capture,
        code: &code,
        tolerance: options.tolerance.as_ref(),
        replayer: options.replayer.as_ref(),
    };
    for plan in &mut plans {
        if plan.changes_nothing()
            && let Err(cause) = prober.unseed(plan)?
        {
            return Ok(Imported::Skipped(format!(
                "the launch changed nothing, so an empty kernel would pass; {cause}"
            )));
        }
        notes.extend(prober.mask(plan)?);
        notes.extend(plan.notes());
    }
    notes.dedup();
    let manifest = replaced.clone().unwrap_or_else(|| project.place_for_manifest(folders, &capture.name, identity));
    let mut writer = Writer { capture: &capture, code: &code, project, path: &manifest, tolerance: prober.tolerance };
    writer.write(&plans, &notes, identity, replaced.is_some())?;
    let recorded = capture.launches.first().and_then(|launch| match launch.ending {
        Ending::Completed => Some(Recorded::Outputs),
        Ending::Faulted(_) => Some(Recorded::Fault),
        Ending::Unrecorded => Some(Recorded::Inputs),
        Ending::Stated { .. } => None,
    });
    Ok(Imported::Added(Added { manifest, notes, recorded }))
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

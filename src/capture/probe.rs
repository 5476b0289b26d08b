//! Learning what a kernel writes, by running variants of its case in a project of their own.

use super::convert::{Plan, Writer};
use super::identity::Identity;
use super::model::{Capture, Ending};
use super::program::Code;
use super::project::Project;
use super::replay::Replayer;
use crate::data::file::DataFile;
use crate::manifest::case::Intent;
use crate::manifest::schema::Tolerance;
use crate::manifest::value::Form;
use crate::os::Bytes;
use crate::outcome::Status;
use crate::snapshot::stem;
use anyhow::{Context, Result};
use std::os::unix::fs::PermissionsExt;

pub struct Prober<'a> {
    pub capture: &'a Capture,
    pub code: &'a Code,
    pub tolerance: Option<&'a Form<Tolerance>>,
    pub replayer: Option<&'a Replayer>,
}

/// Why a trial showed nothing. It is no error of the import.
type Shown<T> = std::result::Result<T, String>;

/// A field, by its buffer's index and its own.
type Place = (usize, usize);

fn places(plan: &Plan) -> Vec<Place> {
    let buffers = plan.buffers.iter().enumerate();
    buffers.flat_map(|(index, buffer)| (0..buffer.fields.len()).map(move |field| (index, field))).collect()
}

/// The plan with nothing checked, and with other starting values for some fields.
fn seeded<'a>(plan: &Plan<'a>, seeds: impl IntoIterator<Item = (Place, Vec<u8>)>) -> Plan<'a> {
    let mut plan = plan.clone();
    for field in plan.buffers.iter_mut().flat_map(|buffer| &mut buffer.fields) {
        (field.intent, field.expect) = (Intent::Scratch, None);
    }
    for ((buffer, field), seed) in seeds {
        plan.buffers[buffer].fields[field].init = Some(seed.into());
    }
    plan
}

impl Prober<'_> {
    /// Runs each plan, and returns what its `wanted` fields hold afterwards.
    fn try_out(&self, trials: &[(Plan, Vec<Place>)]) -> Result<Shown<Vec<Vec<Vec<u8>>>>> {
        let Some(replayer) = self.replayer else { return Ok(Err("replay is switched off".into())) };
        // Captured data may be confidential.
        let folder = tempfile::Builder::new().permissions(std::fs::Permissions::from_mode(0o700)).tempdir()?;
        let mut project = Project::open(folder.path())?;
        let mut code = self.code.clone();
        code.in_project = None;
        let manifests: Vec<_> = (0..trials.len()).map(|trial| project.cases().join(format!("{trial}.toml"))).collect();
        for ((plan, _), path) in trials.iter().zip(&manifests) {
            let mut writer =
                Writer { capture: self.capture, code: &code, project: &mut project, path, tolerance: self.tolerance };
            writer.write(std::slice::from_ref(plan), &[], Identity::new(0, 0), false)?;
        }
        let dump = project.root.join("dump");
        if let Some(outcome) =
            replayer.run(manifests, Some(&dump), 1)?.iter().find(|outcome| outcome.status != Status::Pass)
        {
            return Ok(Err(match outcome.reason {
                Some(reason) => format!("a trial replay failed ({reason})"),
                None => "there is no device to replay it on".into(),
            }));
        }
        let contents = |trial: usize, plan: &Plan, (buffer, field): Place| {
            let (buffer, field) = (&plan.buffers[buffer], &plan.buffers[buffer].fields[field]);
            let device = dump.join(trial.to_string()).read_dir()?.next().context("a replay left no results")??;
            let path = device.path().join(format!("{}.actual.npy", stem("", &buffer.name_of(field))));
            let scalar = field.member.element.scalar;
            let file = DataFile::open(&path).map_err(anyhow::Error::msg).context("cannot read a replay's results")?;
            Ok(file.load(scalar, buffer.scalars_in(field))?.to_vec())
        };
        let results = trials.iter().enumerate().map(|(trial, (plan, wanted))| {
            wanted.iter().map(|&place| contents(trial, plan, place)).collect::<Result<Vec<_>>>()
        });
        results.collect::<Result<_>>().map(Ok)
    }

    /// Masks the outputs whose earlier contents were not recorded, where the kernel writes only a part. Returns notes.
    pub fn mask(&self, plan: &mut Plan) -> Result<Vec<String>> {
        /// A written value may equal one of these, but not both.
        const FILLS: [u8; 2] = [0x55, 0xaa];
        let mut outputs = places(plan);
        outputs.retain(|&(buffer, field)| plan.buffers[buffer].fields[field].intent == Intent::Out);
        outputs.retain(|&(buffer, _)| plan.buffers[buffer].is_passed && plan.launch.memories[buffer].before.is_none());
        if outputs.is_empty() || plan.launch.ending != Ending::Completed {
            return Ok(Vec::new());
        }
        let trial = |fill: u8| {
            let size =
                |(buffer, field): Place| plan.buffers[buffer].fields[field].expect.as_deref().map_or(0, <[u8]>::len);
            (seeded(plan, outputs.iter().map(|&place| (place, vec![fill; size(place)]))), outputs.clone())
        };
        let results = match self.try_out(&FILLS.map(trial))? {
            Ok(results) => results,
            Err(cause) => {
                return Ok(vec![format!(
                    "the outputs are unmasked, since {cause}; if the kernel writes only a part of one, the case fails \
                     as `unwritten` until it is imported again, with --force, where it can run"
                )]);
            }
        };
        let mut notes = Vec::new();
        for (output, &(buffer, field)) in outputs.iter().enumerate() {
            let name = plan.buffers[buffer].name_of(&plan.buffers[buffer].fields[field]);
            let field = &mut plan.buffers[buffer].fields[field];
            let [first, second] = [0, 1].map(|trial| {
                let scalars = results[trial][output].chunks(field.member.element.scalar.size());
                scalars.map(move |scalar| scalar.iter().any(|&byte| byte != FILLS[trial]))
            });
            let mask: Vec<u8> = first.zip(second).map(|(first, second)| u8::from(first || second)).collect();
            match mask.iter().filter(|&&is_written| is_written == 1).count() {
                written if written == mask.len() => {}
                0 => notes.push(format!("the kernel wrote nothing to {name}; if that is right, make it `scratch`")),
                written => {
                    notes.push(format!(
                        "the kernel wrote {written} of the {} values of {name}, and only those are checked",
                        mask.len()
                    ));
                    field.mask = Some(mask);
                }
            }
        }
        Ok(notes)
    }

    /// A launch that changed nothing may have written what was there already, as a repeated one does. This finds
    /// those values and starts them out otherwise, so that the case fails unless they are written.
    pub fn unseed(&self, plan: &mut Plan) -> Result<Shown<()>> {
        const MAX_TRIALS: usize = 32;
        let original = |(buffer, field): Place| {
            let field = &plan.buffers[buffer].fields[field];
            (field.init.clone().unwrap_or(Bytes::from(Vec::new())), field.member.element.scalar.size())
        };
        // The least change, since a value may be an index or a count.
        let nudged = |place: Place| {
            let (bytes, size) = original(place);
            (place, bytes.iter().zip((0..size).cycle()).map(|(byte, at)| byte ^ u8::from(at == 0)).collect())
        };
        let writable = (0..plan.buffers.len()).filter(|&buffer| plan.buffers[buffer].is_writable);
        let mut changed = plan.clone();
        let mut cause = "it writes no values at all".to_owned();
        let mut is_found = false;
        for buffer in writable.take(MAX_TRIALS) {
            let fields: Vec<Place> = (0..plan.buffers[buffer].fields.len()).map(|field| (buffer, field)).collect();
            let trial = (seeded(plan, fields.iter().copied().map(nudged)), fields.clone());
            let results = match self.try_out(&[trial])? {
                Ok(mut results) => results.remove(0),
                Err(why) => {
                    cause = why;
                    continue;
                }
            };
            for (&place, result) in fields.iter().zip(results) {
                let (bytes, size) = original(place);
                let (mut init, mut rewritten) = (bytes.to_vec(), 0);
                for (scalar, _) in init.chunks_mut(size).zip(result.chunks(size)).filter(|(old, new)| old == new) {
                    scalar.iter_mut().for_each(|byte| *byte = !*byte);
                    rewritten += size;
                }
                if rewritten > 0 {
                    let field = &mut changed.buffers[place.0].fields[place.1];
                    (field.intent, field.init) =
                        if rewritten == bytes.len() { (Intent::Out, None) } else { (Intent::InOut, Some(init.into())) };
                    (field.expect, is_found) = (Some(bytes), true);
                }
            }
        }
        if !is_found {
            return Ok(Err(cause));
        }
        let shown = self.try_out(&[(changed.clone(), Vec::new())])?;
        *plan = changed;
        Ok(shown.map(drop).map_err(|_| "its results depend on what its outputs held before".into()))
    }
}

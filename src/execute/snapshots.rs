//! A case's snapshots: loads them as expectations, and proposes new ones once the results have proved sound.

use super::Options;
use super::passes::Passes;
use crate::backend::Device;
use crate::compare::Rule;
use crate::compile::{Origins, Unit};
use crate::judge::{Held, Judge, Verdict, selects_from_snapshot};
use crate::manifest::Case;
use crate::manifest::case::{Array, Buffer, Check, Expect, Field, Source};
use crate::manifest::project::shown;
use crate::manifest::python::FileRead;
use crate::os::Bytes;
use crate::outcome::{Failure, Outcome, Reason, Status, Stop};
use crate::snapshot::{self, Claim, Origin, Snapshot, Update, pending_path};
use std::cell::OnceCell;
use std::hash::Hash;
use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

/// An output that is snapshot-tested.
struct Slot<'a> {
    field: &'a Field,
    path: PathBuf,
    /// Why its snapshot will not do.
    failure: Option<Failure>,
    /// How many values are checked, if the results decide that.
    selected: Option<usize>,
}

pub struct Snapshots<'a> {
    case: &'a Case,
    device: &'a Device,
    run: u64,
    update: Update,
    slots: Vec<Slot<'a>>,
    origin: OnceCell<Origin>,
    /// From before the launches.
    data_saved: Vec<Option<SystemTime>>,
}

fn times_saved(case: &Case) -> Vec<Option<SystemTime>> {
    let files = case.data_files().filter(|_| !case.snapshots.is_empty());
    files.map(|file| file.metadata().ok()?.modified().ok()).collect()
}

impl<'a> Snapshots<'a> {
    /// Gives the `judge` each snapshot that fits its output.
    pub fn load(case: &'a Case, device: &'a Device, options: &Options, judge: &mut Judge) -> Self {
        let mut slots = Vec::new();
        for (field, check) in snapshot_tested(case) {
            let (array, path) = (&case.arrays[field.array], path_of(case, field, device));
            let failure = match read_fitting(&path, array) {
                Ok(stored) => {
                    judge.expect(field.array, stored.bytes, stored.selected.filter(|_| selects_from_snapshot(check)));
                    None
                }
                Err((reason, fault)) => {
                    let message = format!("`{}`: the snapshot {} {fault}", array.name, shown(&path));
                    Some(Failure::new(reason, message).at(&array.name, None))
                }
            };
            slots.push(Slot { field, path, failure, selected: None });
        }
        // The results of a kernel that is known to be wrong are not worth proposing.
        let is_known_wrong = case.xfail.iter().any(|xfail| xfail.applies_to(&device.label()));
        let update = if is_known_wrong { Update::Nothing } else { options.update };
        Self { case, device, run: options.run, update, slots, origin: OnceCell::new(), data_saved: times_saved(case) }
    }

    /// Takes in the first pass, and returns the results that would be new snapshots. Later passes are held to them.
    pub fn renew(&mut self, verdict: &Verdict, passes: &mut Passes) -> Result<Vec<Held>, Stop> {
        for slot in &mut self.slots {
            let is_selected = slot.field.check.as_ref().is_some_and(selects_from_snapshot);
            slot.selected = is_selected.then(|| verdict.checked(slot.field.array));
            if let Some(change) = verdict.change_of(slot.field.array) {
                let message = format!("{}\n  against the snapshot {}", change.message, shown(&slot.path));
                slot.failure = Some(Failure { reason: Reason::SnapshotChanged, message, ..change });
            }
        }
        for buffer in &self.case.buffers {
            self.renew_together(buffer);
        }
        let outdated = || self.slots.iter().filter(|slot| slot.failure.is_some());
        let fresh = passes.results(outdated().map(|slot| slot.field))?;
        for (slot, (array, bytes)) in outdated().zip(&fresh) {
            passes.judge.expect(*array, bytes.clone(), slot.selected);
        }
        Ok(fresh)
    }

    /// The fields of an unordered struct are stored in the order of one run, so one cannot be renewed alone.
    fn renew_together(&mut self, buffer: &Buffer) {
        let is_unordered_field = |slot: &&mut Slot| {
            buffer.fields.iter().any(|field| field.array == slot.field.array)
                && slot.field.check.as_ref().is_some_and(|check| check.rule.unordered)
        };
        let slots: Vec<&mut Slot> = self.slots.iter_mut().filter(is_unordered_field).collect();
        let Some(first) = slots.iter().find_map(|slot| slot.failure.clone()) else { return };
        for slot in slots {
            let message = format!("`{}` is renewed with it", self.case.arrays[slot.field.array].name);
            slot.failure.get_or_insert(Failure { message, ..first.clone() });
        }
    }

    /// The files that the results depend on, on any API, as they are now.
    fn origin(&self) -> &Origin {
        self.origin.get_or_init(|| {
            let code = self.case.kernels.iter().flat_map(|kernel| Origins::of(kernel).files);
            let read_by_python = self.case.read_by_python.iter().map(|file| &file.path);
            Origin::of(&self.case.file, code.chain(self.case.data_files().chain(read_by_python).cloned()))
        })
    }

    /// Whether the files are still as they were when this run read them.
    fn are_results_current(&self) -> bool {
        Unit::read(&self.case.kernel, self.run).is_ok_and(|unit| unit.is_on_disk(&self.case.kernel, self.run))
            && self.case.read_by_python.iter().all(FileRead::is_current)
            && times_saved(self.case) == self.data_saved
    }

    fn claim(&self) -> Claim {
        let mut digest = xxhash_rust::xxh3::Xxh3Default::new();
        // Each worker's Python may have read other files, so its results stand for them.
        Origin::of(&self.case.file, self.case.data_files().cloned()).hash(&mut digest);
        for source in self.case.arrays.iter().filter_map(|array| array.init.as_ref()) {
            if let Source::Held { bytes, .. } = source {
                digest.update(bytes);
            }
        }
        self.case.kernels.iter().for_each(|kernel| Origins::of(kernel).digest.hash(&mut digest));
        Claim::new(&self.slots[0].path, digest.digest128(), self.device.label(), self.run)
    }

    /// Removes the pending files, which this run has outdated, unless they are another device's.
    pub fn withdraw(&self) {
        // An `accept` that was interrupted may have left only the data.
        let is_left = |pending: PathBuf| pending.exists() || snapshot::data_path(&pending).exists();
        if self.update != Update::Nothing && self.slots.iter().any(|slot| is_left(pending_path(&slot.path))) {
            let claim = self.claim();
            if claim.rival().is_none() {
                self.slots.iter().for_each(|slot| drop(snapshot::remove(&pending_path(&slot.path))));
            }
        }
    }

    /// The outcome of a case in which nothing else failed. `fresh` has the results of the outdated outputs.
    pub fn settle(&self, fresh: &[Held], passes: &mut Passes) -> Result<Outcome, Stop> {
        let failures: Vec<Failure> = self.slots.iter().filter_map(|slot| slot.failure.clone()).collect();
        if failures.is_empty() {
            self.withdraw();
            return Ok(Outcome::new(Status::Pass, ""));
        }
        let mut outcome = Outcome::of_failures(failures);
        if self.update == Update::Nothing {
            outcome.message += "\nNone is pending: that takes a plain `kerncase run`, outside CI and without --set, \
                --sanitize or `xfail`.";
            return Ok(outcome);
        }
        // Taken first, so that a later save shows in it.
        self.origin();
        if !self.are_results_current() {
            outcome.message += "\nNone is pending, since one of its files was saved during the run.";
            return Ok(outcome);
        }
        let claim = self.claim();
        let theirs = if claim.rival().is_some() { self.rival_snapshots() } else { Vec::new() };
        let disagreements = passes.compare_with(&theirs, Rule::clone)?;
        if let Some(rival) = claim.rival().filter(|_| claim.is_disputed() || !disagreements.is_empty()) {
            let label = self.device.label();
            outcome.message = format!("devices disagree on a new snapshot ({label} and {rival}), so none is pending");
            disagreements.iter().for_each(|it| outcome.message += &format!("\n{}{}", it.failure.message, it.advice));
            outcome.message += "\nLoosen the tolerance, or ask for snapshot = \"per-device\".";
            self.slots.iter().try_for_each(|slot| snapshot::remove(&pending_path(&slot.path)))?;
            claim.record(true)?;
            return Ok(outcome);
        }

        let mut awaits_review = false;
        for slot in &self.slots {
            let pending = pending_path(&slot.path);
            let cannot = |error| Stop::Error(format!("cannot write {}: {error}", shown(&pending)));
            if let Some((array, bytes)) = fresh.iter().find(|(array, _)| *array == slot.field.array) {
                if theirs.iter().all(|(proposed, _)| proposed != array) {
                    self.propose(slot, bytes).map_err(cannot)?;
                }
                awaits_review |= !self.accept_if_asked(slot).map_err(cannot)?;
            } else if claim.rival().is_none() {
                snapshot::remove(&pending).map_err(cannot)?;
            }
        }
        if theirs.is_empty() {
            // Without it a later device could not be compared, which is no reason to lose this one's snapshot.
            let _ = claim.record(false);
        }
        outcome.message += "\nA pending snapshot awaits `kerncase review` or `kerncase accept`.";
        Ok(if awaits_review { Outcome { pending: true, ..outcome } } else { Outcome::new(Status::Pass, "") })
    }

    fn propose(&self, slot: &Slot, bytes: &Bytes) -> io::Result<()> {
        let array = &self.case.arrays[slot.field.array];
        let snapshot = Snapshot {
            scalar: array.scalar,
            shape: array.shape.clone(),
            bytes: bytes.clone(),
            selected: slot.selected,
        };
        snapshot::write_pending(&slot.path, &snapshot, &self.case.file, self.origin())
    }

    /// Accepts the pending snapshot if `INSTA_UPDATE` says so, and returns whether it is settled.
    fn accept_if_asked(&self, slot: &Slot) -> io::Result<bool> {
        let pending = pending_path(&slot.path);
        match self.update {
            // Another device has accepted its own, which agrees with ours.
            Update::AcceptAll | Update::AcceptNew if !pending.exists() => Ok(true),
            Update::AcceptAll => snapshot::accept(&pending).map(|()| true),
            Update::AcceptNew if !slot.path.exists() => snapshot::accept(&pending).map(|()| true),
            _ => Ok(false),
        }
    }

    /// What another device has proposed for the outputs that this one would, or has had accepted meanwhile.
    fn rival_snapshots(&self) -> Vec<Held> {
        let proposed = |slot: &Slot| {
            let was_missing = slot.failure.as_ref()?.reason == Reason::SnapshotNew;
            let read = |path: &Path| read_fitting(path, &self.case.arrays[slot.field.array]).ok();
            let theirs = read(&pending_path(&slot.path)).or_else(|| read(&slot.path).filter(|_| was_missing))?;
            Some((slot.field.array, theirs.bytes))
        };
        self.slots.iter().filter_map(proposed).collect()
    }
}

fn snapshot_tested(case: &Case) -> impl Iterator<Item = (&Field, &Check)> {
    case.checks().filter(|(_, check)| matches!(check.expect, Expect::Snapshot))
}

fn path_of(case: &Case, field: &Field, device: &Device) -> PathBuf {
    let model = case.snapshot_per_device.then(|| device.model());
    snapshot::path(&case.file, &snapshot::stem(&case.suffix, &case.arrays[field.array].name), model.as_deref())
}

/// For a case that ended early: removes the pending snapshots of its earlier versions, which `cargo insta` would accept.
pub fn withdraw_stale(case: &Case, device: &Device) {
    for (field, _) in snapshot_tested(case) {
        let pending = pending_path(&path_of(case, field, device));
        if snapshot::changed_input(&pending).is_some() {
            // One that stays is still refused by `kerncase accept`.
            let _ = snapshot::remove(&pending);
        }
    }
}

/// The snapshot at `path` if it has the array's type and shape, or else what is wrong with it.
fn read_fitting(path: &Path, array: &Array) -> Result<Snapshot, (Reason, String)> {
    let fault = match snapshot::read(path) {
        Ok(None) => return Err((Reason::SnapshotNew, "does not exist yet".into())),
        Ok(Some(stored)) if stored.scalar != array.scalar => {
            format!("holds {}, and the type is now {}", stored.scalar, array.scalar)
        }
        Ok(Some(stored)) if stored.shape != array.shape => {
            format!("has the shape {:?}, and the shape is now {:?}", stored.shape, array.shape)
        }
        Ok(Some(stored)) => return Ok(stored),
        Err(damage) => damage,
    };
    Err((Reason::SnapshotChanged, fault))
}

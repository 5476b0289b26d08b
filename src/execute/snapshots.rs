//! A case's snapshots: loads them as expectations, and proposes new ones once the results have proved sound.

use super::Execution;
use super::store::Values;
use super::verdict::{self, SECOND_PASS, Verdict};
use super::whole::Held;
use crate::backend::source::Source;
use crate::compare::Rule;
use crate::manifest::case::{Expect, Field};
use crate::manifest::project::shown;
use crate::outcome::{Failure, Outcome, Reason, Status, Stop};
use crate::snapshot::{self, Claim, Snapshot, Update, pending_path};
use std::hash::Hash;
use std::path::PathBuf;

/// An output that is snapshot-tested.
pub struct Slot<'a> {
    field: &'a Field,
    path: PathBuf,
    /// Why its snapshot will not do.
    failure: Option<Failure>,
}

impl<'a> Execution<'a> {
    pub(super) fn load_snapshots(&mut self) -> Vec<Slot<'a>> {
        let case = self.case;
        let device = case.snapshot_per_device.then(|| self.device.model());
        let load = |field: &'a Field| {
            let array = &case.arrays[field.array];
            let path = snapshot::path(&case.file, &snapshot::stem(&case.suffix, &array.name), device.as_deref());
            let (reason, fault) = match snapshot::read(&path) {
                Ok(Some(stored)) if stored.scalar != array.scalar => {
                    (Reason::SnapshotChanged, format!("holds {}, and the type is now {}", stored.scalar, array.scalar))
                }
                Ok(Some(stored)) if stored.shape != array.shape => (
                    Reason::SnapshotChanged,
                    format!("has the shape {:?}, and the shape is now {:?}", stored.shape, array.shape),
                ),
                Ok(Some(stored)) => {
                    self.expected[field.array] = Some(Values::held(stored.bytes, array.scalar, array.scalar));
                    return Slot { field, path, failure: None };
                }
                Ok(None) => (Reason::SnapshotNew, "does not exist yet".into()),
                Err(damage) => (Reason::SnapshotChanged, damage),
            };
            let message = format!("`{}`: the snapshot {} {fault}", array.name, shown(&path));
            Slot { field, path, failure: Some(Failure::new(reason, message).at(&array.name, None)) }
        };
        case.checks()
            .filter(|(_, check)| matches!(check.expect, Expect::Snapshot))
            .map(|(field, _)| field)
            .map(load)
            .collect()
    }

    /// The results that would become snapshots.
    pub(super) fn fresh_snapshots(&mut self, slots: &mut [Slot], verdict: &mut Verdict) -> Result<Vec<Held>, Stop> {
        for slot in slots.iter_mut() {
            if let Some((_, failure)) = verdict.changed.iter().find(|(array, _)| *array == slot.field.array) {
                let message = format!("{}\n  against the snapshot {}", failure.message, shown(&slot.path));
                slot.failure = Some(Failure { reason: Reason::SnapshotChanged, message, ..failure.clone() });
            }
        }
        // The fields of an unordered struct are stored in the order of one run, so they are renewed together.
        for buffer in &self.case.buffers {
            let is_unordered = |slot: &Slot| {
                buffer.fields.iter().any(|it| {
                    it.array == slot.field.array && it.check.as_ref().is_some_and(|check| check.rule.unordered)
                })
            };
            let Some(first) = slots.iter().filter(|slot| is_unordered(slot)).find_map(|slot| slot.failure.clone())
            else {
                continue;
            };
            for slot in slots.iter_mut().filter(|slot| is_unordered(slot)) {
                let message = format!("`{}` is renewed with it", self.case.arrays[slot.field.array].name);
                slot.failure.get_or_insert(Failure { message, ..first.clone() });
            }
        }
        slots.iter().filter(|slot| slot.failure.is_some()).map(|slot| self.results(slot.field)).collect()
    }

    /// A new snapshot must come out alike under both fills, or it would enshrine a kernel that reads its output.
    pub(super) fn compare_with_first_pass(&mut self, fresh: &[Held]) -> Result<Vec<Failure>, Stop> {
        let mut failures = self.compare_with(fresh, Rule::clone, Reason::Mismatch)?;
        failures.iter_mut().for_each(|failure| failure.message += SECOND_PASS);
        Ok(failures)
    }

    /// A digest of all that the results depend on, on any API.
    fn fingerprint(&self) -> u128 {
        let file = &self.case.file;
        let mut digest = xxhash_rust::xxh3::Xxh3Default::new();
        file.text.hash(&mut digest);
        self.case.kernels.iter().for_each(|kernel| Source::read(kernel).ok().map(|it| it.digest()).hash(&mut digest));
        self.case.data_files().for_each(|path| std::fs::read(path).ok().hash(&mut digest));
        digest.digest128()
    }

    fn claim(&self, slots: &[Slot]) -> Claim {
        Claim::new(&slots[0].path, self.fingerprint(), self.device.label(), self.options.run)
    }

    /// Removes the pending files of `slots`, which this run has outdated, unless they are another device's.
    pub(super) fn withdraw_snapshots(&self, slots: &[Slot]) {
        if self.options.update != Update::Nothing && slots.iter().any(|slot| pending_path(&slot.path).exists()) {
            let claim = self.claim(slots);
            if claim.rival().is_none() {
                slots.iter().for_each(|slot| drop(snapshot::remove(&pending_path(&slot.path))));
            }
        }
    }

    /// The outcome of a case in which nothing else failed.
    pub(super) fn settle_snapshots(&mut self, slots: Vec<Slot>, fresh: &[Held]) -> Result<Outcome, Stop> {
        let failures: Vec<Failure> = slots.iter().filter_map(|slot| slot.failure.clone()).collect();
        if failures.is_empty() {
            self.withdraw_snapshots(&slots);
            return Ok(Outcome::new(Status::Pass, ""));
        }
        let mut outcome = verdict::outcome(failures);
        let (label, reason) = (self.device.label(), outcome.reason.expect("a failure has one"));
        if self.case.xfail.iter().any(|xfail| xfail.excuses(&label, reason)) {
            return Ok(outcome);
        } else if self.options.update == Update::Nothing {
            outcome.message +=
                "\nNone is pending: that takes a plain `kerncase run`, outside CI and without --set or --sanitize.";
            return Ok(outcome);
        }
        let claim = self.claim(&slots);
        let theirs = if claim.rival().is_some() { self.rival_snapshots(&slots) } else { Vec::new() };
        let disagreements = self.compare_with(&theirs, Rule::clone, reason)?;
        if let Some(rival) = claim.rival().filter(|_| claim.is_disputed() || !disagreements.is_empty()) {
            outcome.message = format!("devices disagree on a new snapshot ({label} and {rival}), so none is pending");
            disagreements.iter().for_each(|failure| outcome.message += &format!("\n{}", failure.message));
            outcome.message += "\nLoosen the tolerance, or ask for snapshot = \"per-device\".";
            slots.iter().try_for_each(|slot| snapshot::remove(&pending_path(&slot.path)))?;
            claim.record(true)?;
            return Ok(outcome);
        }

        let mut awaits_review = false;
        for slot in &slots {
            let (array, pending) = (&self.case.arrays[slot.field.array], pending_path(&slot.path));
            let cannot = |error| std::io::Error::other(format!("cannot write {}: {error}", shown(&pending)));
            let Some((_, bytes)) = fresh.iter().find(|(id, _)| *id == slot.field.array) else {
                claim.rival().map_or_else(|| snapshot::remove(&pending), |_| Ok(())).map_err(cannot)?;
                continue;
            };
            let is_new = !slot.path.exists();
            if !theirs.iter().any(|(id, _)| *id == slot.field.array) {
                let snapshot = Snapshot { scalar: array.scalar, shape: array.shape.clone(), bytes: bytes.clone() };
                snapshot::write_pending(&slot.path, &snapshot, &self.case.file).map_err(cannot)?;
            }
            match self.options.update {
                Update::AcceptAll | Update::AcceptNew if !pending.exists() => {}
                Update::AcceptAll => snapshot::accept(&pending).map_err(cannot)?,
                Update::AcceptNew if is_new => snapshot::accept(&pending).map_err(cannot)?,
                _ => awaits_review = true,
            }
        }
        if theirs.is_empty() {
            // Without it a later device could not be compared, which is no reason to lose this one's snapshot.
            let _ = claim.record(false);
        }
        outcome.message += "\nA pending snapshot awaits `kerncase review` or `kerncase accept`.";
        Ok(if awaits_review { Outcome { pending: true, ..outcome } } else { Outcome::new(Status::Pass, "") })
    }

    /// What another device has proposed for the outputs that this one would, or has had accepted meanwhile.
    fn rival_snapshots(&self, slots: &[Slot]) -> Vec<Held> {
        let proposed = |slot: &Slot| {
            let was_missing = slot.failure.as_ref()?.reason == Reason::SnapshotNew;
            let read = |path| snapshot::read(path).ok().flatten();
            let theirs = read(&pending_path(&slot.path)).or_else(|| read(&slot.path).filter(|_| was_missing))?;
            let array = &self.case.arrays[slot.field.array];
            (theirs.scalar == array.scalar && theirs.shape == array.shape).then_some((slot.field.array, theirs.bytes))
        };
        slots.iter().filter_map(proposed).collect()
    }
}

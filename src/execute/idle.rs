//! Refuses a pass in which no kernel ran or no value was checked.
//!
//! An empty size is a right thing to test beside other sizes. More often it is a slip, such as `n // 256` for a small
//! `n`, so the rest of the manifest decides.

use crate::manifest::case::{Expect, Goal};
use crate::manifest::{Case, Document, ManifestFile};
use crate::problem::Problem;
use std::cell::RefCell;
use std::sync::Arc;

/// What a case leaves undone, if that makes it test nothing.
fn undone(case: &Case) -> Option<&'static str> {
    if case.launches.iter().all(|launch| launch.global.contains(&0)) {
        Some("no kernel runs, since the grid or the number of launches is 0")
    } else if case.goal == Goal::Outputs && case.checks().all(|(field, _)| case.arrays[field.array].len() == 0) {
        Some("every output is empty")
    } else {
        None
    }
}

/// For a case whose checks have held: an error if it tests nothing, and a warning if that may be meant.
pub fn check(case: &Case) -> Result<Option<String>, Problem> {
    let Some(undone) = undone(case) else { return Ok(None) };
    let has_empty_buffer = case.buffers.iter().any(|buffer| buffer.elements() == 0);
    // A reference that agrees with the untouched buffers says that there was nothing to do.
    let has_reference = case.checks().all(|(_, check)| matches!(check.expect, Expect::Values(_)));
    let message = format!("{undone}, so this case checks no result of its kernel");
    if !(has_empty_buffer || has_reference) || !has_working_case(case) {
        let advice = "an empty size may be one value of a matrix, beside others that do work";
        return Err(Problem::new(&case.launch_span, format!("{message}; {advice}")));
    }
    let is_meant = has_empty_buffer && (case.is_in_matrix || case.goal == Goal::Launches);
    Ok((!is_meant).then_some(message))
}

/// Whether any case of the same manifest runs a kernel and checks it.
fn has_working_case(case: &Case) -> bool {
    thread_local! {
        /// The answer for the latest manifest, since a matrix may have thousands of empty cases.
        static LATEST: RefCell<Option<(Arc<ManifestFile>, bool)>> = const { RefCell::new(None) };
    }
    let search = || {
        let Ok(document) = Document::parse(case.file.clone()) else { return false };
        // Sizes usually ascend, so the last case nearly always settles it.
        let mut cases = (0..document.count()).rev().filter_map(|index| document.resolve(index, case.api(), None).ok());
        cases.any(|other| other.awaits_shapes() || undone(&other).is_none())
    };
    LATEST.with_borrow_mut(|latest| {
        latest.take_if(|(file, _)| !Arc::ptr_eq(file, &case.file));
        latest.get_or_insert_with(|| (case.file.clone(), search())).1
    })
}

//! Refuses a folder for `--dump` in which one dump could replace another case's, or a file that a manifest names.

use crate::data::dump;
use crate::runner::{Plan, Selection, discover};
use anyhow::{Result, bail};
use std::collections::{BTreeSet, HashSet};
use std::path::{Path, PathBuf};

const ELSEWHERE: &str = "dump into another folder";

pub fn check(folder: &Path, plan: &Plan) -> Result<()> {
    if let Some((one, other)) = plan.shared_id() {
        bail!("{} and {} both have the id `{}`; dump them apart", one.file.shown, other.file.shown, one.id);
    }
    discover::absolute(folder).canonicalize().map_or(Ok(()), |folder| refuse_inputs_in(&folder, plan))
}

/// The cases that are not selected count too.
fn refuse_inputs_in(folder: &Path, plan: &Plan) -> Result<()> {
    let roots: BTreeSet<PathBuf> = plan.cases.iter().map(|case| case.file.project.root.clone()).collect();
    let whole = Selection { paths: roots.into_iter().collect(), track_inputs: true, ..Selection::default() };
    let others = Plan::load(&whole, &|_| {}).unwrap_or_default();
    let inputs: HashSet<&PathBuf> = plan.cases.iter().chain(&others.cases).flat_map(|case| &case.inputs).collect();
    for input in inputs.into_iter().filter_map(|input| input.canonicalize().ok()) {
        if dump::has_dump_name(&input) && input.starts_with(folder) {
            bail!("a case reads {}, which the dump could replace; {ELSEWHERE}", input.display());
        }
    }
    let invalid: BTreeSet<&String> = plan.invalid.iter().chain(&others.invalid).map(|outcome| &outcome.file).collect();
    for file in invalid {
        let text = std::fs::read_to_string(discover::absolute(file.as_ref())).unwrap_or_default();
        if dump::ROLES.iter().any(|role| text.contains(&format!("{role}.npy"))) {
            bail!("{file} is invalid, and names a file that the dump could replace; mend it, or {ELSEWHERE}");
        }
    }
    Ok(())
}

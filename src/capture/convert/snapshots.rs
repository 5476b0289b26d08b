//! A capture's outputs as the accepted snapshots of its case.

use super::plan::Plan;
use crate::manifest::Case;
use crate::snapshot::{self, Snapshot};
use anyhow::{Context, Result};
use std::path::PathBuf;

/// The path and the contents of each file.
pub fn files(plan: &Plan, case: &Case) -> Result<Vec<(PathBuf, Vec<u8>)>> {
    let mut files = Vec::new();
    for (buffer, field) in plan.fields() {
        let Some(bytes) = field.expect.clone() else { continue };
        let name = buffer.name_of(field);
        let array = case.arrays.iter().find(|array| array.name == name).with_context(|| format!("no array {name}"))?;
        let path = snapshot::path(&case.file, &snapshot::stem(&case.suffix, &name), None);
        let snapshot = Snapshot { scalar: array.scalar, shape: array.shape.clone(), bytes, selected: None };
        files.extend(snapshot.accepted_files(&path, &case.file)?);
    }
    Ok(files)
}

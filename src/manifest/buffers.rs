//! Gives each declared array its initial values, and each output its check.

use super::case::{Buffer, Field, Intent};
use super::declare::{Declared, FieldKeys, INTENTS, field_keys};
use super::names::Names;
use super::problems::{Checked, Problems, required};
use super::schema::{Manifest, Values, entries};
use super::sources::{Destination, SourceReader};
use super::value::{At, Form};
use super::{ManifestFile, checks};
use crate::problem::Problem;

pub fn add_values(
    declared: Vec<Declared>,
    manifest: &Manifest,
    file: &ManifestFile,
    names: &mut Names,
    problems: &mut Problems,
) -> Vec<Buffer> {
    for (name, table) in entries(&manifest.host) {
        if let Some(array) = names.arrays.get_index_of(name.as_str()) {
            let values = required(&table.init, "init", "a host array", &table.span);
            problems.keep(values.and_then(|values| set_init(array, values, file, names)));
        }
    }
    let mut buffers = Vec::new();
    for (mut buffer, table) in declared {
        for (field, keys) in buffer.fields.iter_mut().zip(field_keys(table)) {
            if let Some(Some(values)) = problems.keep(init_of(field, keys)) {
                problems.keep(set_init(field.array, values, file, names));
            }
            field.check = checks::read(field, keys, SourceReader { file, names }, problems);
        }
        problems.keep(checks::spread_unordered(&mut buffer, &table.span));
        buffers.push(buffer);
    }
    buffers
}

/// The names of the outputs with neither `expect` nor `assert`. It needs no shape, so a partly read case has them too.
pub fn snapshots(manifest: &Manifest, names: &Names) -> Vec<String> {
    let is_snapshot = |keys: &FieldKeys| {
        let intent = names.optional_keyword(keys.get(|keys| &keys.intent, true), "intent", &INTENTS);
        let is_checked = keys.get(|keys| &keys.expect, true).is_some() || keys.get(|keys| &keys.assert, true).is_some();
        !is_checked && matches!(intent, Ok(Some(Intent::Out | Intent::InOut)))
    };
    let mut snapshots = Vec::new();
    for (name, table) in entries(&manifest.buffers).chain(entries(&manifest.images)) {
        snapshots.extend(field_keys(table).into_iter().filter(is_snapshot).map(|keys| keys.array_name(name)));
    }
    snapshots
}

fn set_init(array: usize, values: &At<Form<Values>>, file: &ManifestFile, names: &mut Names) -> Checked<()> {
    let source = SourceReader { file, names }.source(values, Destination::of(&names.arrays[array]))?;
    names.arrays[array].init = Some(source);
    Ok(())
}

/// The field's `init`, which its intent demands, allows or forbids.
fn init_of<'a>(field: &Field, keys: FieldKeys<'a>) -> Checked<Option<&'a At<Form<Values>>>> {
    match (keys.get(|keys| &keys.init, field.intent != Intent::Out), field.intent) {
        (Some(init), Intent::Out) => {
            Err(Problem::new(&init.span, "an `out` buffer takes no `init`; make it `inout` if the kernel reads it"))
        }
        (None, Intent::In | Intent::InOut) => {
            Err(Problem::new(&keys.own.span, "an `in` or `inout` buffer needs `init`"))
        }
        (init, _) => Ok(init.as_ref()),
    }
}

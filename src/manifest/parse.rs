//! From text to the schema's types. It finds every error, not only the first.

use super::VERSION;
use super::schema::Manifest;
use super::value::At;
use crate::problem::{Problem, Span, closest, unknown};
use serde::de::DeserializeOwned;
use std::collections::HashSet;
use toml::Spanned;
use toml::de::{DeTable, DeValue, Deserializer};

/// The top-level keys that are no tables. One that is written below a table's heading falls into that table.
pub const LOOSE_KEYS: [&str; 8] =
    ["version", "description", "tags", "timeout", "requires", "xfail", "allow", "snapshot"];

pub const MAX_PROBLEMS: usize = 20;

/// What was wrong with a file's syntax or keys.
#[derive(Default)]
pub struct Damage {
    pub problems: Vec<Problem>,
    /// Tables and lists that lost an entry so that reading could go on. What they now lack is no news.
    pub emptied: Vec<Span>,
}

fn problem(error: &toml::de::Error) -> Problem {
    Problem::new(&error.span().unwrap_or(0..0), error.message())
}

/// The file without its `[[case]]` entries, and the keys of each of those. With damage, they are only good for finding more.
/// `mentioned` gets every word that could be the use of a parameter.
pub fn manifest(
    text: &str,
    damage: &mut Damage,
    mentioned: &mut HashSet<String>,
) -> Option<(Manifest, Vec<At<Manifest>>)> {
    let (table, errors) = DeTable::parse_recoverable(text);
    let mut table = table.into_inner();
    if let Some(version) = table.get("version")
        && let Some(number) = version.get_ref().as_integer().filter(|number| number.as_str().parse() != Ok(VERSION))
    {
        let message = format!("this is format version {}, and this kerncase reads only {VERSION}", number.as_str());
        damage.problems.push(Problem::new(&version.span(), message));
        return None;
    }
    if !errors.is_empty() {
        damage.problems.extend(errors.iter().take(MAX_PROBLEMS).map(problem));
        damage.problems.dedup_by_key(|problem| text[..problem.span.start.min(text.len())].rfind('\n'));
        return None;
    }
    if ["params", "matrix", "case"].iter().any(|key| table.contains_key(*key)) {
        note_words(&table, mentioned);
    }
    let cases = table.remove("case");
    let again = || {
        let mut table = DeTable::parse_recoverable(text).0.into_inner();
        table.remove("case");
        table
    };
    let base: Manifest = read(table, again, damage)?;
    let Some(cases) = cases else {
        let misplaced =
            |name: &At<String>| Problem::new(&name.span, "only a [[case]] has a `name`; the file has a `description`");
        damage.problems.extend(base.name.as_ref().map(misplaced));
        return Some((base, Vec::new()));
    };
    let cases = named_cases(&cases, damage);
    (!cases.is_empty()).then_some((base, cases))
}

fn named_cases(cases: &Spanned<DeValue>, damage: &mut Damage) -> Vec<At<Manifest>> {
    let Some(list) = cases.get_ref().as_array().filter(|list| !list.is_empty()) else {
        damage.problems.push(Problem::new(&cases.span(), "write each named case as [[case]], with a `name`"));
        return Vec::new();
    };
    let mut manifests = Vec::new();
    for case in list {
        let is_named = |case: &&DeTable| case.contains_key("name") && !case.contains_key("case");
        match case.get_ref().as_table().filter(is_named) {
            Some(own) => {
                manifests.extend(read(own.clone(), || own.clone(), damage).map(|value| At { value, span: case.span() }))
            }
            None => damage
                .problems
                .push(Problem::new(&case.span(), "a [[case]] needs a `name`, and cannot hold other cases")),
        }
        if damage.problems.len() >= MAX_PROBLEMS {
            break;
        }
    }
    manifests
}

/// Everything in `text` that could be a name.
pub fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_alphanumeric() && c != '_')
}

fn note_words(table: &DeTable, found: &mut HashSet<String>) {
    fn of_value(value: &DeValue, found: &mut HashSet<String>) {
        match value {
            DeValue::String(text) => found.extend(words(text).map(str::to_owned)),
            DeValue::Array(items) => items.iter().for_each(|item| of_value(item.get_ref(), found)),
            DeValue::Table(table) => note_words(table, found),
            _ => {}
        }
    }
    for (key, value) in table {
        let (key, value): (&str, _) = (key.get_ref(), value.get_ref());
        if key.contains('{') {
            found.extend(words(key).map(str::to_owned));
        }
        // Parameters do not reach inline source. An option under these keys has no semicolon.
        let is_source =
            matches!(key, "opencl" | "cuda") && value.as_str().is_some_and(|text| text.contains([';', '\n']));
        if !is_source && key != "description" {
            of_value(value, found);
        }
    }
}

/// Deserializes `table`. serde stops at the first error, so each is mended in a fresh copy before the next try.
pub fn read<'a, T: DeserializeOwned>(
    table: DeTable<'a>,
    again: impl Fn() -> DeTable<'a>,
    damage: &mut Damage,
) -> Option<T> {
    let attempt = |table| T::deserialize(Deserializer::from(Spanned::new(0..0, table)));
    let mut result = attempt(table);
    let mut mended = None;
    for _ in 0..MAX_PROBLEMS {
        let mut found = match result {
            Ok(value) => return Some(value),
            Err(error) => problem(&error),
        };
        let mut likely = None;
        if let Some((key, known)) = found.message.strip_prefix("unknown field `").and_then(|m| m.split_once("`, ")) {
            let known = || known.split('`').skip(1).step_by(2);
            likely = closest(key, known()).map(str::to_owned);
            found.message = match key {
                _ if likely.is_none() && LOOSE_KEYS.contains(&key) => format!("`{key}` belongs above the first table"),
                _ => unknown("key", key, known()),
            };
        }
        let table = mended.get_or_insert_with(&again);
        let went_on = mend_table(table, &(0..0), &found.span, likely.as_deref(), &mut damage.emptied);
        if !damage.problems.contains(&found) {
            damage.problems.push(found);
        }
        if !went_on {
            break;
        }
        result = attempt(table.clone());
    }
    None
}

/// Renames the key at `fault` to `likely`, or else removes the entry that holds the fault.
fn mend_table(table: &mut DeTable, span: &Span, fault: &Span, likely: Option<&str>, emptied: &mut Vec<Span>) -> bool {
    let Some((key, _)) = table.iter().find(|(key, value)| key.span() == *fault || value.span() == *fault) else {
        return table.iter_mut().any(|(_, value)| mend_value(value, fault, likely, emptied));
    };
    let key = key.clone();
    match (table.remove(&key), likely.filter(|likely| !table.contains_key(*likely))) {
        (Some(value), Some(likely)) => drop(table.insert(Spanned::new(key.span(), likely.to_owned().into()), value)),
        _ => emptied.push(span.clone()),
    }
    true
}

fn mend_value(value: &mut Spanned<DeValue>, fault: &Span, likely: Option<&str>, emptied: &mut Vec<Span>) -> bool {
    let span = value.span();
    match value.get_mut() {
        DeValue::Table(table) => mend_table(table, &span, fault, likely, emptied),
        DeValue::Array(list) if list.iter().any(|item| item.span() == *fault) => {
            *list = list.iter().filter(|item| item.span() != *fault).cloned().collect();
            emptied.push(span);
            true
        }
        DeValue::Array(list) => list.iter_mut().any(|item| mend_value(item, fault, likely, emptied)),
        _ => false,
    }
}

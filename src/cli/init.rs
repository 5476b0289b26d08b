//! `kerncase init`: sets up a project. It changes nothing that is there already.

use super::Exit;
use super::output::write;
use crate::manifest::json_schema;
use crate::manifest::project::{CONFIG, without_mark};
use crate::report::print_line;
use crate::runner::discover;
use anyhow::{Context, Result};
use std::fs;
use std::path::{Path, PathBuf};
use toml_edit::{ArrayOfTables, DocumentMut, InlineTable, Item, Table, value};

const SCHEMA: &str = "kerncase.schema.json";
const TEST: &str = "fn main() -> std::process::ExitCode {\n    kerncase::harness()\n}\n";
const IGNORED: [&str; 2] = ["*.snap.new", "*.snap.new.*"];

#[derive(clap::Args)]
pub struct Args {
    /// The project's folder
    #[arg(default_value = ".")]
    folder: PathBuf,
    /// In a Cargo package, depend on kerncase at this path or git URL [default: this version, from the registry]
    #[arg(long, value_name = "PATH or URL")]
    from: Option<String>,
}

pub fn main(args: &Args) -> Result<Exit> {
    let root = &args.folder;
    for folder in ["cases", "kernels"].map(|name| root.join(name)) {
        fs::create_dir_all(&folder).with_context(|| format!("cannot make {}", folder.display()))?;
    }
    if discover::manifests(&[root.join("cases")]).is_err() {
        create(root, "cases/example.toml", include_str!("templates/example.toml"))?;
    }
    create(root, CONFIG, include_str!("templates/kerncase.toml"))?;
    create(root, SCHEMA, &json_schema())?;
    create(root, ".taplo.toml", &format!("[[rule]]\ninclude = [\"cases/**/*.toml\"]\nschema.path = \"{SCHEMA}\"\n"))?;
    extend(root, ".gitignore", |old| {
        let missing = IGNORED.iter().filter(|pattern| !old.lines().any(|line| line.trim() == **pattern));
        let missing: String = missing.map(|pattern| format!("{pattern}\n")).collect();
        Ok(format!(
            "{old}{}{missing}",
            if old.is_empty() || old.ends_with('\n') || missing.is_empty() { "" } else { "\n" }
        ))
    })?;
    let mut next = "kerncase run";
    if root.join("Cargo.toml").exists() {
        extend(root, "Cargo.toml", |old| {
            let mut manifest: DocumentMut = without_mark(old).parse()?;
            if !manifest.contains_key("package") {
                return Ok(old.to_owned());
            }
            next = "kerncase run, or cargo test";
            let unchanged = manifest.to_string();
            add_test_target(root, &mut manifest, args.from.as_deref())?;
            Ok(Some(manifest.to_string()).filter(|new| *new != unchanged).unwrap_or(old.to_owned()))
        })?;
    }
    print_line(format!("next: {next}"));
    Ok(Exit::Success)
}

fn create(root: &Path, name: &str, text: &str) -> Result<()> {
    if root.join(name).exists() { Ok(()) } else { extend(root, name, |_| Ok(text.to_owned())) }
}

fn extend(root: &Path, name: &str, change: impl FnOnce(&str) -> Result<String>) -> Result<()> {
    let path = root.join(name);
    let old = path
        .exists()
        .then(|| fs::read_to_string(&path))
        .transpose()
        .with_context(|| format!("cannot read {}", path.display()))?;
    let new =
        change(old.as_deref().unwrap_or_default()).with_context(|| format!("cannot update {}", path.display()))?;
    if old.as_ref() != Some(&new) {
        write(&path, &new)?;
        print_line(format!("{} {name}", if old.is_some() { "updated" } else { "created" }));
    }
    Ok(())
}

fn add_test_target(root: &Path, manifest: &mut DocumentMut, from: Option<&str>) -> Result<()> {
    let tests = manifest.entry("test").or_insert(Item::ArrayOfTables(ArrayOfTables::new()));
    let tests = tests.as_array_of_tables_mut().context("its `test` is not written as [[test]]")?;
    if !tests.iter().any(|test| test.get("name").and_then(Item::as_str) == Some("kerncase")) {
        anyhow::ensure!(!root.join("tests/kerncase.rs").exists(), "tests/kerncase.rs is taken");
        create(root, "tests/kerncase.rs", TEST)?;
        tests.push(Table::from_iter([("name", value("kerncase")), ("harness", value(false))]));
    }
    let source = match from {
        Some(url) if url.contains("://") => ("git", url),
        Some(path) => ("path", path),
        None => ("version", env!("CARGO_PKG_VERSION")),
    };
    set_default(manifest, &["dev-dependencies"], "kerncase", value(InlineTable::from_iter([source])))?;
    // References are computed on the host, which takes some 30 times as long without optimization.
    set_default(manifest, &["profile", "dev", "package", "kerncase"], "opt-level", value(3))
}

fn set_default(manifest: &mut DocumentMut, tables: &[&str], key: &str, item: Item) -> Result<()> {
    let mut implicit = Table::new();
    implicit.set_implicit(true);
    let mut table = manifest.as_item_mut();
    for name in tables {
        table = table
            .as_table_like_mut()
            .context("a table was expected")?
            .entry(name)
            .or_insert(Item::Table(implicit.clone()));
    }
    table.as_table_like_mut().context("a table was expected")?.entry(key).or_insert(item);
    Ok(())
}

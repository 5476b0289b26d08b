//! Where a manifest's project is, and that project's defaults in `kerncase.toml`.

use super::CheckerMode;
use super::Denial;
use super::parse::{self, Damage};
use super::schema::PerApi;
use super::value::{At, Form, Plain};
use crate::data::Api;
use crate::problem::Problem;
use serde::{Deserialize, Serialize};
use std::path::{Component, Path, PathBuf};
use std::time::Duration;
use std::{fs, io};
use toml::de::DeTable;

pub const CONFIG: &str = "kerncase.toml";

/// The folder that holds `cases`, `kernels` and `snapshots`, with its defaults.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Project {
    pub root: PathBuf,
    /// Text in the name of the device to prefer.
    pub device: Option<String>,
    pub timeout: Option<Duration>,
    pub include: Vec<PathBuf>,
    /// The interpreter for references: a path, or a name to look for on the `PATH`.
    pub python: Option<PathBuf>,
    /// By [`Api`].
    pub options: [Vec<String>; 2],
    pub deny: Vec<Denial>,
    pub checker: CheckerMode,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Config {
    device: Option<String>,
    timeout: Option<At<String>>,
    #[serde(default)]
    include: Vec<At<PathBuf>>,
    python: Option<String>,
    options: Option<At<Form<PerApi>>>,
    #[serde(default)]
    deny: Vec<At<String>>,
    checker: Option<At<String>>,
}

/// The root of the manifest at the absolute `path`, and its path under `cases` without `.toml`.
pub fn locate(path: &Path) -> (PathBuf, String) {
    let folder = path.parent().unwrap_or(path);
    let cases = folder.ancestors().find(|folder| folder.ends_with("cases"));
    let name = path.strip_prefix(cases.unwrap_or(folder)).unwrap_or(path).with_extension("");
    (cases.and_then(Path::parent).unwrap_or(folder).to_owned(), name.to_string_lossy().into_owned())
}

/// The text of a TOML or source file, without the byte order mark that Windows editors add.
pub fn without_mark(text: &str) -> &str {
    text.strip_prefix('\u{feff}').unwrap_or(text)
}

pub fn duration(text: &At<String>) -> Result<Duration, Problem> {
    match humantime::parse_duration(&text.to_lowercase()) {
        Ok(duration) if !duration.is_zero() => Ok(duration),
        _ => Err(Problem::new(&text.span, "a timeout is a time above zero with its unit, such as \"2s\" or \"500ms\"")),
    }
}

fn checker_mode(word: &At<String>) -> Result<CheckerMode, Problem> {
    let unknown = |_| Problem::new(&word.span, crate::problem::unknown("`checker`", word, ["sample", "full", "off"]));
    clap::ValueEnum::from_str(word.trim(), true).map_err(unknown)
}

/// The options that `form` gives for `api`, each with its place.
pub fn options(form: &At<Form<PerApi>>, api: Api) -> Result<Vec<At<String>>, Problem> {
    let items = match &form.value {
        Form::Plain(list) => list.items(&form.span),
        Form::Table(each) => each.of(api).iter().flat_map(|list| list.value.items(&list.span)).collect(),
    };
    let text = |(item, span): (&Plain, &_)| match item {
        Plain::Text(text) if !text.contains('\0') => Ok(At { value: text.clone(), span: Clone::clone(span) }),
        _ => Err(Problem::new(span, "an option is text, such as \"-cl-fast-relaxed-math\"")),
    };
    items.into_iter().map(text).collect()
}

impl Project {
    /// Reads the defaults, if there are any. An error is ready to print.
    pub fn load(root: &Path) -> Result<Self, String> {
        let path = root.join(CONFIG);
        let text = match fs::read_to_string(&path) {
            Ok(text) => text,
            Err(error) if error.kind() == io::ErrorKind::NotFound => String::new(),
            Err(error) => return Err(format!("error: cannot read {}: {error}", path.display())),
        };
        let text = without_mark(&text);
        let render = |problem: &Problem| problem.render(&path.to_string_lossy(), text);
        let table = DeTable::parse(text).map_err(|e| render(&Problem::new(&e.span().unwrap_or(0..0), e.message())))?;
        let mut damage = Damage::default();
        match parse::read(table.get_ref().clone(), || table.get_ref().clone(), &mut damage) {
            Some(config) if damage.problems.is_empty() => Self::check(root, config).map_err(|problem| render(&problem)),
            _ => Err(damage.problems.iter().map(render).collect::<Vec<_>>().join("\n")),
        }
    }

    fn check(root: &Path, config: Config) -> Result<Self, Problem> {
        let folder = |folder: &At<PathBuf>| match root.join(&folder.value) {
            path if path.is_dir() => Ok(path),
            path => Err(Problem::new(&folder.span, format!("there is no folder {}", path.display()))),
        };
        let options = |api| {
            let list = config.options.as_ref().map_or(Ok(Vec::new()), |form| options(form, api));
            list.map(|list| list.into_iter().map(|option| option.value).collect())
        };
        let denial = |word: &At<String>| Denial::parse(word).map_err(|why| Problem::new(&word.span, why));
        Ok(Self {
            root: root.to_owned(),
            timeout: config.timeout.as_ref().map(duration).transpose()?,
            include: config.include.iter().map(folder).collect::<Result<_, _>>()?,
            options: [options(Api::OpenCl)?, options(Api::Cuda)?],
            checker: config.checker.as_ref().map(checker_mode).transpose()?.unwrap_or_default(),
            deny: config.deny.iter().map(denial).collect::<Result<_, _>>()?,
            python: config.python.map(|name| if name.contains('/') { root.join(name) } else { name.into() }),
            device: config.device,
        })
    }
}

/// A path as messages give it: from the current folder, if it lies within.
pub fn shown(path: &Path) -> String {
    static CURRENT: std::sync::LazyLock<PathBuf> =
        std::sync::LazyLock::new(|| std::env::current_dir().unwrap_or_default());
    let mut plain = PathBuf::new();
    for part in path.components() {
        // After a link, `..` does not lead back.
        if part == Component::ParentDir && plain.file_name().is_some() && !plain.is_symlink() {
            plain.pop();
        } else {
            plain.push(part);
        }
    }
    plain.strip_prefix(&*CURRENT).unwrap_or(&plain).to_string_lossy().into_owned()
}

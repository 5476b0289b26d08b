//! Running cases from an ordinary `#[test]`.

use crate::data::Api;
use crate::manifest::{Denial, Override};
use crate::outcome::Outcome;
use crate::report::{Exit, Summary, describe};
use crate::runner::{Order, Selection, Settings, ownership};
use std::path::PathBuf;

/// Some cases to run, and where.
///
/// ```no_run
/// kerncase::Cases::new("cases/saxpy.toml").id("saxpy[n=1000]").run().assert_passed();
/// ```
#[derive(Clone, Debug)]
#[must_use = "nothing runs until `run` is called"]
pub struct Cases {
    selection: Selection,
    settings: Settings,
}

impl Cases {
    /// The cases of a manifest, a folder or a glob. Under Cargo, a relative path starts at the package's root.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        let settings = Settings { device: std::env::var("KERNCASE_DEVICE").ok(), ..Settings::default() };
        Self { selection: Selection { paths: vec![path.into()], ..Selection::default() }, settings }
    }

    /// Keeps only the case with this id, and those of other calls.
    pub fn id(mut self, id: impl Into<String>) -> Self {
        self.selection.ids.get_or_insert_default().insert(id.into());
        self
    }

    /// Runs only on this API.
    pub fn api(mut self, api: Api) -> Self {
        self.selection.api = Some(api);
        self
    }

    /// Runs on the device whose name contains `text`, or with `"all"` on every device.
    pub fn device(mut self, text: impl Into<String>) -> Self {
        self.settings.device = Some(text.into());
        self
    }

    /// Gives a parameter, or an axis of the matrix, this one value. No snapshot is then written.
    pub fn set(mut self, name: impl Into<String>, value: impl ToString) -> Self {
        self.selection.overrides.push(Override { name: name.into(), value: value.to_string() });
        self
    }

    /// Runs the cases in worker processes, so a kernel that crashes or hangs cannot take the test with it.
    pub fn run(&self) -> Results {
        match self.outcomes() {
            Ok(outcomes) => Results { outcomes, error: None },
            Err(why) => Results { outcomes: Vec::new(), error: Some(why) },
        }
    }

    fn outcomes(&self) -> Result<Vec<Outcome>, String> {
        let settings = Settings { deny: denied_by_environment()?, ..self.settings.clone() };
        let results = Order { selection: self.selection.clone(), settings }.run()?;
        ownership::keep_snapshots(results.roots.iter().map(PathBuf::as_path));
        Ok(results.outcomes)
    }
}

/// What [`Cases::run`] found.
#[derive(Clone, Debug)]
#[must_use = "a run that is not looked at checks nothing; call `assert_passed`"]
pub struct Results {
    outcomes: Vec<Outcome>,
    error: Option<String>,
}

impl Results {
    /// One for each case and device.
    pub fn outcomes(&self) -> &[Outcome] {
        &self.outcomes
    }

    /// Whether something ran and nothing failed.
    pub fn passed(&self) -> bool {
        Summary::of(&self.outcomes).exit() == Exit::Success
    }

    /// # Panics
    /// With every message, unless something ran and nothing failed.
    #[track_caller]
    pub fn assert_passed(&self) {
        let summary = Summary::of(&self.outcomes);
        if summary.exit() == Exit::NothingRan {
            let reasons: Vec<&str> = self.error.iter().chain(summary.skips.keys()).map(String::as_str).collect();
            panic!("no case ran: {}", if reasons.is_empty() { "none matches".into() } else { reasons.join("; ") });
        }
        if let Some(message) = failures(&self.outcomes) {
            panic!("{message}");
        }
    }
}

/// `KERNCASE_DENY`, which stands for `--deny` under `cargo test`.
pub(crate) fn denied_by_environment() -> Result<Vec<Denial>, String> {
    let words = std::env::var("KERNCASE_DENY").unwrap_or_default();
    let denied = words.split(',').filter(|word| !word.is_empty()).map(Denial::parse);
    denied.collect::<Result<_, _>>().map_err(|why| format!("KERNCASE_DENY: {why}"))
}

/// What fails a test. Under `cargo insta test` a pending snapshot does not, or the review would never be reached.
pub(crate) fn failures(outcomes: &[Outcome]) -> Option<String> {
    let forgives_pending = std::env::var("INSTA_FORCE_PASS").is_ok_and(|value| value == "1");
    let told = |outcome: &Outcome| {
        let device = outcome.device.as_ref().map(|device| format!(" on {device}")).unwrap_or_default();
        format!(
            "{}{device}: {}\n{}",
            outcome.id,
            outcome.reason.map_or("invalid", |reason| reason.name()),
            describe(outcome)
        )
    };
    let messages: Vec<String> =
        outcomes.iter().filter(|it| it.is_bad() && !(it.pending && forgives_pending)).map(told).collect();
    (!messages.is_empty()).then(|| crate::report::plain(&messages.join("\n\n")))
}

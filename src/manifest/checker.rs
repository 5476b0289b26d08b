//! The settings of the checker: how much it runs, and the findings that a case accepts.

use super::names::Names;
use super::problems::{Checked, required};
use super::schema;
use super::value::Plain;
use crate::outcome::Reason;
use crate::problem::{Problem, Span};
use serde::{Deserialize, Serialize};
use std::fmt;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum CheckerMode {
    /// The whole launch if it fits the budget, else chosen groups
    #[default]
    Sample,
    /// Every group, whatever it costs
    Full,
    /// No check
    Off,
}

/// Findings that the author means.
pub struct Allow {
    reason: Reason,
    /// A buffer, an image or a variable of the kernel.
    buffer: Option<String>,
    /// How a place ends: `:12`, or `blur.cl:12`.
    line: Option<String>,
}

impl Allow {
    pub(super) fn read(table: &schema::Allow, span: &Span, names: &Names) -> Checked<Self> {
        if required(&table.why, "why", "an `allow`", span)?.trim().is_empty() {
            return Err(Problem::new(span, "an `allow` needs a `why`"));
        }
        let reasons = Reason::FINDINGS.map(|reason| (reason.name(), reason));
        let reason = names.keyword(required(&table.reason, "reason", "an `allow`", span)?, "finding", &reasons)?;
        let line = table.line.as_ref().map(|line| match &line.value {
            Plain::Int(number @ 1..) => Ok(format!(":{number}")),
            Plain::Text(place) if place.rsplit_once(':').is_some_and(|(_, line)| line.parse::<u32>().is_ok()) => {
                Ok(place.clone())
            }
            _ => Err(Problem::new(&line.span, r#"a `line` is a number, or a place such as "blur.cl:12""#)),
        });
        Ok(Self { reason, buffer: names.optional_text(&table.buffer)?, line: line.transpose()? })
    }

    /// `places` are the finding's, each as `file:line`.
    pub fn accepts(&self, reason: Reason, buffer: Option<&str>, places: &[String]) -> bool {
        // A field of a struct is called `buffer.field`.
        let is_named = |name: &String| buffer.is_some_and(|it| it == name || it.split('.').next() == Some(name));
        let is_at = |line: &String| {
            let mut starts = places.iter().filter_map(|place| place.strip_suffix(line.as_str()));
            starts.any(|start| line.starts_with(':') || start.is_empty() || start.ends_with('/'))
        };
        self.reason == reason && self.buffer.as_ref().is_none_or(is_named) && self.line.as_ref().is_none_or(is_at)
    }
}

impl fmt::Display for Allow {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "`{}`", self.reason)?;
        self.buffer.iter().try_for_each(|buffer| write!(f, " in `{buffer}`"))?;
        self.line.iter().try_for_each(|line| write!(f, " at line {}", line.trim_start_matches(':')))
    }
}

//! Output for a terminal: a line for each case as it ends, then the failures in full, then the summary.

use super::{Exit, Summary, print_line};
use crate::outcome::{Outcome, Status};
use console::{StyledObject, style};
use indexmap::{IndexMap, IndexSet};
use indicatif::{ProgressBar, ProgressStyle};
use std::time::Instant;

const MOST_OUTPUT_LINES: usize = 40;

pub struct Human {
    bar: ProgressBar,
    started: Instant,
    /// Leave out the lines of cases that went well.
    pub quiet: bool,
    /// Show what kernels print even when they pass.
    pub show_output: bool,
}

/// Text from a manifest, a kernel or a compiler, with nothing left that a terminal would obey or a page would hide.
pub fn plain(text: &str) -> String {
    // XML has no way to hold the last two.
    let is_unseen = |c: char| c.is_control() || matches!(c, '\u{fffe}' | '\u{ffff}');
    let visible = |c: char| if is_unseen(c) && !"\n\t".contains(c) { c.escape_default().to_string() } else { c.into() };
    if text.contains(is_unseen) { text.replace("\r\n", "\n").chars().map(visible).collect() } else { text.to_owned() }
}

fn indent(text: &str) -> String {
    plain(text).lines().map(|line| format!("    {line}").trim_end().to_owned()).collect::<Vec<_>>().join("\n")
}

fn badge(status: Status) -> StyledObject<&'static str> {
    match status {
        Status::Pass => style("PASS").green(),
        Status::Fail => style("FAIL").red(),
        Status::Skip => style("SKIP").yellow(),
        Status::Xfail => style("XFAIL").yellow(),
        Status::Invalid => style("INVALID").red(),
    }
    .bold()
}

fn title(outcome: &Outcome) -> String {
    let device = outcome.device.as_ref().map(|device| format!(" {}", style(format!("on {}", plain(device))).dim()));
    let reason = outcome.reason.map(|reason| format!(": {reason}"));
    format!("{}{}{}", plain(&outcome.id), device.unwrap_or_default(), reason.unwrap_or_default())
}

/// The failures in groups that are told once: those that share a failed build, and those of one manifest and device
/// that fail with the same words, or for the same reason down to the same smallest values.
fn alike(outcomes: &[Outcome]) -> impl Iterator<Item = Vec<&Outcome>> {
    let mut groups = IndexMap::<_, Vec<&Outcome>>::new();
    for outcome in outcomes.iter().filter(|outcome| outcome.is_bad()) {
        let fault = if outcome.smallest.is_empty() { &outcome.message } else { &outcome.smallest_id };
        let words = outcome.log.is_none().then_some((&outcome.file, &outcome.device, outcome.reason, fault));
        groups.entry((&outcome.log, words)).or_default().push(outcome);
    }
    groups.into_values()
}

/// An outcome's message, with the start of what its kernel printed.
pub fn describe(outcome: &Outcome) -> String {
    let lines: Vec<&str> = outcome.output.lines().collect();
    let more = lines.len().checked_sub(MOST_OUTPUT_LINES + 1).map(|more| format!("\n  … and {} more lines", more + 1));
    let shown: String = lines.iter().take(MOST_OUTPUT_LINES).map(|line| format!("\n  {line}")).collect();
    let output = if lines.is_empty() { String::new() } else { format!("\noutput:{shown}{}", more.unwrap_or_default()) };
    (outcome.message.clone() + &output).trim_start_matches('\n').to_owned()
}

impl Human {
    pub fn new(total: usize) -> Self {
        let template =
            ProgressStyle::with_template("{prefix:>12.cyan.bold} [{elapsed_precise}] {wide_bar} {pos}/{len}");
        let bar = ProgressBar::new(total as u64).with_style(template.expect("a valid template")).with_prefix("Running");
        if !bar.is_hidden() {
            bar.enable_steady_tick(std::time::Duration::from_millis(250));
        }
        Self { bar, started: Instant::now(), quiet: false, show_output: false }
    }

    pub fn outcome(&self, outcome: &Outcome) {
        self.bar.inc(1);
        if self.quiet && !outcome.is_bad() && outcome.warnings.is_empty() {
            return;
        }
        let mut text = format!("{:>12} [{:8.3}s] {}", badge(outcome.status), outcome.seconds, title(outcome));
        if outcome.status == Status::Pass {
            plain(&outcome.message).lines().for_each(|line| text += &format!("\n{:13}{line}", ""));
        }
        for warning in &outcome.warnings {
            text += &format!("\n{:>12} {}", style("warning").yellow().bold(), plain(warning));
        }
        if self.show_output && !outcome.is_bad() && !outcome.output.is_empty() {
            text += &format!("\n{}", indent(&outcome.output));
        }
        if self.bar.is_hidden() { print_line(text) } else { self.bar.suspend(|| print_line(text)) }
    }

    /// Takes the progress bar away.
    pub fn clear(&self) {
        self.bar.finish_and_clear();
    }

    /// Prints each failure in full.
    pub fn failures(&self, outcomes: &[Outcome], rerun: &dyn Fn(&Outcome) -> Option<String>) {
        self.clear();
        for same in alike(outcomes) {
            let others = if same.len() > 1 { format!(" (and {} more alike)", same.len() - 1) } else { String::new() };
            print_line(format!(
                "\n{} {}{others}\n{}",
                badge(same[0].status),
                title(same[0]),
                indent(&describe(same[0]))
            ));
            for command in same.iter().take(8).filter_map(|outcome| rerun(outcome)).collect::<IndexSet<_>>() {
                print_line(format!("    {} {}", style("rerun:").dim(), plain(&command)));
            }
        }
    }

    pub fn summary(&self, summary: &Summary, notes: &[String]) {
        let heading = if summary.exit() == Exit::Success { style("Summary").green() } else { style("Summary").red() };
        print_line(format!("\n{:>12} [{:8.3}s] {summary}", heading.bold(), self.started.elapsed().as_secs_f64()));
        for (line, label) in
            summary.coverage().iter().zip(std::iter::once("checked").chain(std::iter::repeat("unchecked")))
        {
            print_line(format!("{:>12} {}", style(label).bold(), plain(line)));
        }
        for (why, count) in &summary.skips {
            print_line(format!("{:>12} {count}: {}", style("skipped").yellow().bold(), plain(why)));
        }
        for note in summary.notes().iter().chain(notes) {
            print_line(format!("{:>12} {}", style("note").bold(), plain(note)));
        }
    }
}

//! One self-contained page: failures first, then timings, then everything else. It has no script.

use super::bench::{Group, groups};
use super::{Summary, plain, plot};
use crate::outcome::{Outcome, Picture, Status};
use maud::{DOCTYPE, Markup, PreEscaped, html};

/// With more than these open, or drawn at all, a page with thousands of failures is slow.
const OPEN_FAILURES: usize = 20;
const DRAWN_FAILURES: usize = 200;

pub fn html(outcomes: &[Outcome]) -> String {
    let summary = Summary::of(outcomes);
    let mut sorted: Vec<&Outcome> = outcomes.iter().collect();
    sorted.sort_by_key(|outcome| &outcome.file);
    let with = |status| sorted.iter().copied().filter(move |outcome| outcome.status == status);
    let failures = by_build(with(Status::Fail).chain(with(Status::Invalid)));
    let (warned, timed): (Vec<_>, _) =
        (sorted.iter().filter(|it| !it.is_bad() && !it.warnings.is_empty()).collect(), groups(outcomes));
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src 'unsafe-inline'";
                title { "kerncase: " (summary) }
                style { (PreEscaped(include_str!("page.css"))) }
            }
            body {
                h1 class=(if summary.exit() == super::Exit::Success { "pass" } else { "fail" }) { (summary) }
                @for note in summary.notes() { p.warning { (plain(&note)) } }
                @if !failures.is_empty() { h2 { "Failures" } }
                @for (nth, same) in failures.iter().enumerate() { (in_full(same[0], &same[1..], nth)) }
                @if !warned.is_empty() { h2 { "Warnings" } }
                @for (nth, outcome) in warned.iter().enumerate() { (in_full(outcome, &[], nth)) }
                @if !timed.is_empty() {
                    h2 { "Timings" }
                    (plot::svg(&timed, None))
                    @for group in &timed { (timings(group)) }
                }
                h2 { "The other cases" }
                @for (status, heading) in [(Status::Xfail, "failed as expected"), (Status::Skip, "skipped"), (Status::Pass, "passed")] {
                    (in_brief(&with(status).collect::<Vec<_>>(), heading, true))
                }
            }
        }
    };
    page.into_string()
}

/// Puts the cases that share a failed build together. Any other stands alone.
fn by_build<'a>(failures: impl Iterator<Item = &'a Outcome>) -> Vec<Vec<&'a Outcome>> {
    let mut groups = indexmap::IndexMap::<_, Vec<&Outcome>>::new();
    for (nth, outcome) in failures.enumerate() {
        groups.entry(outcome.log.as_ref().ok_or(nth)).or_default().push(outcome);
    }
    groups.into_values().collect()
}

fn in_full(outcome: &Outcome, same_build: &[&Outcome], nth: usize) -> Markup {
    let verdict = outcome.reason.map_or(if outcome.is_bad() { "invalid" } else { "warning" }, |reason| reason.name());
    html! {
        details open[nth < OPEN_FAILURES] {
            summary {
                b class=(if outcome.is_bad() { "fail" } else { "warning" }) { (verdict) } " "
                span.id { (plain(&outcome.id)) } " "
                span.quiet { (plain(&outcome.file)) @if let Some(device) = &outcome.device { " on " (plain(device)) } }
            }
            @for text in [&outcome.message].into_iter().chain(&outcome.warnings).filter(|text| !text.is_empty()) { pre { (plain(text)) } }
            (in_brief(same_build, "more share this build", false))
            @for picture in outcome.pictures.iter().filter(|_| nth < DRAWN_FAILURES) { (drawn(picture)) }
            @if !outcome.output.is_empty() { span.quiet { "output" } pre { (plain(&outcome.output)) } }
        }
    }
}

fn drawn(picture: &Picture) -> Markup {
    let most = picture.histogram.iter().map(|&(_, count)| count).max().unwrap_or(1).max(1);
    html! {
        div.pictures {
            @for (title, png) in &picture.images {
                figure {
                    img alt=(title) src={ "data:image/png;base64," (png) };
                    figcaption { (title) " of " (plain(&picture.buffer)) ", " (picture.rows) " × " (picture.columns) }
                }
            }
            table {
                tr { th { "error" } th { "misses" } }
                @for (size, count) in &picture.histogram {
                    tr { td { (size) } td { span.bar style={ "width:" (1 + 100 * count / most) "px" } {} (count) } }
                }
            }
        }
    }
}

fn timings(group: &Group) -> Markup {
    let columns = group.columns();
    html! {
        p { b.id { (plain(group.name)) } span.quiet { " on " (plain(group.device)) } }
        table {
            tr { @for cells in &columns { th { (cells[0]) } } }
            @for row in 1..=group.timings.len() { tr { @for cells in &columns { td { (cells[row]) } } } }
        }
    }
}

/// One block of text, which a browser lays out far faster than a table.
fn in_brief(outcomes: &[&Outcome], heading: &str, with_why: bool) -> Markup {
    let line = |outcome: &&Outcome| {
        let device = outcome.device.as_deref().unwrap_or_default();
        let why = outcome.message.lines().next().filter(|_| with_why).unwrap_or_default();
        plain(&format!("{:8.3}s  {}  {device}  {why}\n", outcome.seconds, outcome.id))
    };
    html! {
        @if !outcomes.is_empty() {
            details { summary { (outcomes.len()) " " (heading) } pre { (outcomes.iter().map(line).collect::<String>()) } }
        }
    }
}

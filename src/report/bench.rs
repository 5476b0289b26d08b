//! Timings as tables and as CSV.

use super::plain;
use crate::outcome::{Outcome, Timing};
use console::{measure_text_width, style};
use indexmap::IndexMap;

/// The timed cases of one matrix on one device.
pub struct Group<'a> {
    pub name: &'a str,
    pub device: &'a str,
    pub timings: Vec<&'a Timing>,
}

pub fn groups(outcomes: &[Outcome]) -> Vec<Group<'_>> {
    let mut groups = IndexMap::new();
    for (outcome, timing) in outcomes.iter().filter_map(|outcome| Some((outcome, outcome.timing.as_ref()?))) {
        let matrix_start = outcome.id.rfind('[').filter(|_| !timing.matrix.is_empty());
        let (name, device) =
            (&outcome.id[..matrix_start.unwrap_or(outcome.id.len())], outcome.device.as_deref().unwrap_or_default());
        groups.entry((name, device)).or_insert(Group { name, device, timings: Vec::new() }).timings.push(timing);
    }
    groups.into_values().collect()
}

/// Three or four significant digits.
pub fn figure(value: f64) -> String {
    format!("{value:.*}", if value == 0.0 { 0 } else { (2.0 - value.abs().log10().floor()).clamp(0.0, 6.0) as usize })
}

pub fn duration(nanoseconds: f64) -> String {
    let (scale, unit) = [(1e9, "s"), (1e6, "ms"), (1e3, "µs")]
        .into_iter()
        .find(|(scale, _)| nanoseconds >= *scale)
        .unwrap_or((1.0, "ns"));
    format!("{} {unit}", figure(nanoseconds / scale))
}

impl Group<'_> {
    /// Each column that has anything in it, with its heading first.
    pub fn columns(&self) -> Vec<Vec<String>> {
        type Cell = fn(&Timing) -> Option<String>;
        let figures: [(&str, Cell); 11] = [
            ("median", |it| Some(duration(it.median_ns))),
            ("best", |it| Some(duration(it.best_ns))),
            ("mean", |it| Some(duration(it.mean_ns))),
            ("spread", |it| Some(format!("{:.1}%", 100.0 * it.spread_ns / it.median_ns.max(1.0)))),
            ("runs", |it| Some(it.samples.to_string())),
            ("less", |it| it.subtracted_ns.map(duration)),
            ("GB/s", |it| it.gb_per_s.map(figure)),
            ("of a copy", |it| it.share_of_copy.map(|share| format!("{:.0}%", 100.0 * share))),
            ("GFLOP/s", |it| it.gflop_per_s.map(figure)),
            ("ns/item", |it| it.ns_per_item.map(figure)),
            ("change", |it| it.baseline_ns.map(|old| format!("{:+.1}%", 100.0 * (it.median_ns / old - 1.0)))),
        ];
        let column = |heading: &str, cell: &dyn Fn(&Timing) -> Option<String>| {
            let cells = self.timings.iter().map(|timing| cell(timing).unwrap_or_default());
            Some([heading.to_owned()].into_iter().chain(cells).map(|it| plain(&it)).collect::<Vec<_>>())
                .filter(|cells| cells[1..].iter().any(|cell| !cell.is_empty()))
        };
        let axes =
            self.timings[0].matrix.keys().filter_map(|axis| column(axis, &|timing| timing.matrix.get(axis).cloned()));
        axes.chain(figures.iter().filter_map(|(heading, cell)| column(heading, cell))).collect()
    }
}

pub fn table(group: &Group) -> String {
    let (columns, axes) = (group.columns(), group.timings[0].matrix.len());
    let widths: Vec<usize> =
        columns.iter().map(|cells| cells.iter().map(|it| measure_text_width(it)).max().unwrap_or(0)).collect();
    let line = |row: usize| {
        let cell = |(nth, (cells, &width)): (usize, (&Vec<String>, &usize))| match &cells[row] {
            text if nth < axes => format!("  {text:width$}"),
            text => format!("  {text:>width$}"),
        };
        columns.iter().zip(&widths).enumerate().map(cell).collect::<String>()
    };
    let rows: Vec<String> = (1..=group.timings.len()).map(line).collect();
    format!(
        "\n{} on {}\n{}\n{}",
        style(plain(group.name)).bold(),
        plain(group.device),
        style(line(0)).dim(),
        rows.join("\n")
    )
}

/// The columns have the names of the JSON results.
pub fn csv(outcomes: &[Outcome]) -> anyhow::Result<String> {
    const COLUMNS: [&str; 16] = [
        "file",
        "id",
        "device",
        "status",
        "reason",
        "median_ns",
        "best_ns",
        "mean_ns",
        "spread_ns",
        "samples",
        "subtracted_ns",
        "gb_per_s",
        "share_of_copy",
        "gflop_per_s",
        "ns_per_item",
        "baseline_ns",
    ];
    let mut writer = csv::Writer::from_writer(Vec::new());
    writer.write_record(COLUMNS)?;
    for outcome in outcomes {
        let object = serde_json::to_value(outcome)?;
        writer.write_record(COLUMNS.map(|name| match &object[name] {
            serde_json::Value::Null => String::new(),
            // A spreadsheet would take it for a formula.
            serde_json::Value::String(text) if text.starts_with(['=', '+', '-', '@']) => format!("'{text}"),
            serde_json::Value::String(text) => text.clone(),
            number => number.to_string(),
        }))?;
    }
    Ok(String::from_utf8(writer.into_inner()?)?)
}

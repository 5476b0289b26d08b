//! SVG plots of timings along an axis of a matrix.

use super::bench::{Group, figure};
use super::plain;
use crate::outcome::Timing;
use indexmap::{IndexMap, IndexSet};
use maud::{Markup, html};

const WIDTH: f64 = 760.0;
const HEIGHT: f64 = 380.0;
/// The edges of the plotting area.
const LEFT: f64 = 90.0;
const RIGHT: f64 = WIDTH - 20.0;
const TOP: f64 = 40.0;
const BOTTOM: f64 = 260.0;
const COLOURS: [&str; 6] = ["#2563eb", "#d97706", "#059669", "#dc2626", "#7c3aed", "#0891b2"];

type Metric = (&'static str, fn(&Timing) -> Option<f64>);

/// The first that every case has is plotted.
const METRICS: [Metric; 4] = [
    ("ns per item", |it| it.ns_per_item),
    ("GB/s", |it| it.gb_per_s),
    ("GFLOP/s", |it| it.gflop_per_s),
    ("median, µs", |it| Some(it.median_ns / 1e3)),
];

/// One chart for each matrix, with a line for each device and for each value of the other axes.
pub fn svg(groups: &[Group], axis: Option<&str>) -> Markup {
    let mut by_name = IndexMap::<&str, Vec<&Group>>::new();
    let has_axis = |group: &&Group| axis.is_none_or(|axis| group.timings[0].matrix.contains_key(axis));
    groups.iter().filter(has_axis).for_each(|group| by_name.entry(group.name).or_default().push(group));
    let height = HEIGHT * by_name.len() as f64;
    html! {
        svg xmlns="http://www.w3.org/2000/svg" width=(WIDTH) height=(height) font-family="sans-serif" font-size="12" {
            rect width="100%" height="100%" fill="white" {}
            @for (nth, groups) in by_name.values().enumerate() {
                g transform={ "translate(0 " (HEIGHT * nth as f64) ")" } { (chart(groups, axis)) }
            }
        }
    }
}

/// Whether a file begins as [`svg`] does.
pub(super) fn is_ours(opening: &str) -> bool {
    let root = format!(r#"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height=""#);
    opening.starts_with(&root) && opening.contains(r#"font-size="12"><rect width="100%" height="100%" fill="white">"#)
}

fn chart(groups: &[&Group], axis: Option<&str>) -> Markup {
    let timings = || groups.iter().flat_map(|group| group.timings.iter().map(|timing| (group.device, *timing)));
    let values =
        |axis: &str| timings().map(|(_, it)| it.matrix.get(axis).map_or("", String::as_str)).collect::<IndexSet<_>>();
    let longest = groups[0].timings[0].matrix.keys().rev().max_by_key(|axis| values(axis).len());
    let axis = axis.or(longest.map(String::as_str)).unwrap_or_default();
    let ticks = values(axis);
    let (unit, metric) =
        METRICS.into_iter().find(|(_, metric)| timings().all(|(_, it)| metric(it).is_some())).unwrap_or(METRICS[3]);

    let greatest = timings().filter_map(|(_, timing)| metric(timing)).fold(1e-9, f64::max);
    let decade = 10f64.powf((greatest / 5.0).log10().floor());
    let step = [1.0, 2.0, 5.0, 10.0]
        .map(|factor| factor * decade)
        .into_iter()
        .find(|step| 5.0 * step >= greatest)
        .unwrap_or(decade);
    let steps = (greatest / step).ceil();
    let x = |tick: usize| (LEFT + (RIGHT - LEFT) * (tick as f64 + 0.5) / ticks.len() as f64).round();
    let y = |value: f64| (10.0 * (BOTTOM - (BOTTOM - TOP) * value / (steps * step))).round() / 10.0;

    let mut lines = IndexMap::<String, Vec<(f64, f64)>>::new();
    for (device, timing) in timings() {
        let others =
            timing.matrix.iter().filter(|(name, _)| *name != axis).map(|(name, value)| format!(", {name} {value}"));
        let tick = ticks.get_index_of(timing.matrix.get(axis).map_or("", String::as_str)).unwrap_or(0);
        lines
            .entry(device.to_owned() + &others.collect::<String>())
            .or_default()
            .extend(metric(timing).map(|it| (x(tick), y(it))));
    }
    html! {
        text x=(LEFT) y="22" font-size="15" font-weight="bold" { (plain(groups[0].name)) ": " (unit) @if !axis.is_empty() { " by " (plain(axis)) } }
        @for value in (0..=steps as u32).map(|nth| f64::from(nth) * step) {
            line x1=(LEFT) x2=(RIGHT) y1=(y(value)) y2=(y(value)) stroke="#e2e8f0" {}
            text x=(LEFT - 8.0) y=(y(value) + 4.0) text-anchor="end" { (figure(value)) }
        }
        @for (nth, tick) in ticks.iter().enumerate().step_by(ticks.len().div_ceil(24)) {
            text transform={ "translate(" (x(nth) + 6.0) " " (BOTTOM + 14.0) ") rotate(-25)" } text-anchor="end" { (plain(tick)) }
        }
        @for (nth, ((label, points), colour)) in lines.iter().zip(COLOURS.iter().cycle()).enumerate() {
            polyline fill="none" stroke=(colour) stroke-width="2" points={ @for (x, y) in points { (x) "," (y) " " } } {}
            @for (x, y) in points { circle cx=(x) cy=(y) r="3.5" fill=(colour) { title { (plain(label)) } } }
            @if nth < COLOURS.len() {
                text x=(LEFT + 330.0 * (nth % 2) as f64) y=(HEIGHT - 42.0 + 15.0 * (nth / 2) as f64) fill=(colour) { "● " (plain(label)) }
            }
        }
    }
}

//! Past each limit a manifest is refused by name, under a memory cap of 1 GB.

use crate::common::{Project, Ran, binary};
use crate::{EXPECT_DOUBLE, doubling, project_with};

/// Runs kerncase with 1 GB of memory and 30 s of processor time.
fn capped(project: &Project, args: &str) -> Ran {
    let mut shell = project.program("sh");
    shell.args(["-c", "ulimit -v 1000000 && ulimit -t 30 && exec \"$@\"", "sh"]);
    Ran::of(shell.arg(binary()).args(args.split(' ')))
}

fn lines(count: usize, line: impl Fn(usize) -> String) -> String {
    (0..count).map(|nth| line(nth) + "\n").collect()
}

fn named_cases(count: usize) -> String {
    lines(count, |nth| format!("\n[[case]]\nname = 'c{nth}'\nbuffers.y.shape = 4"))
}

#[test]
fn the_cost_of_a_manifest_follows_its_size() {
    const MANY: usize = 20_000;
    let valid = doubling("4", EXPECT_DOUBLE);
    let hosts = |keys: &dyn Fn(usize) -> String| {
        format!(
            "{valid}\n[host]\n{}h{MANY} = {{ init = [1] }}",
            lines(MANY, |nth| format!("h{nth} = {{ {} }}", keys(nth + 1)))
        )
    };
    let params = |value: &dyn Fn(usize) -> String| {
        format!("{valid}\n[params]\n{}p{MANY} = 1", lines(MANY, |nth| format!("p{nth} = '{}'", value(nth + 1))))
    };
    let list = format!("{:?}", Vec::from_iter(0..100_000));
    let rows = [
        (format!("{valid}\n[host.big]\ninit = {list}\n{}", named_cases(1000)), "list --filter c999", 0),
        (hosts(&|next| format!("shape = 'len(h{next})', init = 1")), "list", 0),
        (hosts(&|next| format!("shape = 1, init = 'h{next}[i]'")), "list", 0),
        (hosts(&|next| format!("shape = 'len(g{next})', init = 1")), "list", 2),
        (hosts(&|next| format!("shape = 1, init = 'g{next}[i]'")), "list", 2),
        (params(&|next| format!("{{p{next}}}")), "list", 0),
        (params(&|next| format!("q{next}")), "list", 0),
        (format!("{valid}\n[params]\np = '{}{}'", "{{".repeat(200_000), "} ".repeat(200_000)), "list", 0),
    ];
    for (manifest, command, code) in rows {
        capped(&project_with(&manifest), command).exits(code);
    }
}

#[test]
fn each_limit_is_named() {
    let valid = doubling("4", EXPECT_DOUBLE);
    let axis = format!("{:?}", Vec::from_iter(0..47));
    let rows = [
        (format!("{valid}#{}", " ".repeat(64 << 20)), "64 MiB"),
        (doubling("4", &format!("expect = '{}1{}'", "(".repeat(100_000), ")".repeat(100_000))), "limit of 256"),
        (doubling("4", &format!("expect = '{}1'", "-".repeat(100_000))), "limit of 256"),
        (doubling("4", &format!("expect = {}1{}", "[".repeat(100_000), "]".repeat(100_000))), "recurs"),
        (format!("[matrix]\na = {axis}\nb = {axis}\nc = {axis}\n{valid}"), "100,000"),
        (format!("[matrix]\na = {axis}\nb = {axis}\n{valid}{}", named_cases(50)), "100,000 in one file"),
        (format!("[matrix]\na = {axis}\nb = {axis}\nc = ['{}']\n{valid}", "x".repeat(1 << 20)), "128 MiB"),
        (
            valid
                .replace("[launch]", "[launch]\nloop = { t = 100000 }\n[[launch.steps]]")
                .replace("args = [", &format!("args = [{{ bytes = '{}' }}, ", "00".repeat(1 << 20))),
            "256 MiB",
        ),
        (doubling("'(1 << 38) + 1'", EXPECT_DOUBLE), "1 TiB"),
        (doubling("['1 << 32', '1 << 32']", EXPECT_DOUBLE), "1 TiB"),
        (valid.replace("[launch]", "[launch]\nloop = { t = '1 << 40' }\n[[launch.steps]]"), "100,000"),
    ];
    for (manifest, limit) in rows {
        let project = project_with(&manifest);
        for command in ["check", "run"] {
            capped(&project, command).exits(2).says(limit);
        }
    }
}

#[test]
fn an_expression_at_the_limit_runs() {
    let nested = format!("expect = '{}x[i] * 2{}'", "abs(".repeat(255), ")".repeat(255));
    project_with(&doubling("1000000", &nested)).kerncase("run").exits(0);
}

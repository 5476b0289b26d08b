//! Past each limit a manifest is refused by name, under a memory cap of 1 GB.

use crate::common::{Ran, binary};
use crate::{EXPECT_DOUBLE, doubling, project_with};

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
        (doubling("'(1 << 38) + 1'", EXPECT_DOUBLE), "1 TiB"),
        (doubling("['1 << 32', '1 << 32']", EXPECT_DOUBLE), "1 TiB"),
        (valid.replace("[launch]", "[launch]\nloop = { t = '1 << 40' }\n[[launch.steps]]"), "100,000"),
    ];
    for (manifest, limit) in rows {
        let project = project_with(&manifest);
        for command in ["check", "run"] {
            let mut capped = project.program("sh");
            Ran::of(capped.args(["-c", "ulimit -v 1000000 && exec \"$@\"", "sh"]).arg(binary()).arg(command))
                .exits(2)
                .says(limit);
        }
    }
}

#[test]
fn an_expression_at_the_limit_runs() {
    let nested = format!("expect = '{}x[i] * 2{}'", "abs(".repeat(255), ")".repeat(255));
    project_with(&doubling("1000000", &nested)).kerncase("run").exits(0);
}

//! `range` axes find the sizes at which a kernel breaks, and then the smallest.

use crate::common::{Project, Ran, binary};
use crate::shipped;
use serde_json::{Value, json};

fn filling(matrix: &str, size: &str, body: &str) -> Project {
    let project = Project::new();
    let manifest = format!(
        "[matrix]\n{matrix}\n[kernel]\nopencl = 'kernel void k(global int *y, int m, int n) {{ int i = get_global_id(0); {body} }}'
        [buffers]\ny = {{ type = 'i32', shape = '{size}', intent = 'out', expect = 'i + 1' }}
        [launch]\nentry = 'k'\nglobal = 'round_up({size}, 64)'\nlocal = 64"
    );
    project.write("cases/a.toml", manifest);
    project
}

fn failures(ran: Ran) -> Vec<Value> {
    ran.exits(1).results().into_iter().filter(|result| result["status"] != "pass").collect()
}

#[test]
fn each_failure_names_the_smallest_size_of_its_kind_and_the_command_reruns_it() {
    let project = filling(
        "m = [70, 256, 9000]\nn = { range = [1, 5000] }",
        "n",
        "if (i < n && (i < m || n % 32 == 0)) y[i] = i + 1;",
    );
    let failed = failures(project.kerncase("run --format json"));
    assert!(failed.len() > 10);
    for result in failed {
        let smallest = if result["id"].as_str().unwrap().starts_with("a[m=70,") { 71 } else { 257 };
        assert_eq!(result["smallest"], json!({ "n": smallest }), "{result}");
    }
    let output = project.kerncase("run --set m=256").exits(1).says("the smallest failure found is at n = 257").stdout;
    assert_eq!(output.matches("rerun:").count(), 1, "{output}");
    let command = output.lines().find_map(|line| line.trim().strip_prefix("rerun: kerncase")).unwrap();
    let again = Ran::of(project.program(binary()).args(shlex::split(command).unwrap()).args(["--format", "json"]));
    assert_eq!(again.exits(1).results().iter().map(|result| &result["id"]).collect::<Vec<_>>(), ["a[m=256,n=257]"]);
}

#[test]
fn two_ranges_shrink_together_past_writes_out_of_bounds() {
    let body = "if (i < m * n + (m > 5 && n > 2 && m % 2)) y[i] = i + 1;";
    let project = filling("m = { range = [1, 40], count = 5 }\nn = { range = [1, 40], count = 3 }", "m * n", body);
    for result in failures(project.kerncase("run --format json")) {
        assert_eq!((&result["reason"], &result["smallest"]), (&json!("out-of-bounds"), &json!({ "m": 7, "n": 3 })));
    }
}

#[test]
fn a_range_finds_the_tail_bugs_that_round_sizes_miss() {
    // The case, its kernel, the manifest's sizes with a round and a ranged form of them, and the bug.
    let rows = [
        (
            "saxpy",
            "saxpy",
            "n = [0, 1, 1000, 65536]",
            "n = [4096]",
            "n = { range = [1, 5000], count = 8 }",
            "i < n",
            "i <= n",
        ),
        (
            "saxpy",
            "saxpy",
            "n = [0, 1, 1000, 65536]",
            "n = [4096]",
            "n = { range = [1, 4096], count = 8 }",
            "i < n",
            "i < n / 4 * 4",
        ),
        (
            "matmul",
            "matmul",
            "size = [{ m = 64, n = 64, depth = 64 }, { m = 70, n = 45, depth = 101 }]",
            "size = [{ m = 64, n = 64, depth = 64 }]",
            "m = { range = [16, 64], count = 3 }\nn = { range = [16, 64], count = 3 }\ndepth = { range = [16, 64], count = 3 }",
            "start < depth",
            "start + TILE <= depth",
        ),
    ];
    for (case, kernel, sizes, round, ranged, from, to) in rows {
        let (project, manifest) = (shipped::project(), format!("cases/{case}.toml"));
        let run = format!("run {manifest} --api opencl --format json");
        project.edit(&manifest, sizes, ranged).kerncase(&run).exits(0);
        project.edit(&format!("kernels/{kernel}.cl"), from, to);
        assert!(failures(project.kerncase(&run)).iter().all(|result| result["smallest"].is_object()), "{to}");
        project.edit(&manifest, ranged, round).kerncase(&run).exits(0);
    }
}

#[test]
fn a_faulty_range_is_refused() {
    let rows = [
        ("n = { range = [9, 1] }", "expected [least, greatest]"),
        ("n = { range = [1, 2.5] }", "not a whole number"),
        ("n = { range = [1, 9], step = 0 }", "must be from 1 to"),
        ("n = { range = [1, 9], count = 1 }", "must be from 2 to"),
        ("n = { step = 4 }", "needs `range`"),
        ("n = { rnage = [1, 9] }", "did you mean `range`?"),
    ];
    for (axis, says) in rows {
        filling(&format!("m = [1]\n{axis}"), "n", "").kerncase("check").exits(2).says(says);
    }
    let project = filling("m = [1]\nn = { range = [1, 9] }", "n", "");
    project.edit("cases/a.toml", ", expect = 'i + 1'", "").kerncase("check").exits(2).says("give `y` an `expect`");
}

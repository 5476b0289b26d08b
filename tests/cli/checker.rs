//! The checker on kernels with known faults, and on right kernels that look suspicious. CUDA runs on `cuda:cpu`.

use crate::common::{Project, checkout};
use serde_json::{Value, json};
use std::collections::{BTreeMap, BTreeSet};
use std::fs;

fn findings(result: &Value) -> &[Value] {
    result["findings"].as_array().map_or(&[], Vec::as_slice)
}

fn api(result: &Value) -> &str {
    result["device"].as_str().and_then(|device| device.split(':').next()).unwrap_or_default()
}

fn is_clean(result: &Value) -> bool {
    result["status"] == "pass" && result["checked"] == "all"
}

#[test]
fn every_hazard_is_caught_once_and_its_twin_passes() {
    let project = Project::new();
    let results = project.copy(&checkout("tests/hazards"), "cases").kerncase("run --format json").results();
    let mut by_file = BTreeMap::<_, Vec<_>>::new();
    results.iter().for_each(|it| by_file.entry((it["file"].as_str().unwrap(), api(it))).or_default().push(it));
    assert_eq!(by_file.len(), 92);
    for ((file, api), results) in by_file {
        let most_findings = results.iter().map(|result| findings(result).len()).max();
        // The device's run finds an element that nothing writes.
        let is_caught = most_findings == Some(1) || results.iter().all(|result| result["reason"] == "unwritten");
        let holds = if file.ends_with("-bug.toml") { is_caught } else { results.iter().all(|it| is_clean(it)) };
        assert!(holds, "{file} on {api}: {results:#?}");
    }
}

/// Runs each kernel of a file in `tests/hazards/twins`, with and without its fault. `dialect.h` there tells the form.
fn hold_twins(file: &str, apis: &[&str]) {
    let (project, text) = (Project::new(), fs::read_to_string(checkout("tests/hazards/twins").join(file)).unwrap());
    project.copy(&checkout("tests/hazards/twins"), "cases");
    let sources: Vec<_> = apis.iter().map(|api| format!("{api} = ['dialect.h', '{file}']")).collect();
    let mut wanted = BTreeMap::new();
    for kernel in text.split("//: ").skip(1) {
        let (verdict, expect) = kernel.lines().next().unwrap().split_once(" | ").unwrap();
        let entry = kernel.split_once("KERNEL(").unwrap().1.split(')').next().unwrap();
        let faults = if verdict == "none" { "[0]" } else { "[0, 1]" };
        let manifest = format!(
            "matrix.fault = {faults}
            kernel = {{ source = {{ {} }}, defines = {{ FAULT = '{{fault}}' }} }}
            launch = {{ entry = '{entry}', grid = 4, block = 64, args = ['x', 'y', 'work', 'count'] }}
            [buffers]
            x = {{ type = 'i32', shape = 256, intent = 'in', init = 'i % 7 + 1' }}
            y = {{ type = 'i32', shape = 256, intent = 'out', expect = '{expect}' }}
            work = {{ type = 'i32', shape = 256, intent = 'scratch' }}
            count = {{ type = 'i32', shape = 8, intent = 'scratch', init = 0 }}",
            sources.join(", ")
        );
        project.write(&format!("cases/{entry}.toml"), manifest);
        wanted.insert(entry, verdict);
    }
    let (mut seen, mut wrong) = (BTreeSet::new(), Vec::new());
    for result in project.kerncase("run --format json").results() {
        let id = result["id"].as_str().unwrap();
        let entry = id.split('[').next().unwrap();
        let told = |it: &Value| format!("{} {}", it["reason"].as_str().unwrap(), it["buffer"].as_str().unwrap_or(""));
        let found: Vec<_> = findings(&result).iter().map(|finding| told(finding).trim().to_owned()).collect();
        if !(if id.contains("fault=1") { found == [wanted[entry]] } else { is_clean(&result) }) {
            wrong.push(format!("{id} on {}: {found:?} {} {}", api(&result), result["unchecked"], result["message"]));
        }
        seen.insert((entry.to_owned(), api(&result).to_owned()));
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
    assert_eq!(seen.len(), wanted.len() * apis.len());
}

#[test]
fn twins_in_both_languages() {
    hold_twins("both.h", &["opencl", "cuda"]);
}

#[test]
fn twins_in_opencl() {
    hold_twins("opencl.cl", &["opencl"]);
}

#[test]
fn twins_in_cuda() {
    hold_twins("cuda.cu", &["cuda"]);
}

/// The first launch is too large to check whole, and makes the indices of the second, whose body is given.
fn after_a_sampled_launch(body: &str) -> Value {
    let project = Project::new();
    let manifest = format!(
        "params.n = 16000000
        kernel.opencl = '''
        kernel void number(global int *place) {{ place[get_global_id(0)] = 1000000 + get_global_id(0) % 64; }}
        kernel void pick(global const int *place, global const int *x, global int *y) {{
            int g = get_global_id(0), at = place[g * 1000] - 1000000;
            {body}
        }}'''
        launch = [
            {{ entry = 'number', global = 'n', local = 64, args = ['place'] }},
            {{ entry = 'pick', global = 256, local = 64, args = ['place', 'x', 'y'] }},
        ]
        [buffers]
        place = {{ type = 'i32', shape = 'n', intent = 'scratch' }}
        x = {{ type = 'i32', shape = 64, intent = 'in', init = 1 }}
        y = {{ type = 'i32', shape = 256, intent = 'out', expect = 1 }}"
    );
    project.write("cases/a.toml", manifest).kerncase("run --format json").results().remove(0)
}

#[test]
fn values_from_groups_that_did_not_run_raise_no_alarm() {
    for body in ["y[g] = x[at];", "if (at >= 0) y[g] = 1; else y[0] = g;", "y[g + at - g * 1000 % 64] = 1;"] {
        let result = after_a_sampled_launch(body);
        assert_eq!((&result["status"], &result["checked"]), (&json!("pass"), &json!("part")), "{result:#}");
    }
}

#[test]
fn a_launch_after_a_sampled_one_is_still_checked() {
    let result =
        after_a_sampled_launch("int one = at < 0 ? -at : 1; y[g] = one; if (g == 255) y[g] = x[64] * (g - 255) + 1;");
    assert_eq!((&result["reason"], &result["index"]), (&json!("out-of-bounds"), &json!(64)), "{result:#}");
}

#[test]
fn the_last_of_many_launches_is_checked() {
    let manifest = "kernel.opencl = '''
        kernel void add(global int *y) { y[get_global_id(0)] += 1; }
        kernel void end(global int *y, global const int *x) { int g = get_global_id(0); y[g] += g / 64 * x[g]; }'''
        launch = [
            { entry = 'add', global = 64, args = ['y'], repeat = 20000 },
            { entry = 'end', global = 64, args = ['y', 'x'] },
        ]
        [buffers]
        x = { type = 'i32', shape = 63, intent = 'in', init = 1 }
        y = { type = 'i32', shape = 64, intent = 'inout', init = 0, expect = 20000 }";
    let result = Project::new().write("cases/a.toml", manifest).kerncase("run --format json").results().remove(0);
    assert_eq!((&result["reason"], &result["checked"]), (&json!("out-of-bounds"), &json!("part")), "{result:#}");
}

#[test]
fn a_finding_names_both_lines_both_threads_and_the_cure() {
    let project = Project::new();
    project.write("cases/a.toml", fs::read(checkout("tests/hazards/init-race-bug.toml")).unwrap());
    assert_eq!(
        findings(&project.kerncase("run --api cuda --format json").exits(1).results()[0])[0]["message"],
        "race on `slot[1]` in shared memory
  cases/a.toml:29: thread 32 of block 0 writes it
  cases/a.toml:26: thread 1 of block 0 writes it
  help: `__syncthreads()` between the two would order them"
    );
}

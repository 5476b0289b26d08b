//! `init`, `new`, and what editors and shells are given.

use crate::common::{Project, Ran, checkout};

#[test]
fn init_gives_a_passing_case_and_changes_nothing_twice() {
    let project = Project::new();
    project.write(".gitignore", "mine").kerncase("init").exits(0);
    project.kerncase("run").exits(0).says("2 passed");
    assert_eq!(project.read(".gitignore"), "mine\n*.snap.new\n*.snap.new.*\n");
    assert_eq!(project.write("kerncase.toml", "").kerncase("init").exits(0).stdout, "next: kerncase run\n");
}

#[test]
fn a_new_manifest_runs_as_it_is() {
    let kernels = [
        "kernel void axpy(float a, global const float *x, global float *y, int count) { int i = get_global_id(0); if (i < count) y[i] += a * x[i]; }",
        "typedef double real;\n__kernel void roots(__global real *in, __global real *out) { out[get_global_id(0)] = sqrt(in[get_global_id(0)]); }",
        "kernel void blend(global const uchar4 *a, global uchar4 *out, uchar4 tint, uint shift, uint n) { out[get_global_id(0)] = a[get_global_id(0)] + tint; }",
        "typedef struct { float3 at; int id; } P;\nkernel void move(global P *p, float3 by) { p[get_global_id(0)].at += by; }",
    ];
    let project = Project::new();
    for (nth, kernel) in kernels.iter().enumerate() {
        project.write(&format!("kernels/{nth}.cl"), kernel).kerncase(&format!("new {nth}.cl")).exits(0);
    }
    assert!(project.kerncase("run --format json").results().iter().all(|result| result["reason"] == "snapshot-new"));
    project.kerncase("accept").exits(0);
    project.kerncase("run").exits(0).says("4 passed");
    assert!(project.read("cases/roots.toml").contains("intent = \"out\""));
    project.kerncase("new kernels/0.cl").exits(2).says("exists already");
    project.write("src/two.cl", kernels[..2].join("\n")).kerncase("new src/two.cl").exits(2).says("axpy, roots");
    project.kerncase("new src/two.cl --entry roots -o cases/sub/again.toml").exits(0);
    project.kerncase("check").exits(0);
}

#[test]
fn the_schema_admits_the_shipped_cases_and_not_a_slip() {
    let project = Project::new();
    project.copy(&checkout("cases"), "cases").write("schema.json", project.kerncase("schema").exits(0).stdout);
    let script = "import glob, json, jsonschema, tomllib
validator = jsonschema.Draft7Validator(json.load(open('schema.json')))
for path in glob.glob('cases/*.toml'): validator.validate(tomllib.load(open(path, 'rb')))
assert not validator.is_valid({'buffers': {'x': {'tolerence': 'exact'}}})";
    Ran::of(project.program("python3").args(["-c", script])).exits(0);
    project.kerncase("completions bash").exits(0).says("--flush-cache");
}

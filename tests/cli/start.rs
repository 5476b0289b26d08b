//! `init`, `new`, and what editors and shells are given.

use crate::common::{Project, Ran, checkout};

#[test]
fn init_gives_a_passing_case_and_changes_nothing_twice() {
    let project = Project::new();
    project.write(".gitignore", "mine").kerncase("init").exits(0);
    project.kerncase("run").exits(0);
    project.kerncase("run --api opencl").exits(0).says("2 passed");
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
fn a_new_manifest_gives_only_the_arguments_that_names_do_not() {
    let kernel = "kernel void k(global const int *n, global int *y, int i, float alpha, uint count, uint size, local int *tile) {
        if (get_global_id(0) < count) y[get_global_id(0)] = n[get_global_id(0)] + i + alpha + size; }";
    let nested = "typedef struct { struct { int w; } size; float taps[sizeof(int)]; } S; kernel void s(S s, global float *y) { y[get_global_id(0)] = s.size.w + s.taps[3]; }";
    let project = Project::new();
    project.write("kernels/s.cl", nested).kerncase("new s.cl").exits(0);
    project.write("kernels/k.cl", kernel).kerncase("new k.cl").exits(0);
    assert!(
        project
            .read("cases/k.toml")
            .ends_with("args = { i = \"i_1\", size = \"count\", tile = { local = \"64 * 8\" } }\n")
    );
    let results = project.kerncase("run --format json").exits(1).results();
    assert_eq!([&results[0]["reason"], &results[1]["reason"]], ["snapshot-new"; 2]);
}

#[test]
fn a_new_manifest_names_a_cuda_kernel_as_its_author_would() {
    let source = "#include <vector>
        #include <lib/types.cuh>
        namespace ops { namespace {
        static __global__ void hidden(real *y, bool flag) { y[0] = flag; }
        }
        namespace v2::detail {
        template <typename T, int BLOCK, bool FAST, class Acc = T> __global__ void scale(const T *x, Acc *y, T by) {}
        } }
        __global__ void fill(float *__restrict__ y, int n) {}
        __global__ void fill(unsigned *y, int n = 1) {}
        struct View { const float *x; float *y; int n; float gain; };
        extern \"C\" { __global__ void view(View v) {} }
        __global__ void unnamed(float *y, int) {}
        int main() { std::vector<int> v; fill<<<1, 1>>>((float *)0, 1); }";
    let project = Project::new();
    project.write("src/all.cuh", source).write("kerncase.toml", "options.cuda = ['-Ithird', '-DWIDE']");
    project
        .write("third/lib/types.cuh", "#include \"real.h\"")
        .write("third/lib/real.h", "#ifdef WIDE\ntypedef double real;\n#endif");
    let all =
        "ops::hidden; ops::v2::detail::scale<float, 64, false>; fill(float*, int); fill(unsigned*, int); view; unnamed";
    project.kerncase("new src/all.cuh").exits(2).says(all);
    project
        .kerncase("new src/all.cuh --entry fill")
        .exits(2)
        .says("--entry: fill(float*, int); fill(unsigned*, int)\n");
    project.kerncase("new src/all.cuh --entry veiw").exits(2).says("did you mean `view`?");
    let rows = [
        ("hidden", "entry = \"ops::hidden\"", "type = \"f64\""),
        ("hidden", "flag = true", "local = 64\n"),
        ("detail::scale<half>", "entry = \"ops::v2::detail::scale<half, 64, false>\"", "out\"\ntype = \"f16\""),
        ("fill(unsigned int *, int)", "entry = \"fill(unsigned*, int)\"", "type = \"u32\""),
        ("view", "args = { v = { n = \"n\", gain = 1.5 } }", "[buffers.x]"),
        ("unnamed", "args = [\"y\", { i32 = \"n\" }]", "[buffers.y]"),
    ];
    for (nth, (entry, first, second)) in rows.into_iter().enumerate() {
        project.kerncase(&format!("new src/all.cuh --entry '{entry}' -o cases/{nth}.toml")).exits(0);
        let text = project.read(&format!("cases/{nth}.toml"));
        assert!(text.contains(first) && text.contains(second), "{text}");
    }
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

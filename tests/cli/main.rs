//! The product as users meet it, on a real OpenCL driver. The ignored tests need an NVIDIA GPU: see `scripts/gpu-check`.

#[path = "../common/mod.rs"]
mod common;

mod bench;
mod building;
mod cache;
mod cargo;
mod checker;
mod engine;
mod excuses;
mod files;
mod gpu;
mod limits;
mod manual;
mod ownership;
mod python;
mod ranges;
mod reports;
mod running;
mod shipped;
mod snapshots;
mod start;
mod truth;
mod verdicts;
mod watch;

use common::Project;

const DOUBLE: &str = "kernel void k(global const float *x, global float *y) {
    size_t i = get_global_id(0);
    y[i] = 2 * x[i];
}
";

/// A manifest for [`DOUBLE`] with `n` elements. `output` has the keys that say what `y` is held to.
fn doubling(n: &str, output: &str) -> String {
    format!(
        r#"[kernel]
source = "k.cl"

[buffers.x]
type = "f32"
shape = {n}
intent = "in"
init = {{ random = [1, 2] }}

[buffers.y]
type = "f32"
shape = {n}
intent = "out"
{output}

[launch]
entry = "k"
global = "len(y)"
args = ["x", "y"]
"#
    )
}

const EXPECT_DOUBLE: &str = r#"expect = "2 * x[i]""#;

/// A project with [`DOUBLE`] as `kernels/k.cl`, and this as `cases/a.toml`.
fn project_with(manifest: &str) -> Project {
    let project = Project::new();
    project.write("kernels/k.cl", DOUBLE).write("cases/a.toml", manifest);
    project
}

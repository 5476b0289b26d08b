//! Every shipped case catches a bug planted in its kernel.

use crate::common::{Project, checkout};

/// The case, its kernel, and text of both languages' sources with what breaks it.
const BUGS: [(&str, &str, &str, &str); 25] = [
    ("attention", "attention", "past = 0;", "past = row == 95;"),
    ("compaction", "compact", "value > 0", "value > 0.1f"),
    ("convolution", "convolve", "x + dx < width", "x + dx <= width"),
    ("csr", "csr", "at = starts[row];", "at = starts[row] + (row == 500);"),
    ("fft", "fft", "turn = -(float)", "turn = (float)"),
    ("gelu", "gelu", "0.70710678f", "0.7071f"),
    ("half-round-trip", "half_round_trip", "first + WIDTH <= n", "first < n"),
    ("heat", "heat", "(i + 1) % n", "min(i + 1, n - 1)"),
    ("histogram", "histogram", "i < n;", "i < n - 1;"),
    ("layer-norm", "layer_norm", " + epsilon", ""),
    ("mandelbrot", "mandelbrot", "count < most", "count <= most"),
    ("matmul", "matmul", "start < depth", "start + TILE <= depth"),
    ("particles", "particles", "p->bounces++", "p->bounces = 2"),
    ("reduce", "reduce", "step > 0", "step > 1"),
    ("saxpy", "saxpy", "i < n", "i <= n"),
    ("scan", "scan", "lane >= step", "lane > step"),
    ("sobel", "sobel", "(2 - dy * dy)", "(2 - dy)"),
    ("softmax", "softmax", "- top", "- 0"),
    ("sort", "bitonic", "run <= pairs", "run < pairs"),
    ("sparse", "csr", "float sum = 0;", "float sum = row == 299;"),
    ("stencil", "laplacian", "height - 1", "height - 2"),
    ("tensor-map", "tensor_map", "y % 8", "y % 4"),
    ("texture-latency", "texture_latency", "texel.w << 8", "texel.w << 7"),
    ("top-k", "top_k", "int i = 0;", "int i = 1;"),
    ("transpose", "transpose", "tile[X][Y + y]", "tile[Y + y][X]"),
];

pub fn project() -> Project {
    let project = Project::new();
    for folder in ["cases", "kernels", "snapshots"] {
        project.copy(&checkout(folder), folder);
    }
    project
}

/// `left_out` are the cases that the device cannot run.
pub fn each_catches_its_bug(api: &str, extension: &str, left_out: &[&str]) {
    let project = project();
    assert_eq!(project.files("cases"), BUGS.map(|(case, ..)| format!("{case}.toml")));
    let bugs = BUGS.map(|(case, kernel, from, to)| (case, format!("kernels/{kernel}.{extension}"), from, to));
    let bugs: Vec<_> = bugs
        .into_iter()
        .filter(|(case, kernel, ..)| project.path(kernel).exists() && !left_out.contains(case))
        .collect();
    for (_, kernel, from, to) in &bugs {
        project.edit(kernel, from, to);
    }
    // The largest sizes would add only time.
    project.edit("cases/transpose.toml", "8192", "64").edit("cases/texture-latency.toml", "524288", "1");
    let results = project.kerncase(&format!("run --api {api} --format json")).exits(1).results();
    for (case, ..) in bugs {
        let own = results.iter().filter(|result| result["file"] == format!("cases/{case}.toml"));
        let failed: Vec<_> = own.filter(|result| result["status"] == "fail").collect();
        let is_caught = |result: &&serde_json::Value| {
            ["mismatch", "snapshot-changed", "out-of-bounds", "unwritten", "race", "uninitialized"]
                .iter()
                .any(|it| result["reason"] == *it)
        };
        assert!(!failed.is_empty() && failed.iter().all(is_caught), "{case} on {api}: {failed:#?}");
    }
}

#[test]
fn each_case_catches_a_planted_bug() {
    each_catches_its_bug("opencl", "cl", &[]);
}

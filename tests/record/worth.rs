//! What the cases of a recording guard: each value that was written, and nothing of the memory around.

use super::*;
use std::fs;

/// Every stored file, unpacked.
fn stored(project: &Project) -> Vec<(String, Vec<u8>)> {
    let names = project.files("").into_iter().filter(|name| name.starts_with("cases") || name.starts_with("snapshots"));
    let unpacked = |name: String| {
        let bytes = fs::read(project.path(&name)).unwrap();
        let bytes = if name.ends_with(".zst") { zstd::decode_all(&bytes[..]).unwrap() } else { bytes };
        (name, bytes)
    };
    names.map(unpacked).collect()
}

#[test]
fn repeated_launches_fail_when_cut_short_and_pass_an_honest_edit() {
    const KERNELS: &str = "kernels/everyday.cl";
    let project = Project::new();
    project.write(KERNELS, fs::read(checkout("tests/programs/everyday.cl")).unwrap());
    let mut record = project.command("record --out captures --frames 2 -- python3");
    Ran::of(record.arg(checkout("tests/programs/everyday.py")).arg(KERNELS)).exits(0);
    project.kerncase(&format!("import captures --kernel {KERNELS}")).exits(0).says("\n13 added");

    assert!(project.read("cases/threshold.toml").contains("type = \"u8\"\nshape = 200\nintent = \"out\""));
    let secret = f32::from_le_bytes(*b"hush");
    for (name, bytes) in stored(&project) {
        // Only a stretch of 32 bytes is sure to be found, so the ends of the rows in a table may stay.
        let spellings =
            [b"hush".repeat(if name.contains("data/") { 16 } else { 1 }), format!("{secret:e}").into_bytes()];
        assert!(spellings.iter().all(|secret| memchr::memmem::find(&bytes, secret).is_none()), "{name}");
    }

    project.edit(KERNELS, "int j = 0; j < n; j++", "int j = n - 1; j >= 0; j--");
    project.kerncase("run").exits(0).says("13 passed");
    project.edit(KERNELS, "SKIP 0", "SKIP 1");
    let verdicts = verdicts(&project);
    assert!(verdicts.iter().all(|verdict| verdict == "unwritten" || verdict == "snapshot-changed"), "{verdicts:?}");
}

#[test]
fn an_intended_change_is_reviewed_and_force_brings_the_recording_back() {
    let project = project();
    project.write("src/twice.cl", "kernel void twice(global int *x) { x[get_global_id(0)] <<= 1; }\n");
    project.kerncase("record --out captures --kernel twice -- ./app unmarked").exits(0);
    project.kerncase("import captures --kernel src/twice.cl").exits(0);
    let recorded = stored(&project);
    project.edit("src/twice.cl", "<<= 1", "<<= 2");
    assert_eq!(verdicts(&project), ["snapshot-changed"]);
    project.kerncase("accept").exits(0);
    assert_eq!(verdicts(&project), ["pass"]);

    project.edit("src/twice.cl", "<<= 2", "<<= 1");
    assert_eq!(verdicts(&project), ["snapshot-changed"]);
    project.kerncase("import captures --kernel src/twice.cl --force").exits(0);
    assert_eq!(stored(&project), recorded);
}

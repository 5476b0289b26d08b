//! The cache keeps within its limit, and `kerncase cache` shows and clears it.

use crate::common::{Project, Ran};
use serde_json::Value;

fn shown(project: &Project) -> Value {
    project.kerncase("cache --format json").exits(0).results().remove(0)
}

#[test]
fn it_stays_within_its_limit_and_is_cleared_of_our_files_only() {
    let project = Project::new();
    project.write("../cache/logs/server.log", "mine").write("../cache/notes.txt", "mine");
    let manifest = "[matrix]\nn = [1, 2, 3, 4, 5, 6]\n[kernel]\nbuild = 'succeeds'\ndefines = { N = '{n}' }\n\
                    opencl = 'kernel void k(global int *y) { *y = N; }'";
    project.write("cases/a.toml", manifest);
    Ran::of(project.command("run -j 1").env("KERNCASE_CACHE_SIZE", "16KiB")).exits(0).says("6 passed");
    assert!((1..=16 << 10).contains(&shown(&project)["bytes"].as_u64().unwrap()), "{}", shown(&project));
    project.kerncase("run").exits(0);
    assert!(shown(&project)["entries"].as_u64().unwrap() >= 6);
    project.kerncase("cache").exits(0).says("of at most 2.0 GiB").says("programs");

    project.kerncase("cache clear").exits(0);
    assert_eq!(project.files("../cache/programs"), [""; 0]);
    assert_eq!([project.read("../cache/logs/server.log"), project.read("../cache/notes.txt")], ["mine"; 2]);
    Ran::of(project.command("run").env("KERNCASE_CACHE_SIZE", "big")).exits(2).says("KERNCASE_CACHE_SIZE is `big`");
}

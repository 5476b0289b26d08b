//! The manual's examples run. A `toml` block with a `[kernel]` is a whole manifest, and must pass.
//! A `python` block that starts with a comment is the file of that name.

use crate::common::{Project, checkout};

pub fn examples() -> Project {
    let project = Project::new();
    project.copy(&checkout("kernels"), "kernels");
    for page in ["README.md", "docs/manifest.md", "docs/expressions.md", "docs/tolerance.md", "docs/python.md"] {
        let text = std::fs::read_to_string(checkout(page)).unwrap();
        for block in text.split("```python\n# ").skip(1).map(|rest| rest.split("```").next().unwrap()) {
            let (name, code) = block.split_once('\n').unwrap();
            project.write(&format!("kernels/{name}"), code);
        }
        let blocks = text.split("```toml\n").skip(1).map(|rest| rest.split("```").next().unwrap());
        for (nth, block) in blocks.enumerate() {
            assert!(block.contains("[kernel]"), "example {nth} of {page} is not a whole manifest");
            project.write(&format!("cases/{}-{nth}.toml", page.replace(['/', '.'], "-")), block);
        }
    }
    assert!(project.files("cases").len() >= 8);
    project
}

#[test]
fn every_example_passes() {
    let project = examples();
    project.kerncase("check").exits(0);
    assert!(
        project.kerncase("run --api opencl --format json").exits(0).results().iter().all(|it| it["status"] == "pass")
    );
}

#[test]
fn the_tutorial_leads_from_a_race_to_a_green_run() {
    let page = std::fs::read_to_string(checkout("docs/tutorial.md")).unwrap();
    let block = |language| page.split(&format!("```{language}\n")).nth(1).unwrap().split("```").next().unwrap();
    let project = Project::new();
    project.copy(&checkout("tests/tutorial"), ".").kerncase("new reverse.cu").exits(0).says("cases/reverse.toml");
    let ran = project.write("cases/reverse.toml", block("toml")).kerncase("run").exits(1);
    block("text").lines().fold(ran, |ran, line| ran.says(line));
    project.edit("reverse.cu", "    data[threadIdx.x] =", "    __syncthreads();\n    data[threadIdx.x] =");
    project.kerncase("run").exits(1).says("snapshot-new");
    assert_eq!(project.files("snapshots"), ["reverse/data.snap.new"]);
    project.kerncase("accept").exits(0);
    project.kerncase("run --deny warning,unchecked").exits(0);
}

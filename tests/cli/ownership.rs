//! No command replaces a file that it does not own, no two cases share an id, and a path means one thing.

use crate::{EXPECT_DOUBLE, doubling, project_with};
use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

#[test]
fn a_report_replaces_only_an_earlier_report() {
    let project = project_with(&doubling("4", EXPECT_DOUBLE));
    project
        .write("pom.xml", "<?xml version='1.0'?><project/>")
        .write("index.html", "<!DOCTYPE html><title>mine</title>");
    symlink("cases/a.toml", project.path("link.xml")).unwrap();
    for file in ["cases/a.toml", "kernels/k.cl", "pom.xml", "index.html", "link.xml"] {
        let before = project.read(file);
        for command in ["run --junit", "run --html", "bench --plot", "merge nothing.json --html"] {
            project.kerncase(&format!("{command} {file}")).exits(2).says("is no report of kerncase");
        }
        assert_eq!(project.read(file), before);
    }
    project.kerncase("run --html one --junit ./one").exits(2).says("two reports");

    symlink("out/junit.xml", project.path("latest.xml")).unwrap();
    for _ in 0..2 {
        project.kerncase("bench --budget 1ms --plot plot.svg --html page.html --junit latest.xml").exits(0);
    }
    assert!(project.path("latest.xml").is_symlink() && project.read("out/junit.xml").contains(r#"name="a""#));
    assert_eq!(project.kerncase("run -q --junit /dev/stdout").exits(0).stdout.matches("<?xml").count(), 1);
}

#[test]
fn a_dump_does_not_replace_a_file_that_a_case_reads() {
    let project = project_with(&doubling("4", EXPECT_DOUBLE));
    project.kerncase("run --dump cases/dump").exits(0);
    let actual = project.files("cases").into_iter().find(|file| file.ends_with("y.actual.npy")).unwrap();
    let before = fs::read(project.path(&format!("cases/{actual}"))).unwrap();
    project.write("cases/a.toml", doubling("4", &format!("expect = {{ file = '{actual}' }}")));
    project.edit("kernels/k.cl", "2 *", "3 *").kerncase("run --dump cases/dump").exits(2).says("could replace");
    project.write("cases/b.toml", doubling("4", EXPECT_DOUBLE));
    project.kerncase("run b --dump cases/dump").exits(2).says("could replace");
    project
        .edit("cases/a.toml", "[kernel]", "[kernal]")
        .kerncase("run b --dump cases/dump")
        .exits(2)
        .says("could replace");
    project.edit("cases/a.toml", "[kernal]", "[kernel]").kerncase("run --dump elsewhere").exits(1);
    assert_eq!(fs::read(project.path(&format!("cases/{actual}"))).unwrap(), before);
}

#[test]
fn init_keeps_the_permissions_and_links_of_what_it_extends() {
    let project = project_with(&doubling("4", EXPECT_DOUBLE));
    project.write("shared-ignore", "target\n");
    fs::set_permissions(project.path("shared-ignore"), fs::Permissions::from_mode(0o600)).unwrap();
    symlink("shared-ignore", project.path(".gitignore")).unwrap();
    project.kerncase("init").exits(0);
    assert!(project.path(".gitignore").is_symlink() && project.read("shared-ignore").starts_with("target\n*.snap"));
    assert_eq!(project.path("shared-ignore").metadata().unwrap().permissions().mode() & 0o777, 0o600);
}

#[test]
fn two_manifests_cannot_make_one_id() {
    let plain = doubling("4", EXPECT_DOUBLE);
    let project = project_with(&format!("{plain}\n[[case]]\nname = 'b'\n[[case]]\nname = 'c'\nmatrix = {{ n = [1] }}"));
    project.write("cases/a/other.toml", &plain).kerncase("check").exits(0);
    for (file, id) in [("a/b.toml", "a/b"), ("a/c[n=1].toml", "a/c[n=1]"), ("a/other.TOML", "a/other")] {
        project.write(&format!("cases/{file}"), &plain);
        for chosen in ["cases".to_owned(), format!("'cases/{file}'")] {
            project.kerncase(&format!("check {chosen}")).exits(2).says(&format!("both have a case with the id `{id}`"));
        }
        fs::remove_file(project.path(&format!("cases/{file}"))).unwrap();
    }
}

#[test]
fn cases_and_toml_may_each_be_left_out_of_a_path() {
    let plain = doubling("4", EXPECT_DOUBLE);
    let project = project_with(&plain);
    project.write("cases/image/blur.toml", &plain).write("image/photo.png", "");
    for path in ["image/blur", "image/blur.toml", "cases/image/blur", "image", "'im*'", "'*/bl*'", "'cases/*/blu?'"] {
        let listed = project.kerncase(&format!("list --format json {path}")).exits(0).results();
        assert_eq!(Vec::from_iter(listed.iter().map(|case| &case["id"])), ["image/blur"], "{path}");
    }
}

#[test]
fn a_path_through_a_missing_folder_is_guarded_like_any_other() {
    let project = project_with(&doubling("4", EXPECT_DOUBLE));
    let before = project.write("page.html", "mine").read("cases/a.toml");
    project.kerncase("run --html none/../page.html").exits(2).says("is no report");
    project.kerncase("new k.cl -o none/../cases/a.toml").exits(2).says("exists already");
    assert_eq!([project.read("page.html"), project.read("cases/a.toml")], ["mine".into(), before]);
}

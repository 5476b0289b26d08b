//! The page, the XML, and shards.

use crate::common::{Project, Ran};
use crate::{EXPECT_DOUBLE, doubling, project_with};

/// Prints the text and the tags that a real parser finds in a file.
fn parsed(project: &Project, file: &str) -> String {
    let script = "import sys, html.parser, xml.etree.ElementTree as xml
class Page(html.parser.HTMLParser):
    def handle_starttag(self, tag, attrs): print('TAG', tag, *dict(attrs))
    def handle_data(self, data): print(data)
if sys.argv[1].endswith('html'): Page().feed(open(sys.argv[1], encoding='utf-8').read())
else: [print('TAG', it.tag, *it.attrib.values(), it.text) for it in xml.parse(sys.argv[1]).iter()]";
    Ran::of(project.program("python3").args(["-c", script, file]).env("PYTHONUTF8", "1")).exits(0).stdout
}

#[test]
fn hostile_names_and_logs_stay_text() {
    let name = r#""<script>alert('\"&]]>\u0001\u001b[2J\uffff')</script>""#;
    let manifest =
        doubling("[8, 8]", "expect = 0").replace("buffers.y", &format!("buffers.{name}")).replace("\"y\"", name);
    let project = project_with(&format!("{}\n[[case]]\nname = {name}", manifest.replace("len(y)", "64")));
    project.write("cases/log.toml", "[kernel]\nbuild = 'succeeds'\nopencl = \"#error <script x='\\\">\\u0002\"");
    let ran = project.kerncase("run --html page.html --junit junit.xml").exits(1);
    assert!(!ran.stdout.contains(['\u{1}', '\u{1b}']));
    for file in ["page.html", "junit.xml"] {
        let found = parsed(&project, file);
        assert!(
            found.contains(r#"<script>alert('"&]]>\u{1}\u{1b}[2J\u{ffff}')</script>"#) && found.contains("<script x="),
            "{found}"
        );
        assert!(!found.contains("TAG script"));
    }
    assert!(parsed(&project, "page.html").contains("TAG img alt src"));
}

#[test]
fn a_plot_is_well_formed_whatever_its_labels() {
    let project =
        project_with(&format!("[matrix]\nn = [8, 16]\nlabel = ['<b>&', 'c']\n{}", doubling("'n'", EXPECT_DOUBLE)));
    project.kerncase("bench --budget 10ms --plot plot.svg --axis n").exits(0);
    let found = parsed(&project, "plot.svg");
    assert!(found.contains("label <b>&") && found.matches("}polyline").count() == 2, "{found}");
}

#[test]
fn shards_are_stable_and_a_merge_misses_nothing() {
    let manifest = |count| {
        format!("[matrix]\nn = {:?}\n{}", Vec::from_iter(1..=count), doubling("4", "expect = 'n == 7 ? 0 : 2 * x[i]'"))
    };
    let project = project_with(&manifest(30));
    let shard = |number: usize| project.kerncase(&format!("run --format json --shard {number}/3"));
    (1..=3).for_each(|number| _ = project.write(&format!("{number}.json"), shard(number).stdout));
    project.kerncase("merge 1.json 2.json 3.json --html all.html").exits(1).says("29 passed, 1 failed");
    assert!(project.read("all.html").contains("data:image/png"));
    project.kerncase("merge 1.json 3.json").exits(2).says("shard 2/3 is missing");
    project.kerncase("merge 1.json 2.json 3.json 3.json").exits(2).says("twice");
    project.write("cut.json", project.read("2.json").split_once('\n').unwrap().1);
    project.kerncase("merge 1.json cut.json 3.json").exits(2).says("shard 2/3 has");

    project.write("cases/a.toml", manifest(40));
    let grown = project.write("new.json", shard(2).stdout).read("new.json");
    assert!(project.read("2.json").lines().all(|line| grown.contains(line.split("\"device\"").next().unwrap())));
    project.kerncase("merge 1.json new.json 3.json").exits(2).says("different suites");
}

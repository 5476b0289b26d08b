//! The table of layers in `docs/architecture.md` is true: a module uses only those that the table names before it.

use regex_lite::Regex;
use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

/// The modules in the first column of the table, in reading order.
fn layers() -> Vec<String> {
    let page = fs::read_to_string("docs/architecture.md").unwrap();
    let rows = page.lines().skip_while(|line| !line.starts_with("| Folder")).take_while(|line| line.starts_with('|'));
    let names = rows.flat_map(|row| row.split('|').nth(1).unwrap().split('`').skip(1).step_by(2));
    names.map(|name| name.trim_end_matches('/').trim_end_matches(".rs").to_owned()).collect()
}

/// The top-level modules that some code names through `crate::`. Its comments and its tests may name any.
fn uses(text: &str) -> BTreeSet<String> {
    let pattern = |pattern| Regex::new(pattern).unwrap();
    let code = pattern(r"#\[cfg\(test\)\]\s*(pub\S* )?mod \w+ \{").split(text).next().unwrap();
    let code = pattern(r"(?m)^\s*//.*").replace_all(code, "");
    let mut names = BTreeSet::new();
    for found in pattern(r"\bcrate::(\w+|\{[^;]*\})").captures_iter(&code) {
        // Of `{a::{b, c}, d}`, only `a` and `d` are at the top.
        let mut depth = 0;
        let at_top = found[1].chars().filter(|&letter| {
            depth += i32::from(letter == '{') - i32::from(letter == '}');
            depth <= 1 && !"{} \n".contains(letter)
        });
        let list: String = at_top.collect();
        names.extend(list.split(',').filter_map(|path| path.split(':').next()).map(str::to_owned));
    }
    names.remove("");
    names
}

#[test]
fn uses_are_found_in_every_spelling() {
    let text = "use crate::a::B;\nuse crate::{c::{D, e}, f,};\n// crate::g\nfn h() { crate::i::j() }\n\
                #[cfg(test)]\nmod tests {\n use crate::k; }";
    assert_eq!(Vec::from_iter(uses(text)), ["a", "c", "f", "i"]);
}

#[test]
fn each_module_uses_only_those_before_it() {
    let layers = layers();
    let (mut modules, mut faults) = (BTreeSet::new(), BTreeSet::new());
    for entry in walkdir::WalkDir::new("src").into_iter().map(Result::unwrap) {
        let path = entry.path().strip_prefix("src").unwrap();
        // The recorder's library is a crate of its own.
        let is_exempt = ["lib.rs", "main.rs", "record/library"].iter().any(|exempt| path.starts_with(exempt));
        if is_exempt || path.extension().is_none_or(|it| it != "rs") || path.ends_with("tests.rs") {
            continue;
        }
        let module = Path::new(path.iter().next().unwrap()).with_extension("").display().to_string();
        let allowed = layers.iter().position(|layer| *layer == module).map_or(&layers[..], |own| &layers[..=own]);
        for used in uses(&fs::read_to_string(entry.path()).unwrap()).into_iter().filter(|it| !allowed.contains(it)) {
            faults.insert(format!("src/{} uses `{used}`, which the table does not name before it", path.display()));
        }
        modules.insert(module);
    }
    assert_eq!(modules, BTreeSet::from_iter(layers), "the modules of src/, and those of the table");
    assert!(faults.is_empty(), "{}", Vec::from_iter(faults).join("\n"));
}

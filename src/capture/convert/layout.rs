//! A manifest's text, laid out as a person would: a header for each buffer, small tables inline, long lists wrapped.

use crate::manifest::schema::Manifest;
use anyhow::Result;
use toml::{Table, Value};
use toml_edit::Key;

const WIDTH: usize = 110;
const INDENT: &str = "    ";

/// Tables whose every entry gets a header.
const GROUPS: [&str; 4] = ["host", "buffers", "images", "fields"];
const SECTIONS: [&str; 3] = ["kernel", "globals", "launch"];

pub fn to_text(manifest: &Manifest) -> Result<String> {
    let mut text = String::new();
    section(&Table::try_from(manifest)?, "", &mut text);
    Ok(text.trim_start().to_owned())
}

/// Comment lines that no text can break out of.
pub fn comment(text: &str) -> String {
    let words = text.split(|letter: char| letter.is_control() || letter == ' ').filter(|word| !word.is_empty());
    wrapped(words.map(str::to_owned), "# ")
}

fn wrapped(words: impl Iterator<Item = String>, prefix: &str) -> String {
    let mut lines: Vec<String> = Vec::new();
    for word in words {
        match lines.last_mut() {
            Some(line) if line.len() + word.len() < WIDTH => line.extend([" ", &word]),
            _ => lines.push(format!("{prefix}{word}")),
        }
    }
    lines.join("\n") + "\n"
}

/// `path` is empty, or ends in a dot.
fn section(table: &Table, path: &str, text: &mut String) {
    let mut below = String::new();
    let mut header = |path: String, brackets: usize, table: &Table| {
        // Within a [[case]], the blank lines are kept for between the cases.
        let gap = if path.starts_with("case.") { "" } else { "\n" };
        below += &format!("{gap}{}{path}{}\n", "[".repeat(brackets), "]".repeat(brackets));
        section(table, &format!("{path}."), &mut below);
    };
    for (key, value) in table {
        let is_schema_key = !path.ends_with("globals.");
        match value {
            Value::Table(group) if is_schema_key && GROUPS.contains(&key.as_str()) => {
                let entries = group.iter().filter_map(|(name, entry)| Some((Key::new(name), entry.as_table()?)));
                entries.for_each(|(name, entry)| header(format!("{path}{key}.{name}"), 1, entry));
            }
            Value::Table(inner) if is_schema_key && SECTIONS.contains(&key.as_str()) => {
                header(format!("{path}{key}"), 1, inner)
            }
            Value::Array(cases) if key == "case" => {
                cases.iter().filter_map(Value::as_table).for_each(|case| header(key.clone(), 2, case));
            }
            _ => *text += &entry(key, value),
        }
    }
    *text += &below;
}

fn entry(key: &str, value: &Value) -> String {
    let (key, line) = (Key::new(key), inline(value));
    match value {
        Value::Array(items) if key.len() + line.len() > WIDTH => {
            let items = items.iter().map(|item| inline(item) + ",");
            let lines = match key.get() {
                "args" | "allow" => items.map(|item| format!("{INDENT}{item}\n")).collect(),
                _ => wrapped(items, INDENT),
            };
            format!("{key} = [\n{lines}]\n")
        }
        Value::Table(args) if key.get() == "args" && key.len() + line.len() > WIDTH => {
            args.iter().map(|(name, value)| format!("args.{} = {}\n", Key::new(name), inline(value))).collect()
        }
        _ => format!("{key} = {line}\n"),
    }
}

fn inline(value: &Value) -> String {
    match value {
        // The library would write 1e-45 with all its zeros.
        Value::Float(number) if number.is_finite() => format!("{number:?}"),
        Value::Array(items) => format!("[{}]", items.iter().map(inline).collect::<Vec<_>>().join(", ")),
        Value::Table(table) => {
            let entries = table.iter().map(|(key, value)| format!("{} = {}", Key::new(key), inline(value)));
            format!("{{ {} }}", entries.collect::<Vec<_>>().join(", "))
        }
        _ => value.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_text_reads_back_as_the_same_manifest() {
        let long = vec!["1e-45"; 50].join(", ");
        let original = format!(
            r#"
            description = "a \"quote\", a \u0007 and\na second line"
            kernel = {{ source = "k.cl", defines = {{ "F(x)" = "x", launch = 1 }} }}
            globals = {{ launch = {{ texture = "a b" }}, "x$y" = "s" }}
            [[case]]
            name = "]]\n[evil]"
            images."a b" = {{ init = [{long}, -inf, -0.0] }}
            buffers.s = {{ shape = 1, fields.fields = {{ init = {{ repeat = [1, 2] }} }} }}
            launch = {{ args = [{{ struct = [{{ u8 = 1 }}, "s"] }}, {{ f32x2 = [1.0, 2.0] }}] }}
            "#
        );
        let manifest: Manifest = toml::from_str(&original).unwrap();
        let text = comment("a\nb = 1\r\0") + &to_text(&manifest).unwrap();
        assert_eq!(toml::from_str::<Manifest>(&text).unwrap(), manifest, "{text}");
        assert!(text.lines().all(|line| line.len() <= WIDTH), "{text}");
    }
}

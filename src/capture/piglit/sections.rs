//! The lines and sections of a piglit configuration.

use anyhow::{Result, bail};

const NAMES: [&str; 4] = ["config", "test", "program source", "program binary"];

pub struct Section<'a> {
    pub name: &'a str,
    pub line: usize,
    pub entries: Vec<Entry<'a>>,
    /// The raw text of a program.
    pub text: String,
}

pub struct Entry<'a> {
    pub line: usize,
    pub key: &'a str,
    pub value: String,
}

fn without_comment(line: &str) -> &str {
    line.split('#').next().unwrap_or_default()
}

pub fn header(line: &str) -> Option<&str> {
    Some(without_comment(line).trim().strip_prefix('[')?.strip_suffix(']')?.trim())
}

/// `first_line` is the number in the file of the line that `text` starts on.
pub fn parse(text: &str, first_line: usize) -> Result<Vec<Section<'_>>> {
    let mut sections: Vec<Section> = Vec::new();
    let mut lines = text.lines().zip(first_line..);
    while let Some((raw, line)) = lines.next() {
        let content = without_comment(raw).trim();
        match (header(raw), sections.last_mut()) {
            (Some(name), _) if NAMES.contains(&name) => {
                sections.push(Section { name, line, entries: Vec::new(), text: String::new() });
            }
            (_, Some(section)) if section.name.starts_with("program") => section.text.extend([raw, "\n"]),
            (Some(name), _) => bail!("line {line}: the section [{name}] is unknown"),
            _ if content.is_empty() => {}
            (_, None) => bail!("line {line}: text stands before [config]"),
            (_, Some(section)) => {
                let Some((key, value)) = content.split_once(':') else { bail!("line {line}: expected `key: value`") };
                let mut value = value.to_owned();
                while value.ends_with('\\') {
                    value.pop();
                    match lines.next() {
                        Some((next, _)) if !without_comment(next).is_empty() => {
                            value += without_comment(next).trim_end()
                        }
                        Some(_) => break,
                        None => bail!("line {line}: cut short: the value goes on past the end"),
                    }
                }
                if value.trim().is_empty() {
                    bail!("line {line}: {key} has no value");
                }
                section.entries.push(Entry { line, key: key.trim(), value: value.trim().to_owned() });
            }
        }
    }
    Ok(sections)
}

impl Entry<'_> {
    pub fn place(&self) -> String {
        format!("line {}: {}", self.line, self.key)
    }
}

//! Reads compiler options for the files that they bring in.

const FOLDER_FLAGS: [&str; 6] = ["-I", "--include-path", "-isystem", "--system-include", "-iquote", "-idirafter"];
const FILE_FLAGS: [&str; 4] = ["-include", "--pre-include", "-pre-include", "-imacros"];

#[derive(Debug, PartialEq)]
pub enum CompilerOption {
    /// A folder that is searched for headers.
    Folder(String),
    /// A file that is included before the source.
    File(String),
    /// Any other word. A macro is joined to its `-D` or `-U`.
    Other(String),
}

/// Splits options at white space outside double quotes, as OpenCL does. Quotes around a folder are dropped.
pub fn words(options: &str) -> Vec<String> {
    let mut quoted = false;
    let words = options.split(|letter: char| {
        quoted ^= letter == '"';
        letter.is_whitespace() && !quoted
    });
    let unquote = |word: &str| {
        if word.starts_with("-I") || word.starts_with('"') { word.replace('"', "") } else { word.to_owned() }
    };
    words.filter(|word| !word.is_empty()).map(unquote).collect()
}

/// An operand may be attached to its flag, follow a `=`, or be the next word.
pub fn read(words: &[String]) -> Vec<CompilerOption> {
    let mut words = words.iter();
    let mut options = Vec::new();
    while let Some(word) = words.next() {
        let mut operand_of = |flags: &[&str]| match flags.iter().find_map(|flag| word.strip_prefix(flag))? {
            "" => words.next().cloned(),
            attached => Some(attached.trim_start_matches('=').trim().trim_matches('"').to_owned()),
        };
        options.push(if let Some(folder) = operand_of(&FOLDER_FLAGS) {
            CompilerOption::Folder(folder)
        } else if let Some(file) = operand_of(&FILE_FLAGS) {
            CompilerOption::File(file)
        } else if word == "-D" || word == "-U" {
            CompilerOption::Other(format!("{word}{}", words.next().map_or("", String::as_str)))
        } else {
            CompilerOption::Other(word.clone())
        });
    }
    options
}

#[cfg(test)]
mod tests {
    use super::CompilerOption::{File, Folder, Other};

    #[test]
    fn operands_are_found_in_every_position() {
        let words = super::words(r#"-Ia -I "b c" --include-path=d -include e.h -D N=1 -w"#);
        let text = String::from;
        assert_eq!(
            super::read(&words),
            [
                Folder(text("a")),
                Folder(text("b c")),
                Folder(text("d")),
                File(text("e.h")),
                Other(text("-DN=1")),
                Other(text("-w"))
            ]
        );
    }
}

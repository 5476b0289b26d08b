//! The types of a kernel's parameters, from a mangled name or from PTX. The driver knows only their sizes.

use crate::backend::{Parameter, Space};
use crate::data::Type;
use crate::source::symbol::{bare_type, built_in};

/// Added to every source. Its instance for a kernel's type has a mangled name that spells the parameters,
/// with every `typedef` resolved, even where the kernel is `extern "C"`.
pub const PROBE: &str = "template <class> __global__ void kerncase_signature() {}\n";

pub fn probe_of(entry: &str) -> String {
    format!("&kerncase_signature<decltype(&{entry})>")
}

/// A symbol's name and its parameter list, which for a probe is that of its template argument.
pub fn demangle(symbol: &str) -> Option<(String, Vec<String>)> {
    let text = cpp_demangle::Symbol::new(symbol).ok().filter(|_| symbol.starts_with("_Z"))?.demangle().ok()?;
    let text = if text.contains("kerncase_signature<") { text.trim_end_matches("()") } else { &text };
    let mut end = text.rfind(')')?;
    let (mut depth, mut types) = (0, Vec::new());
    for (at, character) in text[..end].char_indices().rev() {
        if depth == 0 && matches!(character, '(' | ',') {
            types.insert(0, text[at + 1..end].trim().to_owned());
            end = at;
        }
        match character {
            '(' if depth == 0 => break,
            ')' | '>' | ']' => depth += 1,
            '(' | '<' | '[' => depth -= 1,
            _ => {}
        }
    }
    types.retain(|name| !name.is_empty() && name != "void");
    Some((text[..end].trim_start_matches("void ").to_owned(), types))
}

pub fn of_symbol(symbol: &str) -> Option<Vec<Parameter>> {
    let parameter = |type_name: String| {
        let is_pointer = type_name.rsplit(['>', ')', '}']).next().is_some_and(|tail| tail.contains('*'));
        let space = if is_pointer { Space::Global } else { Space::Value };
        Parameter { element: built_in(&bare_type(&type_name)), type_name, space, ..Parameter::default() }
    };
    Some(demangle(symbol)?.1.into_iter().map(parameter).collect())
}

/// PTX tells floats and narrow integers; 64 bits may be a pointer or not.
pub fn of_ptx(ptx: &str, symbol: &str) -> Option<Vec<Parameter>> {
    let mut entries = ptx.split(".entry").filter_map(|rest| rest.trim_start().strip_prefix(symbol));
    let list = entries.find_map(|rest| rest.trim_start().strip_prefix('('))?.split(')').next()?;
    let parameter = |text: &str| {
        let words: Vec<&str> = text.split_whitespace().collect();
        let element = words.iter().find_map(|word| match *word {
            ".f32" | ".f64" | ".u32" => Type::parse(&word[1..]),
            ".s32" => Type::parse("i32"),
            _ => None,
        });
        let space = match element {
            Some(_) => Space::Value,
            None if words.iter().any(|word| word.starts_with(".ptr")) => Space::Global,
            None => Space::Unknown,
        };
        let type_name = element.map(|element| element.to_string()).unwrap_or_default();
        Parameter { type_name, element, space, ..Parameter::default() }
    };
    Some(list.split(".param").skip(1).map(parameter).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn summary(parameters: Option<Vec<Parameter>>) -> Vec<String> {
        let one = |it: Parameter| format!("{:?} {}", it.space, it.element.map_or("?".into(), |it| it.to_string()));
        parameters.unwrap().into_iter().map(one).collect()
    }

    #[test]
    fn mangled_names_give_the_types() {
        assert_eq!(
            summary(of_symbol("_Z18kerncase_signatureIPFvPKfP6float4jEEvv")),
            ["Global f32", "Global f32x4", "Value u32"]
        );
        assert_eq!(summary(of_symbol("_Z1kIfLi3EEvPT_4PairIPfiE")), ["Global f32", "Value ?"]);
        assert_eq!(summary(of_symbol("_Z1kIZ1hPfEUlS0_E_EvT_S0_")), ["Value ?", "Global f32"]);
        assert_eq!(demangle("_Z1kIfLi3EEvPT_").unwrap().0, "k<float, 3>");
        assert!(of_symbol("_Z1kv").unwrap().is_empty() && of_symbol("f").is_none());
    }

    #[test]
    fn ptx_gives_what_it_can() {
        let ptx = ".entry k2(.param .u32 a) {} .visible .entry k(\n.param .u64 p,\n.param .f32 a\n) {}";
        assert_eq!(summary(of_ptx(ptx, "k")), ["Unknown ?", "Value f32"]);
    }
}

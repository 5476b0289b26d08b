//! C++ names of kernels and variables: as the compiler mangles them, and as people write them.

use crate::data::Type;
use regex_lite::Regex;
use std::sync::LazyLock;

/// A name such as `ops::scale<float>(float *, int)`, taken apart.
#[derive(Clone, Debug, PartialEq)]
pub struct Name {
    /// With its namespaces and template arguments.
    pub path: String,
    /// The types of its parameters, if it has a list of them.
    pub parameters: Option<Vec<String>>,
}

impl Name {
    /// Reads a mangled symbol. Namespaces that have no name in the source are left out.
    pub fn demangle(symbol: &str) -> Option<Self> {
        static UNNAMED: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r"\(anonymous namespace\)::|\b_INTERNAL_\w+::").expect("a valid pattern"));
        // Without this prefix, a plain name such as `f` would be taken for a mangled type.
        symbol.starts_with("_Z").then_some(())?;
        let text = cpp_demangle::Symbol::new(symbol).ok()?.demangle().ok()?;
        Some(Self::parse(UNNAMED.replace_all(&text, "").trim_start_matches("void ")))
    }

    /// What people call a symbol, mangled or not.
    pub fn of_symbol(symbol: &str) -> Self {
        Self::demangle(symbol).unwrap_or(Self { path: symbol.to_owned(), parameters: None })
    }

    pub fn parse(text: &str) -> Self {
        let text = text.trim();
        let Some(inside) = text.strip_suffix(')') else { return Self { path: text.to_owned(), parameters: None } };
        let (mut depth, mut end, mut types) = (0, inside.len(), Vec::new());
        for (at, character) in inside.char_indices().rev() {
            if depth == 0 && matches!(character, '(' | ',') {
                types.insert(0, inside[at + 1..end].trim().to_owned());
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
        Self { path: inside[..end].trim_end().to_owned(), parameters: Some(types) }
    }

    /// Without namespaces and template arguments.
    pub fn bare(&self) -> &str {
        let mut depth = 0;
        let without_arguments = self.path.trim_end_matches(|character| {
            let is_inside = depth > 0 || character == '>';
            depth += i32::from(character == '>') - i32::from(character == '<');
            is_inside
        });
        without_arguments.rsplit("::").next().unwrap_or_default().trim()
    }

    pub fn is_template(&self) -> bool {
        self.path.ends_with('>')
    }

    /// Which of the `known` names this one may mean, by their places. Outer namespaces may be left out, unless
    /// another name needs none, and so may the parameters.
    pub fn find_among(&self, known: &[Self]) -> Vec<usize> {
        let spelling = |types: &Vec<String>| plain_spelling(&types.join(","));
        let (path, parameters) = (plain_spelling(&self.path), self.parameters.as_ref().map(spelling));
        let path = path.strip_prefix("::").unwrap_or(&path);
        let (mut whole, mut inner) = (Vec::new(), Vec::new());
        for (index, other) in known.iter().enumerate().filter(|(_, other)| other.bare() == self.bare()) {
            let takes_the_same =
                parameters.as_ref().zip(other.parameters.as_ref()).is_none_or(|(a, b)| *a == spelling(b));
            match plain_spelling(&other.path).strip_suffix(path).filter(|_| takes_the_same) {
                Some("") => whole.push(index),
                Some(outer) if outer.ends_with("::") => inner.push(index),
                _ => {}
            }
        }
        if whole.is_empty() { inner } else { whole }
    }
}

impl std::fmt::Display for Name {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match &self.parameters {
            Some(types) => write!(f, "{}({})", self.path, types.join(", ")),
            None => f.write_str(&self.path),
        }
    }
}

/// One spelling for all that mean the same: `k<256u, true>` and `k<(unsigned int)256, (bool)1>`, or `half` and `__half`.
fn plain_spelling(text: &str) -> String {
    static PIECE: LazyLock<Regex> = LazyLock::new(|| {
        let (cast_number, words) = (r"(?:\([\w: ]+\))?(-?\d+)[uUlL]*\b", r"[A-Za-z_]\w*(?: +[A-Za-z_]\w*)*");
        Regex::new(&format!(r"{cast_number}|{words}|\s+")).expect("a valid pattern")
    });
    let plain = |piece: &regex_lite::Captures| match (piece.get(1), without_qualifiers(&piece[0]).as_str()) {
        (Some(number), _) => number.as_str().to_owned(),
        (_, "true") => "1".into(),
        (_, "false") => "0".into(),
        (_, "bool") => "bool".into(),
        (_, words) => built_in(words).map_or(words.to_owned(), |element| element.to_string()),
    };
    PIECE.replace_all(text, plain).into_owned()
}

fn without_qualifiers(name: &str) -> String {
    const QUALIFIERS: [&str; 5] = ["const", "volatile", "restrict", "__restrict", "__restrict__"];
    name.split_whitespace().filter(|word| !QUALIFIERS.contains(word)).collect::<Vec<_>>().join(" ")
}

/// A type's name without qualifiers and without its last `*`.
pub fn bare_type(name: &str) -> String {
    without_qualifiers(name.rsplit_once('*').filter(|_| !name.ends_with('>')).map_or(name, |(pointee, _)| pointee))
}

/// The built-in type of a bare C name. A manifest's own names do not count: a source may `typedef` them to anything.
pub fn built_in(bare: &str) -> Option<Type> {
    let name = match bare {
        "ptrdiff_t" | "intptr_t" => "long",
        "uintptr_t" => "ulong",
        other => other.strip_prefix("atomic_").or(other.strip_prefix("nv_")).unwrap_or(other),
    };
    Type::parse(name).filter(|it| !name.starts_with(it.scalar.name()) && !name.contains(char::is_uppercase))
}

#[cfg(test)]
mod tests {
    use super::Name;

    #[test]
    fn symbols_are_taken_apart() {
        let shown = |symbol| Name::of_symbol(symbol).to_string();
        assert_eq!(shown("_Z1kIfLi3EEvPT_4PairIPfiE"), "k<float, 3>(float*, Pair<float*, int>)");
        assert_eq!(shown("_ZN3ops36_GLOBAL__N__b7ac2868_4_w_cu_768d67423hidEv"), "ops::hid()");
        assert_eq!(shown("_ZN34_INTERNAL_b7ac2868_4_w_cu_768d67423ops3tabE"), "ops::tab");
        assert_eq!(shown("f"), "f");
        assert_eq!(Name::parse("a::b<c::d<1>, e>(int)").bare(), "b");
    }

    #[test]
    fn a_kernel_answers_to_the_names_that_people_type() {
        let symbols = ["_Z1kILj256ELb1EEvPf", "_ZN3ops2ovEPf", "_ZN3ops2ovEPK6__half", "_Z2idv", "_ZN3ops2idEv", "c"];
        let known = symbols.map(Name::of_symbol);
        for (typed, meant) in [
            ("k<256, true>", &[0][..]),
            ("k<256u,1>", &[0]),
            ("k<25, true>", &[]),
            ("ops::ov", &[1, 2]),
            ("ov(const half *__restrict__)", &[2]),
            ("id", &[3]),
            ("ops::id", &[4]),
            ("ps::id", &[]),
            ("c(int)", &[5]),
        ] {
            assert_eq!(Name::parse(typed).find_among(&known), meant, "{typed}");
        }
    }
}

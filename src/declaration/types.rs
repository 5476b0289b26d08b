//! The type in one declaration, such as `__global const float4* restrict name`.

use super::lexer::{self, Token, is_word, text_at};
use super::outline::Outlines;
use super::{Kind, Language, Parameter, Usage, condition};
use crate::source::symbol::built_in;
use std::collections::HashMap;

const IGNORED_WORDS: [&str; 14] = [
    "volatile",
    "restrict",
    "private",
    "global",
    "generic",
    "struct",
    "static",
    "extern",
    "typedef",
    "register",
    "device",
    "managed",
    "grid_constant",
    "typename",
];

const INTEGER_WORDS: [&str; 6] = ["signed", "unsigned", "char", "short", "int", "long"];

#[derive(Clone, Default)]
pub struct Type {
    /// A built-in type's name or a struct's tag; a typedef is already resolved.
    pub base: String,
    pub pointers: usize,
    is_local: bool,
    usage: Option<Usage>,
    /// 0 if unknown.
    count: usize,
    pub axes: usize,
}

/// The typedefs and structs seen so far.
pub struct Scope {
    pub language: Language,
    pub aliases: HashMap<String, Type>,
    pub structs: HashMap<String, Vec<Parameter>>,
    pub may_be_packed: bool,
    pub outlines: Outlines,
}

impl Scope {
    pub fn new(language: Language) -> Self {
        Self {
            language,
            aliases: HashMap::new(),
            structs: HashMap::new(),
            may_be_packed: false,
            outlines: Outlines::default(),
        }
    }

    /// The type and the declared name, which may be empty.
    pub fn declarator(&self, tokens: &[Token]) -> (Type, String) {
        let mut declared = Type { count: 1, ..Type::default() };
        let (mut name, mut integer_words) = (String::new(), Vec::new());
        let mut at = 0;
        while let Some(token) = tokens.get(at) {
            let has_base = !declared.base.is_empty() || !integer_words.is_empty();
            // In CUDA, OpenCL's keywords are ordinary names.
            let is_name = self.language == Language::CudaCpp && !token.starts_with("__") && has_base;
            match token.trim_matches('_') {
                "=" => break,
                "*" => declared.pointers += 1,
                "[" => {
                    let length = lexer::enclosed(tokens, at);
                    let length = condition::evaluate(length).filter(|_| !length.iter().any(|token| is_word(token)));
                    let length = length.and_then(|length| usize::try_from(length).ok()).unwrap_or(0);
                    declared.count = declared.count.saturating_mul(length);
                    declared.axes += 1;
                    at = lexer::closing(tokens, at);
                }
                // The parameters of a lambda, or of the function around it, in a demangled name.
                "(" | "{" if text_at(tokens, at + 1) != "*" => at = lexer::closing(tokens, at),
                "<" => {
                    declared.base.push('<');
                    at = closing_angle(tokens, at);
                }
                "::" if declared.pointers == 0 => declared.base.clear(),
                "const" if declared.pointers == 0 => declared.usage = Some(Usage::Read),
                "const" | "volatile" => {}
                word if INTEGER_WORDS.contains(&word) && word == &**token => integer_words.push(word),
                "constant" | "read_only" if !is_name => declared.usage = Some(Usage::Read),
                "write_only" if !is_name => declared.usage = Some(Usage::Write),
                "read_write" if !is_name => declared.usage = Some(Usage::Any),
                "local" if !is_name => declared.is_local = true,
                word if IGNORED_WORDS.contains(&word) && !is_name && (word != "device" || !has_base) => {}
                _ if !is_word(token) => {}
                _ if has_base => name = token.to_string(),
                _ => match self.aliases.get(&**token) {
                    Some(alias) => {
                        // A `const` before a pointer's typedef applies to the pointer.
                        let usage = if alias.pointers > 0 { alias.usage } else { alias.usage.or(declared.usage) };
                        declared = Type { is_local: declared.is_local || alias.is_local, usage, ..alias.clone() };
                    }
                    None => declared.base = token.to_string(),
                },
            }
            at += 1;
        }
        if !integer_words.is_empty() && declared.base.is_empty() {
            let has = |word| integer_words.contains(&word);
            let width = ["char", "short", "long"].into_iter().find(|word| has(word)).unwrap_or("int");
            declared.base = format!("{}{width}", if has("unsigned") { "u" } else { "" });
        }
        (declared, name)
    }

    /// A kernel's parameter, where an array is a pointer.
    pub fn parameter(&self, tokens: &[Token]) -> Parameter {
        let (mut declared, name) = self.declarator(tokens);
        declared.pointers += usize::from(declared.axes > 0);
        Parameter { count: 1, ..self.describe(&declared, name) }
    }

    pub fn describe(&self, declared: &Type, name: String) -> Parameter {
        let base = declared.base.as_str();
        let kind = match base {
            _ if declared.pointers > 0 && declared.is_local => Kind::Local,
            _ if declared.pointers > 0 => Kind::Buffer,
            "image1d_t" | "image1d_buffer_t" => Kind::Image { axes: 1, layered: false },
            "image1d_array_t" => Kind::Image { axes: 2, layered: true },
            "image2d_t" | "image2d_depth_t" => Kind::Image { axes: 2, layered: false },
            "image2d_array_t" | "image2d_array_depth_t" => Kind::Image { axes: 3, layered: true },
            "image3d_t" => Kind::Image { axes: 3, layered: false },
            "sampler_t" => Kind::Sampler,
            "cudaTextureObject_t" | "CUtexObject" => Kind::Texture,
            "cudaSurfaceObject_t" | "CUsurfObject" => Kind::Surface,
            _ => Kind::Value,
        };
        let is_read = matches!(kind, Kind::Image { .. } | Kind::Texture);
        let is_direct = declared.pointers < 2;
        Parameter {
            name,
            kind,
            type_name: base.to_owned(),
            element: built_in(base).filter(|_| is_direct).map(|element| element.to_string()),
            fields: self.structs.get(base).filter(|_| is_direct).cloned().unwrap_or_default(),
            count: declared.count,
            usage: match kind {
                Kind::Surface => Usage::Any,
                _ => declared.usage.unwrap_or(if is_read { Usage::Read } else { Usage::Any }),
            },
        }
    }
}

/// The index of the `>` that closes the `<` at `open`.
pub fn closing_angle(tokens: &[Token], open: usize) -> usize {
    let (mut depth, mut at) = (0, open);
    while at < tokens.len() {
        match text_at(tokens, at) {
            "<" => depth += 1,
            ">" if depth == 1 => break,
            ">" => depth -= 1,
            "(" => at = lexer::closing(tokens, at),
            _ => {}
        }
        at += 1;
    }
    at
}

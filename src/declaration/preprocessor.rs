//! Enough of C's preprocessor to find kernels that macros declare.
//!
//! The recorder library compiles this file, `lexer` and `condition` too, so they use nothing but `std`.

use super::lexer::{self, TIGHT_PARENTHESIS, Token, text_at};
use super::{Language, condition};
use std::collections::{HashMap, HashSet};
use std::rc::Rc;

/// Stands in the output for a `#pragma pack`.
pub const PACKING: &str = "#pack";

const MAX_DEPTH: usize = 64;

/// How many tokens macros and includes may produce. A few lines can ask for billions.
const MAX_TOKENS: usize = 4_000_000;

/// What a present-day compiler defines and sources commonly ask about.
const OPENCL_MACROS: &str = "__OPENCL_VERSION__=120 __OPENCL_C_VERSION__=120 CL_VERSION_1_0=100 CL_VERSION_1_1=110 \
    CL_VERSION_1_2=120 CL_VERSION_2_0=200 CL_VERSION_3_0=300 __ENDIAN_LITTLE__ __IMAGE_SUPPORT__ cl_khr_fp64";
const CUDA_MACROS: &str = "__CUDACC__ __CUDACC_RTC__ __CUDA_ARCH__=800 __cplusplus=201703L";

struct Macro {
    parameters: Option<Vec<Token>>,
    body: Vec<Token>,
}

enum Pending {
    Token(Token),
    /// From here on, this macro may be expanded again.
    EndOf(Token),
}

#[derive(Clone, Copy, PartialEq)]
enum Branch {
    Taking,
    Waiting,
    Done,
}

struct Preprocessor<'a> {
    macros: HashMap<Token, Rc<Macro>>,
    expanding: HashSet<Token>,
    include: &'a dyn Fn(&str) -> Option<String>,
    included_once: HashSet<String>,
    budget: usize,
    output: Vec<Token>,
}

pub fn run(text: &str, language: Language, options: &[String], include: &dyn Fn(&str) -> Option<String>) -> Vec<Token> {
    let define = |definition: &str| {
        let (name, value) = definition.split_once('=').unwrap_or((definition, "1"));
        format!("#define {name} {value}\n")
    };
    let built_in = if language == Language::CudaCpp { CUDA_MACROS } else { OPENCL_MACROS };
    let mut prelude: String = built_in.split(' ').map(define).collect();
    let mut options = options.iter().map(String::as_str);
    while let Some(option) = options.next() {
        if let Some((flag @ ("-D" | "-U"), attached)) = option.split_at_checked(2) {
            let operand = if attached.is_empty() { options.next().unwrap_or_default() } else { attached.trim() };
            prelude += &if flag == "-D" { define(operand) } else { format!("#undef {operand}\n") };
        }
    }
    let mut preprocessor = Preprocessor {
        macros: HashMap::new(),
        expanding: HashSet::new(),
        include,
        included_once: HashSet::new(),
        budget: MAX_TOKENS,
        output: Vec::new(),
    };
    preprocessor.file("", &prelude, 0);
    preprocessor.file("", text, 0);
    preprocessor.output
}

impl Preprocessor<'_> {
    fn spend(&mut self, tokens: usize) -> bool {
        self.budget = self.budget.saturating_sub(tokens + 1);
        self.budget > 0
    }

    fn file(&mut self, name: &str, text: &str, depth: usize) {
        let mut branches = Vec::new();
        let mut run = Vec::new();
        for line in lexer::lines(text) {
            let taking = branches.last().is_none_or(|&branch| branch == Branch::Taking);
            if text_at(&line, 0) != "#" {
                run.extend(line.into_iter().filter(|_| taking));
                continue;
            }
            let expanded = self.expand(std::mem::take(&mut run), 0);
            self.output.extend(expanded);
            let operands = line.get(2..).unwrap_or_default();
            match text_at(&line, 1) {
                "if" | "ifdef" | "ifndef" if !taking => branches.push(Branch::Done),
                test @ ("if" | "ifdef" | "ifndef") => branches.push(self.branch(test, operands)),
                test @ ("elif" | "else") => match branches.pop() {
                    Some(Branch::Waiting) => branches.push(self.branch(test, operands)),
                    Some(_) => branches.push(Branch::Done),
                    None => {}
                },
                "endif" => drop(branches.pop()),
                _ if !taking => {}
                "define" => self.define(operands),
                "undef" => drop(self.macros.remove(text_at(operands, 0))),
                "pragma" if text_at(operands, 0) == "once" => drop(self.included_once.insert(name.to_owned())),
                "pragma" if text_at(operands, 0) == "pack" => self.output.extend([PACKING.into(), ";".into()]),
                "include" if depth < MAX_DEPTH && self.budget > 0 => {
                    let spelled = operands.concat();
                    let header = spelled.trim_matches(['"', '<', '>']);
                    if !self.included_once.contains(header)
                        && let Some(text) = (self.include)(header)
                        && self.spend(text.len() / 4)
                    {
                        self.file(header, &text, depth + 1);
                    }
                }
                _ => {}
            }
        }
        let expanded = self.expand(run, 0);
        self.output.extend(expanded);
    }

    fn branch(&mut self, test: &str, operands: &[Token]) -> Branch {
        let holds = match test {
            "else" => true,
            "ifdef" | "ifndef" => self.macros.contains_key(text_at(operands, 0)) == (test == "ifdef"),
            _ => {
                let (mut resolved, mut at) = (Vec::new(), 0);
                while let Some(token) = operands.get(at) {
                    if &**token == "defined" {
                        let brackets = usize::from(text_at(operands, at + 1) == "(");
                        let is_defined = self.macros.contains_key(text_at(operands, at + 1 + brackets));
                        resolved.push(if is_defined { "1" } else { "0" }.into());
                        at += 1 + 2 * brackets;
                    } else {
                        resolved.push(token.clone());
                    }
                    at += 1;
                }
                condition::evaluate(&self.expand(resolved, 0)).is_some_and(|value| value != 0)
            }
        };
        if holds { Branch::Taking } else { Branch::Waiting }
    }

    fn define(&mut self, operands: &[Token]) {
        let Some((name, rest)) = operands.split_first() else { return };
        let definition = match lexer::find(rest, ")") {
            Some(end) if text_at(rest, 0) == TIGHT_PARENTHESIS => {
                let parameters = rest[1..end].iter().filter(|token| &***token != ",");
                let named =
                    parameters.map(|token| if &**token == "..." { "__VA_ARGS__".into() } else { token.clone() });
                Macro { parameters: Some(named.collect()), body: rest[end + 1..].to_vec() }
            }
            _ => Macro { parameters: None, body: rest.to_vec() },
        };
        self.macros.insert(name.clone(), Rc::new(definition));
    }

    fn expand(&mut self, tokens: Vec<Token>, depth: usize) -> Vec<Token> {
        let mut pending: Vec<_> = tokens.into_iter().rev().map(Pending::Token).collect();
        let mut output = Vec::new();
        while let Some(token) = self.next(&mut pending) {
            let usable = depth < MAX_DEPTH && self.budget > 0 && !self.expanding.contains(&token);
            let Some(definition) = self.macros.get(&token).filter(|_| usable).cloned() else {
                output.push(token);
                continue;
            };
            let arguments = match &definition.parameters {
                None => Vec::new(),
                Some(parameters) => match self.next(&mut pending) {
                    Some(open) if &*open == "(" => self.arguments(&mut pending, parameters.len()),
                    other => {
                        pending.extend(other.map(Pending::Token));
                        output.push(token);
                        continue;
                    }
                },
            };
            let replacement = self.substitute(&definition, &arguments, depth);
            self.expanding.insert(token.clone());
            pending.push(Pending::EndOf(token));
            pending.extend(replacement.into_iter().rev().map(Pending::Token));
        }
        output
    }

    fn next(&mut self, pending: &mut Vec<Pending>) -> Option<Token> {
        loop {
            match pending.pop()? {
                Pending::Token(token) => return Some(token),
                Pending::EndOf(name) => self.expanding.remove(&name),
            };
        }
    }

    /// Surplus arguments join the last, which is what `...` needs.
    fn arguments(&mut self, pending: &mut Vec<Pending>, count: usize) -> Vec<Vec<Token>> {
        let (mut arguments, mut argument, mut depth) = (Vec::new(), Vec::new(), 0);
        while let Some(token) = self.next(pending) {
            match &*token {
                ")" if depth == 0 => break,
                "," if depth == 0 && arguments.len() + 1 < count => {
                    arguments.push(std::mem::take(&mut argument));
                    continue;
                }
                "(" => depth += 1,
                ")" => depth -= 1,
                _ => {}
            }
            argument.push(token);
        }
        arguments.push(argument);
        arguments
    }

    fn substitute(&mut self, definition: &Macro, arguments: &[Vec<Token>], depth: usize) -> Vec<Token> {
        let body = &definition.body;
        let mut output: Vec<Token> = Vec::new();
        let mut left_is_empty = true;
        for (at, token) in body.iter().enumerate().filter(|(_, token)| !matches!(&***token, "#" | "##")) {
            let previous = text_at(body, at.wrapping_sub(1));
            let position = definition.parameters.iter().flatten().position(|parameter| parameter == token);
            let mut piece = match position.map(|position| arguments.get(position).cloned().unwrap_or_default()) {
                None => vec![token.clone()],
                Some(argument) if previous == "#" => vec![format!("\"{}\"", argument.concat()).into()],
                Some(argument) if previous == "##" || text_at(body, at + 1) == "##" => argument,
                Some(argument) => self.expand(argument, depth + 1),
            };
            if !self.spend(piece.iter().map(|token| 1 + token.len() / 16).sum()) {
                break;
            }
            let pastes = previous == "##" && !left_is_empty;
            left_is_empty = piece.is_empty() && !pastes;
            if let (true, Some(right), Some(left)) = (pastes, piece.first(), output.last_mut())
                && &**left != ","
            {
                *left = format!("{left}{right}").into();
                piece.remove(0);
            }
            output.append(&mut piece);
        }
        output
    }
}

//! Finds kernels, typedefs, structs and module variables among preprocessed tokens.

use super::lexer::{Token, closing, enclosed, find, is_word, text_at};
use super::preprocessor::PACKING;
use super::types::{Scope, closing_angle};
use super::{Declarations, FieldName, Kernel, Kind, Language, Parameter, Spelling, Usage, usage};
use std::collections::HashMap;

/// Words whose bracketed operands are no part of a type or a parameter list.
const ATTRIBUTES: [&str; 9] = [
    "__attribute__",
    "__attribute",
    "__declspec",
    "__launch_bounds__",
    "__cluster_dims__",
    "__maxnreg__",
    "__align__",
    "alignas",
    "_Pragma",
];

const MOST_NESTING: usize = 16;

pub fn parse(tokens: &[Token], language: Language) -> Declarations {
    let mut scope = Scope::new(language);
    let mut found = Declarations::default();
    let (mut start, mut at) = (0, 0);
    let mut namespaces: Vec<String> = Vec::new();
    while at < tokens.len() {
        let head = &tokens[start..at];
        match text_at(tokens, at) {
            "(" | "[" => at = closing(tokens, at),
            "{" if find(head, "namespace").is_some() || text_at(head, head.len().wrapping_sub(1)) == "\"C\"" => {
                let name = find(head, "namespace").map(|keyword| without_attributes(&head[keyword + 1..]).concat());
                namespaces.push(name.filter(|name| !name.is_empty()).map(|name| name + "::").unwrap_or_default());
                start = at + 1;
            }
            "{" => {
                let head = without_attributes(head);
                let is_function = find(&head, "(").is_some();
                found.kernels.extend(kernel(&mut scope, &head, enclosed(tokens, at), &namespaces));
                found.has_program_variables |= is_function && has_static_variable(enclosed(tokens, at));
                at = closing(tokens, at);
                // A struct or an initializer goes on to its semicolon.
                if is_function || find(&head, "{").is_some() {
                    start = at + 1;
                }
            }
            ";" => {
                statement(&mut scope, head, &mut found);
                start = at + 1;
            }
            "}" => {
                namespaces.pop();
                start = at + 1;
            }
            _ => {}
        }
        at += 1;
    }
    let fetched = fetched_elements(&scope, tokens);
    let parameters = found.kernels.iter_mut().flat_map(|kernel| &mut kernel.parameters);
    for texture in parameters.chain(&mut found.variables).filter(|declared| declared.kind == Kind::Texture) {
        texture.element = fetched.get(texture.name.as_str()).cloned();
    }
    Declarations { outlines: scope.outlines, ..found }
}

fn is_constant(declaration: &[Token]) -> bool {
    declaration.iter().any(|word| ["constant", "__constant", "sampler_t"].contains(&&**word))
}

fn has_static_variable(body: &[Token]) -> bool {
    body.split(|token| &**token == ";").any(|statement| find(statement, "static").is_some() && !is_constant(statement))
}

fn without_attributes(tokens: &[Token]) -> Vec<Token> {
    let (mut kept, mut at) = (Vec::new(), 0);
    while let Some(token) = tokens.get(at) {
        if ATTRIBUTES.contains(&&**token) && text_at(tokens, at + 1) == "(" {
            at = closing(tokens, at + 1);
        } else {
            kept.push(token.clone());
        }
        at += 1;
    }
    kept
}

/// Splits at each `separator` that is outside all brackets.
fn split<'a>(tokens: &'a [Token], separator: &str) -> Vec<&'a [Token]> {
    let (mut parts, mut start, mut at) = (Vec::new(), 0, 0);
    while at < tokens.len() {
        match text_at(tokens, at) {
            "(" | "[" | "{" => at = closing(tokens, at),
            "<" => at = closing_angle(tokens, at),
            text if text == separator => {
                parts.push(&tokens[start..at]);
                start = at + 1;
            }
            _ => {}
        }
        at += 1;
    }
    parts.extend(tokens.get(start..).filter(|last| !last.is_empty()));
    parts
}

/// Each declaration in `float a, *b`, with the shared type put before it.
fn declarators(scope: &Scope, tokens: &[Token]) -> Vec<Vec<Token>> {
    let parts = split(tokens, ",");
    let Some(first) = parts.first() else { return Vec::new() };
    let shared = &first[..find(first, "*").or(find(first, &scope.declarator(first).1)).unwrap_or(0)];
    std::iter::once(first.to_vec()).chain(parts[1..].iter().map(|part| [shared, part].concat())).collect()
}

fn parameters(scope: &Scope, list: &[Token]) -> Vec<Parameter> {
    if list.len() == 1 && text_at(list, 0) == "void" {
        return Vec::new();
    }
    split(list, ",").into_iter().map(|tokens| scope.parameter(tokens)).collect()
}

fn kernel(scope: &mut Scope, head: &[Token], body: &[Token], namespaces: &[String]) -> Option<Kernel> {
    let template = find(head, "template").map(|at| &head[at..closing_angle(head, at + 1).min(head.len())]);
    let skipped = template.map_or(0, <[Token]>::len);
    let open = skipped + find(&head[skipped..], "(")?;
    let markers: &[&str] = if scope.language == Language::CudaCpp { &["__global__"] } else { &["kernel", "__kernel"] };
    markers.iter().find_map(|marker| find(&head[..open], marker))?;
    let name = Some(text_at(head, open - 1)).filter(|name| is_word(name))?.to_owned();

    // A template's parameter hides a typedef of the same name.
    let hidden = template.unwrap_or_default().iter().filter_map(|word| scope.aliases.remove_entry(&**word));
    let hidden: Vec<_> = hidden.collect();
    let mut parameters = parameters(scope, enclosed(head, open));
    scope.aliases.extend(hidden);

    // In C++, `f(x[i])` may write through a reference.
    if scope.language == Language::OpenClC {
        let written = usage::possibly_written(body);
        for parameter in &mut parameters {
            if parameter.kind == Kind::Buffer
                && parameter.element.is_some()
                && written.get(parameter.name.as_str()) == Some(&false)
            {
                parameter.usage = Usage::Read;
            }
        }
    }
    let owned = |tokens: &[Token]| tokens.iter().map(|token| token.to_string()).collect::<Vec<_>>();
    let types = split(enclosed(head, open), ",").into_iter().zip(&parameters);
    let spelling = Spelling {
        namespace: namespaces.concat(),
        template: split(template.and_then(|it| it.get(2..)).unwrap_or_default(), ",").into_iter().map(owned).collect(),
        types: types.map(|(tokens, parameter)| owned(&type_alone(tokens, &parameter.name))).collect(),
    };
    Some(Kernel { name, is_template: template.is_some(), parameters, spelling })
}

/// A parameter's declaration without its name and default value.
fn type_alone(tokens: &[Token], name: &str) -> Vec<Token> {
    let mut tokens = tokens[..find(tokens, "=").unwrap_or(tokens.len())].to_vec();
    if let Some(at) = tokens.iter().rposition(|token| &**token == name) {
        tokens.remove(at);
    }
    tokens
}

fn statement(scope: &mut Scope, original: &[Token], found: &mut Declarations) {
    scope.may_be_packed |= find(original, PACKING).is_some();
    let mut tokens = without_attributes(original);
    let has_attributes = tokens.len() != original.len();
    if let Some(open) = find(&tokens, "{").filter(|&open| find(&tokens[..open], "=").is_none()) {
        let Some(keyword) = find(&tokens[..open], "struct") else { return };
        let tag: Token = match &tokens[keyword + 1..open] {
            [tag, ..] => tag.clone(),
            [] => format!("struct_{}", scope.structs.len()).into(),
        };
        let is_plain = !has_attributes && !scope.may_be_packed && open <= keyword + 2;
        let fields = fields(scope, enclosed(&tokens, open)).filter(|_| is_plain);
        scope.structs.insert(tag.to_string(), fields.unwrap_or_default());
        outline(scope, &tag, enclosed(&tokens, open), 0);
        let end = closing(&tokens, open);
        tokens.splice(keyword + 1..=end, [tag]);
    }
    let before_value = &tokens[..find(&tokens, "=").unwrap_or(tokens.len())];
    let has = |word| find(before_value, word).is_some();
    if has("(") || has("template") {
        return;
    }
    if has("using") && text_at(&tokens, 2) == "=" {
        let aliased = scope.declarator(&tokens[3..]).0;
        scope.aliases.insert(tokens[1].to_string(), aliased);
    } else if has("typedef") {
        for declarator in declarators(scope, &tokens) {
            let (aliased, name) = scope.declarator(&declarator);
            scope.outlines.add_alias(&name, &aliased.base);
            // An attribute may make a vector of it, or change its layout.
            if !has_attributes {
                scope.aliases.insert(name, aliased);
            }
        }
    } else if scope.language == Language::OpenClC && !scope.declarator(&tokens).1.is_empty() {
        let flag = if is_constant(before_value) { &mut found.has_constants } else { &mut found.has_program_variables };
        *flag = true;
    } else if has("__device__") || has("__constant__") || has("__managed__") {
        let described = declarators(scope, &tokens).into_iter().map(|declarator| scope.declarator(&declarator));
        found.variables.extend(described.map(|(declared, name)| scope.describe(&declared, name)));
    }
}

/// Notes the names of a struct's fields, unless one has no name or no address.
fn outline(scope: &mut Scope, tag: &str, body: &[Token], depth: usize) {
    let mut fields = Vec::new();
    for (nth, member) in split(body, ";").into_iter().enumerate() {
        let mut member = member.to_vec();
        if let Some(open) = find(&member, "{") {
            let inner_tag = format!("{tag}_{nth}");
            if text_at(&member, 0) == "struct" && depth < MOST_NESTING {
                outline(scope, &inner_tag, enclosed(&member, open), depth + 1);
            }
            member.splice(..=closing(&member, open), [inner_tag.into()]);
        }
        for declarator in declarators(scope, &member) {
            let (declared, name) = scope.declarator(&declarator);
            if name.is_empty() || find(&declarator, ":").is_some() {
                return;
            }
            let of_type = if declared.pointers == 0 { declared.base } else { String::new() };
            fields.push((FieldName { name, axes: declared.axes, fields: Vec::new() }, of_type));
        }
    }
    scope.outlines.add(tag.to_owned(), fields);
}

/// `None` unless every field is simple enough for its place to be certain.
fn fields(scope: &Scope, body: &[Token]) -> Option<Vec<Parameter>> {
    if ["{", "(", ":", "static", "typedef", "using"].iter().any(|word| find(body, word).is_some()) {
        return None;
    }
    (split(body, ";").into_iter().flat_map(|member| declarators(scope, member)))
        .map(|declarator| {
            let (declared, name) = scope.declarator(&declarator);
            let field = Parameter { fields: Vec::new(), ..scope.describe(&declared, name) };
            Some(field).filter(|field| field.count > 0 && (field.element.is_some() || field.kind != Kind::Value))
        })
        .collect()
}

/// The `T` of each `tex1Dfetch<T>(name, …)`, by name.
fn fetched_elements<'a>(scope: &Scope, tokens: &'a [Token]) -> HashMap<&'a str, String> {
    const LONGEST_CALL: usize = 12;
    let calls = (0..tokens.len()).filter(|&at| tokens[at].starts_with("tex") && text_at(tokens, at + 1) == "<");
    calls
        .filter_map(|at| {
            let call = &tokens[at + 2..tokens.len().min(at + LONGEST_CALL)];
            let close = find(call, ">")?;
            Some((text_at(call, close + 2), scope.parameter(&call[..close]).element?))
        })
        .collect()
}

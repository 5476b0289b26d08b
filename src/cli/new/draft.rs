//! Guesses a manifest for an elementwise kernel from its parameters.

use super::entry::Entry;
use crate::data::{Scalar, Type};
use crate::declaration::{Declarations, FieldName, Kind, Parameter, Usage};
use crate::manifest::LOOSE_KEYS;
use std::collections::HashSet;
use toml_edit::{Key, Value};

const MOST_FIELDS: usize = 200;

/// `source` is the text of the kernel's file, and `declared` what that declares.
pub fn manifest(entry: &Entry, sources: Vec<String>, source: &str, declared: &Declarations) -> String {
    let parameters = &entry.kernel.parameters;
    let lengths: Vec<&Parameter> = parameters.iter().filter(|it| is_length(it, parameters)).collect();
    let axis = lengths.iter().map(|length| length.name.as_str()).find(|name| is_free_name(name)).unwrap_or("n");
    let mut draft = Draft { source, axis, names: HashSet::from([axis.to_owned()]), ..Draft::default() };
    let mut args = Vec::new();
    for (parameter, tokens) in parameters.iter().zip(&entry.kernel.spelling.types) {
        let outline = declared.field_names(&parameter.type_name, MOST_FIELDS);
        args.push(match parameter.kind {
            Kind::Value if lengths.contains(&parameter) => Argument::named(parameter, axis),
            Kind::Value if parameter.fields.is_empty() && !outline.is_empty() => Argument::form(ones(&outline)),
            Kind::Value if parameter.fields.is_empty() => draft.number(parameter, tokens.iter().any(|it| it == "bool")),
            Kind::Value => draft.structure(parameter),
            Kind::Local => Argument::form(format!("{{ local = \"64 * {}\" }}", 4 * type_of(parameter).lanes.max(2))),
            Kind::Sampler => {
                Argument::form("{ sampler = { filter = \"nearest\", address = \"clamp_to_edge\" } }".into())
            }
            Kind::Buffer | Kind::Image { .. } | Kind::Texture | Kind::Surface => draft.memory(parameter),
        });
    }

    let source = if let [only] = &sources[..] { Value::from(only) } else { Value::from_iter(&sources) };
    let (global, local) =
        if draft.has_image { ("[32, 32]".into(), "[8, 8]") } else { (quoted(&format!("round_up({axis}, 64)")), "64") };
    let params = if draft.params.is_empty() { String::new() } else { format!("[params]\n{}\n", draft.params) };
    let (buffers, entry, args) = (draft.buffers, quoted(&entry.text.replace('{', "{{")), args_line(parameters, args));
    format!(
        "# The sizes, values and intents below are guesses from the signature.\n\
         description = {entry}\n\n\
         {params}\
         [matrix]                        # one case for each value\n{axis} = [256]\n\
         # {axis} = {{ range = [1, 5000] }}   # use this once each output has an `expect`: it tries the sizes where kernels break\n\n\
         [kernel]\nsource = {source}\n# defines = {{ TILE = 16 }}\n{buffers}\n\
         [launch]                        # each parameter takes the buffer or value of its own name\n\
         entry = {entry}\nglobal = {global}\nlocal = {local}\n{args}"
    )
}

/// What one parameter is given.
struct Argument {
    /// In a table of `args`; absent where the parameter's name says it all.
    by_name: Option<String>,
    in_list: String,
}

impl Argument {
    fn form(text: String) -> Self {
        Self { by_name: Some(text.clone()), in_list: text }
    }

    /// The buffer or the value that the manifest calls `name`.
    fn named(parameter: &Parameter, name: &str) -> Self {
        let text = quoted(name);
        let in_list =
            if parameter.kind == Kind::Value { format!("{{ {} = {text} }}", type_of(parameter)) } else { text.clone() };
        Self { by_name: (name != parameter.name).then_some(text), in_list }
    }
}

/// A list if some parameter has no name, and otherwise only what does not follow from names.
fn args_line(parameters: &[Parameter], args: Vec<Argument>) -> String {
    if parameters.iter().any(|parameter| parameter.name.is_empty()) {
        return format!("args = [{}]\n", args.into_iter().map(|arg| arg.in_list).collect::<Vec<_>>().join(", "));
    }
    by_name(parameters, &args).map(|table| format!("args = {table}\n")).unwrap_or_default()
}

fn by_name(parameters: &[Parameter], args: &[Argument]) -> Option<String> {
    let entry = |(parameter, arg): (&Parameter, &Argument)| {
        Some(format!("{} = {}", Key::new(&parameter.name), arg.by_name.as_ref()?))
    };
    let entries: Vec<String> = parameters.iter().zip(args).filter_map(entry).collect();
    (!entries.is_empty()).then(|| format!("{{ {} }}", entries.join(", ")))
}

/// For a struct of which only the fields' names are known: 1 suits every number, vector and array.
fn ones(fields: &[FieldName]) -> String {
    let entry = |field: &FieldName| {
        format!(
            "{} = {}",
            Key::new(&field.name),
            if field.fields.is_empty() { "1".into() } else { ones(&field.fields) }
        )
    };
    format!("{{ {} }}", fields.iter().map(entry).collect::<Vec<_>>().join(", "))
}

fn quoted(text: &str) -> String {
    Value::from(text).to_string()
}

fn known_type(parameter: &Parameter) -> Option<Type> {
    parameter.element.as_deref().and_then(Type::parse)
}

fn type_of(parameter: &Parameter) -> Type {
    known_type(parameter).unwrap_or(Type { scalar: Scalar::F32, lanes: 1 })
}

/// The comment for a line whose type is a guess.
fn doubt(parameter: &Parameter) -> &'static str {
    if known_type(parameter).is_some() { "" } else { "  # a guess: the source names no built-in type here" }
}

fn usual_value(parameter: &Parameter) -> &'static str {
    match known_type(parameter) {
        Some(element) if element.scalar.is_float() && parameter.name.to_lowercase().starts_with("eps") => "1e-5",
        Some(element) if element.scalar.is_float() => "1.5",
        Some(element) if element.scalar.size() > 1 => "2",
        // This suits a bool and an enum too.
        _ => "1",
    }
}

/// Whether it is likely the number of elements: it sounds like one, or is the only integer among `all`.
fn is_length(parameter: &Parameter, all: &[Parameter]) -> bool {
    let is_integer = |it: &&Parameter| {
        let can_count = |element: Type| !element.scalar.is_float() && element.scalar.size() >= 2 && element.lanes == 1;
        it.kind == Kind::Value && it.count == 1 && known_type(it).is_some_and(can_count)
    };
    let name = parameter.name.to_lowercase();
    let sounds_like_one =
        name == "n" || ["size", "count", "len", "num", "total", "elem", "width"].iter().any(|word| name.contains(word));
    is_integer(&parameter) && (sounds_like_one || all.iter().filter(is_integer).count() == 1)
}

/// Whether a buffer or a parameter can have this name without hiding an index, a key or a function that is needed.
fn is_free_name(name: &str) -> bool {
    let is_index = name.strip_prefix('i').is_some_and(|axis| axis.chars().all(|c| c.is_ascii_digit()));
    !name.is_empty() && !is_index && !LOOSE_KEYS.contains(&name) && !["round_up", "after"].contains(&name)
}

/// The tables of a manifest, as they are gathered from the parameters.
#[derive(Default)]
struct Draft<'a> {
    source: &'a str,
    /// The name of the number of elements.
    axis: &'a str,
    names: HashSet<String>,
    params: String,
    buffers: String,
    has_image: bool,
}

impl Draft<'_> {
    /// The parameter's own name if that is to be had.
    fn claim_name(&mut self, parameter: &Parameter) -> String {
        let stem = if parameter.name.is_empty() { "argument" } else { &parameter.name };
        let mut candidates = [stem.to_owned()].into_iter().chain((1..).map(|nth| format!("{stem}_{nth}")));
        candidates.find(|name| is_free_name(name) && self.names.insert(name.clone())).expect("there is no end to them")
    }

    fn number(&mut self, parameter: &Parameter, is_bool: bool) -> Argument {
        let name = self.claim_name(parameter);
        let value = if is_bool { "true" } else { usual_value(parameter) };
        self.params += &format!("{} = {value}{}\n", Key::new(&name), doubt(parameter));
        Argument::named(parameter, &name)
    }

    fn structure(&mut self, parameter: &Parameter) -> Argument {
        let mut args = Vec::new();
        for field in &parameter.fields {
            let value = if is_length(field, &parameter.fields) { quoted(self.axis) } else { usual_value(field).into() };
            let mut arg = match field.kind {
                Kind::Value => {
                    Argument { in_list: format!("{{ {} = {value} }}", type_of(field)), by_name: Some(value) }
                }
                _ => self.memory(field),
            };
            arg.in_list = vec![arg.in_list; field.count].join(", ");
            args.push(arg);
        }
        let list: Vec<&str> = args.iter().map(|arg| arg.in_list.as_str()).collect();
        Argument {
            by_name: by_name(&parameter.fields, &args),
            in_list: format!("{{ struct = [{}] }}", list.join(", ")),
        }
    }

    /// Adds a buffer or an image.
    fn memory(&mut self, parameter: &Parameter) -> Argument {
        let (table, shape) = match parameter.kind {
            Kind::Image { axes, .. } => ("images", format!("{:?}", &[4, 32, 32][3 - axes.clamp(1, 3)..])),
            Kind::Texture | Kind::Surface => ("images", "[32, 32]".into()),
            _ => ("buffers", quoted(self.axis)),
        };
        self.has_image |= table == "images";
        let intent = match parameter.usage {
            _ if parameter.kind == Kind::Texture => "in",
            Usage::Read => "in",
            Usage::Any if !is_only_assigned(&parameter.name, self.source) => "inout",
            _ => "out",
        };
        let name = self.claim_name(parameter);
        let heading = format!("{table}.{}", Key::new(&name));
        self.buffers += &format!("\n[{heading}]\nshape = {shape}\nintent = \"{intent}\"\n");
        if matches!(parameter.kind, Kind::Image { layered: true, .. }) {
            self.buffers += "layered = true\n";
        }
        if parameter.fields.is_empty() {
            self.buffers += &contents(parameter, intent);
        }
        for field in &parameter.fields {
            let length = if field.count > 1 { format!("length = {}\n", field.count) } else { String::new() };
            self.buffers +=
                &format!("\n[{heading}.fields.{}]\n{length}{}", Key::new(&field.name), contents(field, intent));
        }
        Argument::named(parameter, &name)
    }
}

/// The keys of a buffer or a field that say what it holds.
fn contents(parameter: &Parameter, intent: &str) -> String {
    let scalar = type_of(parameter).scalar;
    let mut keys = format!("type = \"{}\"{}\n", type_of(parameter), doubt(parameter));
    if intent != "out" {
        keys += if scalar.is_float() { "init = { random = [0.1, 1] }\n" } else { "init = { random = [1, 100] }\n" };
    }
    if intent != "in" {
        keys += "# expect = \"…\"                # an expression such as \"2 * x[i]\"; without it this is snapshot-tested\n";
        keys += match scalar {
            Scalar::F64 => "tolerance = { rel = 1e-12, abs = 1e-15 }\n",
            Scalar::F32 => "tolerance = { rel = 1e-5, abs = 1e-6 }\n",
            _ if scalar.is_float() => "tolerance = { ulp = 2 }\n",
            _ => "",
        };
    }
    keys
}

/// Whether every element of `name` that `source` mentions is the target of a plain assignment.
fn is_only_assigned(name: &str, source: &str) -> bool {
    let uses = regex_lite::Regex::new(&format!(r"\b{}\s*\[", regex_lite::escape(name))).expect("a valid pattern");
    let is_assigned = |found: regex_lite::Match| {
        let mut depth = 1;
        let rest = source[found.end()..].trim_start_matches(|c| {
            depth += i32::from(c == '[') - i32::from(c == ']');
            depth > 0
        });
        rest.trim_start_matches(']').trim_start().strip_prefix('=').is_some_and(|value| !value.starts_with('='))
    };
    let passed_to = |function: &str| {
        let call = format!(r"\b{function}\w*\s*\(([^;]*,)?\s*{}\s*\)", regex_lite::escape(name));
        regex_lite::Regex::new(&call).is_ok_and(|call| call.is_match(source))
    };
    (uses.is_match(source) || passed_to("vstore")) && !passed_to("vload") && uses.find_iter(source).all(is_assigned)
}

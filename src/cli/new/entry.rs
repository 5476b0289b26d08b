//! Chooses one of a file's kernels, and spells its `entry` as C++ needs it.

use crate::declaration::Kernel;
use crate::problem::unknown;
use crate::source::symbol::{Name, built_in};
use anyhow::{Result, bail};
use std::collections::HashMap;

pub struct Entry {
    /// What goes into the manifest.
    pub text: String,
    /// With the template's type arguments filled in.
    pub kernel: Kernel,
}

/// `wanted` is what the user asked for, and `file` names the source in errors.
pub fn choose(kernels: &[Kernel], wanted: Option<&str>, file: &str) -> Result<Entry> {
    let wanted = wanted.map(Name::parse);
    let (path, arguments) = wanted.as_ref().map(split_arguments).unwrap_or_default();
    let instances: Vec<Instance> = kernels.iter().map(|kernel| Instance::new(kernel, &arguments)).collect();
    let known: Vec<Name> = instances.iter().map(Instance::name_without_arguments).collect();
    let mut matching = match &wanted {
        Some(name) => Name { path, parameters: name.parameters.clone() }.find_among(&known),
        None => (0..kernels.len()).collect(),
    };
    matching.retain(|&place| arguments.is_empty() || kernels[place].is_template);
    let text_of = |place: usize| {
        let is_overloaded = known.iter().filter(|other| other.path == known[place].path).count() > 1;
        instances[place].name(is_overloaded).to_string()
    };
    match (&matching[..], wanted) {
        (&[only], _) => Ok(Entry { text: text_of(only), kernel: instances[only].kernel() }),
        ([], Some(name)) if !kernels.is_empty() => {
            let all: Vec<String> = (0..kernels.len()).map(text_of).collect();
            bail!("{}", unknown("kernel", &name.to_string(), all.iter().map(String::as_str)))
        }
        ([], _) => bail!("{file} declares no kernel"),
        (several, _) => {
            let names: Vec<String> = several.iter().copied().map(text_of).collect();
            let separator = if names.iter().any(|name| name.contains(',')) { "; " } else { ", " };
            bail!("{file} has several kernels; choose one with --entry: {}", names.join(separator))
        }
    }
}

/// A name's path without its template arguments, and those.
fn split_arguments(name: &Name) -> (String, Vec<String>) {
    match name.path.strip_suffix('>').and_then(|path| path.split_once('<')) {
        Some((path, list)) => {
            (path.trim().to_owned(), Name::parse(&format!("({list})")).parameters.unwrap_or_default())
        }
        None => (name.path.clone(), Vec::new()),
    }
}

/// A kernel with an argument for each template parameter that needs one.
struct Instance<'a> {
    kernel: &'a Kernel,
    arguments: Vec<String>,
    /// By the template parameter's name, defaults included.
    values: HashMap<&'a str, String>,
}

impl<'a> Instance<'a> {
    fn new(kernel: &'a Kernel, given: &[String]) -> Self {
        let (mut arguments, mut values) = (given.to_vec(), HashMap::new());
        for (place, tokens) in kernel.spelling.template.iter().enumerate() {
            let mut parts = tokens.splitn(2, |token| token == "=");
            let (declared, default) = (parts.next().unwrap_or_default(), parts.next());
            if place == arguments.len() && default.is_none() {
                arguments.push(guess_argument(declared).into());
            }
            let value = arguments.get(place).cloned().or(default.map(|tokens| spell(tokens, &values)));
            values.extend(declared.last().map(String::as_str).zip(value));
        }
        Self { kernel, arguments, values }
    }

    fn name_without_arguments(&self) -> Name {
        let Kernel { name, spelling, .. } = self.kernel;
        let types = spelling.types.iter().map(|tokens| spell(tokens, &self.values));
        Name { path: format!("{}{name}", spelling.namespace), parameters: Some(types.collect()) }
    }

    fn name(&self, with_parameters: bool) -> Name {
        let Name { mut path, parameters } = self.name_without_arguments();
        if self.kernel.is_template {
            path += &format!("<{}>", self.arguments.join(", "));
        }
        Name { path, parameters: parameters.filter(|_| with_parameters) }
    }

    fn kernel(&self) -> Kernel {
        let mut kernel = self.kernel.clone();
        for (parameter, tokens) in kernel.parameters.iter_mut().zip(&self.kernel.spelling.types) {
            // In `Pair<T>` the parameter is no `T`.
            if !tokens.iter().any(|token| token == "<" || token == "::") {
                let argument = tokens.iter().find_map(|token| built_in(self.values.get(token.as_str())?));
                parameter.element = argument.map(|element| element.to_string()).or(parameter.element.take());
            }
        }
        kernel
    }
}

fn guess_argument(declared: &[String]) -> &'static str {
    let name = declared.last().map(|name| name.to_lowercase()).unwrap_or_default();
    match declared.first().map_or("", String::as_str) {
        "class" | "typename" if name.contains("ind") || name.contains("idx") => "int",
        "class" | "typename" => "float",
        "bool" => "false",
        // The draft launches groups of this size.
        _ if ["block", "thread", "group"].iter().any(|word| name.contains(word)) => "64",
        _ => "1",
    }
}

/// Joins the tokens of a type, with template parameters replaced and without what C++ ignores in a signature.
fn spell(tokens: &[String], values: &HashMap<&str, String>) -> String {
    let mut text = String::new();
    for token in tokens.iter().filter(|token| !token.starts_with("__restrict") && *token != "__grid_constant__") {
        let token = values.get(token.as_str()).unwrap_or(token);
        let is_word = |c: char| c.is_alphanumeric() || c == '_';
        if token.starts_with(is_word) && text.ends_with(|last| is_word(last) || last == '*' || last == ',') {
            text.push(' ');
        }
        text += token;
    }
    text.replace("[]", "*")
}

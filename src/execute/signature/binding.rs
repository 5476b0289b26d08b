//! Turns arguments that go by name into one for each parameter, with the types of the compiled kernel.

use super::{argument, declaration, heading};
use crate::backend::{Member, Parameter, Space};
use crate::data::{Api, Scalar, Type};
use crate::manifest::case::{Arg, Sampling, Value, ValueForm};
use crate::manifest::named::Named;
use crate::manifest::schema::{self, Table};
use crate::manifest::value::{At, Form, Plain};
use crate::manifest::{ArgReader, NamedLaunch, is_kind_of_argument};
use crate::outcome::{Failure, Reason, Stop};
use crate::problem::{Problem, Span, closest, counted};
use std::collections::HashSet;

/// `taken` gets the names of the manifest's parameters that fill in for values that are left out.
pub fn bind(
    launch: &NamedLaunch,
    parameters: Option<&[Parameter]>,
    taken: &mut HashSet<String>,
) -> Result<Vec<Arg>, Stop> {
    let entry = launch.entry;
    let refusal = |message: String| Err(Failure::new(Reason::Signature, message).into());
    let parameters = match parameters {
        None if launch.given.is_none_or(Table::is_empty) => return Ok(Vec::new()),
        Some(parameters) if parameters.iter().all(|parameter| !parameter.name.is_empty()) => parameters,
        _ => {
            let heading = parameters.map_or(entry.to_owned(), |known| heading(entry, known));
            return refusal(format!(
                "`{heading}` has parameters whose names are not known, as in any compiled module; \
                 give `args` as a list in their order, such as [\"x\", {{ u32 = 5 }}]"
            ));
        }
    };
    let mut binder = Binder { reader: launch.reader, taken, problems: Vec::new() };
    let args = binder.parameters(parameters, launch.given.unwrap_or(&Table::new()), launch.span);
    if binder.problems.is_empty() {
        return Ok(args);
    }
    let (heading, problems) = (heading(entry, parameters), launch.reader.file.render(&binder.problems));
    refusal(format!("the arguments do not fit `{heading}`\n{problems}"))
}

/// Its methods return nothing once they have noted a problem.
struct Binder<'a> {
    reader: ArgReader<'a>,
    taken: &'a mut HashSet<String>,
    problems: Vec<Problem>,
}

impl Binder<'_> {
    fn keep<T>(&mut self, checked: Result<T, Problem>) -> Option<T> {
        checked.map_err(|problem| self.problems.push(problem)).ok()
    }

    fn refuse<T>(&mut self, span: &Span, message: String) -> Option<T> {
        self.keep(Err(Problem::new(span, message)))
    }

    fn parameters(&mut self, parameters: &[Parameter], given: &Table<Named>, span: &Span) -> Vec<Arg> {
        let names: Vec<&str> = parameters.iter().map(|parameter| parameter.name.as_str()).collect();
        let mut shared_memory = Vec::new();
        let mut misspelt = Vec::new();
        for (key, value) in given.iter().filter(|(key, _)| !names.contains(&key.as_str())) {
            // On CUDA these are no parameters: local memory is dynamic shared memory, and a sampler gets its own error.
            if self.reader.api == Api::Cuda && (has_key(value, "local") || has_key(value, "sampler")) {
                shared_memory.extend(self.form(value));
            } else {
                misspelt.extend(self.unknown_key(key, "the kernel has no parameter", &names));
            }
        }

        let mut bound: Vec<Option<Arg>> = Vec::new();
        for parameter in parameters {
            bound.push(match given.get(parameter.name.as_str()) {
                Some(value) => self.value(parameter, value),
                None if parameter.space == Space::Sampler || misspelt.contains(&parameter.name.as_str()) => None,
                None => self.left_out(parameter, span),
            });
        }
        for (place, parameter) in parameters.iter().enumerate() {
            let name = parameter.name.as_str();
            if parameter.space == Space::Sampler && !given.contains_key(name) && !misspelt.contains(&name) {
                let sampler = nearest_sampling(&bound, place).map(Arg::Sampler);
                bound[place] = sampler.or_else(|| self.missing(parameter, span));
            }
        }
        let args = bound.into_iter().flatten().map(|arg| as_passed(arg, self.reader.api));
        args.chain(shared_memory).collect()
    }

    /// Notes the key, and returns the name that it is likely a slip for.
    fn unknown_key<'n>(&mut self, key: &At<String>, lacks: &str, known: &[&'n str]) -> Option<&'n str> {
        let likely = closest(key, known.iter().copied());
        let hint = likely.map_or_else(String::new, |likely| format!("; did you mean `{likely}`?"));
        self.problems.push(Problem::new(&key.span, format!("{lacks} `{}`{hint}", key.value)));
        likely
    }

    /// What has the parameter's own name: a buffer, an image or a value. A struct gathers its fields so.
    fn left_out(&mut self, parameter: &Parameter, span: &Span) -> Option<Arg> {
        match self.namesake(parameter, span) {
            Some(value) => self.value(parameter, &value),
            None if is_plain_struct(parameter) => self.structure(parameter, &Table::new(), span),
            None => self.missing(parameter, span),
        }
    }

    fn namesake(&mut self, parameter: &Parameter, span: &Span) -> Option<At<Named>> {
        let name = &parameter.name;
        if is_plain_struct(parameter) {
            return None;
        } else if self.reader.names.parameters.contains_key(name) {
            self.taken.insert(name.clone());
        } else if !self.reader.targets.contains(name) {
            return None;
        }
        Some(At { value: Named::Single(Plain::Text(name.clone())), span: span.clone() })
    }

    fn missing<T>(&mut self, parameter: &Parameter, span: &Span) -> Option<T> {
        let name = &parameter.name;
        let advice = match parameter.space {
            Space::Local => format!("add `{name} = {{ local = BYTES }}` to `args`"),
            Space::Sampler => format!("add `{name} = {{ filter = \"nearest\" }}` to `args`"),
            Space::Image => format!("give it in `args`, or name an image `{name}`"),
            Space::Global | Space::Constant => format!("give it in `args`, or name a buffer `{name}`"),
            Space::Value | Space::Unknown => format!("give it in `args`, or set `{name}` under [params]"),
        };
        self.refuse(span, format!("there is no value for `{}`; {advice}", declaration(parameter)))
    }

    fn value(&mut self, parameter: &Parameter, given: &At<Named>) -> Option<Arg> {
        let is_value = matches!(parameter.space, Space::Value | Space::Unknown);
        let arg = match &given.value {
            Named::Table(fields) if is_struct(parameter, fields) => {
                return self.structure(parameter, fields, &given.span);
            }
            Named::Table(_) if parameter.space == Space::Sampler && !has_key(given, "sampler") => {
                let sampler = given.read().and_then(|sampler: At<schema::Sampler>| self.reader.sampler(&sampler));
                Arg::Sampler(self.keep(sampler)?)
            }
            Named::Table(fields) if is_value && parameter.element.is_none() && !is_form(fields) => {
                return self.opaque(parameter, given);
            }
            Named::Table(_) => self.form(given)?,
            Named::Single(Plain::Text(text)) if self.names_memory(parameter, text, &given.span) => self.form(given)?,
            _ if is_value => return self.numbers(parameter, &given.leaves(), given),
            _ => {
                let takes = match parameter.space {
                    Space::Local => "{ local = BYTES }",
                    Space::Sampler => "a table such as { filter = \"nearest\" }",
                    Space::Image => "an image's name",
                    _ => "a buffer's name, or { null = true }",
                };
                return self.refuse(&given.span, format!("`{}` takes {takes}", declaration(parameter)));
            }
        };
        let passed = as_passed(arg.clone(), self.reader.api);
        match argument(self.reader.targets.buffers, self.reader.api, &passed, parameter) {
            Ok(()) => Some(arg),
            Err(what) => self.refuse(&given.span, format!("`{}` is given {what}", declaration(parameter))),
        }
    }

    /// Whether `text` is meant as the name of a buffer or an image, and not as an expression.
    fn names_memory(&self, parameter: &Parameter, text: &str, span: &Span) -> bool {
        let name = self.reader.names.text(text, span).unwrap_or_default();
        let is_number = self.reader.names.parameters.contains_key(&*name);
        match parameter.space {
            Space::Global | Space::Constant | Space::Image => !is_number || self.reader.targets.contains(&name),
            _ => !is_number && self.reader.targets.contains(&name),
        }
    }

    /// Any form that a list of `args` takes.
    fn form(&mut self, given: &At<Named>) -> Option<Arg> {
        let arg = given.read().and_then(|form: At<Form<schema::Arg>>| self.reader.arg(&form));
        self.keep(arg).map(|(arg, _)| arg)
    }

    /// A value whose type is neither built in nor a struct with known fields.
    fn opaque(&mut self, parameter: &Parameter, given: &At<Named>) -> Option<Arg> {
        // An empty C++ struct, such as a functor, takes one byte.
        if parameter.size == Some(1) && matches!(&given.value, Named::Table(fields) if fields.is_empty()) {
            return Some(value_of(vec![0], ValueForm::Struct));
        }
        let message = format!(
            "the type of `{}` is not known; spell it out, as in {{ i32 = 1 }} or {{ struct = [{{ f32 = 1 }}, …] }}",
            declaration(parameter)
        );
        self.refuse(&given.span, message)
    }

    /// A scalar or a vector from `lanes`, which are the leaves of `whole` or a part of them.
    fn numbers(&mut self, parameter: &Parameter, lanes: &[&At<Named>], whole: &At<Named>) -> Option<Arg> {
        let declared = declaration(parameter);
        if is_plain_struct(parameter) {
            return self
                .refuse(&whole.span, format!("`{declared}` takes a table of its fields: {}", fields_of(parameter)));
        }
        let Some(element) = parameter.element.or_else(|| integer_of_enum(parameter)) else {
            return self.opaque(parameter, whole);
        };
        let fills = !matches!(whole.value, Named::List(_));
        if !fills && lanes.len() != element.lanes {
            return self.refuse(&whole.span, format!("`{declared}` takes {}", counted(element.lanes, "value")));
        }
        let mut words = Vec::new();
        for lane in lanes {
            let word = lane.read().and_then(|plain| self.reader.values().word_in_range(&plain, element.scalar));
            match word {
                Ok(2..) if parameter.is_bool => {
                    return self.refuse(&lane.span, format!("`{declared}` takes true or false, or 1 or 0"));
                }
                Ok(word) => words.push(word),
                Err(problem) => return self.refuse(&problem.span, format!("for `{declared}`: {}", problem.message)),
            }
        }
        words.resize(element.lanes, words[0]);
        let mut bytes = element.scalar.to_bytes(&words);
        bytes.resize(element.layout(self.reader.api).size, 0);
        Some(value_of(bytes, ValueForm::Typed(element)))
    }

    fn structure(&mut self, parameter: &Parameter, given: &Table<Named>, span: &Span) -> Option<Arg> {
        let known_problems = self.problems.len();
        let names: Vec<&str> = parameter.members.iter().map(|member| member.declared.name.as_str()).collect();
        let lacks = format!("`{}` has the fields {}, and no", declaration(parameter), fields_of(parameter));
        let strays = given.keys().filter(|key| !names.contains(&key.as_str()));
        let misspelt: Vec<&str> = strays.filter_map(|key| self.unknown_key(key, &lacks, &names)).collect();

        let mut whole =
            Value { bytes: vec![0; parameter.size.unwrap_or(0)], form: ValueForm::Struct, handles: Vec::new() };
        let is_given = |member: &&Member| given.contains_key(member.declared.name.as_str());
        for member in parameter.members.iter().filter(|member| !misspelt.contains(&member.declared.name.as_str())) {
            let declared = &member.declared;
            let before = self.problems.len();
            let items = match given.get(declared.name.as_str()) {
                Some(value) => self.items(member, value),
                // In a union one member stands for all.
                None if parameter.members.iter().filter(is_given).any(|other| other.offset == member.offset) => {
                    continue;
                }
                None => self.left_out(declared, span).map(|item| vec![item; member.count]),
            };
            if let Some(Err(what)) = items.map(|items| lay_out(&mut whole, member, items, self.reader.api)) {
                self.refuse::<()>(span, format!("`{}` cannot be given {what}", declaration(declared)));
            }
            for problem in &mut self.problems[before..] {
                problem.message = format!("in `{}`: {}", parameter.name, problem.message);
            }
        }
        (self.problems.len() == known_problems).then_some(Arg::Value(whole))
    }

    /// One argument for each item of a field. What is no list fills the whole of an array.
    fn items(&mut self, member: &Member, given: &At<Named>) -> Option<Vec<Arg>> {
        let declared = &member.declared;
        if !matches!(given.value, Named::List(_)) {
            return self.value(declared, given).map(|item| vec![item; member.count]);
        }
        let leaves = given.leaves();
        let is_vector =
            declared.space == Space::Value && leaves.iter().all(|leaf| matches!(leaf.value, Named::Single(_)));
        let lanes = declared.element.filter(|_| is_vector).map_or(1, |element| element.lanes);
        if leaves.len() != member.count * lanes {
            let takes = counted(member.count * lanes, "value");
            return self.refuse(&given.span, format!("`{}` takes {takes}, not {}", declared.name, leaves.len()));
        }
        match lanes {
            1 => leaves.into_iter().map(|leaf| self.value(declared, leaf)).collect(),
            _ => leaves.chunks(lanes).map(|vector| self.numbers(declared, vector, given)).collect(),
        }
    }
}

fn value_of(bytes: Vec<u8>, form: ValueForm) -> Arg {
    Arg::Value(Value { bytes, form, handles: Vec::new() })
}

fn has_key(value: &Named, key: &str) -> bool {
    matches!(value, Named::Table(table) if table.contains_key(key))
}

fn is_form(table: &Table<Named>) -> bool {
    table.keys().any(|key| is_kind_of_argument(key))
}

/// A key that names a field wins over its meaning in a form such as `{ bytes = "01" }`.
fn is_struct(parameter: &Parameter, table: &Table<Named>) -> bool {
    let names_a_field = parameter.members.iter().any(|member| table.contains_key(member.declared.name.as_str()));
    names_a_field || (!parameter.members.is_empty() && !is_form(table))
}

/// CUDA's vectors have fields too.
fn is_plain_struct(parameter: &Parameter) -> bool {
    !parameter.members.is_empty() && parameter.element.is_none()
}

fn fields_of(parameter: &Parameter) -> String {
    parameter.members.iter().map(|member| format!("`{}`", member.declared.name)).collect::<Vec<_>>().join(", ")
}

/// For an enum whose underlying type the compiler did not tell.
fn integer_of_enum(parameter: &Parameter) -> Option<Type> {
    let is_enum = parameter.type_name.split_whitespace().any(|word| word == "enum");
    let scalar = Scalar::all().find(|scalar| scalar.is_signed_integer() && Some(scalar.size()) == parameter.size);
    scalar.filter(|_| is_enum).map(|scalar| Type { scalar, lanes: 1 })
}

/// The settings of the last texture before `place`, or else of the first after it.
fn nearest_sampling(bound: &[Option<Arg>], place: usize) -> Option<Sampling> {
    let mut by_distance = bound[..place].iter().rev().chain(&bound[place..]);
    by_distance.find_map(|arg| if let Some(Arg::Texture(_, sampling)) = arg { Some(*sampling) } else { None })
}

/// To OpenCL a texture or a surface is just its image.
fn as_passed(arg: Arg, api: Api) -> Arg {
    match (arg, api) {
        (Arg::Texture(image, _) | Arg::Surface(image), Api::OpenCl) => Arg::Image(image),
        (arg, _) => arg,
    }
}

/// Writes a field's items into its struct. An error describes an item that cannot be there.
fn lay_out(whole: &mut Value, member: &Member, items: Vec<Arg>, api: Api) -> Result<(), String> {
    for (nth, item) in items.into_iter().enumerate() {
        let part = item.into_field(api).ok_or_else(|| format!("that on {api}, where a struct holds only values"))?;
        let size = member.declared.size.unwrap_or(part.bytes.len());
        if part.bytes.len() > size {
            return Err(format!("{}, since it has {size}", counted(part.bytes.len(), "byte")));
        }
        whole.place(member.offset + nth * size, part);
    }
    Ok(())
}

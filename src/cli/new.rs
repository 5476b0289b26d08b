//! `kerncase new`: writes a commented manifest from a kernel's signature.

use super::Exit;
use super::output::write;
use crate::data::{Scalar, Type};
use crate::declaration::{self, Kernel, Kind, Parameter, Usage};
use crate::manifest::project::{shown, without_mark};
use crate::problem::unknown;
use crate::report::print_line;
use crate::runner::discover;
use crate::source::Language;
use anyhow::{Context, Result, bail, ensure};
use std::path::{Path, PathBuf};
use toml_edit::{Key, Value};

#[derive(clap::Args)]
pub struct Args {
    /// A .cl or .cu file. It is looked for in kernels/ too
    kernel: PathBuf,
    /// The kernel, if the file has several; of a template, an instance such as `scale<float>`
    #[arg(long)]
    entry: Option<String>,
    /// Where to write the manifest [default: cases/ENTRY.toml]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
}

/// A source file's text and its kernels.
fn read(path: &Path, root: &Path) -> Result<(String, Vec<Kernel>)> {
    let language = Language::of_file(path).filter(|language| language.is_source());
    let language = language.with_context(|| format!("{} is not a .cl, .cu or .cuh file", shown(path)))?;
    let text_of =
        |path: &Path| std::fs::read(path).map(|bytes| without_mark(&String::from_utf8_lossy(&bytes)).to_owned());
    let text = text_of(path).with_context(|| format!("cannot read {}", shown(path)))?;
    let header =
        |name: &str| text_of(&path.with_file_name(name)).or_else(|_| text_of(&root.join("kernels").join(name))).ok();
    let kernels = declaration::read(&text, language, &[], &header).kernels;
    Ok((text, kernels))
}

pub fn main(args: &Args) -> Result<Exit> {
    let root = discover::current_project();
    let in_kernels =
        Some(root.join("kernels").join(&args.kernel)).filter(|path| path.exists() && !args.kernel.exists());
    let path = discover::absolute(&in_kernels.unwrap_or(args.kernel.clone()));
    let (text, kernels) = read(&path, &root)?;
    let names = || kernels.iter().map(|kernel| kernel.name.as_str());
    let entry = match (&args.entry, &kernels[..]) {
        (_, []) => bail!("{} declares no kernel", shown(&path)),
        (Some(entry), _) => entry,
        (None, [only]) => &only.name,
        (None, _) => bail!(
            "{} has several kernels; choose one with --entry: {}",
            shown(&path),
            names().collect::<Vec<_>>().join(", ")
        ),
    };
    let bare = entry.split('<').next().and_then(|name| name.rsplit("::").next()).unwrap_or(entry).trim();
    let kernel = kernels.iter().find(|kernel| kernel.name == bare).with_context(|| unknown("kernel", bare, names()))?;
    let entry = if kernel.is_template && !entry.contains('<') { format!("{entry}<float>") } else { entry.clone() };

    let output = discover::absolute(&args.output.clone().unwrap_or(root.join(format!("cases/{bare}.toml"))));
    ensure!(!output.exists(), "{} exists already; name another file with --output", shown(&output));
    let twin = path.with_extension(if Language::of_file(&path) == Some(Language::OpenClC) { "cu" } else { "cl" });
    let shape = |kernel: &Kernel| kernel.parameters.iter().map(|it| (it.kind, it.element.clone())).collect::<Vec<_>>();
    let is_alike = read(&twin, &root)
        .is_ok_and(|(_, theirs)| theirs.iter().any(|it| it.name == entry && shape(it) == shape(kernel)));
    let sources = [&path].into_iter().chain(is_alike.then_some(&twin)).map(|source| reference(source, &output, &root));

    // What a template is given is the best guess for a type that is not known.
    let guess = entry.split(['<', ',', '>']).nth(1).and_then(|name| Type::parse(name.trim()));
    let mut draft = Draft { text: &text, guess, ..Draft::default() };
    kernel.parameters.iter().enumerate().for_each(|(nth, parameter)| draft.add(nth, parameter, kernel));
    write(&output, &draft.finish(&entry, sources.collect()))?;
    let file = shlex::try_quote(&shown(&output))?.into_owned();
    print_line(format!(
        "created {}\nnext: check its shapes and launch sizes, which suit an elementwise kernel; then `kerncase run {file}`",
        shown(&output)
    ));
    Ok(Exit::Success)
}

/// How the manifest at `manifest` names `source`.
fn reference(source: &Path, manifest: &Path, root: &Path) -> String {
    let folder = manifest.parent().unwrap_or(root);
    let from_above = || {
        let (ups, rest) =
            folder.ancestors().enumerate().find_map(|(ups, above)| Some((ups, source.strip_prefix(above).ok()?)))?;
        Some(Path::new(&"../".repeat(ups)).join(rest))
    };
    let path = source.strip_prefix(root.join("kernels")).map(Path::to_owned).ok().or_else(from_above);
    path.unwrap_or(source.to_owned()).to_string_lossy().replace('{', "{{")
}

fn quoted(text: &str) -> String {
    Value::from(text).to_string()
}

/// The parts of a manifest, as they are gathered from the parameters.
#[derive(Default)]
struct Draft<'a> {
    text: &'a str,
    guess: Option<Type>,
    params: String,
    buffers: String,
    args: Vec<String>,
    has_image: bool,
}

impl Draft<'_> {
    fn type_of(&self, parameter: &Parameter) -> (Type, &'static str) {
        match parameter.element.as_deref().and_then(Type::parse).or(self.guess) {
            Some(known) => (known, ""),
            None => (Type { scalar: Scalar::F32, lanes: 1 }, "  # a guess: the source names no built-in type here"),
        }
    }

    /// Whether every element of `name` that the source mentions is the target of a plain assignment.
    fn is_only_assigned(&self, name: &str) -> bool {
        let uses = regex_lite::Regex::new(&format!(r"\b{}\s*\[", regex_lite::escape(name))).expect("a valid pattern");
        let is_assigned = |found: regex_lite::Match| {
            let mut depth = 1;
            let rest = self.text[found.end()..].trim_start_matches(|c| {
                depth += i32::from(c == '[') - i32::from(c == ']');
                depth > 0
            });
            rest.trim_start_matches(']').trim_start().strip_prefix('=').is_some_and(|value| !value.starts_with('='))
        };
        let passed_to = |function: &str| {
            let call = format!(r"\b{function}\w*\s*\(([^;]*,)?\s*{}\s*\)", regex_lite::escape(name));
            regex_lite::Regex::new(&call).is_ok_and(|call| call.is_match(self.text))
        };
        (uses.is_match(self.text) || passed_to("vstore"))
            && !passed_to("vload")
            && uses.find_iter(self.text).all(is_assigned)
    }

    /// The keys of a buffer or a field that say what it holds.
    fn contents(&self, parameter: &Parameter, intent: &str) -> String {
        let (Type { scalar, .. }, doubt) = self.type_of(parameter);
        let mut keys = format!("type = \"{}\"{doubt}\n", self.type_of(parameter).0);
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

    fn add(&mut self, nth: usize, parameter: &Parameter, kernel: &Kernel) {
        let name = if parameter.name.is_empty() { format!("argument{nth}") } else { parameter.name.clone() };
        let (table, shape) = match parameter.kind {
            Kind::Value => return self.add_value(&name, parameter, kernel),
            Kind::Local => {
                return self
                    .args
                    .push(format!("{{ local = \"64 * {}\" }}", 4 * self.type_of(parameter).0.lanes.max(2)));
            }
            Kind::Sampler => {
                return self.args.push("{ sampler = { filter = \"nearest\", address = \"clamp_to_edge\" } }".into());
            }
            Kind::Buffer => ("buffers", "\"n\"".to_owned()),
            Kind::Image { axes, .. } => ("images", format!("{:?}", &[4, 32, 32][3 - axes.clamp(1, 3)..])),
            Kind::Texture | Kind::Surface => ("images", "[32, 32]".into()),
        };
        self.has_image |= table == "images";
        let name = if name == "n" { "n_buffer".into() } else { name };
        let intent = match parameter.usage {
            _ if parameter.kind == Kind::Texture => "in",
            Usage::Read => "in",
            Usage::Any if !self.is_only_assigned(&parameter.name) => "inout",
            _ => "out",
        };
        let heading = format!("{table}.{}", Key::new(&name));
        self.buffers += &format!("\n[{heading}]\nshape = {shape}\nintent = \"{intent}\"\n");
        if parameter.fields.is_empty() {
            self.buffers += &self.contents(parameter, intent);
        }
        for field in &parameter.fields {
            let length = if field.count > 1 { format!("length = {}\n", field.count) } else { String::new() };
            self.buffers +=
                &format!("\n[{heading}.fields.{}]\n{length}{}", Key::new(&field.name), self.contents(field, intent));
        }
        self.args.push(quoted(&name));
    }

    fn add_value(&mut self, name: &str, parameter: &Parameter, kernel: &Kernel) {
        let usual = |element: Type| if element.scalar.is_float() { "1.5" } else { "2" };
        if !parameter.fields.is_empty() {
            let field = |field: &Parameter| {
                vec![format!("{{ {} = {} }}", self.type_of(field).0, usual(self.type_of(field).0)); field.count]
            };
            return self.args.push(format!(
                "{{ struct = [{}] }}",
                parameter.fields.iter().flat_map(field).collect::<Vec<_>>().join(", ")
            ));
        }
        let (element, doubt) = self.type_of(parameter);
        let is_integer =
            |it: &Parameter| it.kind == Kind::Value && it.fields.is_empty() && !self.type_of(it).0.scalar.is_float();
        let lower = name.to_lowercase();
        let sounds_like_length = lower == "n"
            || ["size", "count", "len", "num", "total", "elem", "width"].iter().any(|word| lower.contains(word));
        let is_length = is_integer(parameter)
            && (sounds_like_length || kernel.parameters.iter().filter(|it| is_integer(it)).count() == 1);
        let source = if is_length && element.scalar.size() >= 2 && element.lanes == 1 {
            "n".to_owned()
        } else {
            // `i` is the index, and some other names are keys of the manifest.
            let is_taken = ["n", "i", "version", "tags", "timeout", "requires", "snapshot"].contains(&name);
            let own = if is_taken { format!("{name}_value") } else { name.to_owned() };
            self.params += &format!(
                "{} = {}{doubt}\n",
                Key::new(&own),
                if lower.starts_with("eps") { "1e-5" } else { usual(element) }
            );
            own
        };
        self.args.push(format!("{{ {element} = {} }}", quoted(&source)));
    }

    fn finish(&self, entry: &str, sources: Vec<String>) -> String {
        let source = if let [only] = &sources[..] { Value::from(only) } else { Value::from_iter(&sources) };
        let (global, local) = if self.has_image { ("[32, 32]", "[8, 8]") } else { ("\"round_up(n, 64)\"", "64") };
        let Self { params, buffers, .. } = self;
        let (entry, args) = (quoted(&entry.replace('{', "{{")), self.args.join(", "));
        format!(
            "# The sizes, values and intents below are guesses from the signature.\n\
             description = {entry}\n\n\
             [params]\n{params}\n\
             [matrix]                        # one case for each value; add one that 64 does not divide\nn = [256]\n\n\
             [kernel]\nsource = {source}\n# defines = {{ TILE = 16 }}\n{buffers}\n\
             [launch]\nentry = {entry}\nglobal = {global}\nlocal = {local}\nargs = [{args}]\n"
        )
    }
}

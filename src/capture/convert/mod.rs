//! From a capture to a manifest, whatever its format was.
//!
//! A [`Plan`] decides what each memory is and how it is checked. [`Writer`] then spells the
//! plans in the types that parse a manifest, and stores what is too large to spell.

mod arguments;
mod layout;
mod plan;
mod snapshots;
#[cfg(test)]
pub mod tests;
mod tolerance;
mod values;

use super::identity::Identity;
use super::model::{Api, Argument, Capture, Ending, Geometry};
use super::program::Code;
use super::project::{Project, relative};
use crate::data::Scalar;
use crate::manifest::case::Intent;
use crate::manifest::project::locate;
use crate::manifest::schema::{self, Manifest, Table, Values};
use crate::manifest::value::{At, Form, Many, Plain};
use crate::manifest::{Case, Document, ManifestFile};
use crate::outcome::Finding;
use crate::source::symbol::Name;
use anyhow::{Result, anyhow};
use arguments::Arguments;
pub use plan::Plan;
use plan::{Buffer, Field};
use std::collections::HashSet;
use std::path::Path;
use std::sync::Arc;
use values::integer;

/// The most values in a list. An author's values were meant to be read, so more of those stay.
const LONGEST_LIST: usize = 64;
const LONGEST_STATED_LIST: usize = 1024;

fn at<T>(value: impl Into<T>) -> Option<At<T>> {
    Some(At::from(value.into()))
}

fn list(items: impl IntoIterator<Item = Plain>) -> Plain {
    Plain::List(items.into_iter().map(At::from).collect())
}

fn sizes(sizes: &[u64]) -> Option<At<Plain>> {
    at(if let [size] = sizes { integer(*size) } else { list(sizes.iter().copied().map(integer)) })
}

/// Absent if it is empty.
fn table<T>(entries: impl IntoIterator<Item = (String, T)>) -> Option<At<Table<T>>> {
    let table: Table<T> = entries.into_iter().map(|(name, value)| (name.into(), value.into())).collect();
    at(table).filter(|table: &At<Table<T>>| !table.is_empty())
}

/// In a manifest's text, braces would stand for a parameter.
fn text(text: &str) -> String {
    text.replace('{', "{{").replace('}', "}}")
}

fn texts<'a>(items: impl IntoIterator<Item = &'a String>) -> Option<At<Many<String>>> {
    let items: Vec<_> = items.into_iter().map(|item| At::from(text(item))).collect();
    (!items.is_empty()).then(|| Many::List(items).into())
}

/// Writes one manifest at `path`, which is absolute.
pub struct Writer<'a> {
    capture: &'a Capture,
    code: &'a Code,
    project: &'a mut Project,
    path: &'a Path,
    /// The user's tolerance for floating-point outputs.
    tolerance: Option<&'a Form<schema::Tolerance>>,
    /// The size of the case's data files and snapshots.
    pub stored_bytes: u64,
}

impl<'a> Writer<'a> {
    pub fn new(
        capture: &'a Capture,
        code: &'a Code,
        project: &'a mut Project,
        path: &'a Path,
        tolerance: Option<&'a Form<schema::Tolerance>>,
    ) -> Self {
        Self { capture, code, project, path, tolerance, stored_bytes: 0 }
    }

    /// Stores the manifest with all that it needs, or else nothing.
    pub fn write(&mut self, plans: &[Plan], notes: &[String], identity: Identity, replace: bool) -> Result<()> {
        let written = self.manifest(plans).and_then(|manifest| {
            let text = self.opening(notes, identity) + &layout::to_text(&manifest)?;
            // A path that starts with `..` resolves only from a folder that exists.
            self.project.make_folder_for(self.path)?;
            let mut files = Vec::new();
            for (plan, case) in plans.iter().zip(self.check(&text)?) {
                if plan.launch.ending == Ending::Completed {
                    files.extend(snapshots::files(plan, &case)?);
                }
            }
            self.stored_bytes += (text.len() + files.iter().map(|(_, bytes)| bytes.len()).sum::<usize>()) as u64;
            self.project.commit(self.path, &text, &files, identity, replace)
        });
        written.inspect_err(|_| self.project.roll_back())
    }

    fn opening(&self, notes: &[String], identity: Identity) -> String {
        let origin = &self.capture.origin;
        let device = origin.device.as_ref().map(|device| format!(", on {device}")).unwrap_or_default();
        let driver = origin.driver.as_ref().map(|driver| format!(" with driver {driver}")).unwrap_or_default();
        let source: String = format!("Imported from {}{device}{driver}.", origin.source).chars().take(1000).collect();
        let notes = notes.iter().map(|note| format!("Note: {note}."));
        [source, identity.to_string()].into_iter().chain(notes).map(|line| layout::comment(&line)).collect::<String>()
            + "\n"
    }

    /// A capture can ask for what no case may do, and that is better said now than at the first run.
    fn check(&self, text: &str) -> Result<Vec<Case>> {
        let project = crate::manifest::project::Project { root: self.project.root.clone(), ..Default::default() };
        let (path, text, name) = (self.path.to_owned(), text.to_owned(), locate(self.path).1);
        let file = Arc::new(ManifestFile { path, shown: name.clone(), name, text, project, overrides: Vec::new() });
        let checked = Document::parse(file).and_then(|document| {
            (0..document.count()).map(|index| document.resolve(index, self.capture.api, None)).collect()
        });
        checked.map_err(|problems| anyhow!("no valid case can be made of it: {}", problems[0].message))
    }

    fn path_to(&self, target: &Path) -> String {
        text(&relative(self.path.parent().unwrap_or(self.path), target).to_string_lossy())
    }

    fn manifest(&mut self, plans: &[Plan]) -> Result<Manifest> {
        let capture = self.capture;
        let mut kernel = self.kernel()?;
        let mut manifest = Manifest::default();
        match plans {
            [] => kernel.build = at(if capture.build_must_fail { "fails" } else { "succeeds" }),
            [plan] => {
                manifest = self.case(plan)?;
                kernel.launch = manifest.kernel.take().and_then(|kernel| kernel.value.launch);
            }
            _ => {
                let (mut cases, mut names) = (Vec::new(), HashSet::new());
                for (plan, number) in plans.iter().zip(1..) {
                    let name = plan.launch.name.clone().unwrap_or(format!("test {number}")).replace('/', "_");
                    cases.push(Manifest { name: at(plan::unique(&name, " ", &mut names)), ..self.case(plan)? }.into());
                }
                manifest.case = at(cases);
            }
        }
        let only_name = plans.first().filter(|_| plans.len() == 1).and_then(|plan| plan.launch.name.clone());
        manifest.description = capture.description.clone().or(only_name).and_then(at);
        manifest.requires = manifest.requires.or(texts(&capture.requires));
        Ok(Manifest { kernel: at(kernel), ..manifest })
    }

    fn kernel(&mut self) -> Result<schema::Kernel> {
        let (source, include) = match &self.code.in_project {
            Some(own) => (own.source.clone(), &own.include[..]),
            None => (self.project.store_code(self.code)?, &[][..]),
        };
        // A file of the same name beside the manifest would be found first.
        let short =
            source.strip_prefix(self.project.kernels()).ok().filter(|name| !self.path.with_file_name(name).exists());
        let source = short.map_or_else(|| self.path_to(&source), |name| text(&name.to_string_lossy()));

        let (mut defines, mut options) = (Vec::new(), Vec::new());
        // A table has no order, so it cannot take a definition back.
        let is_orderless = self.code.is_source() && !self.code.options.iter().any(|option| option.starts_with("-U"));
        for option in &self.code.options {
            let Some(definition) = option.strip_prefix("-D").filter(|_| is_orderless) else {
                options.push(text(option));
                continue;
            };
            let (name, value) = definition.split_once('=').unwrap_or((definition, "1"));
            let number = value.parse::<i64>().ok().filter(|number| number.to_string() == value);
            defines.push((text(name), number.map_or_else(|| Plain::Text(text(value)), integer)));
        }
        options.extend(include.iter().map(|folder| format!("-I{}", self.path_to(folder))));
        Ok(schema::Kernel {
            source: at(Form::Plain(Plain::Text(source))),
            defines: table(defines),
            options: (!options.is_empty()).then(|| Form::Plain(list(options.into_iter().map(Plain::Text))).into()),
            ..schema::Kernel::default()
        })
    }

    /// All that belongs to one launch.
    fn case(&mut self, plan: &Plan) -> Result<Manifest> {
        let launch = plan.launch;
        let (mut buffers, mut images) = (Vec::new(), Vec::new());
        for buffer in launch.passed_memories().into_iter().map(|memory| &plan.buffers[memory]) {
            let mut fields = Vec::new();
            for field in &buffer.fields {
                let written = self.field(field, buffer, &launch.ending)?;
                fields.push((field.member.name.clone().unwrap_or_default(), written));
            }
            let written = match buffer.fields[0].member.name {
                Some(_) => {
                    let intent = fields[0].1.intent.clone();
                    let intent =
                        intent.filter(|shared| fields.iter().all(|(_, field)| field.intent.as_ref() == Some(shared)));
                    fields.iter_mut().filter(|_| intent.is_some()).for_each(|(_, field)| field.intent = None);
                    schema::Buffer { intent, fields: table(fields), ..schema::Buffer::default() }
                }
                None => fields.remove(0).1,
            };
            let written = schema::Buffer { shape: sizes(&buffer.shape), ..written };
            match &buffer.image {
                None => buffers.push((buffer.name.clone(), written)),
                Some(image) => {
                    let [normalized, layered] = [image.normalized, image.layered].map(|is| at(true).filter(|_| is));
                    let order = image.order.and_then(at);
                    images.push((buffer.name.clone(), schema::Buffer { normalized, layered, order, ..written }));
                }
            }
        }

        let arguments = Arguments { plan, api: self.capture.api };
        let globals = launch.globals.iter().map(|(name, bound)| match bound {
            Argument::Pointer(pointer) => Ok((self.symbol(name), arguments.pointer(*pointer, false))),
            _ => Ok((self.symbol(name), arguments.argument(bound, None)?)),
        });
        let written = schema::Launch {
            entry: at(self.symbol(&launch.entry[0])),
            args: arguments.all(self.code.is_source())?.and_then(at),
            ..geometry(&launch.geometry, self.capture.api)
        };
        let has_output = plan.fields().any(|(_, field)| matches!(field.intent, Intent::Out | Intent::InOut));
        let must_differ = launch.ending == Ending::Stated { must_differ: true } && has_output;
        let why = "the test states values that the kernel must not give";
        let xfail = schema::Xfail { why: at(why), reason: at("mismatch"), device: None };
        Ok(Manifest {
            requires: texts(self.capture.requires.iter().chain(&launch.requires))
                .filter(|_| !launch.requires.is_empty()),
            allow: at(Many::List(plan.allowed.iter().map(allow).collect())).filter(|_| !plan.allowed.is_empty()),
            xfail: at(Many::One(xfail.into())).filter(|_| must_differ),
            kernel: at(schema::Kernel { launch: at("succeeds"), ..Default::default() }).filter(|_| !has_output),
            buffers: table(buffers),
            images: table(images),
            globals: table(globals.collect::<Result<Vec<_>>>()?),
            launch: at(Many::One(written.into())),
            ..Manifest::default()
        })
    }

    /// A compiled module knows a kernel or variable by its symbol. In source, the symbol depends on the compiler.
    fn symbol(&self, symbol: &str) -> String {
        text(&if self.code.is_source() { Name::of_symbol(symbol).path } else { symbol.to_owned() })
    }

    fn field(&mut self, field: &Field, buffer: &Buffer, ending: &Ending) -> Result<schema::Buffer> {
        let scalar = field.member.element.scalar;
        // An author's values are a reference. Recorded ones are only what the kernel gave, so they are snapshots.
        let is_stated = matches!(ending, Ending::Stated { .. });
        let longest_list = if is_stated { LONGEST_STATED_LIST } else { LONGEST_LIST };
        let mut values =
            |bytes: Option<&[u8]>| bytes.map_or(Ok(None), |bytes| self.values(bytes, scalar, longest_list));
        let (init, expect) = (values(field.init.as_deref())?, values(field.expect.as_deref().filter(|_| is_stated))?);
        let tolerance = tolerance::of(field, buffer, ending, self.tolerance);
        Ok(schema::Buffer {
            r#type: at(field.member.element.to_string()),
            length: sizes(&[field.member.length as u64]).filter(|_| field.member.length > 1),
            intent: at(format!("{:?}", field.intent).to_lowercase()),
            init,
            expect,
            tolerance: tolerance.and_then(at),
            ..schema::Buffer::default()
        })
    }

    fn values(&mut self, bytes: &[u8], scalar: Scalar, longest_list: usize) -> Result<Option<At<Form<Values>>>> {
        if let Some(form) = values::inline(bytes, scalar, longest_list) {
            return Ok(at(form));
        }
        let file = self.project.store_data(bytes)?;
        self.stored_bytes += file.metadata()?.len();
        Ok(at(Form::Table(Box::new(Values { file: at(self.path_to(&file)), ..Values::default() }))))
    }
}

/// A buffer's name outlasts edits to the source, so a line is given only where there is none.
fn allow(finding: &Finding) -> At<schema::Allow> {
    let line = finding.location.as_deref().and_then(|place| place.rsplit_once(':')?.1.parse::<u32>().ok());
    At::from(schema::Allow {
        reason: at(finding.reason.name()),
        buffer: finding.buffer.as_deref().map(text).and_then(at),
        line: line.filter(|&line| line > 0 && finding.buffer.is_none()).map(integer).and_then(at),
        why: at("the captured code has it; nobody has judged it yet"),
    })
}

fn geometry(geometry: &Geometry, api: Api) -> schema::Launch {
    let Geometry { outer, inner, offset, shared_bytes, cluster, cooperative } = geometry;
    let offset = offset.as_deref().filter(|offset| offset.iter().any(|&start| start > 0)).and_then(sizes);
    if api == Api::OpenCl {
        return schema::Launch {
            global: sizes(outer),
            local: inner.as_deref().and_then(sizes),
            offset,
            ..Default::default()
        };
    }
    // On CUDA a last axis of 1 says nothing; an OpenCL kernel could tell by `get_work_dim`.
    let short =
        |all: &[u64]| sizes(&all[..all.iter().rposition(|&size| size != 1).map_or(all.len().min(1), |last| last + 1)]);
    schema::Launch {
        grid: short(outer),
        block: inner.as_deref().and_then(short),
        shared: sizes(&[*shared_bytes]).filter(|_| *shared_bytes > 0),
        cluster: cluster.as_deref().and_then(short),
        cooperative: at(true).filter(|_| *cooperative),
        ..Default::default()
    }
}

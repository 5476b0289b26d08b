//! From a capture to a manifest, whatever its format was.
//!
//! A [`Plan`] decides what each memory is and how it is checked; a replay may refine it. [`Writer`] then spells the
//! plans in the types that parse a manifest, and stores what is too large to spell.

mod arguments;
mod layout;
mod plan;
#[cfg(test)]
mod tests;
mod values;

use super::identity::Identity;
use super::model::{Api, Argument, Capture, Ending, Geometry, Tolerance};
use super::program::Code;
use super::project::{Project, relative};
use crate::data::Scalar;
use crate::manifest::case::Intent;
use crate::manifest::named::Args;
use crate::manifest::schema::{self, Manifest, Table, Values};
use crate::manifest::value::{At, Form, Many, Plain};
use crate::manifest::{Document, ManifestFile};
use anyhow::{Result, anyhow};
use arguments::Arguments;
use plan::Field;
pub use plan::Plan;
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
    pub capture: &'a Capture,
    pub code: &'a Code,
    pub project: &'a mut Project,
    pub path: &'a Path,
    /// The user's tolerance for floating-point outputs.
    pub tolerance: Option<&'a Form<schema::Tolerance>>,
}

impl Writer<'_> {
    /// Stores the manifest with all that it needs, or else nothing.
    pub fn write(&mut self, plans: &[Plan], notes: &[String], identity: Identity, replace: bool) -> Result<()> {
        let written = self.manifest(plans).and_then(|manifest| {
            let text = self.opening(notes, identity) + &layout::to_text(&manifest)?;
            // A path that starts with `..` resolves only from a folder that exists.
            self.project.make_folder_for(self.path)?;
            self.check(&text)?;
            self.project.commit(self.path, &text, identity, replace)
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
    fn check(&self, text: &str) -> Result<()> {
        let project = crate::manifest::project::Project { root: self.project.root.clone(), ..Default::default() };
        let (path, text, name) = (self.path.to_owned(), text.to_owned(), String::new());
        let file = Arc::new(ManifestFile { path, shown: name.clone(), name, text, project, overrides: Vec::new() });
        let checked = Document::parse(file).and_then(|document| {
            (0..document.count()).try_for_each(|index| document.resolve(index, self.capture.api, None).map(drop))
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
        let is_stated = matches!(launch.ending, Ending::Stated { .. });
        let longest_list = if is_stated { LONGEST_STATED_LIST } else { LONGEST_LIST };
        let (mut buffers, mut images, mut masks) = (Vec::new(), Vec::new(), Vec::new());
        let mut names = plan.buffers.iter().map(|buffer| buffer.name.clone()).collect();
        for buffer in plan.buffers.iter().filter(|buffer| buffer.is_passed) {
            let mut fields = Vec::new();
            for field in &buffer.fields {
                let mut written = self.field(field, buffer.tolerance, longest_list)?;
                if let Some(mask) = &field.mask {
                    written.only = values::stretch(mask).and_then(at);
                    if written.only.is_none() {
                        let name = plan::unique(
                            &format!("{}_written", buffer.name_of(field).replace('.', "_")),
                            "_",
                            &mut names,
                        );
                        let (shape, init) = (sizes(&[mask.len() as u64]), self.values(mask, Scalar::U8, longest_list)?);
                        written.only = at(format!("{name}[i]"));
                        masks.push((name, schema::Host { r#type: at("u8"), shape, init }));
                    }
                }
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
        let args = launch.arguments.iter().enumerate();
        let args = args.map(|(index, argument)| arguments.argument(argument, plan.parameters.get(index)).map(At::from));
        let globals = launch.globals.iter().map(|(name, bound)| match bound {
            Argument::Pointer(pointer) => Ok((text(name), arguments.pointer(*pointer, false))),
            _ => Ok((text(name), arguments.argument(bound, None)?)),
        });
        let written = schema::Launch {
            entry: at(text(&launch.entry[0])),
            args: at(Args::List(args.collect::<Result<_>>()?)),
            ..geometry(&launch.geometry, self.capture.api)
        };
        let has_output = plan.fields().any(|(_, field)| matches!(field.intent, Intent::Out | Intent::InOut));
        let must_differ = launch.ending == Ending::Stated { must_differ: true } && has_output;
        let why = "the test states values that the kernel must not give";
        let xfail = schema::Xfail { why: at(why), reason: at("mismatch"), device: None };
        Ok(Manifest {
            requires: texts(self.capture.requires.iter().chain(&launch.requires))
                .filter(|_| !launch.requires.is_empty()),
            xfail: at(Many::One(xfail.into())).filter(|_| must_differ),
            kernel: at(schema::Kernel { launch: at("succeeds"), ..Default::default() }).filter(|_| !has_output),
            host: table(masks),
            buffers: table(buffers),
            images: table(images),
            globals: table(globals.collect::<Result<Vec<_>>>()?),
            launch: at(Many::One(written.into())),
            ..Manifest::default()
        })
    }

    fn field(&mut self, field: &Field, tolerance: Tolerance, longest_list: usize) -> Result<schema::Buffer> {
        let scalar = field.member.element.scalar;
        let mut values =
            |bytes: Option<&[u8]>| bytes.map_or(Ok(None), |bytes| self.values(bytes, scalar, longest_list));
        let (init, expect) = (values(field.init.as_deref())?, values(field.expect.as_deref())?);
        let bound = |bound| Some(Form::Table(Box::new(bound)));
        let tolerance = match tolerance {
            _ if matches!(field.intent, Intent::In | Intent::Scratch) => None,
            _ if scalar.is_float() && self.tolerance.is_some() => self.tolerance.cloned(),
            Tolerance::Exact => None,
            Tolerance::Apex => Some(Form::Plain(Plain::Text("apex".into()))),
            Tolerance::Ulp(ulp) => bound(schema::Tolerance { ulp: at(integer(ulp)), ..Default::default() }),
            Tolerance::Absolute(abs) => {
                let abs = if scalar.is_float() { Plain::Float(abs) } else { integer(abs as u64) };
                bound(schema::Tolerance { abs: at(abs), ..Default::default() })
            }
        };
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
        Ok(at(Form::Table(Box::new(Values { file: at(self.path_to(&file)), ..Values::default() }))))
    }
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

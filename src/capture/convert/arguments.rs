//! A launch's arguments, as a manifest writes them.

use super::plan::{Plan, agree, declared_type, layout};
use super::values::{integer, literals};
use super::{at, list};
use crate::capture::image::{Address, Sampler};
use crate::capture::model::{Api, Argument, Ending, Pointer};
use crate::data::{Scalar, Type};
use crate::declaration::{Kind, Parameter};
use crate::manifest::ADDRESS_MODES;
use crate::manifest::named::Args;
use crate::manifest::schema::{self, Arg};
use crate::manifest::value::{At, Form, Plain};
use anyhow::{Result, ensure};

const POINTER_BYTES: usize = 8;

pub struct Arguments<'a> {
    pub plan: &'a Plan<'a>,
    pub api: Api,
}

/// Reads a table as `args`, which only the manifest's own parser can.
#[derive(serde::Deserialize)]
struct Given {
    args: Args,
}

impl Given {
    fn text(table: toml::Table) -> String {
        format!("args = {}", toml::Value::Table(table))
    }
}

fn table(arg: Arg) -> Form<Arg> {
    Form::Table(Box::new(arg))
}

fn null() -> Form<Arg> {
    table(Arg { null: at(true), ..Arg::default() })
}

fn raw(bytes: &[u8]) -> Form<Arg> {
    table(Arg { bytes: at(hex::encode(bytes)), ..Arg::default() })
}

fn structure(fields: Vec<Form<Arg>>) -> Form<Arg> {
    table(Arg { fields: at(fields.into_iter().map(At::from).collect::<Vec<_>>()), ..Arg::default() })
}

/// `bytes` start with a value of this type; padding may follow it.
fn typed(bytes: &[u8], element: Type) -> Option<Form<Arg>> {
    let mut lanes = literals(&bytes[..element.lanes * element.scalar.size()], element.scalar)?;
    let value = if lanes.len() == 1 { lanes.remove(0) } else { list(lanes) };
    Some(table(Arg { values: [(element.to_string().into(), value.into())].into(), ..Arg::default() }))
}

fn sampling(sampler: Sampler) -> schema::Sampler {
    let address = ADDRESS_MODES.iter().find(|mode| mode.1 == sampler.address && mode.1 != Address::ClampToEdge);
    schema::Sampler {
        filter: at(if sampler.linear { "linear" } else { "nearest" }),
        address: address.and_then(|mode| at(mode.0)),
        normalized: at(true).filter(|_| sampler.normalized),
    }
}

impl Arguments<'_> {
    fn name(&self, memory: usize) -> String {
        self.plan.buffers[memory].name.clone()
    }

    /// By name where the case is built `from_source` and that names them all, and otherwise as a list. Nothing if
    /// each parameter takes the buffer of its own name.
    pub fn all(&self, from_source: bool) -> Result<Option<Args>> {
        let Plan { launch, parameters, .. } = self.plan;
        let forms = launch.arguments.iter().enumerate().map(|(nth, it)| self.argument(it, parameters.get(nth)));
        let forms = forms.collect::<Result<Vec<_>>>()?;
        // In a table, a struct's field may be taken for the key of a form.
        let is_clear = |it: &Parameter| !it.name.is_empty() && !it.fields.iter().any(|field| field.name == "bytes");
        let is_named = from_source && parameters.len() == forms.len() && parameters.iter().all(is_clear);
        if !is_named || matches!(launch.ending, Ending::Stated { .. }) {
            return Ok(Some(Args::List(forms.into_iter().map(At::from).collect())));
        }
        let mut table = toml::Table::new();
        for (parameter, form) in parameters.iter().zip(forms) {
            let value = toml::Value::try_from(form)?;
            // A number takes its parameter's type.
            let number = parameter.element.as_ref().and_then(|element| value.get(element));
            let number = number.filter(|number| number.is_integer() || number.is_float());
            if value.as_str() != Some(&parameter.name) {
                table.insert(parameter.name.clone(), number.unwrap_or(&value).clone());
            }
        }
        Ok(if table.is_empty() { None } else { Some(toml::from_str::<Given>(&Given::text(table))?.args) })
    }

    pub fn argument(&self, argument: &Argument, declared: Option<&Parameter>) -> Result<Form<Arg>> {
        let kind = declared.map(|declared| declared.kind);
        Ok(match argument {
            Argument::Value { bytes, pointers, .. } if !pointers.is_empty() => {
                let named = declared.and_then(|declared| self.declared_struct(bytes, pointers, declared));
                named.map_or_else(|| self.opaque_struct(bytes, pointers), Ok)?
            }
            Argument::Value { bytes, .. } if kind == Some(Kind::Buffer) => {
                if bytes.iter().all(|&byte| byte == 0) {
                    null()
                } else {
                    raw(bytes)
                }
            }
            Argument::Value { bytes, element, .. } => self.value(bytes, element.as_deref(), declared),
            // An address passed as an integer, or as a struct that holds nothing else.
            Argument::Pointer(pointer) if kind == Some(Kind::Value) && self.api == Api::Cuda => {
                match declared.and_then(declared_type) {
                    Some(_) => self.pointer(*pointer, true),
                    None => structure(vec![self.pointer(*pointer, false)]),
                }
            }
            Argument::Pointer(pointer) => self.pointer(*pointer, self.needs_cast(pointer.memory, declared)),
            Argument::Local(_) if kind == Some(Kind::Buffer) => null(),
            Argument::Null => null(),
            Argument::Local(size) => table(Arg { local: at(integer(*size)), ..Arg::default() }),
            Argument::Sampler(sampler) => table(Arg { sampler: at(sampling(*sampler)), ..Arg::default() }),
            Argument::Texture { memory, sampler } => {
                let schema::Sampler { filter, address, normalized } = sampler.map(sampling).unwrap_or_default();
                table(Arg { texture: at(self.name(*memory)), filter, address, normalized, ..Arg::default() })
            }
            Argument::Surface { memory } => table(Arg { surface: at(self.name(*memory)), ..Arg::default() }),
        })
    }

    fn needs_cast(&self, memory: usize, declared: Option<&Parameter>) -> bool {
        let buffer = &self.plan.buffers[memory];
        match declared.and_then(declared_type) {
            _ if buffer.image.is_some() => false,
            Some(wanted) => !agree(wanted.scalar, buffer.fields[0].member.element.scalar),
            // An OpenCL driver may know a type that the source hid from us.
            None => buffer.is_untyped && self.api == Api::OpenCl && declared.is_none_or(|it| it.fields.is_empty()),
        }
    }

    pub fn pointer(&self, Pointer { memory, offset }: Pointer, cast: bool) -> Form<Arg> {
        let elements = offset / self.plan.buffers[memory].stride as i64;
        if elements == 0 && !cast {
            return Form::Plain(Plain::Text(self.name(memory)));
        }
        let (offset, cast) = (at(integer(elements)).filter(|_| elements != 0), at(true).filter(|_| cast));
        table(Arg { buffer: at(self.name(memory)), offset, cast, ..Arg::default() })
    }

    fn value(&self, bytes: &[u8], recorded: Option<&str>, declared: Option<&Parameter>) -> Form<Arg> {
        // A CUDA module names no types, so nothing can contradict the plainest one.
        let word = Scalar::all().find(|scalar| scalar.bits() == *scalar && scalar.size() == bytes.len());
        let word = word.filter(|_| self.api == Api::Cuda && declared.is_none()).map(|scalar| Type { scalar, lanes: 1 });
        let candidates = [declared.and_then(declared_type), recorded.and_then(Type::parse), word];
        (candidates.into_iter().flatten().find(|element| element.layout(self.api).size == bytes.len()))
            .and_then(|element| typed(bytes, element))
            .or_else(|| self.declared_struct(bytes, &[], declared?))
            .unwrap_or_else(|| raw(bytes))
    }

    /// The struct field by field, if its declaration accounts for its size and for each pointer in it.
    fn declared_struct(&self, bytes: &[u8], pointers: &[(usize, Pointer)], declared: &Parameter) -> Option<Form<Arg>> {
        const MAX_VALUES: usize = 64;
        let (members, _) = layout(&declared.fields, self.api).filter(|(_, size)| *size == bytes.len())?;
        (members.iter().map(|member| member.length).sum::<usize>() <= MAX_VALUES).then_some(())?;
        let (mut fields, mut placed) = (Vec::new(), 0);
        for member in members {
            let size = member.element.layout(self.api).size;
            for at in (0..member.length).map(|index| member.offset + index * size) {
                fields.push(match pointers.iter().find(|pointer| pointer.0 == at) {
                    Some((_, pointer)) if member.element.scalar.size() == size && size == POINTER_BYTES => {
                        placed += 1;
                        self.pointer(*pointer, false)
                    }
                    _ => typed(&bytes[at..], member.element)?,
                });
            }
        }
        (placed == pointers.len()).then(|| structure(fields))
    }

    /// The pointers, with raw bytes between them.
    fn opaque_struct(&self, bytes: &[u8], pointers: &[(usize, Pointer)]) -> Result<Form<Arg>> {
        let (mut fields, mut done) = (Vec::new(), 0);
        for &(at, pointer) in pointers {
            let is_aligned = at.is_multiple_of(POINTER_BYTES) && bytes.len().is_multiple_of(POINTER_BYTES);
            ensure!(is_aligned && (done..bytes.len()).contains(&at), "a struct has a pointer at the odd offset {at}");
            fields.extend((done < at).then(|| raw(&bytes[done..at])));
            fields.push(self.pointer(pointer, false));
            done = at + POINTER_BYTES;
        }
        fields.extend((done < bytes.len()).then(|| raw(&bytes[done..])));
        Ok(structure(fields))
    }
}

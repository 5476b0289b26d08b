//! Checks the forms that an argument takes, and lays values out as the API does.

use super::ManifestFile;
use super::case::{Address, Arg, Buffer, Pointer, Sampling, Value, ValueForm};
use super::names::Names;
use super::problems::{Checked, required};
use super::schema;
use super::sources::SourceReader;
use super::value::{At, Form, Plain, is_set};
use crate::data::{Api, Layout, Type};
use crate::problem::{Problem, Span, closest, counted, unknown};
use std::collections::HashMap;

pub const ADDRESS_MODES: [(&str, Address); 5] = [
    ("clamp_to_edge", Address::ClampToEdge),
    ("clamp", Address::Clamp),
    ("repeat", Address::Repeat),
    ("mirrored_repeat", Address::MirroredRepeat),
    ("none", Address::None),
];

/// The size and the alignment of a pointer, a texture or a surface in a struct.
const HANDLE_BYTES: usize = 8;

/// The key that makes each kind of argument, and the keys that may go with it.
const KINDS: [(&str, &[&str]); 9] = [
    ("buffer", &["offset", "cast"]),
    ("struct", &[]),
    ("bytes", &[]),
    ("local", &[]),
    ("null", &[]),
    ("sampler", &[]),
    ("texture", &["filter", "address", "normalized"]),
    ("surface", &[]),
    ("tensor_map", &["box", "swizzle"]),
];

/// Whether a table with this key is one kind of argument, as with `buffer` or `f32`.
pub fn is_kind_of_argument(key: &str) -> bool {
    KINDS.iter().any(|(kind, _)| *kind == key) || Type::parse(key).is_some()
}

/// The buffer that each name passes, which a loop's `swap` changes.
pub struct Targets<'a> {
    pub buffers: &'a [Buffer],
    places: HashMap<&'a str, usize>,
    /// Only the places that pass another buffer than their own.
    swapped: HashMap<usize, usize>,
}

impl<'a> Targets<'a> {
    pub fn new(buffers: &'a [Buffer]) -> Self {
        let places = buffers.iter().enumerate().map(|(place, buffer)| (buffer.name.as_str(), place)).collect();
        Self { buffers, places, swapped: HashMap::new() }
    }

    pub fn contains(&self, name: &str) -> bool {
        self.places.contains_key(name)
    }

    /// Where the buffer of this name is declared, whatever has been swapped.
    pub fn place(&self, name: &At<String>, names: &Names) -> Checked<usize> {
        let text = names.text_at(name)?;
        if let Some(&place) = self.places.get(&*text) {
            return Ok(place);
        } else if names.parameters.contains_key(&*text) {
            let message = format!("`{text}` is a parameter; pass its value with a type, as in {{ u32 = \"{text}\" }}");
            return Err(Problem::new(&name.span, message));
        }
        let known = names.candidates(self.buffers.iter().map(|buffer| buffer.name.as_str()));
        Err(Problem::new(&name.span, unknown("buffer", &text, known)).for_lack_of(&text))
    }

    fn passed(&self, place: usize) -> usize {
        self.swapped.get(&place).copied().unwrap_or(place)
    }

    pub fn swap(&mut self, a: usize, b: usize) {
        self.swapped.extend([(a, self.passed(b)), (b, self.passed(a))]);
    }

    /// Runs `within`, and then takes back its swaps.
    pub fn scoped<T>(&mut self, within: impl FnOnce(&mut Self) -> T) -> T {
        let before = self.swapped.clone();
        let result = within(self);
        self.swapped = before;
        result
    }
}

/// Reads the arguments of one launch.
#[derive(Clone, Copy)]
pub struct ArgReader<'a> {
    pub file: &'a ManifestFile,
    pub names: &'a Names,
    pub api: Api,
    pub targets: &'a Targets<'a>,
}

impl<'a> ArgReader<'a> {
    pub fn values(&self) -> SourceReader<'a> {
        SourceReader { file: self.file, names: self.names }
    }

    fn target(&self, name: &At<String>) -> Checked<(usize, &'a Buffer)> {
        let index = self.targets.passed(self.targets.place(name, self.names)?);
        Ok((index, &self.targets.buffers[index]))
    }

    /// What one entry of `args` passes: one argument, or on OpenCL two for a texture.
    pub fn args(&self, form: &At<Form<schema::Arg>>) -> Checked<Vec<Arg>> {
        Ok(match (self.arg(form)?.0, self.api) {
            (Arg::Texture(image, sampling), Api::OpenCl) => vec![Arg::Image(image), Arg::Sampler(sampling)],
            (Arg::Surface(image), Api::OpenCl) => vec![Arg::Image(image)],
            (arg, _) => vec![arg],
        })
    }

    /// An argument, with its alignment as a field of a struct.
    pub fn arg(&self, form: &At<Form<schema::Arg>>) -> Checked<(Arg, usize)> {
        let span = &form.span;
        let table = match &form.value {
            Form::Table(table) => table,
            Form::Plain(Plain::Text(name)) => {
                let (index, buffer) = self.target(&At { value: name.clone(), span: span.clone() })?;
                let arg = match (buffer.image, self.api) {
                    (None, _) => Arg::Pointer(Pointer { buffer: index, offset: 0, cast: false }),
                    (Some(_), Api::OpenCl) => Arg::Image(index),
                    (Some(_), Api::Cuda) if buffer.is_input() => {
                        Arg::Texture(index, self.sampling(&None, &None, &None)?)
                    }
                    (Some(_), Api::Cuda) => Arg::Surface(index),
                };
                return Ok((arg, HANDLE_BYTES));
            }
            Form::Plain(_) => {
                return Err(Problem::new(span, "a value needs its type, as in { u32 = 5 } or { f32 = 2.5 }"));
            }
        };
        let keys = table.keys();
        let values = table.values.iter().map(|(name, value)| self.value(name, value));
        let mut values: Vec<_> = values.collect::<Checked<_>>()?;
        let kind = KINDS.iter().find(|(key, _)| keys.contains(key));
        if let Some((key, companions)) = kind
            && let Some(stray) = keys.iter().find(|other| *other != key && !companions.contains(other))
        {
            return Err(Problem::new(span, format!("`{stray}` does not go with `{key}`")));
        }
        match (kind.map(|(key, _)| *key), values.pop()) {
            (None, Some(value)) if keys.is_empty() && values.is_empty() => Ok(value),
            (Some("struct"), None) => self.structure(required(&table.fields, "struct", "this", span)?),
            (Some("bytes"), None) => Ok((self.without_buffer(table, span)?, 1)),
            (Some("local" | "sampler" | "null"), None) => Ok((self.without_buffer(table, span)?, HANDLE_BYTES)),
            (Some(key), None) => Ok((self.view_of_buffer(key, table, span)?, HANDLE_BYTES)),
            _ => Err(Problem::new(
                span,
                "an argument is one thing, such as { f32 = 2.5 }, { local = 1024 } or { buffer = \"x\" }",
            )),
        }
    }

    fn value(&self, name: &At<String>, value: &At<Plain>) -> Checked<(Arg, usize)> {
        let element = self.names.element_type(name).map_err(|problem| {
            match closest(name, schema::Arg::KEYS.iter().copied()) {
                Some(key) => Problem::new(&name.span, unknown("key", name, [key])),
                None => problem,
            }
        })?;
        let Type { scalar, lanes } = element;
        let mut bytes = self.values().list(value, &value.span, scalar)?;
        if !matches!(value.value, Plain::List(_)) {
            bytes = bytes.repeat(lanes);
        } else if bytes.len() != lanes * scalar.size() {
            return Err(Problem::new(&value.span, format!("{element} takes {}", counted(lanes, "value"))));
        }
        let layout = element.layout(self.api);
        bytes.resize(layout.size, 0);
        Ok((Arg::Value(Value { bytes, form: ValueForm::Typed(element), handles: Vec::new() }), layout.align))
    }

    fn structure(&self, fields: &At<Vec<At<Form<schema::Arg>>>>) -> Checked<(Arg, usize)> {
        let mut whole = Value { bytes: Vec::new(), form: ValueForm::Struct, handles: Vec::new() };
        let mut layout = Layout::EMPTY;
        for field in fields.iter() {
            let (arg, align) = self.arg(field)?;
            let misfit = || Problem::new(&field.span, format!("on {} this cannot be a field of a struct", self.api));
            let part = arg.into_field(self.api).ok_or_else(misfit)?;
            whole.place(layout.append(Layout { size: part.bytes.len(), align }), part);
        }
        if whole.bytes.is_empty() {
            return Err(Problem::new(&fields.span, "a struct needs at least one field"));
        }
        whole.bytes.resize(layout.padded().size, 0);
        Ok((Arg::Value(whole), layout.align))
    }

    /// Raw bytes, local memory, a sampler or a null pointer.
    fn without_buffer(&self, table: &schema::Arg, span: &Span) -> Checked<Arg> {
        let problem = |message: &str| Err(Problem::new(span, message));
        let on_cuda = self.api == Api::Cuda;
        if let Some(bytes) = &table.bytes {
            let digits: String = self.names.text_at(bytes)?.split_whitespace().collect();
            return match hex::decode(digits) {
                Ok(bytes) if !bytes.is_empty() => {
                    Ok(Arg::Value(Value { bytes, form: ValueForm::Raw, handles: Vec::new() }))
                }
                _ => problem("`bytes` are pairs of hexadecimal digits, such as \"01ff\""),
            };
        } else if let Some(size) = self.names.optional_size(&table.local)? {
            return if size == 0 && !on_cuda {
                problem("OpenCL cannot pass 0 bytes of local memory")
            } else {
                Ok(Arg::Local(size))
            };
        } else if let Some(sampler) = &table.sampler {
            let sampling = self.sampler(sampler)?;
            return if on_cuda {
                problem("CUDA has no sampler; { texture = \"image\", … } serves both APIs")
            } else {
                Ok(Arg::Sampler(sampling))
            };
        }
        if is_set(&table.null) { Ok(Arg::Null) } else { problem("write { null = true }") }
    }

    /// A pointer, a texture, a surface or a tensor map, as `kind` says.
    fn view_of_buffer(&self, kind: &str, table: &schema::Arg, span: &Span) -> Checked<Arg> {
        let problem = |message: &str| Err(Problem::new(span, message));
        let on_cuda = self.api == Api::Cuda;
        let mut names = [&table.buffer, &table.texture, &table.surface, &table.tensor_map].into_iter().flatten();
        let name = names.next().expect("the key of each of these kinds names a buffer");
        let (index, buffer) = self.target(name)?;
        let texel = buffer.element.filter(|it| it.scalar.size() < 8 && matches!(it.lanes, 1 | 2 | 4));
        match (buffer.image, kind) {
            (None, "buffer") => {
                let elements =
                    table.offset.as_ref().map_or(Ok(0), |offset| self.names.integer(offset, &offset.span))?;
                let offset = elements.saturating_mul(buffer.stride as i128);
                let cast = is_set(&table.cast);
                if offset.abs() > 1 << 40 {
                    problem("the offset is past the limit of 1 TiB")
                } else {
                    Ok(Arg::Pointer(Pointer { buffer: index, offset: offset as isize, cast }))
                }
            }
            (image, "texture") if image.is_some() || (on_cuda && texel.is_some()) => {
                Ok(Arg::Texture(index, self.sampling(&table.filter, &table.address, &table.normalized)?))
            }
            (Some(_), "surface") => Ok(Arg::Surface(index)),
            (None, "tensor_map") if on_cuda => self.tensor_map(table, span, index, buffer),
            (_, "tensor_map") => problem("a tensor map is for a buffer, on CUDA"),
            (_, "texture") => {
                problem("a texture is on an image, or on CUDA on a buffer of 1, 2 or 4 lanes of up to 32 bits")
            }
            (_, "surface") => problem("a surface is on an image"),
            _ => problem("an image has no pointer; pass its name alone"),
        }
    }

    fn tensor_map(&self, table: &schema::Arg, span: &Span, index: usize, buffer: &Buffer) -> Checked<Arg> {
        let tile = self.names.sizes(required(&table.tile, "box", "a tensor map", span)?, 5)?;
        let swizzle = self.names.optional_size(&table.swizzle)?.unwrap_or(0);
        let row_bytes = |shape: &[usize]| shape[shape.len() - 1] * buffer.stride;
        let fault = match () {
            () if buffer.element.is_none_or(|element| element.lanes > 1) => "a tensor map is of a buffer of scalars",
            () if tile.len() != buffer.shape.len() => "the `box` needs a size for each axis of the buffer",
            () if tile.iter().any(|size| !(1..=256).contains(size)) => "each size of the `box` is 1 to 256",
            () if !matches!(swizzle, 0 | 32 | 64 | 128) => "`swizzle` is 0, 32, 64 or 128",
            () if row_bytes(&tile) % 16 != 0 || (tile.len() > 1 && row_bytes(&buffer.shape) % 16 != 0) => {
                "a row of the `box`, and of the buffer, must be a multiple of 16 bytes"
            }
            () if swizzle != 0 && row_bytes(&tile) > swizzle => {
                "a row of the `box` cannot have more bytes than `swizzle`"
            }
            () => return Ok(Arg::TensorMap { buffer: index, tile, swizzle }),
        };
        Err(Problem::new(span, fault))
    }

    pub fn sampler(&self, table: &schema::Sampler) -> Checked<Sampling> {
        self.sampling(&table.filter, &table.address, &table.normalized)
    }

    fn sampling(
        &self,
        filter: &Option<At<String>>,
        address: &Option<At<String>>,
        normalized: &Option<At<bool>>,
    ) -> Checked<Sampling> {
        let filters = [("nearest", false), ("linear", true)];
        let sampling = Sampling {
            linear: filter.as_ref().map_or(Ok(false), |word| self.names.keyword(word, "filter", &filters))?,
            address: (address.as_ref())
                .map_or(Ok(Address::ClampToEdge), |word| self.names.keyword(word, "address mode", &ADDRESS_MODES))?,
            normalized: is_set(normalized),
        };
        match (sampling.address, address) {
            (Address::Repeat | Address::MirroredRepeat, Some(word)) if !sampling.normalized => {
                Err(Problem::new(&word.span, "an address mode that repeats needs `normalized = true`"))
            }
            _ => Ok(sampling),
        }
    }
}

//! Checks the types and shapes in `[host]`, `[buffers]` and `[images]`, and gives each array its name.

use super::ManifestFile;
use super::case::{Array, Buffer, Field, Image, Intent};
use super::names::Names;
use super::problems::{Checked, Problems, refuse, required};
use super::python::{Call, Shapes, is_call};
use super::schema::{self, Manifest, Values, entries};
use super::sources::SourceReader;
use super::value::{At, Form, Plain, is_set};
use crate::data::{Api, Layout, Scalar, Type, shape};
use crate::problem::{Problem, Span, buffer_of};
use opencl3::memory as cl;
use std::collections::{HashMap, VecDeque};

const MAX_BYTES: usize = 1 << 40;
const MAX_AXES: usize = 16;

pub const INTENTS: [(&str, Intent); 4] =
    [("in", Intent::In), ("out", Intent::Out), ("inout", Intent::InOut), ("scratch", Intent::Scratch)];

/// OpenCL's channel orders, each with its number of lanes. The first for a number is the default.
pub const CHANNEL_ORDERS: [(&str, (u32, usize)); 11] = [
    ("r", (cl::CL_R, 1)),
    ("rg", (cl::CL_RG, 2)),
    ("rgba", (cl::CL_RGBA, 4)),
    ("a", (cl::CL_A, 1)),
    ("intensity", (cl::CL_INTENSITY, 1)),
    ("luminance", (cl::CL_LUMINANCE, 1)),
    ("ra", (cl::CL_RA, 2)),
    ("bgra", (cl::CL_BGRA, 4)),
    ("argb", (cl::CL_ARGB, 4)),
    ("abgr", (cl::CL_ABGR, 4)),
    ("srgba", (cl::CL_sRGBA, 4)),
];

/// The table of a field, with that of its buffer, whose keys are its defaults. A plain buffer is both.
#[derive(Clone, Copy)]
pub struct FieldKeys<'a> {
    pub name: Option<&'a str>,
    pub own: &'a At<schema::Buffer>,
    pub buffer: &'a At<schema::Buffer>,
}

impl<'a> FieldKeys<'a> {
    /// What expressions and results call it, in a buffer of this name.
    pub fn array_name(self, buffer: &str) -> String {
        self.name.map_or(buffer.to_owned(), |field| format!("{buffer}.{field}"))
    }

    /// The field's own value, or else its buffer's if that `applies`.
    pub fn get<T>(self, key: fn(&schema::Buffer) -> &Option<At<T>>, applies: bool) -> &'a Option<At<T>> {
        if key(self.own).is_none() && applies { key(self.buffer) } else { key(self.own) }
    }
}

pub fn field_keys(buffer: &At<schema::Buffer>) -> Vec<FieldKeys<'_>> {
    match &buffer.fields {
        Some(fields) => fields.iter().map(|(name, own)| FieldKeys { name: Some(name), own, buffer }).collect(),
        None => vec![FieldKeys { name: None, own: buffer, buffer }],
    }
}

#[derive(Clone, Copy)]
enum Declaration<'a> {
    Host(&'a At<schema::Host>),
    Buffer { table: &'a At<schema::Buffer>, is_image: bool },
}

/// A buffer that has no values yet, with its table.
pub type Declared<'a> = (Buffer, &'a At<schema::Buffer>);

/// Adds every array to `names`, and returns the buffers and images. Second come the calls whose results would give the
/// shapes that `shapes` lacks.
pub fn arrays<'a>(
    manifest: &'a Manifest,
    file: &ManifestFile,
    api: Api,
    shapes: &Shapes,
    names: &mut Names,
    problems: &mut Problems,
) -> (Vec<Declared<'a>>, Vec<(String, Call)>) {
    let on_device = |is_image| move |(name, table)| (name, Declaration::Buffer { table, is_image });
    let mut queue: VecDeque<(&At<String>, Declaration)> = (entries(&manifest.buffers).map(on_device(false)))
        .chain(entries(&manifest.images).map(on_device(true)))
        .chain(entries(&manifest.host).map(|(name, table)| (name, Declaration::Host(table))))
        .collect();
    let mut declarer = Declarer { file, api, shapes, names, declared: Vec::new(), awaited: Vec::new() };

    // A shape may use `len` of an array that comes later. Such a declaration waits under that array's name.
    let mut waiting: HashMap<Option<String>, Vec<_>> = HashMap::new();
    declarer.names.allow_searches(false);
    while let Some((name, declaration)) = queue.pop_front() {
        match declarer.declare(name, declaration) {
            Ok(()) if waiting.is_empty() => {}
            Ok(()) => queue.extend(waiting.remove(&Some(name.value.clone())).unwrap_or_default()),
            Err(problem) => waiting.entry(problem.missing).or_default().push((name, declaration)),
        }
    }

    // What waits for Python waits under its own name, and holds up all that wait for it.
    let mut held_up: Vec<String> = declarer.awaited.iter().map(|(array, _)| buffer_of(array).to_owned()).collect();
    while let Some(name) = held_up.pop() {
        let waiters = waiting.remove(&Some(name.clone())).unwrap_or_default();
        held_up.extend(waiters.into_iter().map(|(waiter, _)| waiter.value.clone()));
        problems.deferred.insert(name);
    }

    let mut failed: Vec<_> = waiting.into_values().flatten().collect();
    failed.sort_by_key(|(name, _)| name.span.start);
    declarer.names.allow_searches(true);
    for (name, declaration) in failed {
        if problems.keep(declarer.declare(name, declaration)).is_none() {
            problems.mark_broken(name);
        }
    }
    (declarer.declared, declarer.awaited)
}

struct Declarer<'a, 'm> {
    file: &'a ManifestFile,
    api: Api,
    names: &'a mut Names,
    shapes: &'a Shapes,
    declared: Vec<Declared<'m>>,
    awaited: Vec<(String, Call)>,
}

/// An `init` or `expect` that may give an array its shape.
struct ShapeGiver<'a> {
    array: &'a str,
    values: &'a Option<At<Form<Values>>>,
    is_init: bool,
    /// The axes within an element.
    inner: &'a [usize],
}

impl<'m> Declarer<'_, 'm> {
    fn declare(&mut self, name: &At<String>, declaration: Declaration<'m>) -> Checked<()> {
        match declaration {
            Declaration::Host(table) => self.host_array(name, table),
            Declaration::Buffer { table, is_image } => {
                let buffer = self.buffer(name, table, is_image)?;
                self.declared.push((buffer, table));
                Ok(())
            }
        }
    }

    /// The shape in elements: as written, or else from the first of `givers` that has one. Python is the last resort.
    fn shape(&mut self, written: &Option<At<Plain>>, givers: &[ShapeGiver], span: &Span) -> Checked<Vec<usize>> {
        if let Some(written) = written {
            return self.names.sizes(written, MAX_AXES);
        }
        let reader = SourceReader { file: self.file, names: self.names };
        let mut lack = Problem::new(span, "this needs a `shape`, since no list or .npy file gives one");
        let mut first_call = None;
        for giver in givers {
            let Some(values) = giver.values else { continue };
            if let Some(given) = reader.shape_given_by(values)? {
                return in_elements(&given, giver.inner, &values.span);
            } else if let Form::Table(table) = &values.value {
                first_call = first_call.or(table.python.as_ref().map(|name| (name, giver)));
                if let Some(other) = self.names.optional_text(&table.same_as)? {
                    lack = lack.for_lack_of(&other);
                }
            }
        }
        let Some((name, giver)) = first_call else { return Err(lack) };
        if let Some(given) = self.shapes.get(giver.array) {
            return in_elements(given, giver.inner, &name.span);
        }
        self.awaited.push((giver.array.to_owned(), Call::read(name, false, giver.is_init, self.file, self.names)?));
        Err(lack.for_lack_of(giver.array))
    }

    fn add_array(&mut self, name: String, span: &Span, scalar: Scalar, shape: Vec<usize>) -> Checked<usize> {
        if self.names.arrays.contains_key(&name) || self.names.parameters.contains_key(&name) {
            return Err(Problem::new(span, format!("`{name}` is already the name of a parameter or an array")));
        }
        Ok(self.names.arrays.insert_full(name.clone(), Array { name, scalar, shape, init: None }).0)
    }

    fn host_array(&mut self, name: &At<String>, table: &At<schema::Host>) -> Checked<()> {
        let element = table.r#type.as_ref().map(|name| self.names.element_type(name)).transpose()?;
        let Type { scalar, lanes } = element.unwrap_or(Type { scalar: Scalar::F64, lanes: 1 });
        let inner = Vec::from_iter(Some(lanes).filter(|&lanes| lanes > 1));
        let giver = ShapeGiver { array: name, values: &table.init, is_init: true, inner: &inner };
        let shape = [self.shape(&table.shape, &[giver], &table.span)?, inner].concat();
        within_limit(&shape, scalar.size(), table.shape.as_ref().map_or(&table.span, |shape| &shape.span))?;
        self.add_array(name.value.clone(), &name.span, scalar, shape).map(drop)
    }

    fn buffer(&mut self, name: &At<String>, table: &At<schema::Buffer>, is_image: bool) -> Checked<Buffer> {
        let all_keys = field_keys(table);
        if let Some(fields) = &table.fields {
            refuse(&table.r#type, "a struct has no `type`; each of its `fields` has one")?;
            if is_image || fields.is_empty() {
                return Err(Problem::new(&fields.span, "only a buffer has `fields`, and then at least one"));
            }
        }
        refuse(&table.length, "only a field of a struct has a `length`; a buffer has a `shape`")?;
        let mut layout = Layout::EMPTY;
        let mut members = Vec::new();
        for keys in &all_keys {
            let what = if keys.name.is_some() { "a field" } else { "a buffer" };
            if keys.name.is_some() {
                refuse(&keys.own.shape, "a field takes its buffer's `shape`; for an array field write `length`")?;
                refuse(&keys.own.fields, "write the fields of an inner struct one by one")?;
            }
            if !is_image {
                refuse(&keys.own.normalized, "only an image can be `normalized`")?;
                refuse(&keys.own.order, "only an image has an `order`")?;
                refuse(&keys.own.layered, "only an image can be `layered`")?;
            }
            let element = self.names.element_type(required(&keys.own.r#type, "type", what, &keys.own.span)?)?;
            let intent = required(keys.get(|keys| &keys.intent, true), "intent", what, &keys.own.span)?;
            let length = self.names.optional_size(&keys.own.length)?;
            if length.is_some_and(|length| !(1..=1 << 20).contains(&length) || element.lanes == 3) {
                return Err(Problem::new(&keys.own.span, "a `length` is 1 to 1,048,576, and not of 3-vectors"));
            }
            let one = element.layout(self.api);
            let offset = layout.append(Layout { size: one.size * length.unwrap_or(1), ..one });
            let inner: Vec<usize> = length.into_iter().chain(Some(element.lanes).filter(|&lanes| lanes > 1)).collect();
            members.push((element, self.names.keyword(intent, "intent", &INTENTS)?, offset, inner));
        }
        let full_names: Vec<String> = all_keys.iter().map(|keys| keys.array_name(name)).collect();
        let mut givers = Vec::new();
        for ((keys, array), (_, intent, _, inner)) in all_keys.iter().zip(&full_names).zip(&members) {
            // What a field inherits is about every field, so only a function can give it a shape.
            let inherits = |values, applies| applies && is_call(values);
            let (init, expect) = (&table.init, &table.expect);
            let init = keys.get(|keys| &keys.init, inherits(init, *intent != Intent::Out));
            let expect = keys.get(|keys| &keys.expect, inherits(expect, matches!(intent, Intent::Out | Intent::InOut)));
            givers.push(ShapeGiver { array, values: init, is_init: true, inner });
            givers.push(ShapeGiver { array, values: expect, is_init: false, inner });
        }
        let shape = self.shape(&table.shape, &givers, &table.span)?;
        let stride = layout.padded().size;
        within_limit(&shape, stride, table.shape.as_ref().map_or(&table.span, |shape| &shape.span))?;
        let element = table.fields.is_none().then_some(members[0].0);
        let image = element.filter(|_| is_image).map(|element| self.image(table, element, &shape)).transpose()?;

        let mut fields = Vec::new();
        for (full_name, (element, intent, offset, inner)) in full_names.into_iter().zip(members) {
            let array = self.add_array(full_name, &name.span, element.scalar, [&shape[..], &inner].concat())?;
            fields.push(Field { array, offset, lanes: shape::count(&inner), intent, check: None });
        }
        Ok(Buffer { name: name.value.clone(), element, shape, stride, fields, image })
    }

    fn image(&self, table: &At<schema::Buffer>, element: Type, shape: &[usize]) -> Checked<Image> {
        let (normalized, layered) = (is_set(&table.normalized), is_set(&table.layered));
        let Type { scalar, lanes } = element;
        let order = match &table.order {
            Some(order) => Some(self.names.keyword(order, "channel order", &CHANNEL_ORDERS)?),
            None => CHANNEL_ORDERS.iter().map(|(_, order)| *order).find(|order| order.1 == lanes),
        };
        let fault = match order {
            _ if scalar.size() == 8 || (scalar.is_float() && !matches!(scalar, Scalar::F16 | Scalar::F32)) => {
                "an image holds f16, f32, or integers of up to 32 bits"
            }
            _ if normalized && (scalar.is_float() || scalar.size() > 2) => {
                "only 8- and 16-bit integers can be normalized"
            }
            _ if shape.len() > 3 || shape.len() <= usize::from(layered) || shape.contains(&0) => {
                "an image has 1 to 3 axes, its layers included, and none is empty"
            }
            Some(_) if table.order.is_some() && self.api == Api::Cuda => "CUDA has no channel `order`",
            Some((order, channels)) if channels == lanes => {
                return Ok(Image { normalized, layered, order, is_on_buffer: false });
            }
            _ => "an image has 1, 2 or 4 lanes, as many as its channel order has",
        };
        Err(Problem::new(&table.span, fault))
    }
}

/// The shape `given` to all scalars, without the `inner` axes of an element.
fn in_elements(given: &[usize], inner: &[usize], span: &Span) -> Checked<Vec<usize>> {
    let (count, lanes) = (shape::count(given), shape::count(inner));
    match given.strip_suffix(inner) {
        _ if given.len() > MAX_AXES => Err(Problem::new(span, "this has more than the limit of 16 axes")),
        Some(outer) if !outer.is_empty() => Ok(outer.to_vec()),
        _ if count.is_multiple_of(lanes) => Ok(vec![count / lanes]),
        _ => Err(Problem::new(span, format!("{count} values do not fill elements of {lanes} lanes"))),
    }
}

fn within_limit(shape: &[usize], stride: usize, span: &Span) -> Checked<()> {
    if shape::count(shape).saturating_mul(stride) <= MAX_BYTES && shape.iter().all(|&axis| axis <= MAX_BYTES) {
        return Ok(());
    }
    Err(Problem::new(span, format!("the shape {shape:?} is past the limit of 1 TiB in one buffer")))
}

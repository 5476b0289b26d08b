//! What each memory of a launch is called, what it holds, and how it is checked.

use crate::capture::image::Image;
use crate::capture::model::{Access, Api, Argument, Ending, Launch, Memory, Pointer, Tolerance};
use crate::capture::program::{Code, readable};
use crate::data::{Layout, Scalar, Type};
use crate::declaration::{Kind, Parameter, Usage};
use crate::execute::probe::Variation;
use crate::manifest::case::Intent;
use crate::os::Bytes;
use crate::outcome::Finding;
use anyhow::{Result, ensure};
use std::collections::HashSet;

/// A struct with more fields is easier to read as plain words.
const MAX_FIELDS: usize = 32;

/// One launch, ready to be written.
#[derive(Clone)]
pub struct Plan<'a> {
    pub launch: &'a Launch,
    /// One for each argument, or none if the declaration is unknown.
    pub parameters: Vec<Parameter>,
    /// One for each memory.
    pub buffers: Vec<Buffer>,
    /// What the checker found in the captured code: the first of each kind in each buffer.
    pub allowed: Vec<Finding>,
}

#[derive(Clone)]
pub struct Buffer {
    pub name: String,
    pub shape: Vec<u64>,
    /// Bytes from one element to the next.
    pub stride: usize,
    pub image: Option<Image>,
    /// A struct's fields, or else one with no name.
    pub fields: Vec<Field>,
    /// Nothing said what it holds, so it is taken as plain words.
    pub is_untyped: bool,
    /// Nothing says that the kernel only reads it.
    pub is_writable: bool,
    /// An argument or a module variable leads to it.
    pub is_passed: bool,
    pub tolerance: Tolerance,
    pub variation: Variation,
}

/// Its values are dense: scalars with no padding between them.
#[derive(Clone)]
pub struct Field {
    pub member: Member,
    pub intent: Intent,
    pub init: Option<Bytes>,
    pub expect: Option<Bytes>,
}

/// Where a field lies in an element.
#[derive(Clone)]
pub struct Member {
    pub name: Option<String>,
    pub element: Type,
    /// More than 1 for an array.
    pub length: usize,
    pub offset: usize,
}

/// An argument or a module variable that leads to a memory.
struct User<'a> {
    name: String,
    declared: Option<&'a Parameter>,
    is_texture: bool,
    offset: i64,
}

pub fn declared_type(parameter: &Parameter) -> Option<Type> {
    Type::parse(parameter.element.as_deref()?)
}

/// The members of a struct and its size. A pointer or another handle counts as a `u64`.
pub fn layout(fields: &[Parameter], api: Api) -> Option<(Vec<Member>, usize)> {
    let mut whole = Layout::EMPTY;
    let members = fields.iter().map(|field| {
        let handle = Type { scalar: Scalar::U64, lanes: 1 };
        let element = if field.kind == Kind::Value { declared_type(field)? } else { handle };
        (field.count == 1 || field.count <= 1 << 16 && element.lanes != 3).then_some(())?;
        let one = element.layout(api);
        let offset = whole.append(Layout { size: one.size * field.count, ..one });
        Some(Member { name: Some(identifier(&field.name)), element, length: field.count, offset })
    });
    let members = members.collect::<Option<Vec<_>>>().filter(|members| (1..=MAX_FIELDS).contains(&members.len()))?;
    Some((members, whole.padded().size))
}

/// What the runner's check of an argument's type lets pass.
pub fn agree(a: Scalar, b: Scalar) -> bool {
    a == b || !a.is_float() && !b.is_float() && a.size() == b.size()
}

fn identifier(text: &str) -> String {
    let name: String =
        text.chars().map(|letter| if letter.is_ascii_alphanumeric() { letter } else { '_' }).take(64).collect();
    if name.starts_with(|first: char| !first.is_ascii_digit()) { name } else { format!("_{name}") }
}

/// `name`, or it with the first number that makes it new.
pub fn unique(name: &str, separator: &str, taken: &mut HashSet<String>) -> String {
    let mut names = std::iter::once(name.to_owned()).chain((2..).map(|number| format!("{name}{separator}{number}")));
    names.find(|name| taken.insert(name.clone())).expect("the names have no end")
}

impl<'a> Plan<'a> {
    pub fn new(launch: &'a Launch, code: &Code, api: Api) -> Result<Self> {
        let parameters = code.declaration(launch).map(|kernel| kernel.parameters).unwrap_or_default();
        let mut users: Vec<Vec<User>> = launch.memories.iter().map(|_| Vec::new()).collect();
        let arguments = launch
            .arguments
            .iter()
            .enumerate()
            .map(|(index, argument)| (format!("arg{index}"), parameters.get(index), argument));
        let globals = launch.globals.iter().map(|(name, bound)| (readable(name), code.variable(name), bound));
        for (name, declared, argument) in arguments.chain(globals) {
            let mut add = |memory: usize, declared, offset| {
                let is_texture = matches!(argument, Argument::Texture { .. });
                users[memory].push(User { name: name.clone(), declared, is_texture, offset });
            };
            match argument {
                Argument::Pointer(Pointer { memory, offset }) => add(*memory, declared, *offset),
                Argument::Value { pointers, .. } => {
                    let fields = declared.map_or(&[][..], |declared| &declared.fields);
                    let members = layout(fields, api).unwrap_or_default().0;
                    for (at, pointer) in pointers {
                        let field = members.iter().zip(fields).find(|(member, _)| member.offset == *at);
                        let field = field.map(|(_, field)| field).filter(|field| field.kind == Kind::Buffer);
                        add(pointer.memory, field, pointer.offset);
                    }
                }
                _ => argument.memories().for_each(|memory| add(memory, declared, 0)),
            }
        }
        let mut names = HashSet::new();
        let mut named = vec![String::new(); users.len()];
        for index in launch.passed_memories() {
            let (memory, users) = (&launch.memories[index], &users[index]);
            let declared = users.iter().filter_map(|user| Some(&user.declared?.name)).find(|name| !name.is_empty());
            named[index] =
                unique(&identifier(declared.or(memory.name.as_ref()).unwrap_or(&users[0].name)), "_", &mut names);
        }
        let memories = launch.memories.iter().zip(&users).zip(named);
        let buffers = memories.map(|((memory, users), name)| buffer(name, memory, users, &launch.ending, api));
        Ok(Self { launch, buffers: buffers.collect::<Result<_>>()?, parameters, allowed: Vec::new() })
    }

    pub fn allowing(self, findings: &[Finding]) -> Self {
        let mut seen = HashSet::new();
        let is_new = |it: &&Finding| seen.insert((it.reason.name(), it.buffer.clone().or(it.location.clone())));
        Self { allowed: findings.iter().filter(is_new).cloned().collect(), ..self }
    }

    pub fn fields(&self) -> impl Iterator<Item = (&Buffer, &Field)> {
        self.buffers
            .iter()
            .filter(|buffer| buffer.is_passed)
            .flat_map(|buffer| buffer.fields.iter().map(move |field| (buffer, field)))
    }

    /// What a reader of the manifest should know.
    pub fn notes(&self) -> Vec<String> {
        let launch = self.launch;
        let mut notes = Vec::new();
        let outputs = self.buffers.iter().filter(|buffer| buffer.fields[0].expect.is_some());
        match &launch.ending {
            Ending::Faulted(cause) => notes.push(format!(
                "the launch failed ({cause}) and left no outputs, so the case fails until the kernel is fixed, and is then \
                 snapshot-tested"
            )),
            Ending::Unrecorded => notes.push("the capture has no outputs, so they are snapshot-tested".into()),
            Ending::Stated { must_differ: true } if outputs.count() > 1 => {
                notes.push("a test wants every output to differ, and `xfail` is content with one".into());
            }
            _ => {}
        }
        for Finding { reason, message, .. } in &self.allowed {
            let first_line = message.lines().next().unwrap_or_default().trim_end_matches(['.', ':']);
            notes.push(format!("the checker found `{reason}`, which `allow` accepts until it is mended: {first_line}"));
        }
        for Buffer { name, variation, .. } in self.buffers.iter().filter(|buffer| buffer.is_passed) {
            notes.extend(match variation {
                Variation::Steady => None,
                Variation::Noisy(noise) => {
                    Some(format!("{name} varies from run to run, by up to {noise:.1e} of its size"))
                }
                Variation::Unordered => Some(format!("{name} comes in another order from run to run")),
                Variation::Erratic => Some(format!("{name} varies too much from run to run to be checked")),
            });
        }
        for argument in launch.arguments.iter().chain(launch.globals.iter().map(|(_, bound)| bound)) {
            if let Argument::Texture { memory, sampler: None } = argument
                && self.buffers[*memory].is_untyped
            {
                let name = &self.buffers[*memory].name;
                notes
                    .push(format!("neither the capture nor the code shows the texel type of {name}; check its `type`"));
            }
        }
        notes
    }

    /// Whether a kernel that does nothing would pass.
    pub fn changes_nothing(&self) -> bool {
        self.launch.ending == Ending::Completed
            && self.fields().all(|(_, field)| field.expect.is_none() || field.expect == field.init)
    }
}

/// The members of one element and its size, if anything tells them and they fit.
fn element(memory: &Memory, users: &[User], is_stated: bool, api: Api) -> Option<(Vec<Member>, usize)> {
    let fits = |(_, stride): &(Vec<Member>, usize)| {
        memory.size.is_multiple_of(*stride) && users.iter().all(|user| user.offset % *stride as i64 == 0)
    };
    let plain = |element: Type| (vec![Member { name: None, element, length: 1, offset: 0 }], element.layout(api).size);
    let recorded = memory.element.as_deref().and_then(Type::parse);
    let all_declared = || users.iter().map(|user| declared_type(user.declared?));
    let declared = all_declared().flatten().next();
    // Compared as floats, integers that look like NaN would all be equal.
    if let Some(Type { scalar, .. }) = declared
        && !all_declared().all(|other| other.map_or(!scalar.is_float(), |other| agree(scalar, other.scalar)))
    {
        return None;
    }
    // A format may record the scalar alone, where the declaration has the lanes too.
    let refined = declared.filter(|declared| {
        recorded.is_none_or(|recorded| recorded.scalar == declared.scalar && recorded.lanes == 1 && !is_stated)
    });
    let is_texel = users.iter().any(|user| user.is_texture);
    let typed = if is_texel { recorded.or(declared) } else { refined.or(recorded) };
    if let Some(element) = typed {
        return [element, Type { lanes: 1, ..element }].map(plain).into_iter().find(fits);
    }
    // Padding is not stored, so every user must agree that it is padding.
    let fields = &users.first()?.declared?.fields;
    let is_agreed = users.iter().all(|user| user.declared.is_some_and(|declared| declared.fields == *fields));
    layout(fields, api).filter(|found| is_agreed && fits(found))
}

fn buffer(name: String, memory: &Memory, users: &[User], ending: &Ending, api: Api) -> Result<Buffer> {
    let mut image = memory.image.clone();
    if let Some(image) = &mut image
        && let Some(Kind::Image { axes, layered }) = users.iter().find_map(|user| Some(user.declared?.kind))
    {
        // Some formats record a 1D image as a 2D one.
        if axes == 1 && matches!(image.shape[..], [1, _]) {
            image.shape.remove(0);
        }
        image.layered |= layered && axes == image.shape.len();
    }
    let whole = |scalar: Scalar, lanes: usize| {
        (vec![Member { name: None, element: Type { scalar, lanes }, length: 1, offset: 0 }], scalar.size() * lanes)
    };
    let typed = match &image {
        Some(image) => Scalar::parse(image.channel).map(|scalar| whole(scalar, image.channels as usize)),
        None => element(memory, users, matches!(ending, Ending::Stated { .. }), api),
    };
    let is_untyped = typed.is_none();
    let is_in_words = memory.size.is_multiple_of(4) && users.iter().all(|user| user.offset % 4 == 0);
    let (members, stride) = typed.unwrap_or(whole(if is_in_words { Scalar::U32 } else { Scalar::U8 }, 1));
    let is_whole = memory.before.iter().chain(&memory.after).all(|bytes| bytes.len() == memory.size);
    ensure!(is_whole, "inconsistent: the contents of {name} are not of its size, {} bytes", memory.size);

    let usage = |user: &User| match user.declared {
        _ if user.is_texture => Usage::Read,
        declared => declared.map_or(Usage::Any, |declared| declared.usage),
    };
    let is_writable = memory.access != Some(Access::Read) && users.iter().any(|user| usage(user) != Usage::Read);
    let is_write_only = users.iter().all(|user| usage(user) == Usage::Write);
    let fields = members.into_iter().map(|member| {
        let [init, expect] = [&memory.before, &memory.after].map(|bytes| Some(member.dense(bytes.as_ref()?, stride)));
        let size = member.size();
        let is_unread = || memory.needed.as_ref().is_some_and(|needed| !member.dense(needed, stride).contains(&1));
        let scalar_size = member.element.scalar.size();
        let (intent, init, expect) = match (ending, init, expect) {
            (_, before, _) if memory.variation == Variation::Erratic => (Intent::Scratch, before, None),
            (_, None, Some(after)) => (Intent::Out, None, Some(after)),
            (Ending::Completed, Some(before), Some(after)) if before == after && memory.access.is_none() => {
                (Intent::In, Some(before), None)
            }
            (_, Some(before), Some(after))
                if (is_write_only || is_unread())
                    && before.chunks(scalar_size).zip(after.chunks(scalar_size)).all(|(old, new)| old != new) =>
            {
                (Intent::Out, None, Some(after))
            }
            (_, before, Some(after)) => (Intent::InOut, before, Some(after)),
            // Its author never looked at it again, so a write to it is no fault.
            (Ending::Stated { .. }, before, None) if is_writable => (Intent::Scratch, before, None),
            // A kernel that is yet to be fixed may write only a part, so the rest needs a value.
            (Ending::Faulted(_) | Ending::Unrecorded, before, None) if is_writable => {
                (Intent::InOut, before.or_else(|| Some(vec![0; memory.size / stride * size].into())), None)
            }
            (_, None, None) => (Intent::Scratch, None, None),
            (_, before, None) => (Intent::In, before, None),
        };
        Field { member, intent, init, expect }
    });
    let shape = image.as_ref().map_or(vec![(memory.size / stride) as u64], |image| image.shape.clone());
    Ok(Buffer {
        name,
        shape,
        stride,
        image,
        fields: fields.collect(),
        is_untyped,
        is_writable,
        is_passed: !users.is_empty(),
        tolerance: memory.tolerance,
        variation: memory.variation,
    })
}

impl Member {
    /// Without padding.
    pub fn size(&self) -> usize {
        self.length * self.element.lanes * self.element.scalar.size()
    }

    fn dense(&self, elements: &Bytes, stride: usize) -> Bytes {
        if self.size() == stride {
            return elements.clone();
        }
        let mut dense = Vec::with_capacity(elements.len() / stride * self.size());
        elements
            .chunks_exact(stride)
            .for_each(|element| dense.extend_from_slice(&element[self.offset..][..self.size()]));
        dense.into()
    }
}

impl Buffer {
    pub fn type_name(&self) -> String {
        match &self.fields[0].member {
            _ if self.is_untyped => "untyped".into(),
            Member { name: None, element, .. } => element.to_string(),
            _ => "struct".into(),
        }
    }

    /// What expressions and reports call one of its fields.
    pub fn name_of(&self, field: &Field) -> String {
        field.member.name.as_ref().map_or(self.name.clone(), |member| format!("{}.{member}", self.name))
    }
}

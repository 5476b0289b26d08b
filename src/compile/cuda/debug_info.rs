//! The names and types of kernels' parameters, down to the fields of structs, from the DWARF in debug PTX.

use super::Interface;
use crate::compile::signature::{Member, Parameter, Space};
use crate::data::{Scalar, Type};
use crate::source::symbol::built_in;
use gimli::{AttributeValue, DwAt, EndianSlice, LittleEndian, UnitOffset};
use std::collections::{HashMap, HashSet};

/// Deeper structs, and longer chains of typedefs, are left unknown.
const MOST_DEPTH: usize = 32;

type Bytes<'a> = EndianSlice<'a, LittleEndian>;
type Entry<'a> = gimli::DebuggingInformationEntry<Bytes<'a>>;

/// By the symbol of each kernel of `interface` that the PTX describes.
pub fn parameters(ptx: &str, interface: &Interface) -> HashMap<String, Vec<Parameter>> {
    let kernels: HashSet<&str> = interface.kernels().iter().map(|kernel| kernel.symbol.as_str()).collect();
    let mut found = HashMap::new();
    each_entry(ptx, |unit, entry| {
        let names = [gimli::DW_AT_MIPS_linkage_name, gimli::DW_AT_linkage_name, gimli::DW_AT_name];
        if entry.tag() == gimli::DW_TAG_subprogram
            && entry.has_attr(gimli::DW_AT_low_pc)
            && let Some(symbol) = names.into_iter().find_map(|name| unit.text(entry, name))
            && kernels.contains(symbol.as_str())
        {
            let formal = unit.children(entry).into_iter().filter(|it| it.tag() == gimli::DW_TAG_formal_parameter);
            found.insert(symbol, formal.map(|parameter| unit.declared(&parameter, 0).0).collect());
        }
    });
    found
}

pub fn each_entry(ptx: &str, mut visit: impl for<'a> FnMut(&Unit<'a>, &Entry<'a>)) {
    let sections = sections(ptx);
    let section = |id: gimli::SectionId| {
        Ok::<_, ()>(Bytes::new(sections.get(id.name()).map_or(&[], Vec::as_slice), LittleEndian))
    };
    let Ok(dwarf) = gimli::Dwarf::load(section) else { return };
    let mut headers = dwarf.units();
    while let Ok(Some(header)) = headers.next() {
        let Ok(abbreviations) = dwarf.abbreviations(&header) else { continue };
        let unit = Unit { dwarf: &dwarf, header: &header, abbreviations: &abbreviations };
        let mut entries = header.entries(&abbreviations);
        while let Ok(Some(entry)) = entries.next_dfs() {
            visit(&unit, entry);
        }
    }
}

/// The bytes of each `.section`, which PTX writes as lists of numbers and labels.
fn sections(ptx: &str) -> HashMap<&str, Vec<u8>> {
    let mut labels = HashMap::new();
    let mut sections = HashMap::new();
    // A label may be used before it is defined, so the first round only finds them.
    for _ in 0..2 {
        for section in ptx.split(".section").skip(1) {
            let Some((name, rest)) = section.split_once('{') else { continue };
            let mut bytes = Vec::new();
            for line in rest.split('}').next().unwrap_or_default().lines() {
                let line = line.split("//").next().unwrap_or_default().trim();
                if let Some(label) = line.strip_suffix(':') {
                    labels.insert(label, bytes.len() as u64);
                } else if let Some((bits, values)) = line.strip_prefix(".b").and_then(|it| it.split_once([' ', '\t'])) {
                    let size = bits.parse::<usize>().map_or(1, |bits| (bits / 8).min(8));
                    for value in values.split(',').map(str::trim) {
                        let number = value.parse().ok().or_else(|| labels.get(value).copied()).unwrap_or(0u64);
                        bytes.extend(&number.to_le_bytes()[..size]);
                    }
                }
            }
            sections.insert(name.trim(), bytes);
        }
        if labels.is_empty() {
            break;
        }
    }
    sections
}

pub struct Unit<'a> {
    dwarf: &'a gimli::Dwarf<Bytes<'a>>,
    header: &'a gimli::UnitHeader<Bytes<'a>>,
    abbreviations: &'a gimli::Abbreviations,
}

impl<'a> Unit<'a> {
    fn text(&self, entry: &Entry<'a>, attribute: DwAt) -> Option<String> {
        let text = entry.attr_value(attribute)?.string_value(&self.dwarf.debug_str)?;
        Some(text.to_string_lossy().into_owned())
    }

    fn number(entry: &Entry, attribute: DwAt) -> Option<usize> {
        entry.attr_value(attribute)?.udata_value()?.try_into().ok()
    }

    fn type_of(&self, entry: &Entry<'a>) -> Option<Entry<'a>> {
        let offset = match entry.attr_value(gimli::DW_AT_type)? {
            AttributeValue::UnitRef(offset) => offset,
            AttributeValue::DebugInfoRef(offset) => offset.to_unit_offset(self.header)?,
            _ => return None,
        };
        self.header.entry(self.abbreviations, offset).ok()
    }

    fn children(&self, entry: &Entry<'a>) -> Vec<Entry<'a>> {
        let list = |offset: UnitOffset| -> gimli::Result<Vec<Entry<'a>>> {
            let mut tree = self.header.entries_tree(self.abbreviations, Some(offset))?;
            let (mut nodes, mut children) = (tree.root()?.children(), Vec::new());
            while let Some(node) = nodes.next()? {
                children.push(node.entry().clone());
            }
            Ok(children)
        };
        list(entry.offset()).unwrap_or_default()
    }

    /// The bytes that a variable or a type takes.
    pub fn size_of(&self, entry: &Entry<'a>) -> Option<usize> {
        let (mut entry, mut count) = (entry.clone(), 1_usize);
        for _ in 0..MOST_DEPTH {
            if let Some(size) = Self::number(&entry, gimli::DW_AT_byte_size) {
                return size.checked_mul(count);
            }
            match entry.tag() {
                gimli::DW_TAG_pointer_type | gimli::DW_TAG_reference_type => return count.checked_mul(8),
                gimli::DW_TAG_array_type => {
                    count = self.children(&entry).iter().map(axis_length).try_fold(count, usize::checked_mul)?
                }
                _ => {}
            }
            entry = self.type_of(&entry)?;
        }
        None
    }

    /// A parameter or a field, with its number of items if it is an array.
    fn declared(&self, entry: &Entry<'a>, depth: usize) -> (Parameter, usize) {
        let (described, count) = self.describe(self.type_of(entry), depth);
        (Parameter { name: self.text(entry, gimli::DW_AT_name).unwrap_or_default(), ..described }, count)
    }

    fn describe(&self, entry: Option<Entry<'a>>, depth: usize) -> (Parameter, usize) {
        let value = |type_name: String| Parameter { type_name, space: Space::Value, ..Parameter::default() };
        let Some(entry) = entry.filter(|_| depth < MOST_DEPTH) else { return (value("void".into()), 1) };
        let name = self.text(&entry, gimli::DW_AT_name).unwrap_or_default();
        let size = Self::number(&entry, gimli::DW_AT_byte_size);
        let inner = |depth| self.describe(self.type_of(&entry), depth);
        let described = match entry.tag() {
            gimli::DW_TAG_typedef => {
                let (named, count) = inner(depth + 1);
                return (Parameter { type_name: name, ..named }, count);
            }
            gimli::DW_TAG_array_type => {
                let (item, count) = inner(depth + 1);
                return (item, self.children(&entry).iter().map(axis_length).fold(count, usize::saturating_mul));
            }
            gimli::DW_TAG_pointer_type | gimli::DW_TAG_reference_type => {
                // What is pointed to may point back, and its fields are not needed.
                let (pointee, _) = inner(depth.max(MOST_DEPTH / 2) + 1);
                let element = pointee.element.filter(|_| pointee.space == Space::Value);
                let pointer = value(format!("{}*", pointee.type_name));
                Parameter { space: Space::Global, size: Some(8), element, ..pointer }
            }
            gimli::DW_TAG_base_type => {
                Parameter { element: built_in(&name), is_bool: name == "bool", size, ..value(name) }
            }
            gimli::DW_TAG_enumeration_type => Parameter { element: self.enum_type(&entry, size), size, ..value(name) },
            gimli::DW_TAG_structure_type | gimli::DW_TAG_class_type => match built_in(&name) {
                Some(element) if element.lanes == 1 => Parameter { element: Some(element), size, ..value(name) },
                // A vector may be given as a list, or by its fields.
                element @ Some(_) => {
                    Parameter { element, members: self.members(&entry, depth).unwrap_or_default(), size, ..value(name) }
                }
                None if depth >= MOST_DEPTH / 2 => Parameter { size, ..value(name) },
                None => Parameter { members: self.members(&entry, depth).unwrap_or_default(), size, ..value(name) },
            },
            gimli::DW_TAG_const_type | gimli::DW_TAG_volatile_type | gimli::DW_TAG_restrict_type => {
                return inner(depth + 1);
            }
            _ => Parameter { size, ..value(name) },
        };
        (described, 1)
    }

    /// Signed, unless the enum says otherwise.
    fn enum_type(&self, entry: &Entry<'a>, size: Option<usize>) -> Option<Type> {
        let stated = self.describe(self.type_of(entry), MOST_DEPTH / 2).0.element;
        let signed = Scalar::all().find(|scalar| scalar.is_signed_integer() && Some(scalar.size()) == size);
        stated.or(signed.map(|scalar| Type { scalar, lanes: 1 }))
    }

    /// Nothing, if some field has no name or no bytes of its own.
    fn members(&self, entry: &Entry<'a>, depth: usize) -> Option<Vec<Member>> {
        let mut members = Vec::new();
        for child in self.children(entry) {
            // A static field has no place.
            let Some(offset) = offset_of(&child) else { continue };
            let (declared, count) = self.declared(&child, depth + 1);
            // CUDA 13.0 gives a base class as a field with such a name.
            if child.tag() == gimli::DW_TAG_inheritance || declared.name.starts_with("__b_") {
                members.extend(declared.members.into_iter().map(|it| Member { offset: offset + it.offset, ..it }));
            } else if child.has_attr(gimli::DW_AT_bit_size) || declared.name.is_empty() {
                return None;
            } else {
                members.push(Member { offset, count, declared });
            }
        }
        Some(members)
    }
}

fn axis_length(axis: &Entry) -> usize {
    let last = || Unit::number(axis, gimli::DW_AT_upper_bound)?.checked_add(1);
    Unit::number(axis, gimli::DW_AT_count).or_else(last).unwrap_or(0)
}

/// DWARF 2 gives a field's offset as a little program that adds it.
fn offset_of(field: &Entry) -> Option<usize> {
    let place = field.attr_value(gimli::DW_AT_data_member_location)?;
    let offset = place.udata_value().or_else(|| {
        let program = place.exprloc_value()?.0.slice();
        let mut operand = Bytes::new(program.strip_prefix(&[gimli::DW_OP_plus_uconst.0])?, LittleEndian);
        gimli::leb128::read::unsigned(&mut operand).ok()
    });
    offset?.try_into().ok()
}

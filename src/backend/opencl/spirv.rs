//! The parameters of a SPIR-V module's kernels, which drivers need not tell.

use crate::backend::{Parameter, Space};
use crate::data::{Api, Scalar, Type};
use std::collections::HashMap;

const MAGIC: u32 = 0x0723_0203;
const HEADER_WORDS: usize = 5;

// Opcodes.
const NAME: u32 = 5;
const ENTRY_POINT: u32 = 15;
const TYPE_INT: u32 = 21;
const TYPE_FLOAT: u32 = 22;
const TYPE_VECTOR: u32 = 23;
const TYPE_IMAGE: u32 = 25;
const TYPE_SAMPLER: u32 = 26;
const TYPE_STRUCT: u32 = 30;
const TYPE_POINTER: u32 = 32;
const FUNCTION: u32 = 54;
const FUNCTION_PARAMETER: u32 = 55;
const VARIABLE: u32 = 59;

// Storage classes.
const UNIFORM_CONSTANT: u32 = 0;
const WORKGROUP: u32 = 4;
const CROSS_WORKGROUP: u32 = 5;
const PRIVATE_TO_FUNCTION: u32 = 7;

const BUFFER_DIMENSION: u32 = 5;

#[derive(Default)]
pub struct Module {
    /// It has variables that outlive a launch.
    pub has_variables: bool,
    entries: HashMap<String, u32>,
    names: HashMap<u32, String>,
    types: HashMap<u32, Parameter>,
    /// By function: each parameter's id and that of its type.
    functions: HashMap<u32, Vec<(u32, u32)>>,
}

fn text(words: &[u32]) -> String {
    let bytes: Vec<u8> = words.iter().flat_map(|word| word.to_le_bytes()).take_while(|&byte| byte != 0).collect();
    String::from_utf8_lossy(&bytes).into_owned()
}

impl Module {
    /// The driver has accepted the module, so what makes no sense is only left out.
    pub fn read(bytes: &[u8]) -> Self {
        let read = if bytes.starts_with(&MAGIC.to_le_bytes()) { u32::from_le_bytes } else { u32::from_be_bytes };
        let words: Vec<u32> = bytes.as_chunks().0.iter().map(|&word| read(word)).skip(HEADER_WORDS).collect();
        let (mut module, mut function, mut rest) = (Self::default(), 0, &words[..]);
        while let Some(first) = rest.first()
            && let Some(([_, operands @ ..], after)) = rest.split_at_checked(*first as usize >> 16)
        {
            match (first & 0xffff, operands) {
                (NAME, [id, name @ ..]) => drop(module.names.insert(*id, text(name))),
                (ENTRY_POINT, [_, id, name @ ..]) => drop(module.entries.insert(text(name), *id)),
                (FUNCTION, [_, id, ..]) => function = *id,
                (FUNCTION_PARAMETER, [of_type, id]) => {
                    module.functions.entry(function).or_default().push((*id, *of_type))
                }
                (VARIABLE, [_, _, CROSS_WORKGROUP, ..]) => module.has_variables = true,
                (opcode, [id, details @ ..]) => {
                    module.types.extend(module.describe(opcode, details).map(|it| (*id, it)))
                }
                _ => {}
            }
            rest = after;
        }
        module
    }

    /// What an instruction declares, if it is a type that a kernel can take.
    fn describe(&self, opcode: u32, details: &[u32]) -> Option<Parameter> {
        let of = |space, type_name: &str| Parameter { space, type_name: type_name.to_owned(), ..Parameter::default() };
        let value = |element: Type| {
            let size = Some(element.layout(Api::OpenCl).size);
            Parameter { element: Some(element), size, ..of(Space::Value, &element.to_string()) }
        };
        Some(match (opcode, details) {
            // Kernels' integers have no sign in SPIR-V.
            (TYPE_INT, [bits, ..]) => value(Type { scalar: Scalar::parse(&format!("i{bits}"))?, lanes: 1 }),
            (TYPE_FLOAT, [bits]) => value(Type { scalar: Scalar::parse(&format!("f{bits}"))?, lanes: 1 }),
            (TYPE_VECTOR, [item, lanes]) => value(Type { lanes: *lanes as usize, ..self.types.get(item)?.element? }),
            (TYPE_STRUCT, _) => of(Space::Value, "struct"),
            (TYPE_SAMPLER, _) => of(Space::Sampler, "sampler_t"),
            (TYPE_IMAGE, [_, BUFFER_DIMENSION, ..]) => of(Space::Image, "image1d_buffer_t"),
            (TYPE_IMAGE, [_, dimension, _, arrayed, ..]) => {
                let layers = if *arrayed == 1 { "_array" } else { "" };
                of(Space::Image, &format!("image{}d{layers}_t", dimension.checked_add(1)?))
            }
            // A struct by value is passed as a pointer to a copy.
            (TYPE_POINTER, [PRIVATE_TO_FUNCTION, pointee]) => self.types.get(pointee)?.clone(),
            (TYPE_POINTER, [storage, pointee]) => {
                let space = match *storage {
                    UNIFORM_CONSTANT => Space::Constant,
                    WORKGROUP => Space::Local,
                    CROSS_WORKGROUP => Space::Global,
                    _ => return None,
                };
                // `void *` is a pointer to bytes, and so is any pointer whose type the compiler could not tell.
                let element =
                    self.types.get(pointee).and_then(|it| it.element).filter(|it| it.scalar.size() * it.lanes > 1);
                let name = element.map_or("void".into(), |element| element.to_string());
                Parameter { element, ..of(space, &format!("{name}*")) }
            }
            _ => return None,
        })
    }

    pub fn parameters(&self, entry: &str) -> Option<Vec<Parameter>> {
        let parameter = |(id, of_type): &(u32, u32)| Parameter {
            name: self.names.get(id).cloned().unwrap_or_default(),
            ..self.types.get(of_type).cloned().unwrap_or_default()
        };
        Some(self.functions.get(self.entries.get(entry)?)?.iter().map(parameter).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parameters_come_from_the_modules_types() {
        let instructions: [(u32, &[u32]); 10] = [
            (ENTRY_POINT, &[6, 9, b'k'.into()]),
            (NAME, &[10, b'y'.into()]),
            (TYPE_FLOAT, &[1, 32]),
            (TYPE_VECTOR, &[2, 1, 4]),
            (TYPE_POINTER, &[3, CROSS_WORKGROUP, 2]),
            (TYPE_IMAGE, &[4, 0, 1, 0, 1, 0, 0, 0, 0]),
            (FUNCTION, &[0, 9, 0, 0]),
            (FUNCTION_PARAMETER, &[3, 10]),
            (FUNCTION_PARAMETER, &[1, 11]),
            (FUNCTION_PARAMETER, &[4, 12]),
        ];
        let mut words = vec![MAGIC, 0, 0, 0, 0];
        for (opcode, operands) in instructions {
            words.push((operands.len() as u32 + 1) << 16 | opcode);
            words.extend(operands);
        }
        let bytes: Vec<u8> = words.iter().flat_map(|word| word.to_le_bytes()).collect();
        let told = |it: &Parameter| format!("{:?} {} {}", it.space, it.type_name, it.name);
        let parameters: Vec<String> = Module::read(&bytes).parameters("k").unwrap().iter().map(told).collect();
        assert_eq!(parameters, ["Global f32x4* y", "Value f32 ", "Image image2d_array_t "]);
        assert!((0..bytes.len()).all(|cut| !Module::read(&bytes[..cut]).has_variables));
    }
}

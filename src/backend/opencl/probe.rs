//! Asks the compiler what the `typedef`s and structs among a program's parameters are, with a kernel that measures them.

use super::Link;
use super::compiler::Compiler;
use super::signature::Signatures;
use crate::backend::{Member, Parameter, Space};
use crate::data::Type;
use crate::declaration::{Declarations, FieldName};
use crate::source::symbol::bare_type;
use indexmap::IndexSet;
use opencl3::kernel::Kernel;
use opencl3::memory::{Buffer, CL_MEM_WRITE_ONLY, ClMem};
use opencl3::program::Program;
use opencl3::types::CL_BLOCKING;
use std::fmt::Write;
use std::ptr;

const SCALARS: [&str; 11] =
    ["char", "uchar", "short", "ushort", "int", "uint", "long", "ulong", "float", "double", "half"];

/// A struct with more fields than this, all levels together, is measured only as a whole.
const MOST_FIELDS: usize = 1000;

/// Whether the driver's name for its type leaves the type open.
pub fn is_opaque(parameter: &Parameter) -> bool {
    let has_type = matches!(parameter.space, Space::Value | Space::Global | Space::Constant | Space::Unknown);
    has_type && parameter.element.is_none() && !["", "void"].contains(&bare_type(&parameter.type_name).as_str())
}

/// A type to measure.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Question {
    c_type: String,
    /// Of a struct by value.
    fields: Vec<FieldName>,
}

impl Question {
    fn about(parameter: &Parameter, declared: &Declarations) -> Option<Self> {
        let name = bare_type(&parameter.type_name);
        let (c_type, fields) = match parameter.space {
            _ if !is_opaque(parameter) => return None,
            Space::Value => (name.clone(), declared.field_names(&name, MOST_FIELDS)),
            Space::Global | Space::Constant if parameter.type_name.contains('*') => (name, Vec::new()),
            // The `typedef` is of the pointer.
            Space::Global | Space::Constant => (format!("__typeof__(*({name})0)"), Vec::new()),
            _ => return None,
        };
        Some(Self { c_type, fields })
    }
}

pub fn complete(signatures: &mut Signatures, declared: &Declarations, link: &Link, compiler: &Compiler) {
    let questions: IndexSet<Question> =
        signatures.values().flatten().filter_map(|it| Question::about(it, declared)).collect();
    let ask = |questions: &[Question]| measure(questions, link, compiler);
    // An incomplete type or a misread field spoils the probe, and must not take the other checks with it.
    let ask_alone = |question: &Question| {
        let whole = Question { fields: Vec::new(), ..question.clone() };
        let with_fields = (questions.len() > 1).then(|| ask(std::slice::from_ref(question))).flatten();
        with_fields.or_else(|| (whole != *question).then(|| ask(&[whole]))?)?.pop()
    };
    let answers: Vec<Option<Parameter>> = match ask(&Vec::from_iter(questions.clone())) {
        Some(all) => all.into_iter().map(Some).collect(),
        None => questions.iter().map(ask_alone).collect(),
    };
    for parameter in signatures.values_mut().flatten() {
        let place = Question::about(parameter, declared).and_then(|question| questions.get_index_of(&question));
        if let Some(answer) = place.and_then(|place| answers[place].clone()) {
            (parameter.element, parameter.members) = (answer.element, answer.members);
            let size = if parameter.space == Space::Value { &mut parameter.size } else { &mut parameter.pointee_size };
            *size = answer.size;
        }
    }
}

fn built_in_types() -> impl Iterator<Item = String> {
    let spell = |scalar: &str, lanes| if lanes == 1 { scalar.to_owned() } else { format!("{scalar}{lanes}") };
    SCALARS.into_iter().flat_map(move |scalar| Type::LANES.map(|lanes| spell(scalar, lanes)))
}

/// A macro for the place of a type among `built_in_types`, from 1, or 0 if it is none of them.
fn type_number_macro() -> String {
    let mut text = String::new();
    let mut sum = String::from("0");
    for (number, name) in (1..).zip(built_in_types()) {
        let is_declared = match &name {
            vector if vector.starts_with("half") && vector != "half" => "defined(cl_khr_fp16)",
            wide if wide.starts_with("double") => "defined(cl_khr_fp64)",
            _ => "1",
        };
        let _ = writeln!(
            text,
            "#if defined(__clang__) && {is_declared}\n\
             #define kerncase_is_{number}(t) {number} * __builtin_types_compatible_p(t, {name})\n\
             #else\n#define kerncase_is_{number}(t) 0\n#endif"
        );
        let _ = write!(sum, " + kerncase_is_{number}(t)");
    }
    format!("{text}#define kerncase_type_number(t) ({sum})\n")
}

/// Adds the expressions whose values [`read_answer`] takes, in the same order.
fn write_question(c_type: &str, fields: &[FieldName], expressions: &mut Vec<String>) {
    expressions.extend([format!("sizeof({c_type})"), format!("kerncase_type_number({c_type})")]);
    for field in fields {
        let whole = format!("(({c_type} *)0)->{}", field.name);
        expressions.extend([format!("__builtin_offsetof({c_type}, {})", field.name), format!("sizeof({whole})")]);
        write_question(&format!("__typeof__({whole}{})", "[0]".repeat(field.axes)), &field.fields, expressions);
    }
}

fn read_answer(fields: &[FieldName], numbers: &mut impl Iterator<Item = usize>) -> Option<Parameter> {
    let size = numbers.next()?;
    let name = built_in_types().nth(numbers.next()?.wrapping_sub(1));
    let mut members = Vec::new();
    for field in fields {
        let (offset, bytes) = (numbers.next()?, numbers.next()?);
        let declared = Parameter { name: field.name.clone(), ..read_answer(&field.fields, numbers)? };
        members.push(Member { offset, count: bytes.checked_div(declared.size?)?, declared });
    }
    let (element, type_name) = (name.as_deref().and_then(Type::parse), name.unwrap_or("struct".into()));
    Some(Parameter { type_name, space: Space::Value, element, size: Some(size), members, ..Parameter::default() })
}

fn measure(questions: &[Question], link: &Link, compiler: &Compiler) -> Option<Vec<Parameter>> {
    let mut expressions = Vec::new();
    questions.iter().for_each(|question| write_question(&question.c_type, &question.fields, &mut expressions));
    if expressions.is_empty() {
        return Some(Vec::new());
    }
    let mut text = type_number_macro() + "__kernel void kerncase_probe(__global ulong *kerncase_answers) {\n";
    for (nth, expression) in expressions.iter().enumerate() {
        let _ = writeln!(text, "kerncase_answers[{nth}] = {expression};");
    }
    let program = compiler.build(link, "", &(text + "}\n")).ok()?;
    let mut numbers = run(&program, expressions.len(), link).ok()?.into_iter().map(|number| number as usize);
    questions.iter().map(|question| read_answer(&question.fields, &mut numbers)).collect()
}

fn run(program: &Program, count: usize, link: &Link) -> opencl3::Result<Vec<u64>> {
    let kernel = Kernel::create(program, "kerncase_probe")?;
    let mut answers = vec![0u64; count];
    // SAFETY: the kernel is our own: it takes this buffer, and one work-item fills exactly its length.
    unsafe {
        let buffer = Buffer::<u64>::create(&link.context, CL_MEM_WRITE_ONLY, count, ptr::null_mut())?;
        kernel.set_arg(0, &buffer.get())?;
        link.queue.enqueue_nd_range_kernel(kernel.get(), 1, ptr::null(), &1, ptr::null(), &[])?;
        link.queue.enqueue_read_buffer(&buffer, CL_BLOCKING, 0, &mut answers, &[])?;
    }
    Ok(answers)
}

//! Kernel declarations, read from source text with no compiler.
//!
//! This is a best effort: what cannot be understood is left out or reported as unknown, never as an error. Whether a
//! case fits its kernel is decided later, against the compiled program.

mod condition;
mod lexer;
mod outline;
mod parser;
mod preprocessor;
#[cfg(test)]
mod tests;
mod types;
mod usage;

pub use condition::integer_literal;
pub use outline::FieldName;

use crate::source::Language;
use crate::source::symbol::Name;

#[derive(Clone, Debug, Default)]
pub struct Declarations {
    pub kernels: Vec<Kernel>,
    /// CUDA module variables. A texture's element is the type that the source fetches from it.
    pub variables: Vec<Parameter>,
    /// OpenCL C has a variable that outlives a launch.
    pub has_program_variables: bool,
    /// OpenCL C has a table or another constant outside its functions.
    pub has_constants: bool,
    outlines: outline::Outlines,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Kernel {
    pub name: String,
    pub is_template: bool,
    pub parameters: Vec<Parameter>,
    pub spelling: Spelling,
}

/// How the source writes a kernel, which is what it takes to name it in C++.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Spelling {
    /// Such as `ops::detail::`. One that has no name is left out.
    pub namespace: String,
    /// The tokens of each template parameter, such as `int N = 4`.
    pub template: Vec<Vec<String>>,
    /// The tokens of each parameter's type.
    pub types: Vec<Vec<String>>,
}

/// A kernel parameter, a module variable or a struct's field.
#[derive(Clone, Debug, PartialEq)]
pub struct Parameter {
    /// Empty if it has none.
    pub name: String,
    pub kind: Kind,
    /// With its `typedef`s resolved, and without qualifiers and pointers.
    pub type_name: String,
    /// The value's type, or the type pointed to, in a manifest's spelling (`f32x4`), if it is a built-in one.
    pub element: Option<String>,
    /// Otherwise its fields, if it is a struct of built-in types and pointers with the default layout.
    pub fields: Vec<Parameter>,
    /// The length of a field or variable that is an array, all axes together; else 1.
    pub count: usize,
    pub usage: Usage,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Value,
    /// A pointer to global or constant memory.
    Buffer,
    /// A pointer to local memory.
    Local,
    /// With the number of axes, the layers' included.
    Image {
        axes: usize,
        layered: bool,
    },
    Sampler,
    Texture,
    Surface,
}

/// What the kernel may do to the memory behind a parameter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Usage {
    /// It is `const`, constant or `read_only`, or the kernel's body plainly only reads it.
    Read,
    /// A `write_only` image.
    Write,
    Any,
}

impl Declarations {
    /// The fields of a struct in order, or none if it has more than `most` at all levels or they cannot be told.
    pub fn field_names(&self, type_name: &str, mut most: usize) -> Vec<FieldName> {
        self.outlines.fields(type_name.trim_start_matches("struct "), &mut most).unwrap_or_default()
    }

    /// The kernel that an entry such as `saxpy` or `ops::scale<float>` names, unless it is overloaded.
    pub fn kernel(&self, entry: &str) -> Option<&Kernel> {
        let name = Name::parse(entry);
        let mut named = self.kernels.iter().filter(|kernel| kernel.name == name.bare());
        named.next().filter(|_| named.next().is_none())
    }
}

/// Reads what `text` declares under the `-D` and `-U` among `options`. `include` gives a header's text by its name.
pub fn read(
    text: &str,
    language: Language,
    options: &[String],
    include: &dyn Fn(&str) -> Option<String>,
) -> Declarations {
    parser::parse(&preprocessor::run(text, language, options, include), language)
}

/// What a mangled C++ name says of its kernel: the parameters' types, without their names.
pub fn demangle(symbol: &str) -> Option<Kernel> {
    let name = Name::demangle(symbol)?;
    let scope = types::Scope::new(Language::CudaCpp);
    let parameters = name.parameters.as_ref()?.iter().map(|spelt| scope.parameter(&lexer::tokens(spelt))).collect();
    Some(Kernel {
        name: name.bare().to_owned(),
        is_template: name.is_template(),
        parameters,
        spelling: Spelling::default(),
    })
}

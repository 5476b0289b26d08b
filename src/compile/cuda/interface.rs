//! The kernels and variables that a CUDA module offers, and the names that they answer to.

use super::request::{NamedEntry, SIGNATURE_PROBE};
use crate::compile::signature::{Parameter, Space};
use crate::data::{Scalar, Type};
use crate::outcome::{Failure, Reason};
use crate::problem::unknown;
use crate::ptx;
use crate::source::symbol::{Name, bare_type, built_in};
use serde::{Deserialize, Serialize};
use std::collections::HashMap;

/// How the names of strings, of the math library's tables and of our own variables begin.
const ADDED_VARIABLES: [&str; 4] = ["$", "__cudart_", "__unnamed_", "kerncase_"];

#[derive(Default, Serialize, Deserialize)]
pub struct Interface {
    kernels: Vec<KernelSymbol>,
    /// The symbols of the variables that the source declares.
    variables: Vec<String>,
    /// The symbol of each entry that the compiler was asked for, or its error.
    asked: HashMap<String, Result<String, String>>,
}

#[derive(Serialize, Deserialize)]
pub struct KernelSymbol {
    pub symbol: String,
    /// Absent where neither PTX nor the symbol tells them.
    pub parameters: Option<Vec<Parameter>>,
    /// The limit of `__launch_bounds__`, and the block that the code demands, where PTX tells them.
    pub max_threads: Option<usize>,
    pub required_block: Option<[usize; 3]>,
}

impl KernelSymbol {
    #[cfg(feature = "cuda")]
    fn new(symbol: &str) -> Self {
        Self {
            symbol: symbol.to_owned(),
            parameters: parameters_of_symbol(symbol),
            max_threads: None,
            required_block: None,
        }
    }

    fn of_entry(entry: &ptx::Entry) -> Self {
        let mut kernel = Self {
            symbol: entry.name.clone(),
            parameters: Some(entry.parameters.iter().map(parameter_of_ptx).collect()),
            max_threads: entry.max_threads.map(|most| most as usize),
            required_block: entry.required_block.map(|sizes| sizes.map(|size| size as usize)),
        };
        kernel.retype(parameters_of_symbol(&entry.name).unwrap_or_default());
        kernel
    }

    /// Takes more exact types, and keeps the sizes.
    fn retype(&mut self, types: Vec<Parameter>) {
        match &mut self.parameters {
            Some(known) if known.len() == types.len() => {
                known.iter_mut().zip(types).for_each(|(old, new)| *old = Parameter { size: old.size, ..new });
            }
            _ => {}
        }
    }
}

impl Interface {
    /// Of a binary module, whose kernels a driver has listed.
    #[cfg(feature = "cuda")]
    pub fn of_symbols(symbols: &[String]) -> Self {
        Self { kernels: symbols.iter().map(|symbol| KernelSymbol::new(symbol)).collect(), ..Self::default() }
    }

    /// Empty for PTX that we cannot read, of which a driver may still make sense.
    pub fn of_ptx(ptx: &str) -> Self {
        ptx::Module::parse(ptx).map(|module| Self::of_module(&module)).unwrap_or_default()
    }

    pub fn of_module(module: &ptx::Module) -> Self {
        let kernels = module.entries().filter(|entry| !entry.name.contains(SIGNATURE_PROBE));
        let is_added = |symbol: &&str| ADDED_VARIABLES.iter().any(|prefix| symbol.starts_with(prefix));
        let variables = module.variables().map(|variable| variable.name).filter(|symbol| !is_added(symbol));
        Self {
            kernels: kernels.map(KernelSymbol::of_entry).collect(),
            variables: variables.map(str::to_owned).collect(),
            asked: HashMap::new(),
        }
    }

    /// Notes what the compiler said of the entries that it was asked for.
    pub(super) fn add_named(&mut self, named: Vec<NamedEntry>, unknown: Vec<(String, String)>) {
        for NamedEntry { entry, symbol, probe } in named {
            let kernel = self.kernels.iter_mut().find(|kernel| kernel.symbol == symbol);
            kernel.zip(parameters_of_probe(&probe)).into_iter().for_each(|(kernel, types)| kernel.retype(types));
            self.asked.insert(entry, Ok(symbol));
        }
        self.asked.extend(unknown.into_iter().map(|(entry, error)| (entry, Err(error))));
    }

    /// Takes each kernel's parameters from `by_symbol`.
    pub(super) fn add_parameters(&mut self, mut by_symbol: HashMap<String, Vec<Parameter>>) {
        for kernel in &mut self.kernels {
            kernel.retype(by_symbol.remove(&kernel.symbol).unwrap_or_default());
        }
    }

    /// Takes the parameters from another build of the same source, whose symbols may differ in unnamed namespaces.
    pub(super) fn take_parameters_from(&mut self, other: Self) {
        let name = |kernel: &KernelSymbol| Name::of_symbol(&kernel.symbol).to_string();
        let mut theirs: HashMap<_, _> = other.kernels.into_iter().map(|it| (name(&it), it.parameters)).collect();
        for kernel in &mut self.kernels {
            kernel.retype(theirs.remove(&name(kernel)).flatten().unwrap_or_default());
        }
    }

    pub fn kernels(&self) -> &[KernelSymbol] {
        &self.kernels
    }

    /// The kernels that a symbol or a C++ name may mean. There are several if it is overloaded.
    pub fn kernels_called(&self, entry: &str) -> Vec<&KernelSymbol> {
        // A symbol of another build differs in its unnamed namespaces.
        let name = Name::demangle(entry).unwrap_or_else(|| Name::parse(entry));
        let symbol = self.asked.get(&name.to_string()).and_then(|asked| asked.as_deref().ok()).unwrap_or(entry);
        if let Some(kernel) = self.kernels.iter().find(|kernel| kernel.symbol == symbol) {
            return vec![kernel];
        }
        name.find_among(&self.kernel_names()).into_iter().map(|index| &self.kernels[index]).collect()
    }

    pub fn symbols_called(&self, entry: &str) -> Vec<String> {
        self.kernels_called(entry).iter().map(|kernel| kernel.symbol.clone()).collect()
    }

    fn kernel_names(&self) -> Vec<Name> {
        self.kernels.iter().map(|kernel| Name::of_symbol(&kernel.symbol)).collect()
    }

    /// The one kernel that `entry` means.
    pub fn kernel(&self, entry: &str) -> Result<&KernelSymbol, Failure> {
        let message = match self.kernels_called(entry)[..] {
            [kernel] => return Ok(kernel),
            [] => self.no_such_kernel(entry),
            ref several => {
                let names: Vec<String> = several.iter().map(|it| Name::of_symbol(&it.symbol).to_string()).collect();
                format!("`{entry}` is overloaded; write one of these as the `entry`:\n  {}", names.join("\n  "))
            }
        };
        Err(Failure::new(Reason::Signature, message))
    }

    fn no_such_kernel(&self, entry: &str) -> String {
        let (name, names) = (Name::parse(entry), self.kernel_names());
        let spelt = |it: &Name| if name.parameters.is_some() { it.to_string() } else { it.path.clone() };
        let mut known: Vec<String> = names.iter().map(spelt).collect();
        known.dedup();
        let message = unknown("entry", entry, known.iter().map(String::as_str));
        match self.asked.get(&name.to_string()) {
            Some(Err(error)) if !error.contains("is undefined") || name.is_template() || known.is_empty() => {
                let hint = "a template needs its arguments and its namespaces, as in `ops::scale<float, 4>`";
                format!("{message}\n  the compiler's {error}\n  ({hint})")
            }
            _ => message,
        }
    }

    /// The symbol of the variable with this C++ name.
    pub fn variable(&self, name: &str) -> Result<&str, Failure> {
        let names: Vec<Name> = self.variables.iter().map(|symbol| Name::of_symbol(symbol)).collect();
        let exact = self.variables.iter().position(|symbol| symbol == name);
        let message = match exact.map_or_else(|| Name::parse(name).find_among(&names), |index| vec![index])[..] {
            [index] => return Ok(&self.variables[index]),
            [] => unknown("module variable", name, names.iter().map(|known| known.path.as_str())),
            _ => format!("several namespaces have a variable `{name}`; give its whole name"),
        };
        Err(Failure::new(Reason::Signature, message))
    }

    /// Whether a launch can leave something behind for the next.
    #[cfg(feature = "cuda")]
    pub fn has_variables(&self) -> bool {
        !self.variables.is_empty()
    }
}

fn parameters_of_types(types: Vec<String>) -> Vec<Parameter> {
    let parameter = |type_name: String| {
        let is_pointer = type_name.rsplit(['>', ')', '}']).next().is_some_and(|tail| tail.contains('*'));
        let space = if is_pointer { Space::Global } else { Space::Value };
        let bare = bare_type(&type_name);
        Parameter {
            element: built_in(&bare),
            is_bool: !is_pointer && bare == "bool",
            type_name,
            space,
            ..Parameter::default()
        }
    };
    types.into_iter().map(parameter).collect()
}

fn parameters_of_symbol(symbol: &str) -> Option<Vec<Parameter>> {
    Name::demangle(symbol)?.parameters.map(parameters_of_types)
}

/// A probe is called `kerncase_signature<void (*)(float*, int)>`.
fn parameters_of_probe(symbol: &str) -> Option<Vec<Parameter>> {
    Name::parse(Name::demangle(symbol)?.path.strip_suffix('>')?).parameters.map(parameters_of_types)
}

/// PTX tells sizes, floats and narrow integers. 64 bits may be a pointer or not.
fn parameter_of_ptx(parameter: &ptx::Parameter) -> Parameter {
    let scalar = match parameter.ty {
        ptx::Type::F32 => Some(Scalar::F32),
        ptx::Type::F64 => Some(Scalar::F64),
        ptx::Type::Unsigned(32) => Some(Scalar::U32),
        ptx::Type::Signed(32) => Some(Scalar::I32),
        _ => None,
    };
    let element = scalar.filter(|scalar| scalar.size() == parameter.size).map(|scalar| Type { scalar, lanes: 1 });
    let space = match (element, parameter.points_to) {
        (Some(_), _) => Space::Value,
        (None, Some(_)) => Space::Global,
        (None, None) => Space::Unknown,
    };
    let type_name = element.map(|element| element.to_string()).unwrap_or_default();
    Parameter { type_name, element, space, size: Some(parameter.size), ..Parameter::default() }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn summary(parameters: Option<Vec<Parameter>>) -> Vec<String> {
        let one = |it: Parameter| format!("{:?} {}", it.space, it.element.map_or("?".into(), |it| it.to_string()));
        parameters.unwrap().into_iter().map(one).collect()
    }

    #[test]
    fn mangled_names_give_the_types() {
        assert_eq!(
            summary(parameters_of_probe("_Z18kerncase_signatureIPFvPKfP6float4jEEvv")),
            ["Global f32", "Global f32x4", "Value u32"]
        );
        assert_eq!(summary(parameters_of_symbol("_Z1kIfLi3EEvPT_4PairIPfiE")), ["Global f32", "Value ?"]);
        assert_eq!(summary(parameters_of_symbol("_Z1kIZ1hPfEUlS0_E_EvT_S0_")), ["Value ?", "Global f32"]);
        assert!(parameters_of_symbol("_Z1kv").unwrap().is_empty() && parameters_of_symbol("f").is_none());
    }

    #[test]
    fn ptx_gives_what_it_can() {
        let interface = Interface::of_ptx(
            ".version 8.0\n.target sm_90\n.address_size 64\n.const .align 4 .b8 _ZN3ops3tabE[16];\n\
             .entry k2(.param .u32 a) {} .visible .entry k(\n.param .u64 p,\n.param .f32 a\n) {}",
        );
        assert_eq!(summary(interface.kernel("k").unwrap().parameters.clone()), ["Unknown ?", "Value f32"]);
        assert_eq!(interface.variable("tab").unwrap(), "_ZN3ops3tabE");
    }
}

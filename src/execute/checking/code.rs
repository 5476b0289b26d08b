//! The unoptimized PTX that the checker runs in place of a case's kernel.

use crate::backend::Device;
use crate::backend::engine::{Program, opencl};
use crate::compile::cuda::{self, Interface, Recipe};
use crate::compile::{Unit, clang};
use crate::manifest::Case;
use crate::ptx;
use crate::source::Language;
use std::sync::{Arc, Mutex, PoisonError};

pub struct CheckedCode<'a> {
    case: &'a Case,
    device: &'a Device,
    run: u64,
    route: Route<'a>,
    key: u128,
}

enum Route<'a> {
    Cuda(Recipe<'a>),
    OpenCl(Arc<Unit>),
}

/// Errors here say why the case is not checked.
impl<'a> CheckedCode<'a> {
    /// Compiles nothing, so that a warm run pays only for reading the source.
    pub fn plan(case: &'a Case, device: &'a Device, run: u64) -> Result<Self, String> {
        let (route, key) = match case.kernel.language {
            Language::CudaCpp => {
                let recipe = Recipe::new(case, device.architecture, run).map_err(|stop| stop.to_string())?;
                let key = recipe.debug_key()?;
                (Route::Cuda(recipe), key)
            }
            Language::OpenClC => {
                let unit = Unit::read(&case.kernel, run).map_err(|stop| stop.to_string())?;
                let key = clang_build(case, &unit, device, run)?.key;
                (Route::OpenCl(unit), key)
            }
            // An optimizer hides real faults, and adds loads that would look like races.
            _ => return Err("the kernel is compiled already, and the checker needs its source".into()),
        };
        Ok(Self { case, device, run, route, key })
    }

    fn unit(&self) -> &Unit {
        match &self.route {
            Route::Cuda(recipe) => recipe.unit(),
            Route::OpenCl(unit) => unit,
        }
    }

    /// Stands for the code in later runs too, unless only the compiler knows its headers.
    pub fn lasting_key(&self) -> Option<u128> {
        (!self.unit().headers.may_be_incomplete).then_some(self.key)
    }

    /// Whether no header has changed since the plan.
    pub fn is_current(&self) -> bool {
        self.unit().is_current(&self.case.kernel, self.run)
    }

    pub fn load(&self) -> Result<Arc<Program>, String> {
        /// Cases that share a program come to a worker one after another.
        static LAST: Mutex<Option<(u128, Arc<Program>)>> = Mutex::new(None);
        let key_in_run = self.key ^ u128::from(self.run);
        let mut last = LAST.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, program)) = last.as_ref().filter(|(known, _)| *known == key_in_run) {
            return Ok(program.clone());
        }
        let program = Arc::new(self.compile()?);
        *last = Some((key_in_run, program.clone()));
        Ok(program)
    }

    fn compile(&self) -> Result<Program, String> {
        let (ptx, interface) = match &self.route {
            Route::Cuda(recipe) => {
                let cuda::Module { ptx, interface, .. } = recipe.debug_module().map_err(|stop| stop.to_string())?;
                (ptx, Some(interface))
            }
            Route::OpenCl(unit) => {
                (clang_build(self.case, unit, self.device, self.run)?.ptx().map_err(|why| why.to_string())?, None)
            }
        };
        let module = ptx::Module::parse(&ptx).map_err(|error| error.to_string())?;
        Ok(Program { interface: interface.unwrap_or_else(|| Interface::of_module(&module)), module })
    }
}

fn clang_build<'a>(case: &'a Case, unit: &'a Unit, device: &Device, run: u64) -> Result<clang::Build<'a>, String> {
    clang::Build::plan(&case.kernel, unit, &opencl::target(device), run).map_err(|why| why.to_string())
}

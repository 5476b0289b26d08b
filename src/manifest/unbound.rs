//! Finishes a case whose arguments go by name, once its kernel's parameters are known.
//!
//! A case with Python functions comes this way too, since only they tell which of its parameters are read.

use super::args::ArgReader;
use super::case::{Arg, Case, Code};
use super::launches::LaunchReader;
use super::named::Named;
use super::names::Names;
use super::problems::Problems;
use super::schema::{self, Table};
use super::unread::Usage;
use super::value::{At, Many};
use super::whole_case;
use crate::outcome::Stop;
use crate::problem::Span;
use std::collections::HashSet;

/// What it takes to read a case's launches again.
pub struct Unbound {
    pub(super) tables: Option<At<Many<schema::Launch>>>,
    /// Its arrays are in the case.
    pub(super) names: Names,
    pub(super) has_cuda: bool,
    pub(super) usage: Usage,
    /// The code for the other API, if the case has both.
    pub(super) other_code: Option<Code>,
    /// The parameters that Python functions have taken by name.
    pub(super) taken: HashSet<String>,
    /// Only the first case of a matrix tells the warnings.
    pub(super) is_first: bool,
    /// Where a problem of the whole case points.
    pub(super) blamed: Span,
}

/// One launch whose arguments go by name.
pub struct NamedLaunch<'a> {
    pub entry: &'a str,
    /// Absent if the launch has no `args`.
    pub given: Option<&'a Table<Named>>,
    /// Where to point for a value that is left out.
    pub span: &'a Span,
    pub reader: ArgReader<'a>,
}

/// Gives a launch one argument for each of its kernel's parameters. It notes the manifest's parameters that it takes
/// by their names.
pub type Bind<'a> = &'a mut dyn FnMut(&NamedLaunch, &mut HashSet<String>) -> Result<Vec<Arg>, Stop>;

impl Case {
    /// Hears which parameters Python functions have taken, so that those count as read.
    pub fn note_parameters_taken(&mut self, taken: HashSet<String>) {
        if let Some(unbound) = &mut self.unbound {
            unbound.taken = taken;
        }
    }

    /// Gives plain `args` to the launches that go by name, and makes the checks that had to wait for them.
    pub fn bind_arguments(&mut self, bind: Bind) -> Result<(), Stop> {
        let Some(unbound) = self.unbound.take() else { return Ok(()) };
        let Unbound { tables, mut names, has_cuda, mut usage, other_code, mut taken, is_first, blamed } = *unbound;
        let (mut stop, mut problems) = (None, Problems::default());
        let mut until_stopped = |launch: &NamedLaunch| match stop {
            Some(_) => Vec::new(),
            None => bind(launch, &mut taken).map_err(|why| stop = Some(why)).unwrap_or_default(),
        };
        names.arrays = self.arrays.drain(..).map(|array| (array.name.clone(), array)).collect();
        let reader = LaunchReader { file: &self.file, api: self.api(), has_cuda, buffers: &self.buffers };
        self.launches = reader.launches(&tables, &mut names, &mut problems, &mut until_stopped);
        self.arrays = names.arrays.into_values().collect();
        stop.map_or(Ok(()), Err)?;

        if self.python.is_some() {
            // A function that has not been called may take any parameter.
            return whole_case::check(self, &blamed).map_err(|mut problems| Stop::Invalid(problems.remove(0)));
        }
        other_code.iter().for_each(|code| usage.allow_for(code, &taken));
        self.warnings = if is_first { usage.warnings(&taken) } else { Vec::new() };
        let whole = whole_case::check(self, &blamed).err().unwrap_or_default();
        let first = problems.into_causes().into_iter().chain(usage.slips(&taken)).chain(whole).next();
        first.map_or(Ok(()), |problem| Err(Stop::Invalid(problem)))
    }
}

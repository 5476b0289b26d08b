//! Initial and expected values from users' Python functions.
//!
//! [`Python::resolve`] gives a case in which every `{ python = … }` has become plain bytes, so no later stage knows of
//! Python. `evaluation` makes a case's calls in order, `session` answers each from the cache or the `interpreter`, and
//! `dependencies` decides whether a cached answer still holds.

mod dependencies;
mod evaluation;
mod interpreter;
mod session;

use crate::cache::Shelf;
use crate::data::Api;
use crate::manifest::python::Shapes;
use crate::manifest::{Case, DeviceSizes, Document};
use crate::outcome::{Failure, Outcome, Reason, Status, Stop};
use dependencies::Read;
use evaluation::{Calls, Evaluation};
use session::Session;
use std::path::PathBuf;

const SHELF: Shelf = Shelf("python");

/// Keeps its interpreters from one case to the next, and starts none until the cache lacks a result.
#[derive(Default)]
pub struct Python {
    session: Session,
}

impl Python {
    /// One case of a document with all its values. `run` tells runs apart: within one, files are checked only once.
    /// `on_calls` hears that functions are about to be called.
    pub fn resolve(
        &mut self,
        document: &Document,
        index: usize,
        api: Api,
        device: DeviceSizes,
        run: u64,
        on_calls: &dyn Fn(),
    ) -> Result<Case, Box<Outcome>> {
        let invalid = |problems: &[_]| Box::new(Outcome::new(Status::Invalid, document.file.render(problems)));
        let stopped = |stop| match stop {
            Stop::Invalid(problem) => invalid(&[problem]),
            other => Box::new(Failure::new(Reason::Error, other.to_string()).into()),
        };
        self.session.begin(run);
        let (mut shapes, mut calls) = (Shapes::new(), Calls::default());
        // Each round learns some shapes from results, after which more of the manifest can be read.
        loop {
            let case = document.resolve_with_shapes(index, api, Some(device), &shapes);
            let mut case = case.map_err(|problems| invalid(&problems))?;
            let Some(needs) = case.python.take() else { return Ok(case) };
            on_calls();
            let evaluation = Evaluation::new(&mut case, &needs, &mut calls, &mut self.session);
            if needs.awaited.is_empty() {
                evaluation.fill_in().map_err(stopped)?;
                if !case.snapshots.is_empty() {
                    case.read_by_python = self.session.users_reads().filter_map(Read::users_input).collect();
                }
                return Ok(case);
            }
            shapes.extend(evaluation.find_shapes().map_err(stopped)?);
        }
    }

    /// The user's files and folders that the last case's functions have read.
    pub fn paths_read(&self) -> Vec<PathBuf> {
        self.session.users_reads().filter_map(|read| Some(read.users_path()?.to_owned())).collect()
    }
}

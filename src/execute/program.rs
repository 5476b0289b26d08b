//! Builds a case's program, and checks its launches against it before anything is launched.

use super::{Options, geometry, signature};
use crate::backend::{Backend, Device};
use crate::manifest::Case;
use crate::manifest::case::{Goal, Launch};
use crate::outcome::{Failure, Reason, Stop};

pub enum Prepared {
    /// The case is only about its build, which went as it should.
    NothingToLaunch,
    Launches(Vec<Launch>),
}

pub fn prepare(
    case: &mut Case,
    backend: &mut dyn Backend,
    device: &Device,
    options: &Options,
) -> Result<Prepared, Stop> {
    match (backend.build(case, options.run), case.goal) {
        (Err(Stop::Fail(Failure { reason: Reason::Build, .. })), Goal::FailsToBuild) | (Ok(()), Goal::Builds) => {
            return Ok(Prepared::NothingToLaunch);
        }
        (Ok(()), Goal::FailsToBuild) => return Err(Failure::new(Reason::Build, "it builds, but must not").into()),
        (built, _) => built?,
    }
    case.bind_arguments(&mut |launch, taken| {
        signature::bind(launch, backend.entry(launch.entry)?.parameters.as_deref(), taken)
    })?;
    checked_launches(case, &case.launches, backend, device).map(Prepared::Launches)
}

/// The launches that have work to do, each with a group size if the API needs one.
pub fn checked_launches(
    case: &Case,
    launches: &[Launch],
    backend: &mut dyn Backend,
    device: &Device,
) -> Result<Vec<Launch>, Stop> {
    for launch in launches {
        signature::check(case, launch, &*backend.entry(&launch.entry)?)
            .map_err(|message| Failure::new(Reason::Signature, message))?;
    }
    let mut fitted = Vec::new();
    for launch in launches.iter().filter(|launch| !launch.global.contains(&0)) {
        let local = geometry::group_size(case, launch, &*backend.entry(&launch.entry)?, device);
        let local =
            local.map_err(|why| Failure::new(Reason::Launch, format!("cannot launch `{}`: {why}", launch.entry)))?;
        fitted.push(Launch { local, ..launch.clone() });
    }
    Ok(fitted)
}

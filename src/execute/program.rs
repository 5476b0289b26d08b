//! Builds a case's program, and checks its launches against it before anything is launched.

use super::{Options, geometry, signature};
use crate::backend::{Backend, Device, Entry};
use crate::manifest::case::{Arg, Goal, Launch};
use crate::manifest::{Case, NamedLaunch};
use crate::outcome::{Failure, Reason, Stop};
use indexmap::IndexSet;
use std::collections::HashSet;
use std::rc::Rc;

pub enum Prepared {
    /// Only the build was asked for, and it went as it should.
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
    case.bind_arguments(&mut |launch, taken| bind(launch, backend, taken))?;
    choose_overloads(case, backend)?;
    mark_buffer_images(case, backend)?;
    if options.only_build {
        return check_signatures(case, &case.launches, backend).map(|()| Prepared::NothingToLaunch);
    }
    checked_launches(case, &case.launches, backend, device).map(Prepared::Launches)
}

/// Arguments by name take their types from the one overload that accepts them, or that alone has their buffers' very
/// types. If there is none, looking up the name lists the overloads.
fn bind(launch: &NamedLaunch, backend: &mut dyn Backend, taken: &mut HashSet<String>) -> Result<Vec<Arg>, Stop> {
    let overloads = backend.overloads(launch.entry);
    let mut fitting = Vec::new();
    for symbol in overloads.iter().filter(|_| overloads.len() > 1) {
        let entry = backend.entry(symbol)?;
        if let Ok(args) = signature::bind(launch, entry.parameters.as_deref(), &mut HashSet::new()) {
            fitting.push((symbol.as_str(), signature::has_very_types(launch.reader.targets.buffers, &args, &entry)));
        }
    }
    let chosen = signature::only_fit(fitting).unwrap_or(launch.entry);
    signature::bind(launch, backend.entry(chosen)?.parameters.as_deref(), taken)
}

/// Where a name is overloaded, the arguments choose the kernel, as they do in C++. If they do not, the name stays,
/// and looking it up lists the overloads.
fn choose_overloads(case: &mut Case, backend: &mut dyn Backend) -> Result<(), Stop> {
    let names: IndexSet<String> = case.launches.iter().map(|launch| launch.entry.clone()).collect();
    for name in names {
        let symbols = backend.overloads(&name);
        if symbols.len() < 2 {
            continue;
        }
        let entries: Vec<Rc<Entry>> = symbols.iter().map(|symbol| backend.entry(symbol)).collect::<Result<_, _>>()?;
        for at in 0..case.launches.len() {
            let launch = &case.launches[at];
            if let Some(chosen) = (launch.entry == name).then(|| signature::best_fit(case, launch, &entries)).flatten()
            {
                case.launches[at].entry.clone_from(&symbols[chosen]);
            }
        }
    }
    Ok(())
}

fn mark_buffer_images(case: &mut Case, backend: &mut dyn Backend) -> Result<(), Stop> {
    for launch in &case.launches {
        let entry = backend.entry(&launch.entry)?;
        for (arg, parameter) in launch.args.iter().zip(entry.parameters.iter().flatten()) {
            if let Arg::Image(buffer) = arg
                && let Some(image) = &mut case.buffers[*buffer].image
            {
                image.is_on_buffer |= parameter.type_name.contains("image1d_buffer_t");
            }
        }
    }
    Ok(())
}

fn check_signatures(case: &Case, launches: &[Launch], backend: &mut dyn Backend) -> Result<(), Stop> {
    for launch in launches {
        signature::check(case, launch, &*backend.entry(&launch.entry)?)
            .map_err(|message| Failure::new(Reason::Signature, message))?;
    }
    Ok(())
}

/// The launches that have work to do, each with a group size if the API needs one.
pub fn checked_launches(
    case: &Case,
    launches: &[Launch],
    backend: &mut dyn Backend,
    device: &Device,
) -> Result<Vec<Launch>, Stop> {
    check_signatures(case, launches, backend)?;
    let mut fitted = Vec::new();
    for launch in launches.iter().filter(|launch| !launch.global.contains(&0)) {
        let local = geometry::group_size(case, launch, &*backend.entry(&launch.entry)?, device);
        let local =
            local.map_err(|why| Failure::new(Reason::Launch, format!("cannot launch `{}`: {why}", launch.entry)))?;
        fitted.push(Launch { local, ..launch.clone() });
    }
    Ok(fitted)
}

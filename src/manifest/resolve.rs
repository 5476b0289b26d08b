//! The way from one case of a document to a checked [`Case`]. Each table of the manifest has its own module.

use super::case::Case;
use super::launches::{self, LaunchReader};
use super::names::{DeviceSizes, Names};
use super::problems::Problems;
use super::python::{self, Needs, Shapes};
use super::schema::entries;
use super::settings::{self, Settings};
use super::unbound::Unbound;
use super::{Document, buffers, code, declare, kernel, whole_case};
use crate::data::Api;
use crate::problem::Problem;
use indexmap::IndexSet;
use std::collections::HashSet;

pub fn apis(document: &Document, index: usize) -> Vec<Api> {
    let names = parameters(document, index, None, &mut Problems::default());
    let table = &document.key(index, |manifest| &manifest.kernel);
    Api::ALL.into_iter().filter(|&api| code::exists(table, &names, api)).collect()
}

pub fn case(
    document: &Document,
    index: usize,
    api: Api,
    device: Option<DeviceSizes>,
    shapes: &Shapes,
) -> Result<Case, Vec<Problem>> {
    let (file, manifest, span) = (&document.file, &*document.manifest(index), &document.variant(index).span);
    let mut problems = Problems::default();

    let mut names = parameters(document, index, device, &mut problems);
    let Settings { timeout, requires, xfail, allow, snapshot_per_device, goal } =
        settings::read(manifest, &names, &file.project, &mut problems);

    // Every type and shape comes before any value, since an expression may name any array.
    let (declared, awaited) = declare::arrays(manifest, file, api, shapes, &mut names, &mut problems);
    let buffers = buffers::add_values(declared, manifest, file, &mut names, &mut problems);

    let snapshots = buffers::snapshots(manifest, &names);
    problems.keep(settings::ranges_suit(manifest, &snapshots));

    let has_cuda = code::exists(&manifest.kernel, &names, Api::Cuda);
    let reader = LaunchReader { file, api, has_cuda, buffers: &buffers };
    let globals = reader.globals(&manifest.globals, &names, &mut problems);
    // Arguments by name wait for the compiled kernel, in `Case::bind_arguments`.
    let mut launches = reader.launches(&manifest.launch, &mut names, &mut problems, &mut |_| Vec::new());
    problems.keep(settings::launches_suit(goal, &manifest.launch, span));
    let bench = problems.keep(settings::bench(&manifest.bench, &names)).unwrap_or_default();

    let mut entries: IndexSet<String> = launches.iter().map(|launch| launch.entry.clone()).collect();
    let is_partly_read = !awaited.is_empty();
    if is_partly_read {
        launches.clear();
        let written = launches::written(&manifest.launch).into_iter().rev();
        entries =
            written.filter_map(|launch| Some(names.optional_text(&launch.entry).ok()??.trim().to_owned())).collect();
    }
    entries.extend(bench.subtract.clone());
    let kernel_for = |api| kernel::read(&manifest.kernel, span, file, &names, api, timeout);
    let Some(mut kernel) = problems.keep(kernel_for(api)).filter(|_| problems.count() == 0) else {
        return Err(problems.into_causes());
    };
    kernel.entries = entries.into_iter().collect();
    kernel.needs_names = launches::any_goes_by_name(&manifest.launch);
    let sharing = if snapshots.is_empty() { &[] } else { &Api::ALL[..] };
    let kernels = sharing.iter().filter_map(|&api| kernel_for(api).ok()).collect();
    let mut other_apis =
        Api::ALL.into_iter().filter(|&other| other != api && code::exists(&manifest.kernel, &names, other));
    let other_code = other_apis.find_map(|other| Some(kernel.needs_names.then(|| kernel_for(other))?.ok()?.code));

    let blamed = manifest.buffers.as_ref().filter(|_| span.is_empty()).map_or(span, |buffers| &buffers.span);
    let python = python::is_used_in(manifest).then(|| Box::new(Needs::new(&names, awaited, problems.deferred)));
    let arrays = std::mem::take(&mut names.arrays).into_values().collect();
    let unbound = (!is_partly_read && (kernel.needs_names || python.is_some())).then(|| {
        let (tables, usage) = (manifest.launch.clone(), document.usage(index));
        Box::new(Unbound {
            tables,
            names,
            has_cuda,
            usage,
            other_code,
            taken: HashSet::new(),
            is_first: document.is_first_of_variant(index),
            blamed: blamed.clone(),
        })
    });
    let case = Case {
        file: file.clone(),
        suffix: document.suffix(index),
        is_in_matrix: manifest.matrix.is_some(),
        timeout,
        requires,
        xfail,
        allow,
        snapshot_per_device,
        kernel,
        kernels,
        goal,
        arrays,
        buffers,
        globals,
        launches,
        launch_span: manifest.launch.as_ref().map_or(span, |launch| &launch.span).clone(),
        bench,
        snapshots,
        python,
        unbound,
        read_by_python: Vec::new(),
        warnings: Vec::new(),
    };
    if is_partly_read { Ok(case) } else { whole_case::check(&case, blamed).map(|()| case) }
}

/// The case's values from `[matrix]`, and then those of `[params]` that no axis sets.
fn parameters(document: &Document, index: usize, device: Option<DeviceSizes>, problems: &mut Problems) -> Names {
    let mut settings = document.combination(index);
    let mut set_by_axes = HashSet::new();
    for (name, ..) in &settings {
        if !set_by_axes.insert(*name) {
            problems.push(Problem::new(&name.span, format!("two axes of the matrix set `{}`", name.value)));
        }
    }
    let params = document.key(index, |manifest| &manifest.params);
    let fixed = entries(&params).filter(|(name, _)| !set_by_axes.contains(name));
    settings.extend(fixed.map(|(name, value)| (name, &value.value, &value.span)));
    Names::new(settings.into_iter(), device, problems)
}

//! Programs, and the code that a capture holds for one: its source where that is known, else the device's binary.

use super::driver::{Driver, Handle};
use super::includes::{self, Embedded, Sources};
use super::objects::PROGRAMS;
use super::unit::Unit;
use crate::recorder::{Result, skip};
use crate::shared::checksum::checksum;
use crate::shared::launch::{Blob, Code, CodeKind};
use crate::sync::{Map, lock, map};
use std::sync::{Arc, Mutex, OnceLock};

#[derive(Clone)]
pub enum Origin {
    Source(Arc<[u8]>),
    SpirV(Arc<[u8]>),
    /// Only the driver has the code; the number tells it from other code.
    Opaque(u64),
    /// It was linked or loaded from what this process built, and has its builds from there.
    Derived,
}

pub struct Program {
    pub origin: Origin,
    pub builds: Vec<Arc<Build>>,
}

/// Code with the contents of its blobs.
type Files = (Code, Vec<Arc<[u8]>>);

#[derive(Clone, Default)]
pub struct Build {
    /// Empty for all devices.
    devices: Vec<Handle>,
    options: String,
    /// What would build it again anywhere.
    portable: Option<Files>,
    unit: Option<Unit>,
    /// Whether `portable` does build. That is open only for units that were joined, until one is launched.
    compiles: OnceLock<bool>,
    /// Equal for equal code, so that a program that is built again does not count as new.
    pub identity: u64,
}

/// The build behind each binary that the program has asked the driver for, by the binary's checksum.
static FETCHED: Mutex<Map<u64, Arc<Build>>> = Mutex::new(map());

pub fn add(program: Handle, origin: Origin) {
    lock(&PROGRAMS).insert(program, Program { origin, builds: Vec::new() });
}

pub fn builds_of(program: Handle) -> Vec<Arc<Build>> {
    lock(&PROGRAMS).get(program).map(|program| program.builds.clone()).unwrap_or_default()
}

fn for_device(builds: &[Arc<Build>], device: Handle) -> Option<&Arc<Build>> {
    builds.iter().rfind(|build| build.devices.is_empty() || build.devices.contains(&device))
}

pub fn hand_out_binary(program: Handle, device: Handle, binary: &[u8]) {
    if let Some(build) = for_device(&builds_of(program), device).filter(|build| build.portable.is_some()) {
        lock(&FETCHED).insert(checksum(binary), build.clone());
    }
}

/// `binaries` has each device with its binary.
pub fn add_from_binaries(program: Handle, binaries: &[(Handle, &[u8])]) {
    let sums: Vec<_> = binaries.iter().map(|&(device, binary)| (device, checksum(binary))).collect();
    let known = |&(device, sum): &(Handle, u64)| {
        Some(Arc::new(Build { devices: vec![device], ..Build::clone(lock(&FETCHED).get(&sum)?) }))
    };
    match sums.iter().map(known).collect() {
        Some(builds) => lock(&PROGRAMS).insert(program, Program { origin: Origin::Derived, builds }),
        None => add(program, Origin::Opaque(sums[0].1)),
    }
}

pub fn build(program: Handle, devices: &[Handle], options: String, embedded: Vec<(String, Handle)>) {
    let origin = |program| lock(&PROGRAMS).get(program).map(|program| program.origin.clone());
    let text = |(name, header)| if let Origin::Source(text) = origin(header)? { Some((name, text)) } else { None };
    let embedded: Vec<Embedded> = embedded.into_iter().filter_map(text).collect();
    let build = match origin(program) {
        None | Some(Origin::Derived) => return,
        Some(Origin::Opaque(identity)) => Build::new(identity, options),
        Some(Origin::SpirV(main)) => Build::portable(CodeKind::SpirV, Sources { main, headers: Vec::new() }, options),
        Some(Origin::Source(text)) => Build::of_unit(Unit { text, embedded }, options),
    };
    if let Some(Program { builds, .. }) = lock(&PROGRAMS).get(program) {
        builds.retain(|earlier| !devices.is_empty() && earlier.devices != devices);
        builds.push(Arc::new(Build { devices: devices.to_vec(), compiles: true.into(), ..build }));
    }
}

impl Build {
    fn new(code: u64, options: String) -> Self {
        Self { identity: mix(code, checksum(options.as_bytes())), options, ..Self::default() }
    }

    fn portable(kind: CodeKind, Sources { main, headers }: Sources, options: String) -> Self {
        let (headers, mut files): (Vec<_>, Vec<_>) = headers.into_iter().unzip();
        let code = Code { kind, data: Blob::of(&main), options: options.clone(), headers };
        files.push(main);
        let identity = files.iter().map(|file| checksum(file)).fold(0, mix);
        Self { portable: Some((code, files)), ..Self::new(identity, options) }
    }

    /// Reads the headers now, because they may be gone or changed by the time of a launch.
    fn of_unit(unit: Unit, options: String) -> Self {
        match includes::find(&unit.text, &options, &unit.embedded) {
            Some(sources) => Self { unit: Some(unit), ..Self::portable(CodeKind::OpenClSource, sources, options) },
            None => Self::new(checksum(&unit.text), options),
        }
    }

    /// `None` unless each input is a source, and all were compiled with the same options.
    fn joined(inputs: &[Vec<Arc<Build>>], link_options: &[&str]) -> Option<Self> {
        let options = &inputs.first()?.first()?.options;
        let unit = |builds: &'_ Vec<Arc<Build>>| match &builds[..] {
            [build] if build.options == *options => build.unit.clone(),
            _ => None,
        };
        let units: Vec<_> = inputs.iter().map(unit).collect::<Option<_>>()?;
        let all_options = [&[options.as_str()], link_options].concat().join(" ");
        Some(Self::of_unit(Unit::join(&units, options)?, all_options))
    }
}

pub fn link(program: Handle, inputs: &[Handle], options: &str) {
    // The other options of a link are options of a build too.
    let for_libraries = ["-create-library", "-enable-link-options"];
    let link_options: Vec<_> = options.split_whitespace().filter(|word| !for_libraries.contains(word)).collect();
    let inputs: Vec<_> = inputs.iter().map(|&input| builds_of(input)).collect();
    let opaque = || Build::new(inputs.iter().flatten().map(|part| part.identity).fold(0, mix), options.to_owned());
    let builds = match &inputs[..] {
        [only] if link_options.is_empty() => only.clone(),
        _ => vec![Arc::new(Build::joined(&inputs, &link_options).unwrap_or_else(opaque))],
    };
    lock(&PROGRAMS).insert(program, Program { origin: Origin::Derived, builds });
}

/// A module with specialization constants set is no longer what its SPIR-V says.
pub fn specialize(program: Handle) {
    lock(&PROGRAMS).get(program).into_iter().for_each(|known| known.origin = Origin::Opaque(program as u64));
}

fn mix(sum: u64, next: u64) -> u64 {
    sum.rotate_left(7) ^ next
}

pub fn code(driver: Driver, program: Handle, builds: &[Arc<Build>], device: Handle) -> Result<Files> {
    let build = for_device(builds, device);
    let options = build.map_or("", |build| &build.options);
    // Before OpenCL C 2.0 there are only constants, which some drivers count too.
    let may_have_variables = ["-cl-std=CL2", "-cl-std=CL3", "-cl-std=CLC++"].iter().any(|std| options.contains(std));
    if may_have_variables && driver.global_variable_bytes(program, device) > 0 {
        return skip("its program has global variables, which OpenCL gives no way to read");
    }
    if let Some(Build { portable: Some(portable), unit, compiles, .. }) = build.map(Arc::as_ref)
        && *compiles.get_or_init(|| unit.as_ref().is_some_and(|unit| unit.compiles(driver, program, device, options)))
    {
        return Ok(portable.clone());
    }
    let binary = driver.binaries(program)?.into_iter().find(|(of, binary)| *of == device && !binary.is_empty());
    let Some((_, binary)) = binary else { return skip("the driver gives neither source nor binary for it") };
    let code =
        Code { kind: CodeKind::OpenClBinary, data: Blob::of(&binary), options: String::new(), headers: Vec::new() };
    Ok((code, vec![binary.into()]))
}

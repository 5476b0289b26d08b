//! Programs, and the code that a capture holds for one: its source where that is known, else the device's binary.

use super::driver::{Driver, Handle};
use super::includes::{self, Embedded};
use super::objects::PROGRAMS;
use crate::recorder::{Result, skip};
use crate::shared::checksum::checksum;
use crate::shared::launch::{Blob, Code, CodeKind};
use crate::sync::lock;
use std::sync::Arc;

#[derive(Clone)]
pub enum Origin {
    Source(Arc<[u8]>),
    SpirV(Arc<[u8]>),
    /// Only the driver has the code; the number tells it from other code.
    Opaque(u64),
}

pub struct Program {
    pub origin: Origin,
    pub builds: Vec<Arc<Build>>,
}

/// Code with the contents of its blobs.
type Files = (Code, Vec<Arc<[u8]>>);

#[derive(Clone)]
pub struct Build {
    /// Empty for all devices.
    devices: Vec<Handle>,
    options: String,
    /// What would build it again anywhere.
    portable: Option<Files>,
    /// Equal for equal code, so that a program that is built again does not count as new.
    pub identity: u64,
}

pub fn add(program: Handle, origin: Origin) {
    lock(&PROGRAMS).insert(program, Program { origin, builds: Vec::new() });
}

/// Reads the headers now, because they may be gone or changed by the time of a launch.
pub fn build(program: Handle, devices: &[Handle], options: String, embedded: Vec<(String, Handle)>) {
    let origin = |program| lock(&PROGRAMS).get(program).map(|program| program.origin.clone());
    let text = |(name, header)| if let Origin::Source(text) = origin(header)? { Some((name, text)) } else { None };
    let embedded: Vec<Embedded> = embedded.into_iter().filter_map(text).collect();
    let code = |kind, main: &Arc<[u8]>, headers: Vec<_>| {
        let (headers, mut files): (Vec<_>, Vec<_>) = headers.into_iter().unzip();
        files.push(main.clone());
        (Code { kind, data: Blob::of(main), options: options.clone(), headers }, files)
    };
    let (identity, portable) = match &origin(program) {
        None => return,
        Some(Origin::Opaque(identity)) => (*identity, None),
        Some(Origin::SpirV(module)) => (checksum(module), Some(code(CodeKind::SpirV, module, Vec::new()))),
        Some(Origin::Source(text)) => {
            let headers = includes::find(text, &options, &embedded);
            let identity = headers.iter().flatten().fold(checksum(text), |sum, (_, text)| mix(sum, checksum(text)));
            (identity, headers.map(|headers| code(CodeKind::OpenClSource, text, headers)))
        }
    };
    let identity = mix(identity, checksum(options.as_bytes()));
    if let Some(Program { builds, .. }) = lock(&PROGRAMS).get(program) {
        builds.retain(|earlier| !devices.is_empty() && earlier.devices != devices);
        builds.push(Arc::new(Build { devices: devices.to_vec(), options, portable, identity }));
    }
}

/// One compiled source that is linked with no options is the same as that source built. Anything else is a binary.
pub fn link(program: Handle, inputs: &[Handle], options: &str) {
    let mut programs = lock(&PROGRAMS);
    let parts: Vec<_> =
        inputs.iter().filter_map(|&input| Some(programs.get(input)?.builds.clone())).flatten().collect();
    let identity = parts.iter().fold(checksum(options.as_bytes()), |sum, part| mix(sum, part.identity));
    let builds = if inputs.len() == 1 && options.trim().is_empty() {
        parts
    } else {
        vec![Arc::new(Build { devices: Vec::new(), options: String::new(), portable: None, identity })]
    };
    programs.insert(program, Program { origin: Origin::Opaque(identity), builds });
}

/// A module with specialization constants set is no longer what its SPIR-V says.
pub fn specialize(program: Handle) {
    lock(&PROGRAMS).get(program).into_iter().for_each(|known| known.origin = Origin::Opaque(program as u64));
}

fn mix(sum: u64, next: u64) -> u64 {
    sum.rotate_left(7) ^ next
}

pub fn code(driver: Driver, program: Handle, builds: &[Arc<Build>], device: Handle) -> Result<Files> {
    let build = builds.iter().rfind(|build| build.devices.is_empty() || build.devices.contains(&device));
    let options = build.map_or("", |build| &build.options);
    // Before OpenCL C 2.0 there are only constants, which some drivers count too.
    let may_have_variables = ["-cl-std=CL2", "-cl-std=CL3", "-cl-std=CLC++"].iter().any(|std| options.contains(std));
    if may_have_variables && driver.global_variable_bytes(program, device) > 0 {
        return skip("its program has global variables, which OpenCL gives no way to read");
    }
    if let Some(portable) = build.and_then(|build| build.portable.clone()) {
        return Ok(portable);
    }
    let binary = driver.binaries(program)?.into_iter().find(|(of, binary)| *of == device && !binary.is_empty());
    let Some((_, binary)) = binary else { return skip("the driver gives neither source nor binary for it") };
    let code =
        Code { kind: CodeKind::OpenClBinary, data: Blob::of(&binary), options: String::new(), headers: Vec::new() };
    Ok((code, vec![binary.into()]))
}

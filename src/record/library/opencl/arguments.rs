//! What the bytes that were set as a kernel's arguments mean.

use super::driver::{Driver, Handle, Info, Owned};
use super::memory::{self, Region};
use super::objects::{Kernel, MEMORIES, SAMPLERS, Setting};
use crate::recorder::{Result, skip};
use crate::sample::Draft;
use crate::shared::launch::{Address, Argument, Passed, Sampler};
use crate::sync::lock;
use std::cell::OnceCell;

const SHARED_MEMORY: &str = "it uses shared virtual memory, which may hold pointers";

/// Tells the kinds of a kernel's parameters.
struct Parameters<'a> {
    driver: Driver,
    handle: Handle,
    program: Handle,
    name: &'a str,
    /// A kernel of our own, on which to try arguments if the driver has kept no descriptions.
    probe: OnceCell<Option<Owned>>,
}

impl Parameters<'_> {
    fn is_local(&self, index: u32) -> Result<bool> {
        const LOCAL: u32 = 0x119C;
        self.address_space(index).map_or_else(|| self.accepts_no_value(index, 16), |space| Ok(space == LOCAL))
    }

    fn is_pointer(&self, index: u32) -> Result<bool> {
        const PRIVATE: u32 = 0x119E;
        let probe = || self.accepts_no_value(index, size_of::<Handle>());
        self.address_space(index).map_or_else(probe, |space| Ok(space != PRIVATE))
    }

    fn address_space(&self, index: u32) -> Option<u32> {
        const ADDRESS_QUALIFIER: u32 = 0x1196;
        self.driver.argument_info(self.handle, index, ADDRESS_QUALIFIER)?.try_into().ok().map(u32::from_ne_bytes)
    }

    fn accepts_no_value(&self, index: u32, len: usize) -> Result<bool> {
        match self.probe.get_or_init(|| self.driver.create_kernel(self.program, self.name).ok()) {
            Some(probe) => Ok(self.driver.accepts_no_value(probe, index, len)),
            None => skip(format!("the driver does not tell whether argument {index} is a pointer")),
        }
    }
}

/// Adds the arguments and their memories to the draft, and gives the region of each memory.
pub fn describe(driver: Driver, handle: Handle, kernel: &Kernel, draft: &mut Draft) -> Result<Vec<Region>> {
    const ARGUMENT_COUNT: u32 = 0x1191;
    const TYPE_NAME: u32 = 0x1198;
    const NAME: u32 = 0x119A;
    if kernel.follows_pointers {
        return skip(SHARED_MEMORY);
    }
    let name = &draft.launch.entry.clone();
    let parameters = Parameters { driver, handle, program: kernel.program, name, probe: OnceCell::new() };
    let mut regions = Vec::new();
    for index in 0..driver.get(Info::Kernel, handle, ARGUMENT_COUNT)? {
        let passed = match kernel.arguments.get(index as usize).unwrap_or(&Setting::Unset) {
            Setting::Unset => return skip(format!("argument {index} is unset, or was set through an extension")),
            Setting::SharedPointer => return skip(SHARED_MEMORY),
            &Setting::Size(len) if len == size_of::<Handle>() && !parameters.is_local(index)? => Passed::Null,
            &Setting::Size(len) => Passed::Local { bytes: len as u64 },
            Setting::Value(bytes) => match bytes[..].try_into().ok().map(Handle::from_ne_bytes) {
                Some(object) if lock(&MEMORIES).contains(&object) => {
                    regions.push(Region::of(driver, object)?);
                    Passed::Memory { memory: regions.len() as u32 - 1, offset: 0 }
                }
                Some(object) if is_sampler(object) => Passed::Sampler { sampler: sampler(driver, object)? },
                Some(0) if parameters.is_pointer(index)? => Passed::Null,
                Some(1..) if parameters.is_pointer(index)? => {
                    return skip(format!("argument {index} is a pipe, or memory that another API shares"));
                }
                _ => Passed::Value { bytes: bytes.clone(), references: Vec::new() },
            },
        };
        let [name, type_name] = [NAME, TYPE_NAME].map(|what| driver.argument_text(handle, index, what));
        draft.launch.arguments.push(Argument { name, type_name, passed });
    }

    let joined = memory::join(driver, &regions)?;
    for argument in &mut draft.launch.arguments {
        if let Passed::Memory { memory, offset } = &mut argument.passed {
            let part = &regions[*memory as usize];
            let whole = joined.iter().position(|whole| whole.overlaps(part)).expect("every region was joined");
            (*memory, *offset) = (whole as u32, (part.range.start - joined[whole].range.start) as u64);
        }
    }
    for region in &joined {
        draft.add_memory(0, region.layout.clone(), region.range.len() as u64);
    }
    Ok(joined)
}

fn is_sampler(object: Handle) -> bool {
    lock(&SAMPLERS).get(object).is_some()
}

fn sampler(driver: Driver, sampler: Handle) -> Result<Sampler> {
    const LINEAR: u32 = 0x1141;
    let [normalized, addressing, filter] =
        [0x1152, 0x1153, 0x1154].map(|n| driver.get::<u32>(Info::Sampler, sampler, n));
    let address = match addressing? {
        0x1130 => Address::None,
        0x1131 => Address::ClampToEdge,
        0x1132 => Address::Clamp,
        0x1133 => Address::Repeat,
        0x1134 => Address::MirroredRepeat,
        other => return skip(format!("a sampler has the unknown addressing mode {other:#x}")),
    };
    Ok(Sampler { linear: filter? == LINEAR, address, normalized: normalized? != 0 })
}

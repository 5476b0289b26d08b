//! Making one source of the units that a program links, since a capture holds only one.

use super::driver::{Driver, Handle, Info};
use super::includes::Embedded;
use super::macros;
use crate::recorder::Result;
use std::ffi::CString;
use std::sync::Arc;

/// What one call compiles.
#[derive(Clone)]
pub struct Unit {
    pub text: Arc<[u8]>,
    pub embedded: Vec<Embedded>,
}

impl Unit {
    /// The units one after the other, each with its own macros undefined again. `None` if two headers share a name.
    pub fn join(units: &[Self], options: &str) -> Option<Self> {
        let shared = macros::defined_by(options);
        let (mut text, mut embedded) = (Vec::new(), Vec::<Embedded>::new());
        for (index, unit) in units.iter().enumerate() {
            text.extend_from_slice(&unit.text);
            if index + 1 < units.len() {
                text.push(b'\n');
                let own = macros::defined_in(&unit.text).into_iter().map(|definition| definition.name);
                for name in own.filter(|name| shared.iter().all(|definition| definition.name != *name)) {
                    text.extend(format!("#undef {name}\n").bytes());
                }
            }
            for header in &unit.embedded {
                match embedded.iter().find(|known| known.0 == header.0) {
                    Some(known) if known != header => return None,
                    Some(_) => {}
                    None => embedded.push(header.clone()),
                }
            }
        }
        Some(Self { text: text.into(), embedded })
    }

    /// Asks the compiler, because units that link may still clash as one source: two may have a `static` of one name.
    pub fn compiles(&self, driver: Driver, beside: Handle, device: Handle, options: &str) -> bool {
        const CONTEXT: u32 = 0x1161;
        let compile = || {
            let context = driver.get(Info::Program, beside, CONTEXT)?;
            let header = |(name, text): &Embedded| {
                Ok((CString::new(name.as_str()).unwrap_or_default(), driver.create_program(context, text)?))
            };
            let headers = self.embedded.iter().map(header).collect::<Result<Vec<_>>>()?;
            // Some drivers print how many warnings they gave.
            driver.compile(&driver.create_program(context, &self.text)?, device, &format!("{options} -w"), &headers)
        };
        compile().is_ok()
    }
}

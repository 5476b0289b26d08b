//! Replays what an H100 gave for every instruction form. `scripts/gpu/ptx-difference.py` records it.

use crate::ptx::float::value_of;
use crate::ptx::types::little_endian;
use crate::ptx::{Addressing, Channel, Image, Launch, Memory, Module, Options, Sampler, Type};
use base64::prelude::{BASE64_STANDARD, Engine};
use rayon::prelude::*;
use serde::{Deserialize, Deserializer};
use std::collections::HashMap;
use std::error::Error;

const COMPACT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/ptx/h100.json.zst");

struct Bytes(Vec<u8>);

impl<'de> Deserialize<'de> for Bytes {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        BASE64_STANDARD.decode(String::deserialize(from)?).map(Self).map_err(serde::de::Error::custom)
    }
}

#[derive(Deserialize)]
pub struct Bundle {
    kernel: String,
    block: u32,
    tables: HashMap<String, Bytes>,
    pub cases: Vec<Case>,
}

#[derive(Deserialize)]
pub struct Case {
    name: String,
    pub body: String,
    tables: Vec<String>,
    width: usize,
    blocks: u32,
    bound: Option<Bound>,
    image: Option<Texels>,
    output: Option<Bytes>,
    digest: Option<u64>,
}

#[derive(Deserialize)]
struct Bound {
    r#type: String,
    relative: f64,
    absolute: f64,
}

#[derive(Deserialize)]
struct Texels {
    texels: String,
    channel: String,
    channels: usize,
    extent: [usize; 3],
    layered: bool,
    buffer: bool,
    surface: bool,
    linear: bool,
    normalized: bool,
    addressing: String,
}

impl Texels {
    fn image(&self, address: u64) -> Image {
        let (kind, bits) = self.channel.split_at(self.channel.find(char::is_numeric).unwrap());
        let channel = match (kind, bits.parse().unwrap()) {
            ("u", bits) => Channel::Unsigned(bits),
            ("s", bits) => Channel::Signed(bits),
            ("unorm", bits) => Channel::UnsignedNormalized(bits),
            ("snorm", bits) => Channel::SignedNormalized(bits),
            (_, 16) => Channel::Half,
            _ => Channel::Float,
        };
        let addressing = match self.addressing.as_str() {
            "border" => Addressing::Border,
            "wrap" => Addressing::Wrap,
            "mirror" => Addressing::Mirror,
            _ => Addressing::Clamp,
        };
        let mut extent = self.extent.map(|len| len.max(1));
        let layers = if self.layered { std::mem::replace(&mut extent[2], 1) } else { 1 };
        let sampler = Sampler { linear: self.linear, normalized: self.normalized, addressing };
        Image { address, extent, layers, channel, channels: self.channels, is_linear_memory: self.buffer, sampler }
    }
}

impl Bound {
    fn ty(&self) -> Type {
        Type::named(&self.r#type).unwrap()
    }

    fn allows(&self, found: u64, expected: u64) -> bool {
        let (a, b) = (value_of(self.ty(), found, false), value_of(self.ty(), expected, false));
        let is_near = b.is_finite() && (a - b).abs() < self.absolute + self.relative * b.abs();
        found == expected || is_near || (a.is_nan() && b.is_nan())
    }
}

impl Bundle {
    pub fn load() -> Self {
        let path = std::env::var_os("KERNCASE_PTX_BUNDLE").unwrap_or(COMPACT.into());
        serde_json::from_slice(&zstd::decode_all(std::fs::File::open(path).unwrap()).unwrap()).unwrap()
    }

    /// A module whose kernel `NAME` has this body.
    pub fn text(&self, body: &str) -> String {
        self.kernel.replace("BODY", body)
    }

    fn run(&self, case: &Case) -> Result<Vec<u8>, Box<dyn Error>> {
        let kernel = Module::parse(&self.text(&case.body))?.kernel("NAME")?;
        let (mut memory, mut arguments) = (Memory::default(), [0; 6]);
        let upload = |memory: &mut Memory, name: &String| {
            let address = memory.allocate(name, self.tables[name].0.len())?;
            memory.write(address, &self.tables[name].0).map(|()| address)
        };
        for (argument, name) in arguments.iter_mut().zip(&case.tables) {
            *argument = upload(&mut memory, name)?;
        }
        let len = case.width * (case.blocks * self.block) as usize;
        arguments[4] = memory.allocate("out", len)?;
        let mut outputs = vec![(arguments[4], vec![0; len])];
        if let Some(texels) = &case.image {
            let image = texels.image(upload(&mut memory, &texels.texels)?);
            arguments[5] = memory.create_image(image)?;
            outputs.extend(texels.surface.then_some((image.address, vec![0; image.checked_bytes()?])));
        }
        let launch = Launch::new([case.blocks, 1, 1], [self.block, 1, 1], bytemuck::bytes_of(&arguments));
        kernel.launch(&mut memory, &launch, Options::default())?;
        outputs.iter_mut().try_for_each(|(address, bytes)| memory.read(*address, bytes))?;
        Ok(outputs.into_iter().flat_map(|(_, bytes)| bytes).collect())
    }

    /// A thread's operands, if the case is of the kind that has one in each table.
    fn operands(&self, case: &Case, thread: usize) -> Vec<u64> {
        let tables = case.tables.iter().map(|name| &self.tables[name].0);
        tables.filter_map(|table| table.chunks(table.len() / 2048).nth(thread)).map(little_endian).collect()
    }

    fn difference(&self, case: &Case) -> Option<String> {
        let mut found = match self.run(case) {
            Ok(found) => found,
            Err(error) => return Some(error.to_string()),
        };
        let Some(Bytes(expected)) = &case.output else {
            let is_nan = |bytes: &&mut [u8]| case.bound.is_some() && f64::from_bits(little_endian(bytes)).is_nan();
            found.chunks_mut(8).filter(is_nan).for_each(|bytes| bytes.fill(0xff));
            return (case.digest != Some(xxhash_rust::xxh3::xxh3_64(&found))).then(|| "the digest differs".into());
        };
        assert_eq!(found.len(), expected.len());
        let size =
            case.bound.as_ref().map_or(if case.width <= 8 { case.width } else { 4 }, |it| it.ty().bytes() as usize);
        let pairs = found.chunks(size).map(little_endian).zip(expected.chunks(size).map(little_endian)).enumerate();
        let agrees = |a, b| case.bound.as_ref().map_or(a == b, |bound| bound.allows(a, b));
        let wrong: Vec<_> = pairs.filter(|&(_, (a, b))| !agrees(a, b)).collect();
        let examples = wrong.iter().step_by(wrong.len() / 3 + 1).map(|(nth, (found, expected))| {
            let operands = self.operands(case, nth * size / case.width);
            format!("\n    element {nth}, of {operands:x?}: {found:#x}, and on the GPU {expected:#x}")
        });
        (!wrong.is_empty()).then(|| format!("{} differ{}", wrong.len(), String::from_iter(examples)))
    }
}

#[test]
fn every_form_gives_what_an_h100_gave() {
    let bundle = Bundle::load();
    assert!(bundle.cases.len() > 3000);
    let describe = |case: &Case| Some(format!("{}: {}", case.name, bundle.difference(case)?));
    let differences: Vec<_> = bundle.cases.par_iter().filter_map(describe).collect();
    assert!(differences.is_empty(), "{} forms differ:\n{}", differences.len(), differences.join("\n"));
}

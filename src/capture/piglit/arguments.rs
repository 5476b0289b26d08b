//! The values of `arg_in` and `arg_out`.

use crate::capture::image::{Address, CHANNEL_TYPES, Image, Sampler};
use crate::capture::model::{Argument, Memory, Tolerance};
use crate::data::{Api, Number, Scalar, Type, copy_cycled};
use crate::declaration::integer_literal;
use crate::manifest::CHANNEL_ORDERS;
use anyhow::{Context, Result, bail, ensure};
use std::iter::Peekable;
use std::str::SplitWhitespace;

/// `repeat` lets one line ask for any amount of memory.
pub const MAX_FILE_DATA: usize = 256 << 20;

const HANDLE_BYTES: usize = 8;

pub enum Given {
    Plain(Argument),
    /// The values are in `before`, whichever key gave them.
    Memory(Memory),
}

pub fn boolean(word: &str) -> Result<bool> {
    match word {
        "1" | "true" => Ok(true),
        "0" | "false" => Ok(false),
        _ => bail!("{word:?} is not 0, 1, true or false"),
    }
}

pub fn unsigned(word: &str) -> Result<u64> {
    integer_literal(word.strip_prefix('+').unwrap_or(word)).with_context(|| format!("{word:?} is not a whole number"))
}

pub fn is_null(word: &str) -> bool {
    word == "NULL" || word == "null"
}

fn real(word: &str) -> Result<f64> {
    let hexadecimal = || Number::parse(word).or_else(|| Number::parse(&format!("{word}p0"))).map(Number::real);
    let magnitude = word.parse().ok().or_else(hexadecimal).with_context(|| format!("{word:?} is not a number"))?;
    Ok(if word.starts_with('-') { -f64::abs(magnitude) } else { magnitude })
}

/// As in piglit, an integer is cut to its type's width, and a float is read as a double and then narrowed.
fn literal(word: &str, scalar: Scalar) -> Result<u64> {
    match (scalar.float(), word.strip_prefix('-')) {
        (Some(format), _) => Ok(format.round(real(word)?).to_bits()),
        (None, Some(magnitude)) => Ok(unsigned(magnitude)?.wrapping_neg()),
        (None, None) => unsigned(word),
    }
}

fn element_type(word: &str) -> Result<Type> {
    Type::parse(word).with_context(|| format!("{word:?} is not a type"))
}

/// Returns the argument's position too. `room` is how many more bytes of data the file may have.
pub fn parse(value: &str, room: &mut usize) -> Result<(usize, Given)> {
    let mut words = Words(value.split_whitespace().peekable());
    let position = unsigned(words.next("the argument's position")?)? as usize;
    let given = match words.next("a type")? {
        "buffer" => words.buffer(room)?,
        "image" => words.image(room)?,
        "sampler" => Given::Plain(Argument::Sampler(Sampler {
            normalized: boolean(words.property("normalized_coords")?)?,
            address: Address::named(words.property("addressing_mode")?).context("the addressing_mode is unknown")?,
            linear: match words.property("filter_mode")? {
                "LINEAR" | "linear" => true,
                "NEAREST" | "nearest" => false,
                other => bail!("the filter_mode {other:?} is unknown"),
            },
        })),
        name => {
            let element = element_type(name)?;
            Given::Plain(match words.data(element)? {
                Data::Null => Argument::Local(element.layout(Api::OpenCl).size as u64),
                data => Argument::Value {
                    bytes: data.bytes(element, 1, room)?.context("a value cannot be random")?,
                    element: Some(element.to_string()),
                    pointers: Vec::new(),
                },
            })
        }
    };
    words.0.next().map_or(Ok((position, given)), |word| bail!("{word:?} is not expected here"))
}

enum Data {
    Null,
    /// The contents do not matter.
    Random,
    Repeat(Vec<u64>),
    List(Vec<u64>),
}

impl Data {
    /// `length` elements as they lie in memory.
    fn bytes(self, element: Type, length: u64, room: &mut usize) -> Result<Option<Vec<u8>>> {
        let stride = element.layout(Api::OpenCl).size;
        *room = (room.checked_sub(stride.saturating_mul(length as usize)))
            .with_context(|| format!("the file's data passes the limit of {} MiB", MAX_FILE_DATA >> 20))?;
        let count = length as usize * element.lanes;
        let words = match self {
            Self::Null => bail!("an image cannot be null"),
            Self::Random => return Ok(None),
            Self::List(words) if words.len() != count => bail!("it has {} values, but needs {count}", words.len()),
            Self::List(words) | Self::Repeat(words) => words,
        };
        ensure!(!words.is_empty(), "it has no values");
        let mut dense = vec![0; count * element.scalar.size()];
        copy_cycled(&element.scalar.to_bytes(&words), 0, &mut dense);
        if element.lanes == 3 {
            let spare = vec![0; element.scalar.size()];
            dense = dense.chunks(3 * spare.len()).flat_map(|lanes| [lanes, &spare]).flatten().copied().collect();
        }
        Ok(Some(dense))
    }
}

struct Words<'a>(Peekable<SplitWhitespace<'a>>);

impl<'a> Words<'a> {
    fn next(&mut self, what: &str) -> Result<&'a str> {
        self.0.next().with_context(|| format!("{what} is missing"))
    }

    fn property(&mut self, name: &str) -> Result<&'a str> {
        ensure!(self.next(name)? == name, "{name} is missing, or out of order");
        self.next(&format!("the value of {name}"))
    }

    fn data(&mut self, element: Type) -> Result<Data> {
        let keyword = self.0.next_if(|word| is_null(word) || ["random", "RANDOM", "repeat", "REPEAT"].contains(word));
        let literals = std::iter::from_fn(|| self.0.next_if(|word| !["tolerance", "image_type"].contains(word)));
        let words = literals.map(|word| literal(word, element.scalar));
        Ok(match keyword {
            None => Data::List(words.collect::<Result<_>>()?),
            Some("repeat" | "REPEAT") => Data::Repeat(words.collect::<Result<_>>()?),
            Some("random" | "RANDOM") => Data::Random,
            Some(_) => Data::Null,
        })
    }

    fn buffer(&mut self, room: &mut usize) -> Result<Given> {
        let declared = self.next("the buffer's type")?;
        let (name, length) = (declared.strip_suffix(']').and_then(|rest| rest.split_once('[')))
            .with_context(|| format!("{declared:?} is not of the form TYPE[LENGTH]"))?;
        let (element, length) = (element_type(name)?, unsigned(length)?);
        match self.data(element)? {
            // For local memory, piglit reserves a handle's size whatever the test says.
            Data::Null => {
                let size = length.saturating_mul(element.layout(Api::OpenCl).size as u64);
                Ok(Given::Plain(Argument::Local(size.max(HANDLE_BYTES as u64))))
            }
            data => self.memory(data, element, length, room).map(Given::Memory),
        }
    }

    fn image(&mut self, room: &mut usize) -> Result<Given> {
        let element = element_type(self.next("the image's type")?)?;
        let data = self.data(element)?;
        ensure!(self.property("image_type")?.eq_ignore_ascii_case("2d"), "only 2d images are supported");
        let (width, height) = (unsigned(self.property("image_width")?)?, unsigned(self.property("image_height")?)?);
        let order = self.property("image_channel_order")?;
        let order = (CHANNEL_ORDERS.iter().find(|known| known.0.eq_ignore_ascii_case(order)))
            .with_context(|| format!("the channel order {order} is not supported"))?;
        let channel = self.property("image_channel_data_type")?;
        let channel = (CHANNEL_TYPES.iter().find(|known| known.1.eq_ignore_ascii_case(channel)))
            .with_context(|| format!("the channel type {channel} is not supported"))?;
        let image = Image::opencl(order.1.0, channel.0, vec![height, width], false)?;
        let (mut memory, size) = (self.memory(data, element, width.saturating_mul(height), room)?, image.bytes()?);
        ensure!(memory.size >= size, "the image's format needs {size} bytes, and its values make {}", memory.size);
        // The driver takes what the format needs, and piglit lets the rest be.
        memory.before = memory.before.and_then(|bytes| bytes.slice(0, size));
        Ok(Given::Memory(Memory { size, image: Some(image), ..memory }))
    }

    fn memory(&mut self, data: Data, element: Type, length: u64, room: &mut usize) -> Result<Memory> {
        ensure!(length > 0, "its length is 0");
        let before = data.bytes(element, length, room)?.map(Into::into);
        let mut tolerance = Tolerance::Exact;
        if self.0.next_if_eq(&"tolerance").is_some() {
            let bound = self.next("the tolerance")?;
            tolerance = match (self.0.next_if_eq(&"ulp").is_some(), element.scalar.is_float()) {
                (true, true) => Tolerance::Ulp(unsigned(bound)?),
                (true, false) => bail!("an integer's tolerance cannot be in ulp"),
                (false, true) => Tolerance::Absolute(real(bound)?),
                (false, false) => Tolerance::Absolute(unsigned(bound)? as f64),
            };
        }
        match tolerance {
            Tolerance::Ulp(0) | Tolerance::Absolute(0.0) => tolerance = Tolerance::Exact,
            Tolerance::Absolute(bound) => ensure!(bound > 0.0 && bound.is_finite(), "the tolerance is {bound}"),
            _ => {}
        }
        let size = length as usize * element.layout(Api::OpenCl).size;
        Ok(Memory { size, before, element: Some(element.to_string()), tolerance, ..Memory::default() })
    }
}

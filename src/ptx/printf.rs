//! C's `printf`, with OpenCL's vector conversions such as `%v4hlf`.

use super::builtins::Call;
use super::float::value_of;
use super::machine::Trouble;
use super::types::{Type, little_endian};

/// A larger width or precision is taken as this.
const MAX_WIDTH: usize = 4096;

/// Gives the bytes of the next argument, which has this size.
type Next<'n> = &'n mut dyn FnMut(&Call, usize) -> Result<Vec<u8>, Trouble>;

/// CUDA's `vprintf`, whose arguments lie in a buffer, each at its own alignment. It returns their number.
pub fn from_buffer(call: &mut Call) -> Result<(), Trouble> {
    let (mut address, mut count) = (call.argument(1), 0);
    print(call, &mut |call, size| {
        let (start, mut bytes) = (address.checked_next_multiple_of(size as u64).unwrap_or(0), vec![0; size]);
        (address, count) = (start.wrapping_add(size as u64), count + 1);
        call.read(start, &mut bytes).map(|()| bytes)
    })?;
    call.set_result(count);
    Ok(())
}

/// OpenCL's `printf`, to which clang passes the arguments one by one.
pub fn from_arguments(call: &mut Call) -> Result<(), Trouble> {
    let mut nth = 0;
    print(call, &mut |call, _| {
        nth += 1;
        Ok(call.words(nth).into_iter().flat_map(u32::to_le_bytes).collect())
    })?;
    call.set_result(0);
    Ok(())
}

fn print(call: &mut Call, next: Next) -> Result<(), Trouble> {
    let (format, mut text) = (call.string(call.argument(0))?, String::new());
    let mut rest = format.as_str();
    while let Some((plain, after)) = rest.split_once('%') {
        text += plain;
        rest = after;
        let conversion = Conversion::parse(&mut rest, &mut || Ok(little_endian(&next(call, 4)?) as i32))?;
        match conversion {
            Some(conversion) if conversion.letter != '%' => text += &conversion.render(call, next)?,
            Some(_) => text.push('%'),
            None => (rest, _) = (after, text.push('%')),
        }
    }
    call.print(&(text + rest));
    Ok(())
}

fn take_while<'t>(text: &mut &'t str, wanted: impl Fn(char) -> bool) -> &'t str {
    let (taken, rest) = text.split_at(text.find(|it| !wanted(it)).unwrap_or(text.len()));
    *text = rest;
    taken
}

fn eat(text: &mut &str, mark: char) -> bool {
    text.strip_prefix(mark).inspect(|rest| *text = rest).is_some()
}

struct Conversion {
    flags: String,
    width: usize,
    precision: Option<usize>,
    lanes: Option<usize>,
    /// Bytes, if a length such as `hh` or `l` says.
    length: Option<usize>,
    letter: char,
}

impl Conversion {
    /// Reads what follows a `%`. `star` gives the argument for a `*`.
    fn parse(text: &mut &str, star: &mut dyn FnMut() -> Result<i32, Trouble>) -> Result<Option<Self>, Trouble> {
        let mut flags = take_while(text, |it| "-+ #0".contains(it)).to_owned();
        let mut number = |text: &mut &str| match eat(text, '*') {
            true => star(),
            false => Ok(take_while(text, |it| it.is_ascii_digit()).parse().unwrap_or(0)),
        };
        let width = number(text)?;
        flags.extend((width < 0).then_some('-'));
        let precision = if eat(text, '.') { usize::try_from(number(text)?).ok() } else { None };
        let lanes = if eat(text, 'v') { Some(number(text)?.clamp(1, 16) as usize) } else { None };
        let length = match take_while(text, |it| "hlLzjt".contains(it)) {
            "" => None,
            "hh" => Some(1),
            "h" => Some(2),
            "hl" => Some(4),
            _ => Some(8),
        };
        let letter = "diuoxXcspfFeEgGaA%".chars().find(|&letter| eat(text, letter));
        let (width, precision) = (MAX_WIDTH.min(width.unsigned_abs() as usize), precision.map(|it| it.min(MAX_WIDTH)));
        Ok(letter.map(|letter| Self { flags, width, precision, lanes, length, letter }))
    }

    fn has(&self, flag: char) -> bool {
        self.flags.contains(flag)
    }

    fn render(&self, call: &Call, next: Next) -> Result<String, Trouble> {
        let is_float = "fFeEgGaA".contains(self.letter);
        let size = match self.lanes {
            Some(lanes) => lanes * self.length.unwrap_or(4),
            None if is_float || "sp".contains(self.letter) => 8,
            None => self.length.unwrap_or(4).max(4),
        };
        let bytes = next(call, size)?;
        let element = if self.lanes.is_some() { self.length.unwrap_or(4) } else { bytes.len().max(1) };
        let mut parts = Vec::new();
        for bits in bytes.chunks(element).take(self.lanes.unwrap_or(1)).map(little_endian) {
            parts.push(match self.letter {
                'c' => self.pad("", &char::from(bits as u8).to_string(), false),
                's' if bits == 0 => self.pad("", "(null)", false),
                's' => self.pad(
                    "",
                    &String::from_iter(call.string(bits)?.chars().take(self.precision.unwrap_or(usize::MAX))),
                    false,
                ),
                'p' if bits == 0 => self.pad("", "(nil)", false),
                'p' => self.pad("", &format!("{bits:#x}"), false),
                _ if !is_float => self.integer(bits),
                _ => self.float(value_of([Type::F16, Type::F32, Type::F64][element.min(8) / 4], bits, false)),
            });
        }
        Ok(parts.join(","))
    }

    fn pad(&self, prefix: &str, body: &str, may_use_zeros: bool) -> String {
        let missing = self.width.saturating_sub(prefix.len() + body.len());
        let text = if self.has('-') {
            format!("{prefix}{body}{}", " ".repeat(missing))
        } else if self.has('0') && may_use_zeros {
            format!("{prefix}{}{body}", "0".repeat(missing))
        } else {
            format!("{}{prefix}{body}", " ".repeat(missing))
        };
        if self.letter.is_ascii_uppercase() { text.to_ascii_uppercase() } else { text }
    }

    fn sign(&self, negative: bool) -> &'static str {
        [(negative, "-"), (self.has('+'), "+"), (self.has(' '), " ")].iter().find(|it| it.0).map_or("", |it| it.1)
    }

    fn integer(&self, bits: u64) -> String {
        let (width, signed) = (self.length.unwrap_or(4) as u8 * 8, "di".contains(self.letter));
        let value = if signed { Type::Signed(width) } else { Type::Unsigned(width) }.integer(bits);
        let digits = match self.letter {
            'o' if self.has('#') && value != 0 => format!("0{value:o}"),
            'o' => format!("{value:o}"),
            'x' | 'X' => format!("{value:x}"),
            _ => value.abs().to_string(),
        };
        let least = self.precision.unwrap_or(1);
        let digits = if value == 0 && least == 0 { String::new() } else { format!("{digits:0>least$}") };
        let is_marked = "xX".contains(self.letter) && self.has('#') && value != 0;
        let prefix = if signed {
            self.sign(value < 0)
        } else if is_marked {
            "0x"
        } else {
            ""
        };
        self.pad(prefix, &digits, self.precision.is_none())
    }

    fn float(&self, value: f64) -> String {
        let (sign, magnitude, precision) =
            (self.sign(value.is_sign_negative()), value.abs(), self.precision.unwrap_or(6));
        if !value.is_finite() {
            return self.pad(sign, if value.is_nan() { "nan" } else { "inf" }, false);
        }
        let (mut digits, exponent) = match self.letter.to_ascii_lowercase() {
            'a' => return self.pad(&format!("{sign}0x"), &hexadecimal(magnitude, self.precision), true),
            'f' => (format!("{magnitude:.precision$}"), None),
            'e' => scientific(magnitude, precision),
            _ => general(magnitude, precision.max(1), self.has('#')),
        };
        digits.extend((self.has('#') && !digits.contains('.')).then_some('.'));
        digits.extend(exponent.map(|exponent| format!("e{exponent:+03}")));
        self.pad(sign, &digits, true)
    }
}

fn scientific(value: f64, precision: usize) -> (String, Option<i32>) {
    let text = format!("{value:.precision$e}");
    text.split_once('e').map_or((text.clone(), None), |(digits, exponent)| (digits.into(), exponent.parse().ok()))
}

fn general(value: f64, significant: usize, keeps_zeros: bool) -> (String, Option<i32>) {
    let (digits, exponent) = match scientific(value, significant - 1) {
        (_, Some(exponent)) if (-4..significant as i32).contains(&exponent) => {
            (format!("{value:.*}", (significant as i32 - 1 - exponent) as usize), None)
        }
        other => other,
    };
    let trims = !keeps_zeros && digits.contains('.');
    (if trims { digits.trim_end_matches('0').trim_end_matches('.').into() } else { digits }, exponent)
}

fn hexadecimal(value: f64, precision: Option<usize>) -> String {
    let (biased, kept) = (value.to_bits() >> 52, precision.unwrap_or(13).min(13));
    let significand = value.to_bits() & ((1 << 52) - 1) | u64::from(biased != 0) << 52;
    let rounded = (significand as f64 / (1u64 << (52 - 4 * kept)) as f64).round_ties_even() as u64;
    let digits = format!("{rounded:0width$x}", width = kept + 1);
    let fraction = precision.map_or(digits[1..].trim_end_matches('0').into(), |len| format!("{:0<len$}", &digits[1..]));
    let exponent = if value == 0.0 { 0 } else { biased.max(1) as i64 - 1023 };
    format!("{}{}{fraction}p{exponent:+}", &digits[..1], if fraction.is_empty() { "" } else { "." })
}

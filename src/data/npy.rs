//! The header of numpy's `.npy` files.

use super::Scalar;
use std::io::Read;

const MAGIC: &[u8; 6] = b"\x93NUMPY";

/// What a `.npy` file says of its values.
#[derive(Clone, Debug, PartialEq)]
pub struct Header {
    pub scalar: Scalar,
    /// The values are bytes of a type that numpy lacks, and `scalar` may give only their size.
    pub opaque: bool,
    /// With a last axis of 2 for complex values.
    pub shape: Vec<usize>,
    pub complex: bool,
    pub big_endian: bool,
    pub column_major: bool,
    /// Where the values start.
    pub len: usize,
}

impl Header {
    pub fn read(mut file: impl Read) -> Result<Self, String> {
        let mut take = |len: usize| {
            let mut bytes = Vec::new();
            file.by_ref().take(len as u64).read_to_end(&mut bytes).map_err(|error| error.to_string())?;
            if bytes.len() == len { Ok(bytes) } else { Err("the .npy header is cut short".to_owned()) }
        };
        let start = take(8)?;
        let length_bytes = match start.strip_prefix(MAGIC) {
            Some([1, _]) => 2,
            Some([2 | 3, _]) => 4,
            Some(_) => return Err(format!(".npy version {} is not known", start[6])),
            None => return Err("it does not start as a .npy file does".into()),
        };
        let text_len = take(length_bytes)?.iter().rev().fold(0, |len, &byte| len << 8 | usize::from(byte));
        let text = String::from_utf8_lossy(&take(text_len)?).replace('"', "'").replace(' ', "");
        let entry = |key: &str, end: char| {
            let value = text.split_once(key).and_then(|(_, rest)| rest.split_once(end));
            value.map(|(value, _)| value).ok_or("the .npy header does not describe a plain array of numbers")
        };
        let descr = entry("'descr':'", '\'')?;
        let mut shape = (entry("'shape':(", ')')?.split_terminator(',').map(str::parse))
            .collect::<Result<Vec<usize>, _>>()
            .map_err(|_| "the shape in the .npy header is not a list of lengths")?;
        let code = descr.trim_start_matches(['<', '>', '|', '=']);
        let scalar = match code {
            "b1" | "V1" => Scalar::U8,
            // Of the types that ml_dtypes adds, only this one calls itself a float.
            "f1" => Scalar::F8e5m2,
            "V2" => Scalar::U16,
            "c8" => Scalar::F32,
            "c16" => Scalar::F64,
            _ => Scalar::all()
                .find(|&scalar| type_code(scalar) == code)
                .ok_or_else(|| format!("the .npy type `{descr}` is not a number that kerncase knows"))?,
        };
        let complex = code.starts_with('c');
        shape.extend(complex.then_some(2));
        Ok(Self {
            scalar,
            opaque: code.starts_with('V') || code == "f1",
            shape,
            complex,
            big_endian: descr.starts_with('>'),
            column_major: text.contains("'fortran_order':True"),
            len: 8 + length_bytes + text_len,
        })
    }
}

fn type_code(scalar: Scalar) -> String {
    let letter = match scalar {
        Scalar::F16 | Scalar::F32 | Scalar::F64 => 'f',
        _ if scalar.is_float() => 'V',
        _ if scalar.is_signed_integer() => 'i',
        _ => 'u',
    };
    format!("{letter}{}", scalar.size())
}

/// The bytes that go before dense values to make them a `.npy` file.
pub fn header(scalar: Scalar, shape: &[usize]) -> Vec<u8> {
    let axes: String = shape.iter().map(|axis| format!("{axis}, ")).collect();
    let text = format!("{{'descr': '<{}', 'fortran_order': False, 'shape': ({axes}), }}", type_code(scalar));
    let width = (text.len() + 11).next_multiple_of(64) - 11;
    [MAGIC, &[1, 0][..], &(width as u16 + 1).to_le_bytes(), format!("{text:width$}\n").as_bytes()].concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_written_header_reads_back() {
        for scalar in Scalar::all() {
            let bytes = header(scalar, &[2, 3]);
            let read = Header::read(&bytes[..]).unwrap();
            assert_eq!((read.len, read.shape, read.scalar.size()), (bytes.len(), vec![2, 3], scalar.size()));
            assert!(read.opaque || read.scalar == scalar);
            assert!((0..bytes.len()).all(|len| Header::read(&bytes[..len]).is_err()));
        }
    }
}

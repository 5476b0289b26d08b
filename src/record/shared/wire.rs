//! How values are laid out in a launch file: little-endian, in order of declaration, with no padding.

use std::fmt;

/// Why a launch file cannot be read, and where.
#[derive(Debug)]
pub struct Malformed {
    pub offset: usize,
    pub cause: String,
}

impl fmt::Display for Malformed {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "offset {}: {}", self.offset, self.cause)
    }
}

impl std::error::Error for Malformed {}

pub struct Input<'a> {
    pub bytes: &'a [u8],
    pub offset: usize,
}

impl Input<'_> {
    pub fn malformed(&self, cause: impl Into<String>) -> Malformed {
        Malformed { offset: self.offset, cause: cause.into() }
    }

    pub fn left(&self) -> usize {
        self.bytes.len() - self.offset
    }
}

pub trait Wire: Sized {
    fn write(&self, out: &mut Vec<u8>);
    fn read(input: &mut Input) -> Result<Self, Malformed>;
}

macro_rules! integers {
    ($($integer:ty),*) => {$(
        impl Wire for $integer {
            fn write(&self, out: &mut Vec<u8>) {
                out.extend(self.to_le_bytes());
            }

            fn read(input: &mut Input) -> Result<Self, Malformed> {
                let bytes = input.bytes[input.offset..].first_chunk();
                let value = Self::from_le_bytes(*bytes.ok_or_else(|| input.malformed("the file is cut short"))?);
                input.offset += size_of::<Self>();
                Ok(value)
            }
        }
    )*};
}
integers!(u8, u32, u64);

impl Wire for bool {
    fn write(&self, out: &mut Vec<u8>) {
        u8::from(*self).write(out);
    }

    fn read(input: &mut Input) -> Result<Self, Malformed> {
        Ok(u8::read(input)? != 0)
    }
}

impl<T: Wire> Wire for Vec<T> {
    fn write(&self, out: &mut Vec<u8>) {
        (self.len() as u64).write(out);
        self.iter().for_each(|item| item.write(out));
    }

    fn read(input: &mut Input) -> Result<Self, Malformed> {
        let count = u64::read(input)?;
        if count > input.left() as u64 {
            return Err(input.malformed(format!("a list of {count} items cannot fit in {} bytes", input.left())));
        }
        (0..count).map(|_| T::read(input)).collect()
    }
}

impl Wire for String {
    fn write(&self, out: &mut Vec<u8>) {
        self.as_bytes().to_vec().write(out);
    }

    fn read(input: &mut Input) -> Result<Self, Malformed> {
        Self::from_utf8(Vec::read(input)?).map_err(|_| input.malformed("the text that ends here is not UTF-8"))
    }
}

impl<T: Wire> Wire for Option<T> {
    fn write(&self, out: &mut Vec<u8>) {
        self.is_some().write(out);
        self.iter().for_each(|value| value.write(out));
    }

    fn read(input: &mut Input) -> Result<Self, Malformed> {
        bool::read(input)?.then(|| T::read(input)).transpose()
    }
}

/// Declares structs and enums together with their encoding. An enum is its variant's tag, then that variant's fields.
macro_rules! wire {
    () => {};
    (
        $(#[$doc:meta])* struct $name:ident { $($(#[$field_doc:meta])* $field:ident: $type:ty,)* }
        $($rest:tt)*
    ) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq)]
        pub struct $name { $($(#[$field_doc])* pub $field: $type,)* }

        impl Wire for $name {
            fn write(&self, out: &mut Vec<u8>) {
                $(self.$field.write(out);)*
            }

            fn read(input: &mut Input) -> Result<Self, Malformed> {
                Ok(Self { $($field: Wire::read(input)?,)* })
            }
        }
        wire!($($rest)*);
    };
    (
        $(#[$doc:meta])* enum $name:ident {
            $($(#[$variant_doc:meta])* $tag:literal => $variant:ident $({ $($field:ident: $type:ty),* })?,)*
        }
        $($rest:tt)*
    ) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq)]
        pub enum $name { $($(#[$variant_doc])* $variant $({ $($field: $type),* })?,)* }

        impl Wire for $name {
            fn write(&self, out: &mut Vec<u8>) {
                match self {
                    $(Self::$variant $({ $($field),* })? => {
                        out.push($tag);
                        $($($field.write(out);)*)?
                    })*
                }
            }

            fn read(input: &mut Input) -> Result<Self, Malformed> {
                let offset = input.offset;
                match u8::read(input)? {
                    $($tag => Ok(Self::$variant $({ $($field: Wire::read(input)?),* })?),)*
                    tag => Err(Malformed { offset, cause: format!("{tag} is no tag of {}", stringify!($name)) }),
                }
            }
        }
        wire!($($rest)*);
    };
}
pub(super) use wire;

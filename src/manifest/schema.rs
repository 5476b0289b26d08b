//! The types that mirror a manifest, for reading, for writing, and for the JSON Schema.
//!
//! Every key is optional here, so that the checks can report all that is missing at once.
//! The doc comments of the keys are what editors show.

use super::matrix::Axis;
use super::merge::{Merge, overlay_key};
use super::named::{Args, Named};
use super::problems::Checked;
use super::value::{At, Form, Many, Plain};
use crate::data::Api;
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};

/// Names in the order of the file.
pub type Table<T> = IndexMap<At<String>, At<T>>;

macro_rules! tables {
    ($($(#[$doc:meta])* $name:ident { $($(#[$key_doc:meta])* $key:ident: $type:ty,)* })*) => {$(
        $(#[$doc])*
        #[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
        #[serde(deny_unknown_fields)]
        pub struct $name {$(
            $(#[$key_doc])*
            #[serde(default, skip_serializing_if = "Option::is_none")]
            pub $key: Option<At<$type>>,
        )*}

        impl Merge for $name {
            fn merge(&mut self, own: &Self) -> bool {
                $(overlay_key(stringify!($key), &mut self.$key, &own.$key);)*
                true
            }
        }
    )*};
}

/// The entries of a table that may be absent.
pub fn entries<T>(table: &Option<At<Table<T>>>) -> impl Iterator<Item = (&At<String>, &At<T>)> {
    table.iter().flat_map(|table| table.iter())
}

tables! {
    /// One kerncase test.
    Manifest {
        /// The format's version; 1 when absent.
        version: i64,
        /// The name of a `[[case]]`.
        name: String,
        /// Shown in listings.
        description: String,
        /// `--tag` selects by these.
        tags: Many<String>,
        /// Such as "2s". It covers build and run, and is 60 s by default.
        timeout: String,
        /// What the device must have, such as "fp64" or "sm_90". Unmet is a skip.
        requires: Many<String>,
        /// Known failures. A pass then fails.
        xfail: Many<Xfail>,
        /// Findings of the checker that are meant.
        allow: Many<Allow>,
        /// "shared" (the default) or "per-device".
        snapshot: String,
        /// Numbers, text or expressions.
        params: Table<Plain>,
        /// One case per combination of these parameters.
        matrix: Table<Axis>,
        kernel: Kernel,
        /// Arrays that only expressions use.
        host: Table<Host>,
        buffers: Table<Buffer>,
        images: Table<Buffer>,
        /// CUDA module variables: a buffer's name, or a texture or surface.
        globals: Table<Form<Arg>>,
        /// One launch, or several that run in order.
        launch: Many<Launch>,
        bench: Bench,
        /// Named examples, each overriding the rest of the file.
        case: Vec<At<Manifest>>,
    }

    /// The sizes within a range at which kernels break. On a failure, the smallest failing one is searched for.
    Range {
        /// [least, greatest].
        range: Plain,
        /// Only the least value and those a multiple of this above it.
        step: Plain,
        /// How many values to try.
        count: Plain,
    }

    /// A known failure.
    Xfail {
        /// Why it fails.
        why: String,
        /// The kind of failure, such as "mismatch". `build` and `signature` are excused only by name.
        reason: String,
        /// Text in the name of the devices on which it fails.
        device: String,
    }

    /// A kind of finding that is meant.
    Allow {
        /// "race", "out-of-bounds", "uninitialized", "misaligned" or "barrier".
        reason: String,
        /// Only in this buffer, image or variable.
        buffer: String,
        /// Only at this line, as a finding shows it: 12, or "blur.cl:12".
        line: Plain,
        /// Why it does no harm.
        why: String,
    }

    /// The program under test.
    Kernel {
        /// A file or a list of files, or either for each API. The files of one API are joined in order.
        source: Form<PerApi>,
        /// A command that produces the code, in place of `source`.
        make: Make,
        /// "nvrtc" or "nvcc". By default NVRTC, or nvcc for a file that NVRTC cannot build.
        compiler: String,
        /// Inline OpenCL C.
        opencl: String,
        /// Inline CUDA C++.
        cuda: String,
        /// Preprocessor definitions.
        defines: Table<Plain>,
        /// Compiler options: a list, or a list for each API.
        options: Form<PerApi>,
        /// "succeeds" or "fails", for a case that only compiles.
        build: String,
        /// "succeeds", for a case with no output: it checks only that the launches end without harm.
        launch: String,
    }

    /// A command that produces a kernel's code.
    Make {
        /// The program and its arguments. It runs in the manifest's folder with no shell, and writes the file `{out}`.
        run: Plain,
        /// The files that it reads, as paths or globs. It runs again when one changes.
        inputs: Many<String>,
        /// The extension of `{out}`, such as "ptx" or "cl".
        output: String,
    }

    /// Files or compiler options for each API.
    PerApi {
        opencl: Plain,
        cuda: Plain,
    }

    /// An array for expressions only.
    Host {
        /// The element type; f64 by default.
        r#type: String,
        /// A length, or a list with the slowest axis first.
        shape: Plain,
        init: Form<Values>,
    }

    /// A buffer, an image, or a field of a buffer of structs.
    Buffer {
        /// Such as "f32", "u8x4" or "float4".
        r#type: String,
        /// A length, or a list with the slowest axis first. Lanes are not included.
        shape: Plain,
        /// Of a field: it is an array of this many.
        length: Plain,
        /// "in", "out", "inout" or "scratch".
        intent: String,
        /// Of an image: its integers are read as floats from 0 or -1 to 1.
        normalized: bool,
        /// Of an image: OpenCL's channel order, such as "bgra".
        order: String,
        /// Of an image: its first axis counts layers.
        layered: bool,
        /// The contents before the first launch.
        init: Form<Values>,
        /// The contents after the last. Without it or `assert`, the output is snapshot-tested.
        expect: Form<Values>,
        /// "exact" (the default), "bitwise", "apex", or a table of bounds.
        tolerance: Form<Tolerance>,
        /// An expression; elements where it is 0 are not checked.
        only: String,
        /// Expressions that must hold at each checked element. `after.x[i]` reads a result.
        assert: Many<String>,
        /// The fields of a struct, in the order of its declaration.
        fields: Table<Buffer>,
    }

    /// Values that are neither a literal nor an expression.
    Values {
        /// A pattern, cycled.
        repeat: Plain,
        /// [low, high]: floats exclude the high end, integers include it.
        random: Plain,
        /// [mean, standard deviation].
        normal: Plain,
        /// By default the seed comes from the buffer's name.
        seed: Plain,
        /// The type's edge values, cycled.
        special: bool,
        /// Text as UTF-8, for a buffer of bytes. Zeros fill the rest of the shape.
        text: String,
        /// A .npy file or raw little-endian bytes; either may be .zst.
        file: String,
        /// A function in a Python file, such as "ref.py:smooth". It gets parameters and buffers by their names.
        python: String,
        /// Bit patterns, from an integer expression or list. With `file` or `python`: true takes its bits as they are.
        bits: Plain,
        /// In `expect`: what this buffer holds after the launches.
        same_as: String,
    }

    /// Bounds on the error. An element must meet one of `ulp`, and `abs` with `rel`.
    Tolerance {
        /// Units in the last place, as OpenCL defines them.
        ulp: Plain,
        /// With `rel`: abs(got - want) <= abs + rel * abs(want). It may vary by element.
        abs: Plain,
        rel: Plain,
        /// A bound on the sum of squared errors over the sum of squared expected values. It holds besides the others.
        nmse: Plain,
        /// Either zero may stand for a subnormal.
        ftz: bool,
        /// -0 and 0 differ.
        signed_zero: bool,
        /// This many finite misses are allowed.
        outliers: Plain,
        /// The buffer is sorted first.
        unordered: bool,
    }

    /// A launch, or a loop of launches.
    Launch {
        /// The kernel's name; on CUDA also a C++ name such as `scale<float>`.
        entry: String,
        /// Work-items in all, x first.
        global: Plain,
        /// Work-items in a group.
        local: Plain,
        /// Groups, in place of `global`.
        grid: Plain,
        /// The same as `local`.
        block: Plain,
        /// OpenCL's global offset.
        offset: Plain,
        /// CUDA: bytes of dynamic shared memory.
        shared: Plain,
        /// CUDA: blocks in a cluster.
        cluster: Plain,
        /// CUDA: the whole grid may synchronize.
        cooperative: bool,
        /// How many times to launch.
        repeat: Plain,
        /// A table by the kernel's parameter names, or a list in their order. A parameter that the table leaves out
        /// takes the buffer, image or value of its own name.
        args: Args,
        /// A variable and its number of turns, such as { t = 100 }.
        r#loop: Table<Plain>,
        /// The launches of one turn.
        steps: Vec<At<Launch>>,
        /// Pairs of buffers that change places in `args` after each turn.
        swap: Vec<At<[At<String>; 2]>>,
    }

    /// How an image is sampled.
    Sampler {
        /// "nearest" (the default) or "linear".
        filter: String,
        /// "clamp_to_edge" (the default), "clamp", "repeat", "mirrored_repeat" or "none".
        address: String,
        /// Coordinates run from 0 to 1.
        normalized: bool,
    }

    /// The work in one run of the launches, for `kerncase bench`.
    Bench {
        bytes: Plain,
        flops: Plain,
        items: Plain,
        /// An entry with the same parameters, whose time is taken off.
        subtract: String,
    }
}

macro_rules! argument {
    ($($(#[$doc:meta])* $key:ident = $name:literal: $type:ty,)*) => {
        /// An argument that is not just a buffer's name.
        #[derive(Clone, Debug, Default, PartialEq, Serialize, JsonSchema)]
        pub struct Arg {
            $(
                $(#[$doc])*
                #[serde(rename = $name, skip_serializing_if = "Option::is_none")]
                pub $key: Option<At<$type>>,
            )*
            /// A value under its type, such as `f32 = 2.5`.
            #[serde(flatten)]
            pub values: Table<Plain>,
        }

        impl Arg {
            pub const KEYS: &[&str] = &[$($name),*];

            /// Reads a value in the table of `args` as this form.
            pub fn from_table(table: &Table<Named>) -> Checked<Self> {
                let mut arg = Self::default();
                for (key, value) in table {
                    match key.as_str() {
                        $($name => arg.$key = Some(value.read()?),)*
                        _ => drop(arg.values.insert(key.clone(), value.read()?)),
                    }
                }
                Ok(arg)
            }

            /// Those of `KEYS` that are present.
            pub fn keys(&self) -> Vec<&'static str> {
                [$(self.$key.as_ref().map(|_| $name)),*].into_iter().flatten().collect()
            }
        }

        impl Merge for Arg {
            fn merge(&mut self, own: &Self) -> bool {
                $(overlay_key($name, &mut self.$key, &own.$key);)*
                self.values.merge(&own.values)
            }
        }

        // A derived `flatten` would buffer the values and lose their places.
        impl<'de> Visitor<'de> for Arg {
            type Value = Self;

            fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
                f.write_str("an argument")
            }

            fn visit_map<A: MapAccess<'de>>(mut self, mut table: A) -> Result<Self, A::Error> {
                while let Some(key) = table.next_key::<At<String>>()? {
                    match key.as_str() {
                        $($name => self.$key = Some(table.next_value()?),)*
                        _ => drop(self.values.insert(key, table.next_value()?)),
                    }
                }
                Ok(self)
            }
        }
    };
}

argument! {
    /// A pointer into this buffer.
    buffer = "buffer": String,
    /// Moves the pointer by this many elements.
    offset = "offset": Plain,
    /// Waives the check of the pointer's type.
    cast = "cast": bool,
    /// A struct by value, laid out by the API's rules.
    fields = "struct": Vec<At<Form<Arg>>>,
    /// Raw bytes by value, in hexadecimal.
    bytes = "bytes": String,
    /// Bytes of local memory; on CUDA, of dynamic shared memory.
    local = "local": Plain,
    /// A null pointer.
    null = "null": bool,
    /// An OpenCL sampler.
    sampler = "sampler": Sampler,
    /// A CUDA texture object on this image or buffer; on OpenCL, the image and then a sampler.
    texture = "texture": String,
    filter = "filter": String,
    address = "address": String,
    normalized = "normalized": bool,
    /// A CUDA surface object on this image.
    surface = "surface": String,
    /// A CUDA tensor map of this buffer.
    tensor_map = "tensor_map": String,
    /// The tensor map's tile, slowest axis first like a shape.
    tile = "box": Plain,
    /// 0, 32, 64 or 128 bytes.
    swizzle = "swizzle": Plain,
}

impl<'de> Deserialize<'de> for Arg {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl PerApi {
    pub fn of(&self, api: Api) -> &Option<At<Plain>> {
        match api {
            Api::OpenCl => &self.opencl,
            Api::Cuda => &self.cuda,
        }
    }
}

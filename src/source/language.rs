//! The forms that a kernel's code comes in.

use crate::data::Api;
use std::path::Path;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Language {
    OpenClC,
    Spirv,
    OpenClBinary,
    CudaCpp,
    Ptx,
    Cubin,
    Fatbin,
}

impl Language {
    /// The first extension of a language is its usual one.
    pub const EXTENSIONS: [(&str, Self); 8] = [
        ("cl", Self::OpenClC),
        ("spv", Self::Spirv),
        ("clbin", Self::OpenClBinary),
        ("cu", Self::CudaCpp),
        ("cuh", Self::CudaCpp),
        ("ptx", Self::Ptx),
        ("cubin", Self::Cubin),
        ("fatbin", Self::Fatbin),
    ];

    pub fn of_file(path: &Path) -> Option<Self> {
        let extension = path.extension()?;
        Self::EXTENSIONS.iter().find(|(known, _)| extension.eq_ignore_ascii_case(known)).map(|&(_, language)| language)
    }

    pub fn extension(self) -> &'static str {
        Self::EXTENSIONS.iter().find(|(_, language)| *language == self).expect("every language has one").0
    }

    /// The language in which people write kernels for this API.
    pub fn source_of(api: Api) -> Self {
        match api {
            Api::OpenCl => Self::OpenClC,
            Api::Cuda => Self::CudaCpp,
        }
    }

    /// The API whose rules its arguments and launches follow, on whatever device.
    pub fn api(self) -> Api {
        match self {
            Self::OpenClC | Self::Spirv | Self::OpenClBinary => Api::OpenCl,
            Self::CudaCpp | Self::Ptx | Self::Cubin | Self::Fatbin => Api::Cuda,
        }
    }

    /// Whether it goes through the preprocessor.
    pub fn is_source(self) -> bool {
        matches!(self, Self::OpenClC | Self::CudaCpp)
    }

    /// Whether compiler options have any effect. OpenCL's drivers take them for binaries too.
    pub fn takes_options(self) -> bool {
        self.is_source() || self.api() == Api::OpenCl
    }
}

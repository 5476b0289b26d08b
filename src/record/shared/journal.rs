//! The journal: what the library has to say, one line each. It cannot print, since the program's output must not change.

pub const FIRST_LINE: &str = "kerncase recording";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Event<'a> {
    Loaded {
        api: &'a str,
    },
    /// The first launch of a kernel, which is `wanted` if it has one of the chosen names.
    Saw {
        kernel: &'a str,
        wanted: bool,
    },
    Recorded {
        file: &'a str,
    },
    Skipped {
        kernel: &'a str,
        reason: &'a str,
    },
    /// A process records no more, or nothing of one API.
    Stopped {
        reason: &'a str,
    },
}

impl<'a> Event<'a> {
    pub fn line(self) -> String {
        let fields = match self {
            Self::Loaded { api } => vec!["loaded", api],
            Self::Saw { kernel, wanted: true } => vec!["saw", kernel],
            Self::Saw { kernel, wanted: false } => vec!["ignored", kernel],
            Self::Recorded { file } => vec!["recorded", file],
            Self::Skipped { kernel, reason } => vec!["skipped", kernel, reason],
            Self::Stopped { reason } => vec!["stopped", reason],
        };
        fields.iter().map(|field| field.replace(char::is_control, " ")).collect::<Vec<_>>().join("\t") + "\n"
    }

    pub fn parse(line: &'a str) -> Option<Self> {
        Some(match line.split('\t').collect::<Vec<_>>()[..] {
            ["loaded", api] => Self::Loaded { api },
            ["saw", kernel] => Self::Saw { kernel, wanted: true },
            ["ignored", kernel] => Self::Saw { kernel, wanted: false },
            ["recorded", file] => Self::Recorded { file },
            ["skipped", kernel, reason] => Self::Skipped { kernel, reason },
            ["stopped", reason] => Self::Stopped { reason },
            _ => return None,
        })
    }
}

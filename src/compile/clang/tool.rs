//! Finds clang without starting it, so that a warm run never pays for it.

use crate::os::{listed, matching};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::SystemTime;

/// The variable that names a clang, by its path or as a command.
pub const CHOICE: &str = "KERNCASE_CLANG";

/// The first that knows OpenCL C 3.0.
const OLDEST: u32 = 14;

/// Its size and time stand for its build in cache keys.
#[derive(Hash)]
pub struct Clang {
    pub path: PathBuf,
    /// Absent if its headers are not in the usual place.
    pub version: Option<u32>,
    stamp: (u64, Option<SystemTime>),
}

pub static CLANG: LazyLock<Option<Clang>> = LazyLock::new(|| match std::env::var_os(CHOICE) {
    Some(chosen) if Path::new(&chosen).components().count() == 1 => {
        listed("PATH").iter().find_map(|folder| Clang::at(&folder.join(&chosen)))
    }
    Some(chosen) => Clang::at(Path::new(&chosen)),
    None => find(),
});

impl Clang {
    fn at(path: &Path) -> Option<Self> {
        let metadata = path.metadata().ok().filter(|metadata| metadata.is_file())?;
        let version = path.canonicalize().ok()?.ancestors().nth(2).and_then(version_under);
        Some(Self { version, path: std::path::absolute(path).ok()?, stamp: (metadata.len(), metadata.modified().ok()) })
    }
}

/// The newest version of the compiler's own headers under a prefix.
fn version_under(prefix: &Path) -> Option<u32> {
    let headers = ["lib", "lib64"].map(|lib| matching(prefix, &format!("{lib}/clang/*/include/opencl-c-base.h")));
    let version = |header: &PathBuf| header.ancestors().nth(2)?.file_name()?.to_str()?.split('.').next()?.parse().ok();
    headers.iter().flatten().filter_map(version).max()
}

/// A system's own clang goes first, since one on the `PATH` may be a vendor's that cannot write PTX.
fn find() -> Option<Clang> {
    let mut system: Vec<_> =
        ["lib/llvm*", "lib64/llvm*"].iter().flat_map(|it| matching(Path::new("/usr"), it)).collect();
    system.sort_by_cached_key(|prefix| std::cmp::Reverse(version_under(prefix)));
    let on_path = listed("PATH").into_iter().filter_map(|folder| Some(folder.parent()?.to_owned()));
    system.into_iter().chain(["/usr".into()]).chain(listed("CONDA_PREFIX")).chain(on_path).find_map(|prefix| {
        let named = |name: &str| Clang::at(&prefix.join("bin").join(name));
        let version = version_under(&prefix).filter(|&version| version >= OLDEST)?;
        named(&format!("clang-{version}")).or_else(|| named("clang"))
    })
}

/// The one command that installs clang on this system.
pub fn install_command() -> &'static str {
    let commands = [
        ("/usr/bin/apt-get", "sudo apt-get install clang"),
        ("/usr/bin/dnf", "sudo dnf install clang"),
        ("/usr/bin/pacman", "sudo pacman -S clang"),
        ("/usr/bin/zypper", "sudo zypper install clang"),
    ];
    let found = commands.into_iter().find(|(manager, _)| Path::new(manager).exists());
    found.map_or("conda install -c conda-forge clang", |(_, command)| command)
}

//! Compiles the recorder library, which the binary embeds because `cargo install` installs no libraries, and makes a
//! digest of the source, so that no cached result outlives the code that made it.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

const RECORDER_SOURCES: [&str; 4] =
    ["src/record/library", "src/record/shared", "src/source/includes.rs", "src/source/options.rs"];

fn main() {
    println!("cargo::rerun-if-changed=src");
    println!("cargo::rustc-env=KERNCASE_SOURCE_DIGEST={:016x}", digest(&["src"]));

    let stamp = PathBuf::from(cargo_sets("OUT_DIR")).join("recorder-digest");
    let current = format!("{} {}", digest(&RECORDER_SOURCES), digest(&["build.rs"]));
    if fs::read_to_string(&stamp).ok().as_ref() != Some(&current) {
        build_recorder();
        fs::write(stamp, current).expect("cannot write to OUT_DIR");
    }
}

fn cargo_sets(name: &str) -> std::ffi::OsString {
    env::var_os(name).unwrap_or_else(|| panic!("cargo sets {name}"))
}

/// Of the files at and under `paths`.
fn digest(paths: &[impl AsRef<Path>]) -> u64 {
    let mut hasher = DefaultHasher::new();
    for path in paths {
        if let Ok(entries) = fs::read_dir(path) {
            let mut inside: Vec<PathBuf> = entries.flatten().map(|entry| entry.path()).collect();
            inside.sort();
            digest(&inside).hash(&mut hasher);
        } else {
            fs::read(path).ok().hash(&mut hasher);
        }
    }
    hasher.finish()
}

fn build_recorder() {
    let mut rustc = Command::new(cargo_sets("RUSTC"));
    rustc.args(["src/record/library/lib.rs", "--edition=2024", "--crate-type=cdylib", "--crate-name=kerncase_record"]);
    // The library runs inside other people's programs: it is always optimized, it unwinds so that it can catch its
    // own panics, and it stays mapped when a loader closes it, since drivers keep pointers into it.
    rustc.args(["-Copt-level=3", "-Cpanic=unwind", "-Cstrip=symbols", "-Clink-arg=-Wl,-z,nodelete"]);
    // Lints are the business of `cargo clippy`, which sees the library as the example `recorder`.
    rustc.args(["--cap-lints=allow", "--target"]).arg(cargo_sets("TARGET"));
    if let Some(linker) = env::var_os("RUSTC_LINKER") {
        rustc.arg("-C").arg(format!("linker={}", linker.display()));
    }
    rustc.arg("-o").arg(PathBuf::from(cargo_sets("OUT_DIR")).join("libkerncase_record.so"));
    let status = rustc.status().expect("cannot start rustc");
    assert!(status.success(), "the recorder library does not compile");
}

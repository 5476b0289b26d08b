//! Compiles the recorder library, which the binary embeds because `cargo install` installs no libraries.

use std::env;
use std::path::PathBuf;
use std::process::Command;

fn main() {
    println!("cargo::rerun-if-changed=src/record/library");
    println!("cargo::rerun-if-changed=src/record/shared");
    println!("cargo::rerun-if-changed=src/source/includes.rs");
    println!("cargo::rerun-if-changed=src/source/options.rs");
    let cargo_sets = |name| env::var_os(name).unwrap_or_else(|| panic!("cargo sets {name}"));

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

//! Each shipped case as a test of its own.

fn main() -> std::process::ExitCode {
    kerncase::harness()
}

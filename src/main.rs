//! The `kerncase` command.

fn main() -> std::process::ExitCode {
    kerncase::cli::main()
}

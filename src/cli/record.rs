//! `kerncase record`.

#[derive(clap::Args)]
pub struct Args {}

pub fn main(_: Args) -> anyhow::Result<std::process::ExitCode> {
    anyhow::bail!("record is not built yet")
}

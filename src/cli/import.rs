//! `kerncase import`.

#[derive(clap::Args)]
pub struct Args {}

pub fn main(_: Args) -> anyhow::Result<super::Exit> {
    anyhow::bail!("import is not built yet")
}

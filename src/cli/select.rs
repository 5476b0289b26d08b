//! The options that choose cases, which several commands share.

use crate::data::Api;
use crate::manifest::Override;
use crate::runner::Selection;
use std::path::PathBuf;

#[derive(clap::Args, Clone)]
#[command(next_help_heading = "Choosing cases")]
pub struct Select {
    /// Manifests, folders or globs [default: cases]
    #[arg(value_name = "PATH or GLOB")]
    pub paths: Vec<PathBuf>,
    /// Only cases whose id contains TEXT
    #[arg(short = 'k', long, value_name = "TEXT")]
    filter: Vec<String>,
    /// Only the case with this very id
    #[arg(long, value_name = "ID", allow_hyphen_values = true)]
    exact: Vec<String>,
    /// Only cases with this tag
    #[arg(long)]
    tag: Vec<String>,
    /// Only on this API
    #[arg(long, ignore_case = true)]
    api: Option<Api>,
    /// Give a parameter, or an axis of the matrix, this one value
    #[arg(long, value_name = "NAME=VALUE", value_parser = parse_override)]
    pub set: Vec<Override>,
}

fn parse_override(text: &str) -> Result<Override, String> {
    let (name, value) = text.split_once('=').ok_or("write it as in n=1000")?;
    Ok(Override { name: name.trim().into(), value: value.trim().into() })
}

impl Select {
    pub fn selection(&self) -> Selection {
        Selection {
            paths: self.paths.clone(),
            filters: self.filter.clone(),
            ids: (!self.exact.is_empty()).then(|| self.exact.iter().cloned().collect()),
            tags: self.tag.clone(),
            api: self.api,
            overrides: self.set.clone(),
            ..Selection::default()
        }
    }
}

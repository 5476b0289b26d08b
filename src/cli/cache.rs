//! `kerncase cache`: shows or clears the cache.

use super::Exit;
use crate::cache::{self, SHELVES};
use crate::report::{Format, json_line, print_line};
use anyhow::{Error, Result};
use bytesize::ByteSize;
use serde_json::json;

#[derive(clap::Args)]
pub struct Args {
    #[arg(value_enum, default_value_t)]
    action: Action,
    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

#[derive(Clone, Copy, Default, PartialEq, clap::ValueEnum)]
enum Action {
    /// Say where it is and how much it holds
    #[default]
    Show,
    /// Delete all that kerncase has cached, and nothing else in the folder
    Clear,
}

pub fn main(args: &Args) -> Result<Exit> {
    let (folder, limit) = (cache::dir(), cache::limit().map_err(Error::msg)?);
    if args.action == Action::Clear {
        cache::clear(&folder)?;
    }
    let entries = cache::entries(&folder);
    let bytes: u64 = entries.iter().map(|entry| entry.bytes).sum();
    if args.format == Format::Json {
        let folder = folder.to_string_lossy();
        print_line(json_line(&json!({ "folder": folder, "entries": entries.len(), "bytes": bytes, "limit": limit })));
        return Ok(Exit::Success);
    }
    print_line(format!("{}: {} of at most {}", folder.display(), ByteSize(bytes), ByteSize(limit)));
    for shelf in SHELVES {
        let sizes: Vec<u64> = entries.iter().filter(|entry| entry.shelf == shelf).map(|entry| entry.bytes).collect();
        if !sizes.is_empty() {
            print_line(format!("{shelf:>12} {:>7}  {}", sizes.len(), ByteSize(sizes.iter().sum())));
        }
    }
    Ok(Exit::Success)
}

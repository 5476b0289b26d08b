//! The options that choose cases, which several commands share.

use super::{Exit, nothing_ran, refuse};
use crate::data::Api;
use crate::manifest::{Denial, Override};
use crate::runner::{Plan, Runner, Selection, discover};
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
    pub api: Option<Api>,
    /// Give a parameter, or an axis of the matrix, this one value
    #[arg(long, value_name = "NAME=VALUE", value_parser = parse_override)]
    pub set: Vec<Override>,
}

#[derive(clap::Args)]
pub struct Deny {
    /// Fail each case that has one of these, besides those that kerncase.toml denies
    #[arg(long, value_name = "WHAT", value_delimiter = ',', ignore_case = true, env = "KERNCASE_DENY")]
    pub deny: Vec<Denial>,
}

fn parse_override(text: &str) -> Result<Override, String> {
    let (name, value) = text.split_once('=').ok_or("write it as in n=1000")?;
    Ok(Override { name: name.trim().into(), value: value.trim().into() })
}

impl Select {
    /// The selected cases, or else how the command ends. With a `runner`, the APIs that they need are started.
    pub fn plan(&self, selection: &Selection, runner: Option<&Runner>) -> Result<Plan, Exit> {
        let plan = runner.map_or_else(|| Plan::load(selection, &|_| {}), |runner| runner.plan(selection));
        let plan = plan.map_err(|why| match why {
            discover::Error::Unreadable(_) => refuse(&why.into()),
            _ => nothing_ran(&why.to_string()),
        })?;
        // An override always shows in the id.
        let is_set = |name: &str| {
            plan.cases.iter().any(|case| [',', '['].iter().any(|mark| case.id.contains(&format!("{mark}{name}="))))
        };
        if let Some(id) = plan.missing_id(selection) {
            return Err(nothing_ran(&format!("no selected case has the id `{id}`")));
        }
        if plan.len() == 0 {
            return Err(nothing_ran("no case matches"));
        }
        if let Some(new) = self.set.iter().find(|new| !is_set(&new.name) && plan.invalid.is_empty()) {
            return Err(refuse(&anyhow::anyhow!("no selected case has a parameter `{}` to set", new.name)));
        }
        Ok(plan)
    }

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

#[derive(clap::Args)]
pub struct Architecture {
    /// The architecture to compile CUDA for where there is no GPU to ask [default: sm_90]
    #[arg(long = "arch", value_name = "sm_NN", value_parser = architecture_number)]
    pub number: Option<u32>,
}

fn architecture_number(text: &str) -> Result<u32, &'static str> {
    // A case asks for the `a` of `sm_90a` itself, with `requires`.
    let digits = text.trim_start_matches("sm_").trim_start_matches("compute_").trim_end_matches('a');
    digits.parse().ok().filter(|number| (30..1000).contains(number)).ok_or("expected a name such as sm_80")
}

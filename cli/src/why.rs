//! `jeheap why`: where each node's RSS is, and what is growing.

use std::path::PathBuf;

use clap::{Arg, Args};
use jemalloc_profile::Profile;
use jemalloc_profile::internal::query::{PARAMETERS, Query, Stage};
use jemalloc_profile::internal::why::{Explanation, details, outliers_first, screen};

use crate::args::Input;
use crate::failure::{Failed, Result, usage};
use crate::output::Output;
use crate::{json, room, table};

#[derive(Args)]
#[group(skip)]
pub struct Why {
    /// Also save the answer in this pprof file, which every command reads
    #[arg(short, long, value_name = "FILE")]
    pub output: Option<PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

/// Whether a flag chooses or shapes a profile. `why` and `view` take their own, whole.
fn is_out_of_place(flag: &str) -> bool {
    let mut parameters = PARAMETERS.iter().filter(|parameter| parameter.name == flag);
    flag == "view" || parameters.any(|it| !matches!(it.stage, Stage::Name | Stage::Filter))
}

pub fn hide_if_out_of_place(flag: Arg) -> Arg {
    let is_hidden = flag.is_hide_set() || is_out_of_place(flag.get_id().as_str());
    flag.hide(is_hidden)
}

pub fn check_flags(input: &Input, reason: &str) -> Result<()> {
    match input.query.given().find(|flag| is_out_of_place(flag)) {
        Some(flag) => usage(format!("{reason}; leave out --{}", flag.replace('_', "-"))),
        None => Ok(()),
    }
}

/// One for each node of a profile from [`Loader::detailed`](crate::load::Loader::detailed).
fn explanations(profile: &mut Profile, input: &Input, query: &Query) -> Result<Vec<Explanation>> {
    let mut nodes = Vec::new();
    for node in details(profile) {
        if input.node.is_empty() || input.node.contains(&node.node) {
            room::check(3 * node.profile.working_memory())?;
            input.config.apply(&mut node.profile, query)?;
            nodes.push(Explanation::new(&node.node, &node.profile));
        }
    }
    Ok(outliers_first(nodes))
}

impl Why {
    pub fn print(
        &self,
        profile: &mut Profile,
        input: &Input,
        query: &Query,
        failed: &Failed,
    ) -> Result<()> {
        let nodes = explanations(profile, input, query)?;
        let text = match self.json {
            true => json::why(&nodes, failed),
            false => screen(&nodes, table::width()),
        };
        Output::Stdout.write(text.as_bytes())
    }
}

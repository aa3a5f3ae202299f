//! The flags that `flamegraph` and `convert` share.

use std::path::PathBuf;

use clap::Args;
use jemalloc_profile::internal::query::Query;
use jemalloc_profile::{Key, Profile};

use super::grouping;
use crate::failure::{Result, usage};
use crate::terminal::warn;

#[derive(Args)]
pub struct Drawing {
    /// The file to write [default: standard output]
    #[arg(short, long, value_name = "FILE")]
    pub output: Option<PathBuf>,
    /// Make root frames of thread, node or any label's key; `function` for none [default: the labels, in a flame graph]
    #[arg(long, value_name = "KEY,...", value_delimiter = ',')]
    by: Vec<String>,
}

impl Drawing {
    /// Makes root frames of the `--by` keys, or in a flame graph of the labels that tell sites apart.
    pub fn add_roots(&self, profile: &mut Profile, query: &mut Query) -> Result<()> {
        let has_default_roots = query.format.is_picture() && query.labels_as_frames.is_none();
        if self.by.is_empty() && !has_default_roots {
            return Ok(());
        }
        let mut labels = Vec::new();
        for key in grouping::keys(profile, &self.by, Key::Function) {
            match key {
                Key::Function => {}
                Key::Owner => {
                    warn("no sample has the label \"owner\", and owners are not root frames")
                }
                Key::Label(key) => labels.push(key),
                Key::Thread => {
                    profile.threads_as_labels();
                    labels.push("thread".to_owned());
                }
                _ => {
                    return usage(
                        "only thread, node and labels can be root frames; `line` and `caller` are for top and diff",
                    );
                }
            }
        }
        profile.labels_as_frames(&labels);
        query.labels_as_frames.get_or_insert(false);
        Ok(())
    }
}

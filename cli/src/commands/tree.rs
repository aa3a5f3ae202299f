//! `jeheap tree`: the call tree, from `main` down or from the owners up.

use std::borrow::Cow;
use std::collections::HashMap;

use clap::Args;
use jemalloc_profile::internal::report::{amount, fitted, heading, printable, remark};
use jemalloc_profile::{Estimate, Profile};
use serde_json::json;

use crate::failure::{Failed, Result};
use crate::input::Input;
use crate::output::{Output, json};
use crate::terminal::width;

#[derive(Args)]
pub struct CallTree {
    /// Start from the owners, and branch into their callers
    #[arg(long)]
    bottom_up: bool,
    /// Start from main and each thread, and branch into what they call [default]
    #[arg(long, conflicts_with = "bottom_up")]
    top_down: bool,
    /// Keep wrappers, containers and dependencies
    #[arg(long)]
    keep_plumbing: bool,
    /// How many levels to show; 0 for all
    #[arg(long, value_name = "LEVELS", default_value_t = 0)]
    depth: usize,
    /// Sum up the branches that hold less than this share
    #[arg(long, value_name = "PERCENT", default_value = "1", value_parser = percent)]
    min: f64,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    input: Input,
}

fn percent(text: &str) -> std::result::Result<f64, &'static str> {
    let number = text.strip_suffix('%').unwrap_or(text).parse().ok();
    (number.filter(|number| (0.0..=100.0).contains(number))).ok_or("write a number from 0 to 100")
}

#[derive(Default)]
struct Node<'a> {
    name: Cow<'a, str>,
    /// With its children's.
    sum: Estimate,
    /// The sum without signs, so that in a difference a rise and a fall do not hide each other.
    weight: f64,
    children: Vec<usize>,
}

/// A line of the output.
struct Branch<'a> {
    name: Cow<'a, str>,
    sum: Estimate,
    depth: usize,
    is_last: bool,
}

impl CallTree {
    pub fn run(mut self) -> Result<Failed> {
        self.input.for_owners = true;
        let query = self.input.query(false, &[])?;
        let (mut profile, failed) = self.input.merged(&query)?;
        self.input.shape(&mut profile, &query)?;
        if !self.keep_plumbing {
            profile.fold_plumbing();
        }
        let branches = self.branches(self.nodes(&profile));
        let text = if self.json {
            let row = |branch: &Branch| {
                let mut row = json::estimate(branch.sum);
                (row["function"], row["depth"]) = (json!(branch.name), json!(branch.depth));
                row
            };
            json::report(&profile, &failed, branches.iter().map(row).collect())
        } else {
            text(&profile, &branches)
        };
        Output::Stdout.write(text.as_bytes()).map(|()| failed)
    }

    /// The first is the root, which stands for the whole profile.
    fn nodes<'a>(&self, profile: &'a Profile) -> Vec<Node<'a>> {
        let mut nodes = vec![Node::default()];
        let mut known = HashMap::new();
        let levels = if self.depth == 0 {
            usize::MAX
        } else {
            self.depth
        };
        for sample in profile.samples() {
            let estimate = sample.counts()[profile.info().default_column];
            if estimate.value == 0.0 {
                continue;
            }
            let mut frames: Vec<_> = sample.frames().collect();
            if !self.bottom_up {
                frames.reverse();
            }
            let mut at = 0;
            nodes[0].weight += estimate.value.abs();
            for frame in frames.iter().take(levels) {
                at = *known.entry((at, frame.name())).or_insert_with(|| {
                    let (new, name) = (nodes.len(), frame.name());
                    nodes[at].children.push(new);
                    nodes.push(Node {
                        name,
                        ..Node::default()
                    });
                    new
                });
                nodes[at].sum += estimate;
                nodes[at].weight += estimate.value.abs();
            }
        }
        nodes
    }

    /// The nodes that are large enough, each before its children, the largest first.
    fn branches<'a>(&self, mut nodes: Vec<Node<'a>>) -> Vec<Branch<'a>> {
        let least = nodes[0].weight * self.min / 100.0;
        let mut branches = Vec::new();
        // Stacks can be deeper than recursion may go.
        let mut pending = vec![(0, 0, true)];
        while let Some((at, level, is_last)) = pending.pop() {
            let Node {
                name,
                sum,
                children,
                ..
            } = std::mem::take(&mut nodes[at]);
            if let Some(depth) = usize::checked_sub(level, 1) {
                branches.push(Branch {
                    name,
                    sum,
                    depth,
                    is_last,
                });
            }
            let (mut shown, small): (Vec<_>, Vec<_>) =
                (children.into_iter()).partition(|&child| nodes[child].weight >= least);
            shown.sort_by(|&a, &b| {
                let by_size = nodes[b].weight.total_cmp(&nodes[a].weight);
                by_size.then_with(|| nodes[a].name.cmp(&nodes[b].name))
            });
            let rest = small.iter().fold(Node::default(), |rest, &child| Node {
                sum: rest.sum + nodes[child].sum,
                weight: rest.weight + nodes[child].weight,
                ..rest
            });
            if !small.is_empty() && rest.weight >= least {
                shown.push(nodes.len());
                let name = format!("[{} smaller]", small.len()).into();
                nodes.push(Node { name, ..rest });
            }
            let from_last = shown.into_iter().rev().enumerate();
            pending.extend(from_last.map(|(place, child)| (child, level + 1, place == 0)));
        }
        branches
    }
}

fn text(profile: &Profile, branches: &[Branch]) -> String {
    let (column, width) = (profile.info().default_column, width());
    let total = profile.total()[column];
    let cells = |branch: &Branch| {
        let (value, error) = amount(profile, column, branch.sum);
        [value, error, remark(profile, branch.sum, total)]
    };
    let cells: Vec<_> = branches.iter().map(cells).collect();
    let widest = |at: usize| cells.iter().map(|row| row[at].chars().count()).max();
    let [values, errors, remarks] = [0, 1, 2].map(|at| widest(at).unwrap_or(0));
    // Beyond this many levels the indent stops, and a number gives the depth.
    let deepest = width.map_or(64, |width| width / 8).max(1);
    let mut text = heading(profile, column, width);
    let mut guides = Vec::new();
    for (branch, [value, error, remark]) in branches.iter().zip(&cells) {
        let mut start = format!("{value:>values$} {error:errors$}  {remark:remarks$}  ");
        guides.truncate(branch.depth.saturating_sub(1));
        if branch.depth > 0 {
            start.extend(guides.iter().take(deepest - 1).copied());
            start += if branch.is_last { "└ " } else { "├ " };
            guides.push(if branch.is_last { "  " } else { "│ " });
        }
        if branch.depth > deepest {
            start += &format!("({}) ", branch.depth);
        }
        text += &fitted(&start, &printable(&branch.name), "", width);
        text.push('\n');
    }
    text
}

//! The flags of `top` and `diff`, and their report.

use clap::Args;
use jemalloc_profile::internal::report::Table;
use jemalloc_profile::{Key, Profile};

use super::{Output, grouping, json};
use crate::failure::{Failed, Result};
use crate::input::names::Shown;
use crate::room;
use crate::terminal::width;

/// How many paths `--stacks` shows for each row.
const PATHS: usize = 3;

#[derive(Args)]
pub struct TableFlags {
    /// Group by owner, function, line, caller, thread, node or any label's key [default: the labels and owner; in JSON, the labels and function]
    #[arg(long, value_name = "KEY,...", value_delimiter = ',')]
    pub by: Vec<String>,
    /// How many rows to show; 0 for all
    #[arg(short = 'n', long, value_name = "ROWS", default_value_t = 20)]
    limit: usize,
    /// Show the largest paths to each row, without plumbing
    #[arg(long)]
    stacks: bool,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

impl TableFlags {
    pub fn shows_owners(&self) -> bool {
        let is_owner = |key: &String| matches!(key.trim(), "owner" | "frame:owner");
        self.by.iter().any(is_owner) || self.by.is_empty() && !self.json
    }

    /// Which frames the table has.
    pub fn shown(&self) -> Shown {
        let has = |word| self.by.iter().any(|key| key.trim() == word);
        let rows = Some(self.limit).filter(|&it| it > 0).unwrap_or(usize::MAX);
        if self.stacks || has("caller") {
            Shown::Stacks
        } else if self.shows_owners() {
            Shown::Rows(Key::Owner, rows)
        } else if self.by.is_empty() || has("function") || has("line") {
            Shown::Rows(Key::Function, rows)
        } else {
            Shown::Rows(Key::Function, 0)
        }
    }

    pub fn print(&self, profile: &Profile, failed: &Failed) -> Result<()> {
        Output::Stdout.write(self.text(profile, failed, width())?.as_bytes())
    }

    pub fn text(&self, profile: &Profile, failed: &Failed, width: Option<usize>) -> Result<String> {
        let table = self.table(profile)?;
        Ok(match self.json {
            true => json::table(&table, failed),
            false => table.text(width),
        })
    }

    pub fn table<'a>(&self, profile: &'a Profile) -> Result<Table<'a>> {
        let column = profile.info().default_column;
        profile.check_column(column)?;
        room::check_text(profile, 1)?;
        // Scripts rely on the key `function`.
        let default = if self.json { Key::Function } else { Key::Owner };
        let keys = grouping::keys(profile, &self.by, default);
        let paths = if self.stacks { PATHS } else { 0 };
        Ok(Table::new(profile, column, keys, self.limit, paths))
    }
}

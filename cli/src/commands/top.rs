//! `jeheap top`: what holds the most memory.

use clap::Args;

use crate::failure::{Failed, Result};
use crate::input::Input;
use crate::output::table::TableFlags;

#[derive(Args)]
pub struct Top {
    #[command(flatten)]
    table: TableFlags,
    #[command(flatten)]
    input: Input,
}

impl Top {
    pub fn run(mut self) -> Result<Failed> {
        self.input.for_owners = self.table.shows_owners();
        self.input.shown = self.table.shown();
        let query = self.input.query(false, &self.table.by)?;
        let (mut profile, failed) = self.input.merged(&query)?;
        self.input.shape(&mut profile, &query)?;
        self.table.print(&profile, &failed)?;
        Ok(failed)
    }
}

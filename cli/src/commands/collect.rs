//! `jeheap collect`: the nodes' profiles as one file.

use std::path::PathBuf;

use clap::Args;

use crate::failure::{Failed, Result};
use crate::input::Input;
use crate::output::{Output, file};

#[derive(Args)]
pub struct Collect {
    /// The file to write, or - for standard output
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    #[command(flatten)]
    input: Input,
}

impl Collect {
    pub fn run(self) -> Result<Failed> {
        let output = Output::new(Some(&self.output), false, &self.input.sources)?;
        let query = self.input.query(false, &[])?;
        let (profile, failed) = self.input.merged(&query)?;
        output.write(&file::encode(output.kind(), profile, &query, &failed)?)?;
        Ok(failed)
    }
}

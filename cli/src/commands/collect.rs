//! `jeheap collect`: the nodes' profiles as one pprof file.

use std::path::PathBuf;

use clap::Args;

use crate::failure::{Failed, Result};
use crate::input::Input;
use crate::input::flags::no_preflight;
use crate::output::Output;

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
        let output = Output::new(Some(&self.output), false)?;
        let query = self.input.query(false, &[])?;
        let (profile, failed) = self.input.merged(&query)?;
        output.write(&query.render(profile, no_preflight)?)?;
        Ok(failed)
    }
}

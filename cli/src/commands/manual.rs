//! Shell completions and man pages, made from the command line's own definition.

use std::path::Path;

use clap::Command;
use clap_complete::Shell;

use crate::failure::{Result, about};
use crate::output::Output;

pub fn completions(mut command: Command, shell: Shell) -> Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut command, "jeheap", &mut script);
    Output::Stdout.write(&script)
}

pub fn man_pages(command: Command, directory: &Path) -> Result<()> {
    std::fs::create_dir_all(directory).map_err(about(directory))?;
    clap_mangen::generate_to(command, directory).map_err(about(directory))
}

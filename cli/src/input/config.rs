//! `.jeheap.toml`: what a team has said once about whose code is whose.

use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use clap::Args;
use jemalloc_profile::Profile;
use jemalloc_profile::internal::owners::overrule;
use jemalloc_profile::internal::query::Query;
use regex_lite::Regex;

use crate::failure::{Result, about};
use crate::terminal::warn;

const FILE_NAME: &str = ".jeheap.toml";

#[derive(Args)]
#[command(next_help_heading = "Filters")]
pub struct ConfigFile {
    /// Read `mine` and `skip` from this file [default: the nearest .jeheap.toml, here or above]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Read no such file
    #[arg(long, conflicts_with = "config")]
    no_config: bool,
    /// It is read once, since it may be a pipe.
    #[arg(skip)]
    read: OnceLock<Config>,
}

/// Patterns for the frames that are the user's, and for those to skip.
#[derive(Default)]
struct Config {
    mine: Vec<Regex>,
    skip: Vec<Regex>,
}

impl ConfigFile {
    /// Overrules the guess of owners by the file, and that by the flags.
    pub fn apply(&self, profile: &mut Profile, query: &Query) -> Result<()> {
        let config = self.read()?;
        overrule(profile, &config.mine, &config.skip);
        // A team's file serves many programs, but a flag that matches nothing is likely misspelt.
        for (flag, pattern) in overrule(profile, &query.mine, &query.skip) {
            warn(format_args!(
                "--{flag} {:?} matches no frame",
                pattern.as_str()
            ));
        }
        Ok(())
    }

    /// Fails now if the file is wrong, rather than after a long run.
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    pub fn check(&self) -> Result<()> {
        self.read().map(drop)
    }

    fn read(&self) -> Result<&Config> {
        if let Some(config) = self.read.get() {
            return Ok(config);
        }
        let nearest = || {
            let here = std::env::current_dir().ok().filter(|_| !self.no_config)?;
            let mut paths = here.ancestors().map(|directory| directory.join(FILE_NAME));
            paths.find(|path| path.is_file())
        };
        let config = match self.config.clone().or_else(nearest) {
            Some(path) => parse(&path).map_err(about(&path))?,
            None => Config::default(),
        };
        Ok(self.read.get_or_init(|| config))
    }
}

fn parse(path: &Path) -> std::result::Result<Config, String> {
    let bytes = std::fs::read(path).map_err(|error| error.to_string())?;
    let text = (String::from_utf8(bytes).ok())
        .filter(|text| !text.contains('\0'))
        .ok_or("its encoding is not UTF-8, which TOML must be; save it as that")?;
    let table = text.parse::<toml::Table>().map_err(|error| {
        let before = &text.as_bytes()[..error.span().map_or(0, |span| span.start)];
        let line = 1 + before.iter().filter(|&&byte| byte == b'\n').count();
        let cause = error.message();
        format!("at line {line}: {cause}; write TOML such as skip = ['^util::', 'pool\\.c']")
    })?;
    let mut config = Config::default();
    for (key, value) in &table {
        let patterns = match key.as_str() {
            "mine" => &mut config.mine,
            "skip" => &mut config.skip,
            _ => {
                return Err(format!(
                    "{key:?} is not a setting; there are `mine` and `skip`"
                ));
            }
        };
        for entry in value
            .as_array()
            .map_or(std::slice::from_ref(value), |all| all)
        {
            let text = (entry.as_str())
                .ok_or_else(|| format!("`{key}` must be a pattern in quotes, or a list of them"))?;
            patterns.push(Regex::new(text).map_err(|error| {
                format!("in `{key}`, {text:?} is not a regular expression: {error}")
            })?);
        }
    }
    Ok(config)
}

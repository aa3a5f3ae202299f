//! The command line. Each command takes out what it knows; anything left is an error.

use crate::Result;

pub struct Args {
    words: Vec<String>,
    after_dashes: Vec<String>,
}

impl Args {
    pub fn from_env() -> Args {
        let mut all = std::env::args().skip(1);
        let words = all.by_ref().take_while(|word| word != "--").collect();
        Args {
            words,
            after_dashes: all.collect(),
        }
    }

    pub fn command(&mut self) -> Option<String> {
        (!self.words.is_empty()).then(|| self.words.remove(0))
    }

    pub fn flag(&mut self, name: &str) -> bool {
        let before = self.words.len();
        self.words.retain(|word| word != name);
        self.words.len() < before
    }

    /// `--name VALUE` or `--name=VALUE`.
    pub fn value(&mut self, name: &str) -> Result<Option<String>> {
        let Some(at) = self
            .words
            .iter()
            .position(|word| word.split('=').next() == Some(name))
        else {
            return Ok(None);
        };
        match self.words.remove(at).split_once('=') {
            Some((_, value)) => Ok(Some(value.to_owned())),
            None if at < self.words.len() => Ok(Some(self.words.remove(at))),
            None => Err(format!("{name} needs a value").into()),
        }
    }

    /// The words after `--`.
    pub fn passed_on(&mut self) -> Vec<String> {
        std::mem::take(&mut self.after_dashes)
    }

    /// The remaining words, none of which may be an option.
    pub fn operands(self) -> Result<Vec<String>> {
        let option = self.words.iter().find(|word| word.starts_with('-'));
        match option.or(self.after_dashes.first()) {
            Some(word) => Err(unexpected(word)),
            None => Ok(self.words),
        }
    }

    pub fn finish(self) -> Result {
        self.operands()?
            .first()
            .map_or(Ok(()), |word| Err(unexpected(word)))
    }
}

fn unexpected(word: &str) -> Box<dyn std::error::Error> {
    format!("unexpected argument `{word}`; see `cargo xtask help`").into()
}

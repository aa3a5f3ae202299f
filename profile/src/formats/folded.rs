//! Folded stacks: one line for each, as flame graph tools read them.

use std::collections::BTreeMap;
use std::fmt::Write;

use super::printable::printable;
use crate::model::{Column, NO_STACK, Profile};

/// The format has no escapes, so what it would misread is replaced by a look-alike.
pub(crate) fn frame_text(name: &str) -> String {
    let mut text = printable(name.trim()).replace(';', "\u{ff1b}");
    // A last word that is a number would be taken for a count, and `# ` starts a comment.
    if let Some((words, last)) = text.rsplit_once(' ')
        && last
            .bytes()
            .all(|byte| byte.is_ascii_digit() || byte == b'.')
    {
        text = format!("{words}\u{a0}{last}");
    }
    match text.strip_prefix("# ") {
        Some(rest) => format!("#\u{a0}{rest}"),
        None if text.is_empty() || text == "#" => format!("[{text}]"),
        None => text,
    }
}

impl Profile {
    /// One line for each stack, as in `main;load;parse 4096`, sorted. Labels and threads are summed.
    pub fn to_folded(&self, column: Column) -> String {
        let mut names = vec![None; self.locations.len()];
        let mut by_text = BTreeMap::<String, f64>::new();
        for (stack, value) in self.by_stack(column) {
            let mut text = String::new();
            for &at in stack.iter().rev() {
                let name: &String = names[at as usize].get_or_insert_with(|| {
                    let frames = self.frames_at(&self.locations[at as usize]).rev();
                    frames
                        .map(|frame| frame_text(&frame.name()) + ";")
                        .collect()
                });
                text += name;
            }
            if text.pop().is_none() {
                text += NO_STACK;
            }
            *by_text.entry(text).or_default() += value;
        }
        let mut text = String::new();
        for (stack, value) in by_text {
            let value = value.round() as i64;
            if value != 0 {
                let _ = writeln!(text, "{stack} {value}");
            }
        }
        text
    }
}

//! The one table behind a URL's parameters and `jeheap`'s flags.

use std::time::Duration;

use regex_lite::Regex;

use super::{Format, Query};
use crate::model::view::{Span, ViewSpec};
use crate::model::{Column, View};
use crate::symbols::look_up::Names;

/// The step of the pipeline that a parameter steers.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stage {
    /// Taking the profile, which only its process can do. `jeheap` passes these on to nodes.
    Take,
    /// Naming and trimming its frames.
    Name,
    /// Choosing its samples.
    Filter,
    /// Shaping it for output.
    Shape,
    /// Choosing the format. These have no flags: `jeheap` has commands for that.
    Encode,
}

/// One setting of a [`Query`].
pub struct Parameter {
    /// The key in a URL. The flag has `-` for `_`.
    pub name: &'static str,
    /// What its value is called in help, or `None` for a switch, whose value in a URL is 1 or 0.
    pub value: Option<&'static str>,
    /// One line of help.
    pub help: &'static str,
    /// Where it acts.
    pub stage: Stage,
    /// Whether it may be given several values.
    pub repeats: bool,
    /// Whether it makes sense for a view.
    pub applies: fn(&ViewSpec) -> bool,
    /// Sets it from text. An error says what the text should have been.
    pub set: Setter,
}

type Setter = fn(&mut Query, &str) -> Result<(), String>;

const fn parameter(
    stage: Stage,
    name: &'static str,
    value: &'static str,
    help: &'static str,
    set: Setter,
) -> Parameter {
    Parameter {
        name,
        value: if value.is_empty() { None } else { Some(value) },
        help,
        stage,
        repeats: false,
        applies: |_| true,
        set,
    }
}

/// Makes the [`Setter`] that stores `$value`, an expression of `$text` that may use `?`.
macro_rules! set {
    ($field:ident = |$text:ident| $value:expr) => {
        |query, $text| {
            query.$field = $value;
            Ok(())
        }
    };
}

/// Every parameter.
#[rustfmt::skip]
pub const PARAMETERS: &[Parameter] = &[
    Parameter {
        // Scrapers send it to every route, so `delta_heap` accepts it, and has no use for it.
        applies: |spec| spec.span != Span::Instant,
        ..parameter(Stage::Take, "seconds", "TIME", "The window to watch, such as 30 or 5m",
            set!(window = |text| Some(positive_time(text).map_err(|why| why + "; a node watches from 1 to 3600 s")?)))
    },
    Parameter {
        applies: |spec| spec.view == View::Leaks,
        ..parameter(Stage::Take, "older_than", "TIME", "For leaks: only memory at least this old",
            set!(older_than = |text| time(text)?))
    },
    Parameter {
        applies: |spec| spec.view == View::Leaks,
        ..parameter(Stage::Take, "after", "TIME",
            "For leaks: only memory allocated at least this long after the process started",
            set!(after = |text| time(text)?))
    },
    parameter(Stage::Name, "names", "LEVEL", "How much to look up: none, functions, program (its own lines too) or lines [default: program for owners]",
        set!(names = |text| names(text)?)),
    parameter(Stage::Name, "keep_allocator", "",
        "Keep allocator and standard library frames at the leaf, where the input has them",
        set!(keep_allocator = |text| switch(text)?)),
    parameter(Stage::Name, "fold_runtime", "",
        "Remove the frames of the standard library, tokio and other runtimes",
        set!(fold_runtime = |text| switch(text)?)),
    parameter(Stage::Filter, "focus", "REGEX", "Keep the stacks that have a matching function",
        set!(focus = |text| Some(regex(text)?))),
    parameter(Stage::Filter, "ignore", "REGEX", "Drop the stacks that have a matching function",
        set!(ignore = |text| Some(regex(text)?))),
    Parameter {
        repeats: true,
        ..parameter(Stage::Filter, "label", "KEY=VALUE",
            "Keep the samples with this label; repeat a key to allow several values", add_label)
    },
    Parameter {
        repeats: true,
        ..parameter(Stage::Filter, "mine", "REGEX", "Make the innermost matching function the owner of its stack",
            |query, text| regex(text).map(|pattern| query.mine.push(pattern)))
    },
    Parameter {
        repeats: true,
        ..parameter(Stage::Filter, "skip", "REGEX", "Take matching functions for plumbing, so that a caller is the owner",
            |query, text| regex(text).map(|pattern| query.skip.push(pattern)))
    },
    parameter(Stage::Shape, "column", "COLUMN",
        "The column to show: inuse_space, inuse_objects, alloc_space or alloc_objects [default: the profile's own]",
        set!(column = |text| Some(word(text, &Column::ALL.map(|column| (column.name(), column)))?))),
    parameter(Stage::Shape, "labels", "FORM",
        "Show labels as root `frames`, or as `tags` [default: frames in a flame graph]",
        set!(labels_as_frames = |text| Some(word(text, &[("frames", true), ("tags", false)])?))),
    parameter(Stage::Shape, "max_samples", "N",
        "Fold the smallest stacks into their callers to leave this many samples",
        set!(max_samples = |text| Some(number(text, 1)? as usize))),
    parameter(Stage::Shape, "max_bytes", "N",
        "Likewise, to leave this many bytes of pprof before compression",
        set!(max_bytes = |text| Some(number(text, 1)? as usize))),
    parameter(Stage::Encode, "format", "FORMAT", "The format of the answer",
        set!(format = |text| word(text, Format::ALL)?)),
    parameter(Stage::Encode, "debug", "N", "As in Go: text, unless it is 0",
        set!(format = |text| if number(text, 0)? == 0 { Format::Pprof } else { Format::Text })),
    parameter(Stage::Encode, "gc", "N", "Go's clients may ask for a garbage collection; there is no garbage",
        |_, text| number(text, 0).map(drop)),
];

fn number(text: &str, least: u32) -> Result<u32, String> {
    let number = text.parse().ok().filter(|&number| number >= least);
    number.ok_or_else(|| format!("it must be a whole number from {least} to {}", u32::MAX))
}

fn word<T: Copy>(text: &str, words: &[(&str, T)]) -> Result<T, String> {
    let found = words.iter().find(|word| word.0 == text);
    found.map(|word| word.1).ok_or_else(|| {
        let words: Vec<_> = words.iter().map(|word| word.0).collect();
        format!("it must be one of {}", words.join(", "))
    })
}

fn switch(text: &str) -> Result<bool, String> {
    word(text, &[("1", true), ("0", false)])
}

fn regex(text: &str) -> Result<Regex, String> {
    Regex::new(text).map_err(|error| format!("it is not a regular expression: {error}"))
}

fn time(text: &str) -> Result<Duration, String> {
    let units = [('s', 1), ('m', 60), ('h', 3600), ('d', 86400)];
    let with_unit = |&(suffix, unit)| Some((text.strip_suffix(suffix)?, unit));
    let (count, unit) = units.iter().find_map(with_unit).unwrap_or((text, 1));
    let seconds = (count.parse().ok()).and_then(|count: u32| count.checked_mul(unit));
    let advice = "write a whole number of seconds, or one with a unit, as in 90s, 10m, 2h or 1d";
    Ok(Duration::from_secs(seconds.ok_or(advice)?.into()))
}

/// Reads a time such as `30` or `5m`, which must not be zero.
pub fn positive_time(text: &str) -> Result<Duration, String> {
    let time = Some(time(text)?).filter(|time| !time.is_zero());
    Ok(time.ok_or("it must be at least one second")?)
}

fn names(text: &str) -> Result<Option<Names>, String> {
    if !cfg!(feature = "dwarf") && matches!(text, "lines" | "program") {
        return Err("lines need a node built with jemalloc-prof's feature `dwarf`".to_owned());
    }
    let levels = [
        ("none", None),
        ("functions", Some(Names::Functions)),
        #[cfg(feature = "dwarf")]
        ("program", Some(Names::Program)),
        #[cfg(feature = "dwarf")]
        ("lines", Some(Names::Lines)),
    ];
    word(text, &levels)
}

fn add_label(query: &mut Query, text: &str) -> Result<(), String> {
    let (key, value) = (text.split_once('=')).ok_or("write KEY=VALUE, as in tenant=acme")?;
    query.labels.push((key.to_owned(), value.to_owned()));
    Ok(())
}

impl Query {
    /// Sets the parameters of a URL, already decoded. One that is unknown is an error, so that a
    /// misspelt filter never gives the unfiltered answer.
    pub fn set_all(&mut self, given: &[(String, String)]) -> Result<(), String> {
        let spec = self.spec;
        let known = || (PARAMETERS.iter()).filter(|parameter| (parameter.applies)(spec));
        for (key, text) in given {
            let Some(parameter) = known().find(|parameter| parameter.name == key) else {
                let known: Vec<_> = known().map(|parameter| parameter.name).collect();
                let known = known.join(", ");
                return Err(format!(
                    "{key:?} is not a parameter here; this request takes {known}"
                ));
            };
            if !parameter.repeats && given.iter().any(|pair| pair.0 == *key && pair.1 != *text) {
                return Err(format!("`{key}` has two values; give one"));
            }
            (parameter.set)(self, text).map_err(|why| format!("`{key}` is {text:?}: {why}"))?;
        }
        Ok(())
    }

    /// The part of a URL that asks a node for what only it can do. The rest is left to the reader,
    /// so that a node of any release can answer.
    pub fn node_parameters(&self) -> String {
        let times = [
            ("seconds", self.window.unwrap_or_default()),
            ("older_than", self.older_than),
            ("after", self.after),
        ];
        let given = times.iter().filter(|entry| !entry.1.is_zero());
        let pairs = given.map(|(key, time)| format!("{key}={}", time.as_secs()));
        pairs.collect::<Vec<_>>().join("&")
    }
}

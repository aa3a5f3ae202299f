//! The page with its profiles inside it.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use jemalloc_profile::internal::query::{Format, Preflight};
use jemalloc_profile::internal::report::printable_json;
use jemalloc_profile::internal::viewer::{FindSource, report};
use jemalloc_profile::internal::why::{accounts, details, holes};
use jemalloc_profile::{Column, Error, Profile, Result, View};
use serde_json::json;

use crate::page::{Page, page};

/// In the order of the page's tabs.
pub const VIEWS: [&str; 6] = ["why", "peak", "leaks", "churn", "allocs", "fragmentation"];

/// Makes a profile's [report](report_of).
pub type Reporter<'a> = &'a dyn Fn(&Profile) -> Result<String>;

/// The data that the page shows for a profile, with the source lines that `find` has.
pub fn report_of(
    profile: &Profile,
    find: Option<FindSource>,
    preflight: Preflight,
) -> Result<String> {
    match preflight(3 * profile.working_memory() + Format::Viewer.extra_memory(profile)) {
        true => report(profile, find),
        false => Err(Error::OutOfMemory),
    }
}

/// The parts of a page that works offline.
pub struct Saved<'a> {
    title: String,
    reporter: Reporter<'a>,
    parts: Vec<(String, String)>,
}

impl<'a> Saved<'a> {
    /// It has no views yet.
    pub fn new(title: String, reporter: Reporter<'a>) -> Self {
        let parts = Vec::new();
        Self {
            title,
            reporter,
            parts,
        }
    }

    fn has(&self, part: &str) -> bool {
        self.parts.iter().any(|known| known.0 == part)
    }

    fn add_part(&mut self, name: String, profile: &Profile) -> Result<()> {
        if !self.has(&name) {
            let pprof = json!(STANDARD.encode(profile.to_pprof())).to_string();
            self.parts.push((format!("{name}-pprof"), pprof));
            self.parts.push((name, (self.reporter)(profile)?));
        }
        Ok(())
    }

    /// Adds each view that follows from a profile, and that the page does not have yet.
    pub fn add(&mut self, profile: Profile) -> Result<()> {
        self.add_views(profile, "")
    }

    /// The same for what has changed between two profiles.
    pub fn add_difference(&mut self, profile: Profile) -> Result<()> {
        self.add_views(profile, "-diff")
    }

    fn add_views(&mut self, mut profile: Profile, suffix: &str) -> Result<()> {
        let view = profile.info().view;
        if view != View::Heap {
            return self.add_part(format!("{view}{suffix}"), &profile);
        }
        for (name, column) in [("why", Column::InuseSpace), ("allocs", Column::AllocSpace)] {
            if profile.check_column(column).is_ok() {
                profile.info_mut().default_column = column;
                self.add_part(format!("{name}{suffix}"), &profile)?;
            }
        }
        let mut sum = Profile::default();
        for inner in details(&mut profile) {
            let accounts = accounts(&mut inner.profile);
            // Holes have owners only on our jemalloc.
            if accounts.is_some_and(|it| !it.is_all_native()) {
                sum.merge(&holes(&inner.profile))?;
            }
        }
        match sum.info().view {
            View::Fragmentation => self.add_views(sum, suffix),
            _ => Ok(()),
        }
    }

    /// The page with all that has been added.
    pub fn page(&self) -> Page {
        // Not every node has this one, so only a saved page shows it.
        let all = || VIEWS.into_iter().chain([View::Mapped.name()]);
        let is_pair = all().any(|view| self.has(&format!("{view}-diff")));
        let is_shown =
            |view: &&str| self.has(view) && (!is_pair || self.has(&format!("{view}-diff")));
        let views: Vec<_> = all().filter(is_shown).collect();
        let settings =
            json!({ "isLive": false, "isPair": is_pair, "views": views, "title": self.title });
        let settings = printable_json(settings.to_string());
        let parts = self.parts.iter().map(|(name, json)| (&**name, &**json));
        let parts: Vec<_> = parts.chain([("settings", &*settings)]).collect();
        page(&parts)
    }
}

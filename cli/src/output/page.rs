//! The page with its profiles inside it.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use jemalloc_prof_viewer::Page;
use jemalloc_profile::internal::query::Format;
use jemalloc_profile::internal::viewer::report;
use jemalloc_profile::internal::why::{details, holes};
use jemalloc_profile::{Column, Profile, View};
use serde_json::json;

use super::source_files::SourceFiles;
use crate::failure::Result;
use crate::room;

/// In the order of the page's tabs.
pub const VIEWS: [&str; 6] = ["why", "peak", "leaks", "churn", "allocs", "fragmentation"];

/// A profile may name any file, and a report is for sharing. So only files with these ends are quoted.
const SOURCE_FILES: &str =
    "c cc cjs cpp cxx go h hh hpp hxx inl java js kt lua mjs py rs scala ts zig";

/// A profile's report, with the source lines that are on this machine.
pub fn report_of(profile: &Profile, files: &SourceFiles) -> Result<String> {
    room::check(3 * profile.working_memory() + Format::Viewer.extra_memory(profile))?;
    let find = |name: &str, file: &str, line| {
        let end = file.rsplit_once('.')?.1;
        SOURCE_FILES.split(' ').find(|&known| known == end)?;
        Some(files.find(name, file, line)?.1)
    };
    Ok(report(profile, Some(&find))?)
}

pub struct Saved<'a> {
    title: String,
    files: &'a SourceFiles,
    parts: Vec<(String, String)>,
}

impl<'a> Saved<'a> {
    pub fn new(title: String, files: &'a SourceFiles) -> Self {
        let parts = Vec::new();
        Self {
            title,
            files,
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
            self.parts.push((name, report_of(profile, self.files)?));
        }
        Ok(())
    }

    /// Adds each view that follows from a profile, and that the page does not have yet.
    pub fn add(&mut self, profile: Profile) -> Result<()> {
        self.add_views(profile, "")
    }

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
            let accounts = jemalloc_profile::internal::why::accounts(&mut inner.profile);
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

    pub fn page(&self) -> Page {
        let is_pair = VIEWS.iter().any(|view| self.has(&format!("{view}-diff")));
        let is_shown =
            |view: &&str| self.has(view) && (!is_pair || self.has(&format!("{view}-diff")));
        let views: Vec<_> = VIEWS.into_iter().filter(is_shown).collect();
        let settings =
            json!({ "isLive": false, "isPair": is_pair, "views": views, "title": self.title });
        let settings = settings.to_string();
        let parts = self.parts.iter().map(|(name, json)| (&**name, &**json));
        let parts: Vec<_> = parts.chain([("settings", &*settings)]).collect();
        jemalloc_prof_viewer::page(&parts)
    }
}

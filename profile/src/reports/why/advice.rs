//! The verdict and the next step, in sentences.

use super::{mapped, native};
use crate::analyses::owner::origin::is_language_runtime;
use crate::analyses::why::Explanation;
use crate::analyses::why::attached::Course;
use crate::model::accounts::{Accounts, Cause, Part};
use crate::model::{Column, Profile, View};
use crate::reports::units::{percent, size, time};

pub(super) const ABOUT_COPIES: &str = "A process gets a page of its own when it writes to one that it \
    shares, as reference counts, a garbage collector and `free` do. Keep what is loaded before the \
    fork in a few flat buffers that are only read, or use fewer workers.";

/// A sentence with no capital or full stop yet.
pub(super) struct Clause {
    pub text: String,
    /// Whether it begins with a name, whose case must stay.
    is_named: bool,
}

impl Explanation {
    /// The answer in one sentence. It begins with the code to open, where there is any.
    pub fn headline(&self) -> String {
        let growth = || self.growth_headline().map(|it| it.0);
        (self.peak_headline().or_else(growth)).unwrap_or_else(|| self.largest_part())
    }

    /// The verdict in one sentence.
    pub fn largest_part(&self) -> String {
        let Clause { mut text, is_named } = self.verdict_clause();
        if let Some(first) = text.get_mut(..1).filter(|_| !is_named) {
            first.make_ascii_uppercase();
        }
        text + "."
    }

    /// The largest of a part's owners, with its size.
    pub(super) fn first_owner(&self, part: Part) -> Option<(String, String)> {
        self.owners(part).into_iter().find_map(|row| {
            let bytes = row.counts[Column::InuseSpace].value as u64;
            let owner = row.keys.into_iter().next().flatten()?;
            // Names in brackets stand for what has no stack.
            (!owner.starts_with('[')).then_some((owner, size(bytes)))
        })
    }

    /// Whether a cause has most of a part.
    fn is_mostly(&self, part: Part, cause: Cause) -> bool {
        self.accounts.of(cause) > self.accounts.part(part) / 2
    }

    pub(super) fn verdict_clause(&self) -> Clause {
        let (part, total) = (self.verdict(), self.accounts.total() as f64);
        let bytes = self.accounts.part(part);
        let share_of = |bytes: u64| match self.accounts.rss {
            Some(_) => format!("{} of RSS", percent(bytes as f64, total)),
            None => format!("{} of what is known", percent(bytes as f64, total)),
        };
        let (amount, share) = (size(bytes), share_of(bytes));
        if let Some((text, is_named)) = self.mapped_clause(part, &format!("{amount}, {share}")) {
            return Clause { text, is_named };
        }
        let of = |cause| {
            format!(
                "{}, {}",
                size(self.accounts.of(cause)),
                share_of(self.accounts.of(cause))
            )
        };
        let mapping = self.accounts.mappings(part).into_iter().next();
        let mapping = mapping.filter(|mapping| mapping.1 > bytes / 4);
        let most_in = mapping.map(|(name, bytes)| format!("; {} of it is {name}", size(bytes)));
        let most_in = most_in.unwrap_or_default();
        let is_old = self.accounts.attached
            && self.live.total()[Column::InuseSpace].value < 0.5 * bytes as f64;
        let owner = self
            .first_owner(part)
            .filter(|_| part != Part::Live || !self.is_mostly(part, Cause::Copied) && !is_old);
        let is_named = owner.is_some() && matches!(part, Part::Live | Part::Fragmentation);
        let text = match (part, owner) {
            (Part::Live, Some((owner, its))) => {
                format!("{owner} holds {its}; live objects take {amount}, {share}")
            }
            (Part::Live, None) if self.is_mostly(part, Cause::Copied) => {
                format!(
                    "pages that were copied after a fork take {}",
                    of(Cause::Copied)
                )
            }
            (Part::Live, None) if is_old => {
                format!("live objects take {amount}, {share}, and most are from before attaching")
            }
            (Part::Live, None) => format!("live objects take {amount}, {share}"),
            (Part::Fragmentation, Some((owner, its))) => {
                format!("{owner} pins {its} of holes; fragmentation takes {amount}, {share}")
            }
            (Part::Fragmentation, None) => format!("fragmentation takes {amount}, {share}"),
            (Part::Cached, _) if native::is_glibcs(&self.accounts, part) => {
                format!("{amount}, {share}, is freed, and glibc has not given it back")
            }
            (Part::Cached, _) => {
                format!("{amount}, {share}, is freed, and jemalloc has not given it back")
            }
            (Part::Metadata, _) => format!("the allocator's own tables take {amount}, {share}"),
            (Part::Stacks, _) => format!("the threads' stacks take {amount}, {share}"),
            (Part::Files, _) if self.is_mostly(part, Cause::SharedMemory) => {
                format!("shared memory takes {}", of(Cause::SharedMemory))
            }
            (Part::Files, _) => format!("mapped files take {amount}, {share}{most_in}"),
            (Part::Other, _) if self.is_mostly(part, Cause::StaticData) => {
                format!(
                    "static data and written pages of files take {}{most_in}",
                    of(Cause::StaticData)
                )
            }
            (Part::Other, _) if self.accounts.is_all_native() => {
                let whose = native::whose_other(&self.accounts);
                format!("{amount}, {share}, {whose}{most_in}")
            }
            (Part::Other, _) if self.is_unsorted() => {
                format!("{amount}, {share}, is not in live objects; no more is known of it")
            }
            (Part::Other, _) if self.accounts.native.is_some() => {
                format!("{amount}, {share}, is not the allocators'{most_in}")
            }
            (Part::Other, _) => format!("{amount}, {share}, is not jemalloc's{most_in}"),
        };
        Clause { text, is_named }
    }

    /// What to do about that which the [headline](Self::headline) is about.
    pub fn next_step(&self) -> String {
        match self.growth_headline() {
            Some((_, topic)) => self.about_growth(topic),
            None if self.is_uncounted() => self.about_uncounted(),
            None => self.step_for(self.verdict()),
        }
    }

    /// What to do about a part.
    pub(super) fn step_for(&self, part: Part) -> String {
        let accounts = &self.accounts;
        if part == Part::Other && self.is_mostly(part, Cause::StaticData) {
            return "These are global variables, or pages of a privately mapped file that were \
                written to. `nm --size-sort FILE` lists the largest variables last."
                .into();
        }
        let mapped = self.mapped_step(part, None);
        if let Some(step) = mapped.or_else(|| native::next_step(accounts, part)) {
            return step;
        }
        let largest = |causes: &[Cause]| {
            let causes = causes.iter().rev().copied();
            causes.max_by_key(|&cause| accounts.of(cause))
        };
        let set = |option: &str| format!("{}={option}", accounts.variable());
        match part {
            Part::Live if self.is_mostly(part, Cause::Copied) => ABOUT_COPIES.into(),
            Part::Live => self.about_live(),
            Part::Fragmentation
                if largest(&[Cause::Holes, Cause::Padding]) == Some(Cause::Padding) =>
            {
                format!(
                    "Each large object has a page of padding. {} removes it.",
                    set("cache_oblivious:false")
                )
            }
            Part::Fragmentation if self.holes.is_none() => {
                "The fragmentation view of the running process says who pins the holes.".into()
            }
            Part::Fragmentation => "These objects outlived their neighbours of the same size, and \
                keep the pages that they shared. Copy them anew after a mass deletion, or give \
                them an arena of their own."
                .into(),
            Part::Cached => {
                let causes = [
                    Cause::Dirty,
                    Cause::Muzzy,
                    Cause::Retained,
                    Cause::ThreadCaches,
                ];
                about_cached(accounts, largest(&causes), &set)
            }
            Part::Metadata if accounts.of(Cause::Samples) > accounts.of(Cause::Tables) => format!(
                "Most of it is the profiler's samples. Sample less often: {}.",
                set("lg_prof_sample:21")
            ),
            Part::Metadata => format!(
                "The tables grow with the arenas, the threads and the heap's highest mark, and \
                 never shrink. Use fewer arenas: {}.",
                set("narenas:2")
            ),
            Part::Stacks => "A stack keeps every page that it has ever reached. Use fewer \
                threads, or move large arrays and deep recursion off their stacks."
                .into(),
            Part::Files if self.is_mostly(part, Cause::SharedMemory) => "The kernel cannot drop \
                shared memory as it does a file's pages. It stays until every process has unmapped \
                it, and any name is removed. Look for the setting that sizes it, such as a shared \
                buffer pool's or cache's."
                .into(),
            Part::Files => "The kernel takes back clean pages of files before it kills for \
                memory. Shared memory and tmpfs stay until they are unmapped and removed."
                .into(),
            Part::Other => self.about_other(),
        }
    }

    /// Whether an attached process has gained much that no sample could show.
    pub fn grows_unseen(&self) -> bool {
        matches!(self.course, Some(Course::Unseen { .. }))
    }

    /// What an attached process's own size says of its samples, if they would mislead alone.
    pub(crate) fn since_attaching(&self) -> Option<String> {
        Some(match self.course? {
            Course::Replaces { gained } => format!(
                "The process has gained only {} since attaching. So most of these objects have \
                 replaced or resized older ones, whose frees are not seen, and are no growth.",
                size(gained)
            ),
            Course::Unseen { gained, sampled } => format!(
                "The process has gained {} since attaching, and the samples cover only {}. The rest \
                 is not from malloc's new objects: it is mapped directly, comes from an allocator \
                 that is built in, or is older memory that is only now being used.",
                size(gained),
                size(sampled)
            ),
            Course::Unsteady { gained } => format!(
                "The process has gained {} since attaching. Attach for longer to see whether an \
                 owner grows steadily.",
                size(gained)
            ),
            Course::TooEarly => {
                "It is too early to say what grows; attach for 10 s or more.".into()
            }
            Course::Unchecked => "The frees of older objects are not seen, so what replaces them \
                looks like growth."
                .into(),
        })
    }

    /// What the parts alone would leave out or overstate.
    pub fn remarks(&self) -> Vec<String> {
        let accounts = &self.accounts;
        let least = (accounts.total() / 20).max(1 << 20);
        let untouched = accounts.absent.saturating_sub(accounts.swap);
        let remarks = [
            (
                untouched,
                "more is allocated but was never touched, so it is not in RSS",
            ),
            (accounts.swap, "more is in swap"),
            (
                accounts.of(Cause::Copied),
                "of `live` is pages that were copied after a fork",
            ),
            (
                accounts.of(Cause::UnjoinedStacks),
                "of `stacks` is of threads that ended and were never joined",
            ),
            (
                accounts.of(Cause::SharedMemory),
                "of `files` is shared memory",
            ),
            (
                accounts.of(Cause::StaticData),
                "of `other` is static data, or written pages of files",
            ),
            (
                accounts.repeated,
                "more is in the sum of the processes' RSS, which counts what they share for each",
            ),
            (
                accounts.shared,
                "is shared after fork, and counts in each process's RSS",
            ),
            (
                accounts.of(Cause::Muzzy),
                "of `cached` goes back when the kernel needs it",
            ),
        ];
        let notable = remarks.into_iter().filter(|remark| remark.0 >= least);
        let mut remarks: Vec<_> = notable
            .map(|(bytes, what)| format!("{} {what}.", size(bytes)))
            .collect();
        remarks.extend(self.mapped_remark());
        remarks.extend(native::remarks(accounts, self.verdict(), least));
        if accounts.members.len() > 1 {
            let largest = accounts.members.iter().take(3);
            let largest = largest.map(|it| format!("{} ({}) {}", it.name, it.pid, size(it.rss)));
            remarks.push(format!(
                "Largest: {}.",
                largest.collect::<Vec<_>>().join(", ")
            ));
        }
        if accounts.collector > 0 {
            let bytes = size(accounts.collector);
            remarks.push(format!(
                "The profiler's collector, a process of its own, takes {bytes} more."
            ));
        }
        remarks
    }

    fn is_unsorted(&self) -> bool {
        self.accounts.of(Cause::Unsorted) > self.accounts.part(Part::Other) / 2
    }

    fn about_live(&self) -> String {
        let sampled = self.live.total()[Column::InuseSpace];
        let most = sampled.value + 4.0 * sampled.standard_error();
        let rate = self.live.info.sample_rate as f64;
        // An object is sampled once, however many processes have it.
        let again = self
            .accounts
            .of(Cause::Copied)
            .saturating_add(self.accounts.shared);
        let live = self.accounts.part(Part::Live).saturating_sub(again);
        if most + 8.0 * rate >= 0.7 * live as f64 {
            return self.about_owners();
        }
        let covered = size(sampled.value as u64);
        if self.accounts.attached {
            "These owners have only what was allocated since attaching. To see those of the rest, \
             start the program under `jeheap run`."
                .into()
        } else if self.accounts.peak.is_some() {
            format!(
                "These samples cover only {covered}: a filter left out the rest, it was allocated \
                 while the pages were counted, or sampling was paused."
            )
        } else {
            format!(
                "These samples cover only {covered}: a filter left out the rest, or sampling began \
                 late, was paused or was reset. The status says which."
            )
        }
    }

    pub(super) fn about_owners(&self) -> String {
        match self.first_owner(Part::Live) {
            Some(_) => {
                "Open the first owner. `jeheap top --stacks` shows its callers, and `jeheap \
                source` its lines."
                    .into()
            }
            None => {
                "No owner has a sample: there is too little for this rate, or a filter left it out."
                    .into()
            }
        }
    }

    fn about_other(&self) -> String {
        let accounts = &self.accounts;
        let mut mappings = self.live.mappings.iter();
        if self.is_unsorted() {
            "The note below says why.".into()
        } else if accounts.collector > 0 {
            mapped::UNRECORDED.into()
        } else if accounts.of(Cause::OtherMalloc) > accounts.of(Cause::Anonymous) {
            "The C library's malloc is at work beside jemalloc. To see its callers, build with the \
             feature `override_malloc`, or start the program under `jeheap run`."
                .into()
        } else if let Some(runtime) = mappings.find(|it| is_language_runtime(it)) {
            format!(
                "{} maps the heap of its own language, which no malloc sees. Use that runtime's \
                 heap tools and limits for it.",
                runtime.file_name()
            )
        } else {
            "The program maps it itself, or through another allocator. If that is the C library's, \
             the feature `override_malloc` shows its callers. `jeheap run` does in either case."
                .into()
        }
    }
}

fn about_cached(accounts: &Accounts, cause: Option<Cause>, set: &dyn Fn(&str) -> String) -> String {
    match (cause, accounts.dirty_decay_ms) {
        (Some(Cause::Muzzy), _) => format!(
            "These pages were given up with MADV_FREE: the kernel takes them when it needs them, \
             and counts them until then. {} returns them at once.",
            set("muzzy_decay_ms:0")
        ),
        (Some(Cause::Retained), _) => format!(
            "jemalloc does not use these pages, but transparent huge pages or mlockall keep them. \
             For the former, set {}.",
            set("thp:never")
        ),
        (Some(Cause::ThreadCaches), _) => format!(
            "It is in the threads' caches. Use fewer threads, or set {}.",
            set("tcache_max:4096")
        ),
        (_, Some(..0)) => format!(
            "dirty_decay_ms is -1, which keeps free pages for ever. Set {}.",
            set("dirty_decay_ms:10000,background_thread:true")
        ),
        (_, Some(decay @ 1001..)) if accounts.background_thread => format!(
            "It goes back within {}. For sooner, set {}.",
            time(decay as f64 / 1000.0),
            set("dirty_decay_ms:1000")
        ),
        (_, Some(10_001..)) => format!(
            "Free pages wait long, and go back only while their arena is in use. Set {}.",
            set("dirty_decay_ms:10000,background_thread:true")
        ),
        _ if accounts.background_thread => format!(
            "It is freed as fast as it goes back. To keep none, set {}.",
            set("dirty_decay_ms:0")
        ),
        _ => format!(
            "Free pages go back only while their arena is in use. To return them when it is idle \
             too, set {}.",
            set("background_thread:true")
        ),
    }
}

/// A note for the difference of two profiles, if RSS moved and the live heap did not.
pub fn unexplained_change(later: &Profile, earlier: &Profile) -> Option<String> {
    // A smaller change of RSS is not worth a note.
    const LEAST_BYTES: f64 = 8.0 * 1_048_576.0;
    const LEAST_SHARE: f64 = 0.05;
    let (now, then) = (&later.info, &earlier.info);
    let change = |name| Some(now.total(name)? as f64 - then.total(name)? as f64);
    let sampled = |profile: &Profile| profile.total()[Column::InuseSpace].value;
    let live = change("allocated").unwrap_or_else(|| sampled(later) - sampled(earlier));
    let rss = change("rss")?;
    let least = LEAST_BYTES.max(LEAST_SHARE * then.total("rss")? as f64);
    if now.view != View::Heap || rss.abs() < least || live / rss > 0.5 {
        return None;
    }
    let signed = |bytes: f64| {
        let sign = if bytes < 0.0 { '-' } else { '+' };
        format!("{sign}{}", size(bytes.abs() as u64))
    };
    let holes = change("active").map(|active| active - live);
    let cached = (change("resident").zip(change("active"))).map(|(all, active)| all - active);
    let outside = change("resident").map(|resident| rss - resident);
    let parts = [
        (holes, ", mostly in fragmentation"),
        (cached, ", mostly in freed pages that jemalloc keeps"),
        (outside, ", mostly outside jemalloc"),
    ];
    let is_most = |part: &(Option<f64>, _)| part.0.is_some_and(|bytes| bytes / rss > 0.5);
    Some(format!(
        "RSS moved by {}{}, and the live heap by {}; `jeheap why` accounts for all of it",
        signed(rss),
        parts.into_iter().find(is_most).map_or("", |part| part.1),
        signed(live)
    ))
}

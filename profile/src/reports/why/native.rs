//! Advice for processes that run on their own allocator, and not on our jemalloc.

use super::mapped::UNRECORDED;
use crate::model::accounts::{Accounts, Cause, Glibc, Native, Part};
use crate::reports::units::size;

/// Where both of glibc's thresholds start. Freeing a larger mapped object raises them.
const USUAL_THRESHOLD: u64 = 128 << 10;
/// With more arenas than this, fewer are worth a try.
const FEW_ARENAS: u32 = 2;

const ASK_IT: &str = "The process has jemalloc-prof in it: `jeheap why HOST:PORT`, with the \
                      address that it serves at, gives the owners too.";

/// The bytes of `cached` that are glibc's, leaving out the threads' caches.
fn kept_by_glibc(accounts: &Accounts) -> u64 {
    (accounts.trimmable()).saturating_add(accounts.of(Cause::OtherTops))
}

/// Whether most of a part is glibc's. A tree can have processes on jemalloc too.
pub(super) fn is_glibcs(accounts: &Accounts, part: Part) -> bool {
    let bytes = match part {
        Part::Cached => kept_by_glibc(accounts),
        Part::Fragmentation => accounts.of(Cause::FreeChunks),
        _ => 0,
    };
    accounts.glibc().is_some() && (accounts.is_all_native() || bytes > accounts.part(part) / 2)
}

/// What to do about the largest part, unless the usual advice holds.
pub(super) fn next_step(accounts: &Accounts, part: Part) -> Option<String> {
    let native = accounts.native.as_ref()?;
    let glibc = accounts.glibc().filter(|_| is_glibcs(accounts, part));
    match part {
        Part::Live => Some(for_owners(native, native.unsampled_pid?)),
        Part::Cached => Some(about_cached(accounts, glibc?)),
        Part::Fragmentation => glibc.map(|_| {
            "Live objects are spread among the free ones, so neither malloc_trim nor a setting \
             can return these pages. Copy the survivors anew after a mass deletion. \
             `jeheap run --allocator jemalloc` keeps sizes apart; with `--serve`, `jeheap why` then \
             shows who pins what is left."
                .into()
        }),
        Part::Metadata if accounts.is_all_native() => {
            Some("It is the profiler's own, and goes when the program runs without it.".into())
        }
        Part::Other if accounts.is_all_native() => Some(about_other(accounts, native)),
        _ => None,
    }
}

/// What is worth knowing beside the next step for the `verdict`. Fewer bytes than `least` are not.
pub(super) fn remarks(accounts: &Accounts, verdict: Part, least: u64) -> Vec<String> {
    let mut remarks = Vec::new();
    let is_in_advice = verdict == Part::Cached && is_glibcs(accounts, verdict);
    if accounts.trimmable() >= least && !is_in_advice {
        let bytes = size(accounts.trimmable());
        remarks.push(format!(
            "{bytes} of `cached` would go back with malloc_trim(0)."
        ));
    }
    let can_be_asked = |it: &&Native| it.has_profiler && it.unsampled_pid.is_some();
    let says_so = |step: String| step == ASK_IT;
    if accounts.native.as_ref().filter(can_be_asked).is_some()
        && !next_step(accounts, verdict).is_some_and(says_so)
    {
        remarks.push(ASK_IT.into());
    }
    remarks
}

/// How to learn the owners in a process that was only read.
fn for_owners(native: &Native, pid: u32) -> String {
    if native.has_profiler {
        return ASK_IT.into();
    }
    format!(
        "`jeheap attach {pid}` shows who allocates from now on. For what is there already, start \
         the program under `jeheap run`."
    )
}

fn about_cached(accounts: &Accounts, glibc: &Glibc) -> String {
    let (cached, trimmable) = (accounts.part(Part::Cached), accounts.trimmable());
    let is_most = |bytes: u64| bytes > cached / 2;
    let is_raised = |threshold: Option<u64>| threshold.filter(|&it| it > USUAL_THRESHOLD);
    let tops = (accounts.of(Cause::MainTop)).saturating_add(accounts.of(Cause::OtherTops));
    let in_threads =
        (accounts.of(Cause::ThreadFreePages)).saturating_add(accounts.of(Cause::OtherTops));
    let cure = if is_most(accounts.of(Cause::ThreadCaches)) {
        "Most is in the threads' caches. Use fewer threads, or set \
         GLIBC_TUNABLES=glibc.malloc.tcache_count=0."
            .into()
    } else if is_most(glibc.fast) && is_most(tops) {
        "Most is small objects in fastbins, which glibc does not merge. \
         GLIBC_TUNABLES=glibc.malloc.mxfast=0 turns those off, from glibc 2.31."
            .into()
    } else if let Some(threshold) = is_raised(glibc.trim_threshold).filter(|_| is_most(tops)) {
        format!(
            "Most is at the ends of heaps, of which glibc now keeps up to {} each. \
             MALLOC_TRIM_THRESHOLD_={USUAL_THRESHOLD} returns it as it is freed.",
            size(threshold)
        )
    } else {
        let mut cures = Vec::new();
        if glibc.arenas > FEW_ARENAS && is_most(in_threads) {
            cures.push(format!(
                "Most is spread over {} arenas, which do not share free memory: if the threads \
                 are busy at different times, MALLOC_ARENA_MAX={FEW_ARENAS} keeps less. If they \
                 are busy together it can keep far more, so measure it.",
                glibc.arenas
            ));
        } else if !is_most(tops) {
            cures.push("Most lies below live objects, and glibc only returns a heap's end.".into());
        }
        cures.extend(is_raised(glibc.mmap_threshold).map(|threshold| {
            format!(
                "Objects of up to {} now come from the heaps: if the freed ones were large, \
                 MALLOC_MMAP_THRESHOLD_={USUAL_THRESHOLD} returns each at once.",
                size(threshold)
            )
        }));
        cures.push(
            "jemalloc with background_thread:true returns free pages wherever they lie.".into(),
        );
        cures.join(" ")
    };
    format!(
        "Calling malloc_trim(0) in the process would return {}. {cure}",
        size(trimmable)
    )
}

/// Whose the part `other` may be, to end the sentence that gives its size.
pub(super) fn whose_other(accounts: &Accounts) -> String {
    let native = accounts.native.clone().unwrap_or_default();
    let heaps = [native.allocator.as_str(), &native.runtime];
    // The agent samples Python's objects, which are then under `live`.
    let is_sampled = accounts.collector > 0 && !accounts.attached;
    let heaps = heaps.map(|it| if it == "Python" && is_sampled { "" } else { it });
    let heaps: Vec<_> = heaps.into_iter().filter(|it| !it.is_empty()).collect();
    let place = match accounts.glibc() {
        Some(_) => "is outside glibc's heap",
        None => "is anonymous memory whose use is unknown",
    };
    match heaps.join(" and ") {
        names if names.is_empty() || native.is_forbidden => place.into(),
        names => format!("{place}; the heap of {names} is some of it"),
    }
}

fn about_other(accounts: &Accounts, native: &Native) -> String {
    let is_unread =
        accounts.glibc().is_some() && accounts.of(Cause::Unsorted) > accounts.part(Part::Other) / 2;
    let (allocator, runtime) = (native.allocator.as_str(), native.runtime.as_str());
    match native.unsampled_pid {
        _ if native.is_forbidden || is_unread => "The note below says why, and what to do.".into(),
        Some(pid) if native.has_profiler && !allocator.is_empty() => for_owners(native, pid),
        Some(_) if runtime == "Python" => "It may be the arenas of Python's small objects, whose \
            owners `jeheap run` shows. If that finds little, it is from mmap or a library's own \
            allocator, or is arenas that a few objects pin."
            .into(),
        None if runtime == "Python" && accounts.collector > 0 && !accounts.attached => {
            UNRECORDED.into()
        }
        None if runtime == "Python" => "Python's small objects are under `live`, if they were \
            sampled. This is from mmap or a library's own allocator, or is arenas of Python's that \
            a few objects pin."
            .into(),
        _ if !runtime.is_empty() => format!(
            "{runtime} maps a heap of its own, which no malloc sees. Use that runtime's heap tools \
             and limits for it."
        ),
        Some(_) if allocator == "jemalloc" => "If that jemalloc is a shared library, start the \
            program under `jeheap run` for the parts of its heap and their owners."
            .into(),
        _ if !allocator.is_empty() => {
            format!("Only the statistics of {allocator}, if it has any, can tell how much is free.")
        }
        _ if accounts.collector > 0 => UNRECORDED.into(),
        _ => "The program maps it itself, or through an allocator that is linked into it. `jeheap \
              run` shows the callers."
            .into(),
    }
}

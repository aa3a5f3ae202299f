//! The tree's heap as jemalloc's `heap_v2` text, in the form that `docs/mallctl.md` describes.
//!
//! jeprof refuses symbolized text from a URL. So this has addresses, which it asks `symbol` about.

use std::collections::BTreeSet;
use std::fmt::{self, Write};
use std::time::SystemTime;

use jemalloc_prof::jemalloc_profile::internal::dumps::{DESCRIPTION, counts_line, word};
use jemalloc_prof::jemalloc_profile::{NAMED_FRAMES, Profile, View};
use jemalloc_prof_ledger::Result;
use jemalloc_prof_ledger::assemble::Legend;
use jemalloc_prof_ledger::source::{Measure, Source, Stack};
use jemalloc_prof_ledger::views::heap;

use super::source::TreeSource;

pub fn take(source: &TreeSource) -> Result<String> {
    let (mut stacks, mut named) = (String::new(), BTreeSet::new());
    let out = source.stacks(Measure::HeapByThread, &mut |out, stack| {
        named.extend(stack.frames.iter().filter(|it| NAMED_FRAMES.contains(it)));
        write_stack(&mut stacks, stack).expect("a string takes any text");
        heap::add(out, stack)
    })?;
    let mut names = String::new();
    write_names(&mut names, out.legend(), &named).expect("a string takes any text");
    let mut text = String::new();
    write_all(&mut text, &out.finish(View::Heap)?, &stacks, &names).expect("likewise");
    Ok(text)
}

fn write_stack(out: &mut String, stack: &Stack<'_>) -> fmt::Result {
    let threads = stack.threads.iter().map(|it| (it.thread, it.live.inuse()));
    let total = stack.counts + threads.clone().map(|it| it.1).sum();
    if total == Default::default() {
        return Ok(());
    }
    // jeprof would add the counts of an empty stack to the one before.
    let frames = Some(stack.frames).filter(|it| !it.is_empty());
    out.push('@');
    (frames.unwrap_or(&[1]).iter()).try_for_each(|address| write!(out, " {address:#x}"))?;
    out.push('\n');
    counts_line(out, '*', &total)?;
    { threads }.try_for_each(|(thread, live)| counts_line(out, thread, &live))
}

fn write_names(out: &mut String, legend: &Legend, addresses: &BTreeSet<u64>) -> fmt::Result {
    for &address in addresses {
        let Some(name) = (legend.look_up)(address) else {
            continue;
        };
        let [text, detail] = [name.text, name.detail].map(|it| word(it.as_bytes()));
        match name.is_label {
            true => writeln!(out, "{DESCRIPTION}label {address:x} {text} {detail}")?,
            false => writeln!(
                out,
                "{DESCRIPTION}frame {address:x} {} {text} {detail}",
                name.line
            )?,
        }
    }
    Ok(())
}

fn write_all(out: &mut String, profile: &Profile, stacks: &str, names: &str) -> fmt::Result {
    // The values are estimates already, and a rate of 0 keeps readers from scaling them again.
    writeln!(out, "heap_v2/0")?;
    counts_line(out, '*', &profile.total())?;
    writeln!(out, "{stacks}\nMAPPED_LIBRARIES:")?;
    let mut code = String::new();
    for it in (profile.mappings().iter()).filter(|it| !NAMED_FRAMES.contains(&it.start)) {
        let (start, limit, offset) = (it.start, it.limit, it.file_offset);
        // The kernel's maps have a newline in this form too.
        let path = String::from_utf8_lossy(&it.path).replace('\n', "\\012");
        writeln!(out, "{start:x}-{limit:x} r-xp {offset:08x} 00:00 0 {path}")?;
        let (build_id, path) = (word(it.build_id.as_bytes()), word(&it.path));
        writeln!(
            code,
            "{DESCRIPTION}code {start:x} {limit:x} {offset:x} {build_id} {path}"
        )?;
    }
    let info = profile.info();
    write!(out, "{DESCRIPTION}begin\n{code}{names}")?;
    writeln!(out, "{DESCRIPTION}rate {}", info.sample_rate)?;
    for (name, bytes) in &info.totals {
        writeln!(out, "{DESCRIPTION}total {name} {bytes}")?;
    }
    for gap in &info.gaps {
        writeln!(out, "{DESCRIPTION}gap {}", word(gap.to_line().as_bytes()))?;
    }
    for (kind, since) in [
        ("time", Some(SystemTime::UNIX_EPOCH)),
        ("sampled-for", info.sampling_since),
    ] {
        let length = info
            .time
            .zip(since)
            .and_then(|(now, since)| now.duration_since(since).ok());
        writeln!(
            out,
            "{DESCRIPTION}{kind} {}",
            length.unwrap_or_default().as_nanos()
        )?;
    }
    writeln!(out, "{DESCRIPTION}end")
}

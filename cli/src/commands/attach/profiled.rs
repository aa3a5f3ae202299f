//! Recognises a process that has our agent or crate already, and says how to ask it.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::Path;

use jemalloc_prof_ledger::process::{Process, Program};

use super::preflight::LIBRARY_NAME;
use super::target::Target;
use crate::commands::run::collector::TicketField;

/// A socket's state in `/proc/net/tcp`.
const LISTENING: &str = "0A";

fn has_our_jemalloc(path: &Path) -> bool {
    // The path is the process's word. Opening a device or a pipe could block.
    let file = path.is_file().then(|| File::open(path).ok()).flatten();
    (file.and_then(Program::read)).is_some_and(|it| it.has_our_jemalloc())
}

fn variable(process: &Process, name: &str) -> Option<String> {
    process.environment()?.iter().find_map(|entry| {
        let value = entry.strip_prefix(name.as_bytes())?.strip_prefix(b"=")?;
        Some(String::from_utf8_lossy(value).into_owned())
    })
}

/// An address as `/proc/net/tcp` has it: words in the machine's order, in hexadecimal.
fn parse_address(text: &str) -> Option<SocketAddr> {
    let (host, port) = text.split_once(':')?;
    let word = |at: usize| u32::from_str_radix(host.get(at..at + 8)?, 16).ok();
    let words: Option<Vec<_>> = (0..host.len()).step_by(8).map(word).collect();
    let bytes: Vec<_> = words?.into_iter().flat_map(u32::to_ne_bytes).collect();
    let host = match <[u8; 4]>::try_from(&bytes[..]) {
        Ok(bytes) => IpAddr::from(bytes),
        Err(_) => IpAddr::from(<[u8; 16]>::try_from(bytes).ok()?),
    };
    let host = match host {
        IpAddr::V4(Ipv4Addr::UNSPECIFIED) => Ipv4Addr::LOCALHOST.into(),
        IpAddr::V6(Ipv6Addr::UNSPECIFIED) => Ipv6Addr::LOCALHOST.into(),
        host => host,
    };
    Some(SocketAddr::new(host, u16::from_str_radix(port, 16).ok()?))
}

/// The TCP addresses on which a process listens.
fn listening(process: &Process) -> Vec<String> {
    let links = fs::read_dir(process.path("fd")).into_iter().flatten();
    let links: BTreeSet<_> = (links.filter_map(|it| fs::read_link(it.ok()?.path()).ok())).collect();
    let tables = ["net/tcp", "net/tcp6"].map(|name| process.text(name).unwrap_or_default());
    let address = |row: &str| {
        let fields: Vec<_> = row.split_whitespace().collect();
        let link = format!("socket:[{}]", fields.get(9)?);
        (fields[3] == LISTENING && links.contains(Path::new(&link)))
            .then(|| parse_address(fields[1]))?
    };
    let rows = tables.iter().flat_map(|table| table.lines());
    rows.filter_map(address).map(|it| it.to_string()).collect()
}

/// The collector that a tree's first process has started. That process has no ticket to be read.
fn collector_of_root(root: u32) -> Option<u32> {
    let entries = fs::read_dir("/proc").ok()?.flatten();
    let mut pids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    pids.find(|&pid| {
        let process = Process::of(pid);
        process.short_name().as_deref() == Some("jemalloc-prof")
            && variable(&process, "JEMALLOC_PROF_ROOT") == Some(root.to_string())
    })
}

/// What to do instead of attaching, if the process has our profiler.
pub fn advice(target: &Target) -> Option<String> {
    let process = &target.process;
    let maps = process.mappings();
    let code = (maps.iter()).filter(|it| it.is_executable && !it.name.starts_with(LIBRARY_NAME));
    let files: BTreeSet<_> = code.map(|line| Path::new(&line.name)).collect();
    let is_agent = files
        .iter()
        .filter_map(|path| path.file_name()?.to_str())
        .any(|name| {
            ["libjemalloc_prof", "libjeheap"]
                .iter()
                .any(|it| name.starts_with(it))
        });
    let paths = files.iter().filter_map(|path| process.inside(path));
    if !is_agent
        && !paths
            .chain([process.path("exe")])
            .any(|it| has_our_jemalloc(&it))
    {
        return None;
    }
    let what = if is_agent { "agent" } else { "allocator" };
    // Under the agent it is the collector that serves, and the tree's ticket has its pid.
    let collector = variable(process, "JEMALLOC_PROF_TREE")
        .and_then(|ticket| u32::try_from(TicketField::CollectorPid.of(&ticket)?).ok())
        .or_else(|| collector_of_root(target.pid));
    let given = variable(process, "JEMALLOC_PROF_SERVE").filter(|it| !it.ends_with(":0"));
    let addresses = match (given, collector) {
        (Some(address), _) => vec![address],
        (None, Some(collector)) => listening(&Process::of(collector)),
        (None, None) => listening(process),
    };
    let how = match addresses.as_slice() {
        [] => "it serves no profiles that we can find, so restart it with JEMALLOC_PROF_SERVE or \
               `jeheap run --serve`, and ask that address with `jeheap why`"
            .to_owned(),
        [address] => format!("ask that, as with `jeheap why {address}`"),
        several => format!(
            "ask that with `jeheap why ADDRESS`, at the one of {} that serves profiles",
            several.join(", ")
        ),
    };
    Some(format!("it has our {what} already; {how}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_listener_is_found_with_its_address() {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap().to_string();
        assert!(listening(&Process::own()).contains(&address));
        for text in ["", ":", "0100007:50", "0100007F:", "é100007F:50"] {
            assert_eq!(parse_address(text), None);
        }
    }
}

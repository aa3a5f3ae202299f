//! Turns arguments and node lists into files and URLs.

use std::collections::HashSet;
use std::fmt;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use jemalloc_profile::Names;
use jemalloc_profile::internal::query::Query;
use jemalloc_profile::internal::views::ViewSpec;
use ureq::http::Uri;

use crate::failure::{Failure, Result, about, usage};
use crate::terminal::{is_dash, warn};

const LONGEST_LIST: u64 = 16 << 20;

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Source {
    Stdin,
    File(PathBuf),
    /// A process on this machine, which is only read.
    Process(u32),
    Node {
        /// As the user gave it.
        name: String,
        url: Uri,
        /// `url` with `names=`, to try first, if other names than the usual are wanted.
        named: Option<Uri>,
    },
}

impl Source {
    pub fn is_node(&self) -> bool {
        matches!(self, Self::Node { .. })
    }

    /// The same heap, with markers for the samples from before a `time` of its own. A filter or a cap
    /// in the user's URL might drop those, so such a URL stays as it is.
    pub fn kept_since(&self, time: Option<u64>) -> Self {
        let (Self::Node { name, url, named }, Some(time)) = (self, time) else {
            return self.clone();
        };
        let marked = |url: &Uri| {
            let separator = if url.query().is_some() { '&' } else { '?' };
            format!("{url}{separator}kept_since={time}").parse().ok()
        };
        let is_plain = url.query().is_none() && url.path().ends_with("/heap");
        match marked(url).filter(|_| is_plain) {
            Some(url) => Self::Node {
                name: name.clone(),
                url,
                named: named.as_ref().and_then(marked),
            },
            None => self.clone(),
        }
    }

    pub fn pid(&self) -> Option<u32> {
        match self {
            Self::Process(pid) => Some(*pid),
            _ => None,
        }
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Stdin => f.write_str("standard input"),
            Self::File(path) => path.display().fmt(f),
            Self::Process(pid) => write!(f, "pid:{pid}"),
            Self::Node { name, .. } => f.write_str(name),
        }
    }
}

fn node_for(
    name: &str,
    view: Option<&ViewSpec>,
    query: &Query,
) -> std::result::Result<Source, String> {
    let names = match query.names {
        None => Some("names=none"),
        Some(Names::Lines) => Some("names=lines"),
        Some(Names::Functions) => Some("names=functions"),
        // A node gives the program's lines unasked, if its release can.
        Some(_) => None,
    };
    node(name, view, query.spec, &query.node_parameters(), names)
}

/// Makes the URLs of `sources` anew, for another query.
pub fn again(sources: &[Source], query: &Query) -> Result<Vec<Source>> {
    let again = |source: &Source| match source {
        Source::Node { name, .. } => node_for(name, None, query).map_err(Failure::Usage),
        other => Ok(other.clone()),
    };
    sources.iter().map(again).collect()
}

/// The arguments, followed by the lists' nodes.
pub fn resolve(
    arguments: &[PathBuf],
    lists: &[PathBuf],
    view: Option<&ViewSpec>,
    query: &Query,
) -> Result<Vec<Source>> {
    let parameters = query.node_parameters();
    let node = |name: &str| node_for(name, view, query);
    if arguments
        .iter()
        .chain(lists)
        .filter(|path| is_dash(path))
        .count()
        > 1
    {
        return usage("standard input (-) can be read only once");
    }
    let mut sources = Vec::new();
    for argument in arguments {
        sources.push(match argument.to_str() {
            Some("-") => Source::Stdin,
            Some(text) if looks_like_process(text) && !argument.exists() => process(text)?,
            Some(text) if looks_like_node(text) && !argument.exists() => {
                node(text).map_err(Failure::Usage)?
            }
            _ if argument.exists() => Source::File(argument.clone()),
            _ => {
                return Err(about(argument)(
                    "no such file; for a node, write HOST:PORT or a URL",
                ));
            }
        });
    }
    for list in lists {
        let text = read_list(list).map_err(about(list))?;
        for (line, name) in entries(&text) {
            let at_line =
                |reason| Failure::Usage(format!("{}, line {line}: {reason}", list.display()));
            sources.push(node(name).map_err(at_line)?);
        }
    }
    if sources.is_empty() {
        return usage(
            "nothing to read; give a file, HOST:PORT, a URL, - for standard input, or a list with --nodes FILE",
        );
    }
    if (view.is_some() || !parameters.is_empty()) && !sources.iter().any(Source::is_node) {
        return usage(
            "--view, --seconds, --older-than and --after say what to ask nodes for, but no source is a node",
        );
    }
    Ok(sources)
}

/// Drops repeats, which would be counted twice.
pub fn distinct(sources: &[Source]) -> Vec<Source> {
    let mut seen = HashSet::new();
    let is_new = |source: &&Source| {
        let is_new = seen.insert(match source {
            Source::Node { url, .. } => Source::Node {
                name: String::new(),
                url: url.clone(),
                named: None,
            },
            other => (*other).clone(),
        });
        if !is_new {
            warn(format_args!("{source} is given twice; reading it once"));
        }
        is_new
    };
    sources.iter().filter(is_new).cloned().collect()
}

fn read_list(path: &Path) -> io::Result<String> {
    let file: Box<dyn Read> = if is_dash(path) {
        Box::new(io::stdin())
    } else {
        Box::new(std::fs::File::open(path)?)
    };
    let mut bytes = Vec::new();
    if file.take(LONGEST_LIST + 1).read_to_end(&mut bytes)? as u64 > LONGEST_LIST {
        return Err(io::Error::other("a list of nodes may be at most 16 MiB"));
    }
    let utf16 = |rest: &[u8], unit: fn([u8; 2]) -> u16| {
        String::from_utf16_lossy(
            &rest
                .chunks_exact(2)
                .map(|pair| unit([pair[0], pair[1]]))
                .collect::<Vec<_>>(),
        )
    };
    Ok(match &bytes[..] {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        bytes => String::from_utf8_lossy(bytes).into_owned(),
    })
}

/// Each node of a list, with its line number.
fn entries(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let lines = text.split(if text.contains('\n') { '\n' } else { '\r' });
    lines.zip(1..).flat_map(|(line, number)| {
        let line = line.split('#').next().unwrap_or_default();
        let words = line
            .split(|c: char| c.is_whitespace() || matches!(c, ',' | ';' | '\u{feff}' | '\u{200b}'));
        let words = words.map(|word| word.trim_matches(['"', '\'']));
        words
            .filter(|word| !matches!(*word, "" | "-"))
            .map(move |word| (number, word))
    })
}

fn looks_like_process(text: &str) -> bool {
    text.starts_with("pid:") || !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

fn process(text: &str) -> Result<Source> {
    match text.strip_prefix("pid:").unwrap_or(text).parse() {
        Ok(pid) => Ok(Source::Process(pid)),
        Err(_) => usage(format!(
            "{text:?} is no file, and no process's id; write one such as pid:4242"
        )),
    }
}

fn looks_like_node(text: &str) -> bool {
    let authority = text.split(['/', '?']).next().unwrap_or_default();
    let has_port = authority.rsplit_once(':').is_some_and(|(_, port)| {
        !port.is_empty() && port.bytes().all(|byte| byte.is_ascii_digit())
    });
    has_port || text.contains("://")
}

/// `view` is the user's choice, and `usual` the command's.
fn node(
    name: &str,
    view: Option<&ViewSpec>,
    usual: &ViewSpec,
    parameters: &str,
    names: Option<&str>,
) -> std::result::Result<Source, String> {
    let not_a_node = || format!("{name:?} is not HOST:PORT or an http or https URL");
    let url = if name.contains("://") {
        name.to_owned()
    } else {
        format!("http://{name}")
    };
    let url: Uri = url
        .parse()
        .ok()
        .filter(|_| looks_like_node(name))
        .ok_or_else(not_a_node)?;
    let (Some(scheme @ ("http" | "https")), Some(authority)) = (url.scheme_str(), url.authority())
    else {
        return Err(not_a_node());
    };
    if authority.as_str().contains('@') {
        return Err(
            "a password in a URL would be saved in the label `node`; use --token-file".to_owned(),
        );
    }
    if authority.host().is_empty()
        || authority.port_u16().is_none() && authority.as_str() != authority.host()
    {
        return Err(not_a_node());
    }
    let path = url.path().trim_end_matches('/');
    let last = path.rsplit('/').next().unwrap_or_default();
    let is_route = path.ends_with(&format!("/pprof/{last}"))
        || ViewSpec::stateless().any(|spec| spec.name == last);
    let path = if is_route || last.contains('.') || url.query().is_some() && !path.is_empty() {
        if view.is_some_and(|view| view.name != last) {
            return Err(format!(
                "{name} names a profile already; leave out its path, or --view"
            ));
        }
        url.path().to_owned()
    } else {
        let route = view.unwrap_or(usual).name;
        let directory = if last == "pprof" { "" } else { "/debug/pprof" };
        format!("{path}{directory}/{route}")
    };
    let own = url.query().unwrap_or_default();
    let with = |names: &str| {
        let mut parts = vec![own, parameters, names];
        parts.retain(|part| !part.is_empty());
        let separator = if parts.is_empty() { "" } else { "?" };
        let url = format!("{scheme}://{authority}{path}{separator}{}", parts.join("&"));
        url.parse().map_err(|_| not_a_node())
    };
    // A URL that is a file's, or that chooses its names itself, is left as it is.
    let names = names.filter(|_| !last.contains('.') && !own.contains("names="));
    Ok(Source::Node {
        name: name.to_owned(),
        url: with("")?,
        named: names.map(with).transpose()?,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn url(name: &str, view: Option<&str>, query: &str) -> Option<String> {
        let usual = ViewSpec::of(jemalloc_profile::View::Heap);
        match node(name, view.and_then(ViewSpec::named), usual, query, None) {
            Ok(Source::Node { url, .. }) => Some(url.to_string()),
            _ => None,
        }
    }

    #[test]
    fn nodes_become_urls() {
        for (name, expected) in [
            ("a:1", "http://a:1/debug/pprof/heap"),
            ("[::1]:80/", "http://[::1]:80/debug/pprof/heap"),
            ("HTTPS://a/admin", "https://a/admin/debug/pprof/heap"),
            ("a:1/debug/pprof/", "http://a:1/debug/pprof/heap"),
            (
                "http://a/debug/pprof/allocs?gc=1",
                "http://a/debug/pprof/allocs?gc=1",
            ),
            ("http://a/saved.pb.gz", "http://a/saved.pb.gz"),
        ] {
            assert_eq!(url(name, None, "").as_deref(), Some(expected));
        }
        assert_eq!(
            url("a:1", Some("leaks"), "after=5").unwrap(),
            "http://a:1/debug/pprof/leaks?after=5"
        );
        for name in [
            "a",
            ":1",
            "a:65536",
            "ftp://a",
            "http://u:p@a",
            "::1:80",
            "http://",
        ] {
            assert_eq!(url(name, None, ""), None, "{name}");
        }
        assert_eq!(url("a:1/debug/pprof/heap", Some("peak"), ""), None);
    }
}

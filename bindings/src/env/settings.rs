//! Reads the `JEMALLOC_PROF_` variables.

use std::env;
use std::net::{SocketAddr, ToSocketAddrs};
use std::path::{self, PathBuf};

use jemalloc_profile::View;
use jemalloc_profile::internal::query::Query;
use jemalloc_profile::internal::views::ViewSpec;

use super::{Output, about};
use crate::error::{Error, Result};
use crate::ffi::control::SampleRate;

const PREFIX: &str = "JEMALLOC_PROF_";

/// What the variables ask for. One that is empty counts as unset.
pub struct Settings {
    pub(super) serve: Vec<SocketAddr>,
    pub(super) token: Option<String>,
    /// The output file and its view.
    pub output: Output,
    pub(super) watch: Option<PathBuf>,
    pub(super) push: Option<String>,
    pub(super) labels: Vec<(String, String)>,
    /// The mean bytes between samples.
    pub rate: Option<SampleRate>,
}

fn invalid<T>(reason: String) -> Result<T> {
    Err(Error::Invalid(reason))
}

fn text<T>(name: &str, parse: impl FnOnce(&str) -> Result<T>) -> Result<Option<T>> {
    match env::var(format!("{PREFIX}{name}")) {
        Ok(value) if !value.trim().is_empty() => parse(value.trim()).map(Some),
        Err(env::VarError::NotUnicode(_)) => invalid("it is not UTF-8 text".to_owned()),
        _ => Ok(None),
    }
    .map_err(about(name))
}

/// It is made absolute, since the program may change its directory.
fn path(name: &str) -> Result<Option<PathBuf>> {
    let given = env::var_os(format!("{PREFIX}{name}")).filter(|value| !value.is_empty());
    let found = given.map(path::absolute).transpose();
    found.map_err(|source| about(name)(Error::io("find the current directory", source)))
}

fn addresses(text: &str) -> Result<Vec<SocketAddr>> {
    let advice = format!("use {text:?} as an address; write it like 127.0.0.1:6060");
    let found = text.to_socket_addrs();
    Ok(found.map_err(|source| Error::io(advice, source))?.collect())
}

fn view(name: &str) -> Result<Query> {
    let Some(spec) = ViewSpec::of_whole_runs().find(|spec| spec.name == name) else {
        let names: Vec<_> = ViewSpec::of_whole_runs().map(|spec| spec.name).collect();
        return invalid(format!("{name:?} is not one of {}", names.join(", ")));
    };
    Ok(Query::new(spec))
}

fn labels(text: &str) -> Result<Vec<(String, String)>> {
    let label = |pair: &str| match pair
        .split_once('=')
        .map(|(key, value)| (key.trim(), value.trim()))
    {
        Some((key, value)) if !key.is_empty() && !value.is_empty() => {
            Ok((key.into(), value.into()))
        }
        _ => invalid(format!(
            "{pair:?} is not KEY=VALUE; write them like service=shop,zone=a"
        )),
    };
    (text
        .split(',')
        .filter(|pair| !pair.trim().is_empty())
        .map(label))
    .collect()
}

fn rate(text: &str) -> Result<SampleRate> {
    let (number, unit) = text.split_at(
        text.find(|c: char| !c.is_ascii_digit())
            .unwrap_or(text.len()),
    );
    let unit = match unit.trim().to_ascii_lowercase().as_str() {
        "" | "b" => Some(1),
        "k" | "kb" | "kib" => Some(1 << 10),
        "m" | "mb" | "mib" => Some(1 << 20),
        "g" | "gb" | "gib" => Some(1 << 30),
        _ => None,
    };
    match (number.parse::<u64>().ok().zip(unit)).and_then(|(number, unit)| number.checked_mul(unit))
    {
        Some(bytes) => SampleRate::from_bytes(bytes),
        None => invalid(format!(
            "{text:?} is not a number of bytes; write it like 65536 or 64KiB"
        )),
    }
}

impl Settings {
    /// Reads and checks the variables. It starts nothing.
    pub fn from_env() -> Result<Self> {
        let owned = |text: &str| Ok(text.to_owned());
        let settings = Self {
            serve: text("SERVE", addresses)?.unwrap_or_default(),
            token: text("TOKEN", owned)?,
            output: Output {
                path: path("OUTPUT")?,
                query: text("VIEW", view)?.unwrap_or(View::Peak.into()),
            },
            watch: path("WATCH")?,
            push: text("PUSH", owned)?,
            labels: text("LABELS", labels)?.unwrap_or_default(),
            rate: text("RATE", rate)?,
        };
        let is_public = |address: &&SocketAddr| !address.ip().to_canonical().is_loopback();
        match settings.serve.iter().find(is_public) {
            Some(address) if settings.token.is_none() => invalid(format!(
                "{address} is not loopback, and profiles tell much about a program; listen on \
                 127.0.0.1, or set {PREFIX}TOKEN"
            ))
            .map_err(about("SERVE")),
            _ => Ok(settings),
        }
    }

    /// The variables that hold a secret, and those that are of no use without one.
    pub(super) fn secret_variables(&self) -> impl Iterator<Item = String> {
        let (has_token, serves) = (self.token.is_some(), !self.serve.is_empty());
        let has_password = self.push.as_ref().is_some_and(|url| url.contains('@'));
        let all = [
            ("TOKEN", has_token),
            ("SERVE", has_token && serves),
            ("PUSH", has_password),
        ];
        (all.into_iter().filter(|it| it.1)).map(|(name, _)| format!("{PREFIX}{name}"))
    }

    /// The [claim](super::claim) of a collector with these settings, or with `served` as its address.
    /// There is none if each process is to have a port of its own, and they share no file.
    #[cfg(all(target_os = "linux", feature = "internal"))]
    pub fn claim(&self, served: Option<SocketAddr>) -> Option<std::os::unix::net::SocketAddr> {
        if served.is_none() && self.serves_on_any_port() && self.output.path.is_none() {
            return None;
        }
        let serve = served.map_or_else(|| self.serve.clone(), |address| vec![address]);
        let after_password = self.push.as_ref().map(|url| url.rsplit('@').next());
        let places = (serve, &self.output.path, &self.watch, after_password);
        let contents = (
            self.output.query.spec.name,
            &self.labels,
            self.rate.map(|it| it.bytes()),
        );
        super::claim::address(("collector", places, contents)).ok()
    }

    /// Whether a variable is set that asks for a profile. It makes no system call.
    pub fn may_deliver() -> bool {
        let is_set = |name| env::var_os(format!("{PREFIX}{name}")).is_some_and(|it| !it.is_empty());
        ["SERVE", "OUTPUT", "WATCH", "PUSH"].into_iter().any(is_set)
    }

    /// Whether any profile is to leave the process.
    pub fn delivers(&self) -> bool {
        !self.serve.is_empty()
            || self.output.path.is_some()
            || self.watch.is_some()
            || self.push.is_some()
    }

    /// Whether the system chooses the port, so that the user has to be told it.
    pub fn serves_on_any_port(&self) -> bool {
        self.serve.iter().any(|address| address.port() == 0)
    }
}

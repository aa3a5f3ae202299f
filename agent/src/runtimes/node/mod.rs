//! Node. V8 is asked for a perf map, and from there on it is [any JIT](super::jit), but
//! for the functions that it has [inlined].
//!
//! The flags go straight to V8. `NODE_OPTIONS` cannot hold the two that keep its log out of the
//! working directory, and would reach programs that the agent is not in.

mod inlined;
mod log;

use std::ffi::{CStr, CString, c_char};
use std::fs::{self, File};
use std::mem::transmute;
use std::os::unix::fs::OpenOptionsExt;
use std::{env, io, process};

use jemalloc_prof::jemalloc_profile::internal::symbols::perf_map;

use super::{Moment, Runtime, SINK, Stack, note, program_is, send, symbol};
use crate::channel::record::Record;
use crate::procfs::read_proc;

/// `v8::V8::SetFlagsFromString(const char *)`.
const SET_FLAGS: &CStr = c"_ZN2v82V818SetFlagsFromStringEPKc";

/// `v8::V8::GetVersion()`.
const GET_VERSION: &CStr = c"_ZN2v82V810GetVersionEv";

/// Options with which V8 refuses our flags, or a snapshot that was made without them.
const CONFLICTS: [&str; 5] = [
    "--jitless",
    "--lite-mode",
    "--build-snapshot",
    "--snapshot-blob",
    "--experimental-sea-config",
];

/// With a map, V8 also writes a log for as long as it runs. It prints that on standard output if
/// it cannot open a regular file, which `/dev/null` is not, and each worker opens the file anew.
/// This one is regular, is there for any user, and refuses all but a number.
const NO_LOG: &CStr = c"/proc/self/timerslack_ns";

pub struct Node;

/// Whether the program has the package that loads bytecode, where Node would look for it: beside
/// its script, in the current directory, or above those.
fn has_bytenode(arguments: &[&str]) -> bool {
    let script = arguments.get(1 + own_options(arguments).count());
    let places = script
        .into_iter()
        .chain(&["."])
        .flat_map(std::fs::canonicalize);
    { places }.any(|place| {
        place
            .ancestors()
            .any(|it| it.join("node_modules/bytenode").exists())
    })
}

/// The arguments before the script's name. The value of an option may be an argument of its own.
fn own_options<'a>(arguments: &'a [&'a str]) -> impl Iterator<Item = &'a str> {
    let takes_value = |option: &str| {
        let loaders = [
            "-r",
            "--require",
            "--import",
            "--env-file",
            "-C",
            "-e",
            "-p",
        ];
        loaders.contains(&option) || option.ends_with("-loader")
    };
    let is_own = move |pair: &&[&str]| pair[1].starts_with('-') || takes_value(pair[0]);
    arguments.windows(2).take_while(is_own).map(|pair| pair[1])
}

/// Whether V8 is that of Node 20 or later. Node 16's prints an error for `--log-source-position`.
fn can_log_positions() -> bool {
    let major = symbol(GET_VERSION).and_then(|get| {
        // SAFETY: the function returns a static C string.
        let version =
            unsafe { CStr::from_ptr(transmute::<usize, extern "C" fn() -> *const c_char>(get)()) };
        version
            .to_str()
            .ok()?
            .split('.')
            .next()?
            .parse::<u32>()
            .ok()
    });
    major >= Some(11)
}

/// Makes an empty map that is this user's alone. V8 aborts if it cannot open its map.
fn create_map(path: &str) -> io::Result<()> {
    let _ = fs::remove_file(path);
    File::options()
        .write(true)
        .create_new(true)
        .mode(0o600)
        .open(path)?;
    if !send(&Record::OwnPerfMap) {
        fs::remove_file(path)?;
        return Err(io::ErrorKind::WouldBlock.into());
    }
    Ok(())
}

impl Runtime for Node {
    fn edit(&self, stack: &mut Stack) {
        if stack.has_unknown_code {
            inlined::add(stack);
        }
    }

    fn start(&self, moment: Moment) {
        // With no collector, nobody would read the map or remove it.
        let Some(set_flags) = SINK.get().and_then(|_| symbol(SET_FLAGS)) else {
            return;
        };
        // V8's flags are frozen by then. The collector says what is missing, if a stack shows it.
        if moment == Moment::Running {
            return;
        }
        let line = read_proc("/proc/self/cmdline").unwrap_or_default();
        let line = String::from_utf8_lossy(&line);
        let arguments: Vec<_> = line.split('\0').collect();
        let given = env::var("NODE_OPTIONS").unwrap_or_default();
        let options = own_options(&arguments).chain(given.split([' ', '"']));
        let options: Vec<_> = options.map(|option| option.replace('_', "-")).collect();
        let has = |start: &str| options.iter().any(|option| option.starts_with(start));
        // Bytecode is only valid with the flags that it was made with. Programs that have Node
        // built in often hold some.
        if !program_is("node") || has("--no-perf-basic-prof") {
            return;
        }
        // The note goes into profiles, so it does not quote the argument.
        let conflict = |argument: &str| {
            let option = CONFLICTS.into_iter().find(|it| argument.starts_with(it));
            option.or(argument.ends_with(".jsc").then_some("a .jsc file"))
        };
        // An option of ours that V8 refuses ends the program, so these count wherever they stand.
        let mut all = arguments
            .iter()
            .copied()
            .chain(options.iter().map(String::as_str));
        if let Some(conflict) = all
            .find_map(conflict)
            .or_else(|| has_bytenode(&arguments).then_some("the package bytenode"))
        {
            return note(&format!(
                "has no JavaScript frames because of {conflict}; run it without"
            ));
        }
        // SAFETY: the symbol's name gives its type. The function only parses a C string into V8's
        // table of flags, which needs no constructor, and no other thread of V8's exists yet.
        let set = |flags: &str| unsafe {
            let flags = CString::new(flags).unwrap_or_default();
            transmute::<usize, unsafe extern "C" fn(*const c_char)>(set_flags)(flags.as_ptr());
        };
        // A map that the user asked for is theirs to keep, and so is a log.
        if !has("--perf-basic-prof") {
            let path = perf_map::path(process::id());
            if let Err(cause) = create_map(&path) {
                return note(&format!(
                    "has no JavaScript frames, because it cannot create {path}: {cause}; give it a \
                     /tmp that it can write to"
                ));
            }
            set("--perf-basic-prof");
            if !["--log", "--prof", "--perf"].into_iter().any(has) {
                // `+` is a temporary file with no name.
                let is_there = |path: &&str| File::options().write(true).open(path).is_ok();
                let log = NO_LOG.to_str().ok().filter(is_there);
                let path = log.unwrap_or("+");
                set(&format!("--no-logfile-per-isolate --logfile={path}"));
                // SAFETY: this is before `main`, and so in the constructor.
                if log.is_some() && can_log_positions() && unsafe { inlined::follow(NO_LOG) } {
                    set("--log-code --log-source-position");
                }
            }
        }
        set("--interpreted-frames-native-stack");
    }
}

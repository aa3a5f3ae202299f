//! Node. V8 is asked for a perf map, and from there on it is [any JIT](super::jit).
//!
//! The flags go straight to V8. `NODE_OPTIONS` cannot hold the two that keep its log
//! out of the working directory, and would reach programs that the agent is not in.

use std::ffi::{CStr, CString, c_char};
use std::fs::{self, File};
use std::mem::transmute;
use std::os::unix::fs::OpenOptionsExt;
use std::{env, io, process};

use super::{Runtime, SINK, note, program_is, send, symbol};
use crate::channel::record::Record;
use crate::channel::{perf_files, read_proc};

/// `v8::V8::SetFlagsFromString(const char *)`.
const SET_FLAGS: &CStr = c"_ZN2v82V818SetFlagsFromStringEPKc";

/// Options with which V8 refuses our flags, or a snapshot that was made without them.
const CONFLICTS: [&str; 5] = [
    "--jitless",
    "--lite-mode",
    "--build-snapshot",
    "--snapshot-blob",
    "--experimental-sea-config",
];

pub struct Node;

/// Makes an empty file that is this user's alone. V8 aborts if it cannot open its map.
fn create(path: &str) -> io::Result<()> {
    let _ = fs::remove_file(path);
    let created = File::options()
        .write(true)
        .create_new(true)
        .mode(0o600)
        .open(path);
    created.map(drop)
}

impl Runtime for Node {
    fn start(&self) {
        // With no collector, nobody would read the map or remove it.
        let Some(set_flags) = SINK.get().and_then(|_| symbol(SET_FLAGS)) else {
            return;
        };
        let mut options = read_proc("/proc/self/cmdline").unwrap_or_default();
        options.extend(
            env::var_os("NODE_OPTIONS")
                .unwrap_or_default()
                .as_encoded_bytes(),
        );
        let options = String::from_utf8_lossy(&options).replace('_', "-");
        let has =
            |start: &str| (options.split(['\0', ' ', '"'])).any(|option| option.starts_with(start));
        // Programs with Node built in may hold bytecode, which is only valid with their own flags.
        if !program_is("node") || has("--no-perf-basic-prof") {
            return;
        }
        if let Some(option) = CONFLICTS.iter().find(|option| has(option)) {
            return note(&format!(
                "has no JavaScript frames because of {option}; run it without"
            ));
        }
        // SAFETY: the symbol's name gives its type. The function only parses a C string into V8's
        // table of flags, which needs no constructor, and no other thread of V8's exists yet.
        let set = |flags: &str| unsafe {
            let flags = CString::new(flags).unwrap_or_default();
            transmute::<usize, unsafe extern "C" fn(*const c_char)>(set_flags)(flags.as_ptr());
        };
        // A map that the user asked for is theirs to keep.
        if !has("--perf-basic-prof") {
            let [map, log] = perf_files(process::id());
            let created = create(&map).and_then(|()| create(&log));
            if created.is_err() || !send(&Record::OwnPerfMap) {
                let _ = [&map, &log].map(fs::remove_file);
                let cause = created.err().unwrap_or(io::ErrorKind::WouldBlock.into());
                return note(&format!(
                    "has no JavaScript frames, because it cannot create {map}: {cause}; give it a \
                     /tmp that it can write to"
                ));
            }
            set("--perf-basic-prof");
            // The map comes with a log, which V8 sends to standard output unless it has a plain file.
            if !["--log", "--prof", "--perf"].into_iter().any(has) {
                set(&format!("--no-logfile-per-isolate --logfile={log}"));
            }
        }
        set("--interpreted-frames-native-stack");
    }
}

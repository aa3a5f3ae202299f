//! Allocators that sample, and how each is told its rate.

use crate::{EVERY, OFF, Program, UPSTREAM_DEFAULTS, Worker};

#[derive(Clone, Copy)]
pub enum Rate {
    Off,
    /// Every allocation is sampled.
    Every,
    /// One in 512 KiB.
    Default,
}

enum Kind {
    /// With these further options.
    Jemalloc(&'static str),
    Gperftools,
    Go,
}

pub struct Peer {
    pub name: &'static str,
    program: Program,
    kind: Kind,
}

impl Peer {
    /// Stock jemalloc comes first, and ours last.
    pub fn all() -> Vec<Self> {
        let (stock, plain) = (Kind::Jemalloc, Kind::Jemalloc(UPSTREAM_DEFAULTS));
        let peers = [
            ("stock", Program::stock(), stock("")),
            (
                "stock with libunwind",
                Program::stock_with_libunwind(),
                stock(""),
            ),
            ("gperftools", Program::system(), Kind::Gperftools),
            ("Go", Program::go(), Kind::Go),
            ("ours with upstream's defaults", Program::ours(), plain),
            ("ours", Program::ours(), Kind::Jemalloc("")),
        ];
        Vec::from(peers.map(|(name, program, kind)| Self {
            name,
            program,
            kind,
        }))
    }

    pub fn start(&self, rate: Rate) -> Worker {
        let (conf, bytes) = match rate {
            Rate::Off => (OFF, "0"),
            Rate::Every => (EVERY, "1"),
            Rate::Default => ("prof:true", "524288"),
        };
        match self.kind {
            Kind::Jemalloc(options) => Worker::start(&self.program, &format!("{conf},{options}")),
            Kind::Go => Worker::with_env(&self.program, &[("SAMPLE_BYTES", bytes)]),
            Kind::Gperftools => {
                let library = "libtcmalloc.so.4";
                let variables = [
                    ("LD_PRELOAD", library),
                    ("TCMALLOC_SAMPLE_PARAMETER", bytes),
                ];
                let worker = Worker::with_env(&self.program, &variables);
                // The loader only warns of a library that it cannot find.
                assert!(worker.has_loaded(library), "gperftools is not installed");
                worker
            }
        }
    }
}

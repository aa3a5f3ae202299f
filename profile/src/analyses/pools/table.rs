//! The pools that are known by name.

/// A library's own allocator, or a language's heap.
pub struct Known {
    /// What reports call it.
    pub name: &'static str,
    /// How the names of the files that map it may begin, without `lib` or `_`.
    pub(super) files: &'static [&'static str],
    /// The function that maps it, if it is built into programs of any name.
    pub(super) function: Option<&'static str>,
    /// The variable that sends its objects to `malloc`, where each has a caller.
    pub switch: Option<&'static str>,
    /// What else there is to do, as a sentence, or empty.
    pub advice: &'static str,
}

const NONE: Known = Known {
    name: "",
    files: &[],
    function: None,
    switch: None,
    advice: "",
};

pub(super) const KNOWN: &[Known] = &[
    Known {
        name: "Arrow's memory pool",
        files: &["arrow"],
        switch: Some("ARROW_DEFAULT_MEMORY_POOL=system"),
        ..NONE
    },
    Known {
        name: "PHP's heap",
        files: &["php"],
        switch: Some("USE_ZEND_ALLOC=0"),
        ..NONE
    },
    Known {
        name: "polars' allocator",
        files: &["polars"],
        advice: "`estimated_size()` gives each frame's part in it.",
        ..NONE
    },
    Known {
        name: "DuckDB's allocator",
        files: &["duckdb"],
        advice: "`FROM duckdb_memory()` says what it is for, and `SET memory_limit` bounds it.",
        ..NONE
    },
    Known {
        name: "the JVM's own memory",
        files: &["jvm"],
        advice: "`jcmd PID GC.class_histogram` lists the heap's objects, and -Xmx bounds it.",
        ..NONE
    },
    Known {
        name: "V8's heap",
        files: &["node"],
        advice: "`node --heap-prof` shows its callers, and --max-old-space-size bounds it.",
        ..NONE
    },
    Known {
        name: "Ruby's heap",
        files: &["ruby"],
        advice: "`ObjectSpace.count_objects` says what is in it, and `ObjectSpace.dump_all` who made that.",
        ..NONE
    },
    Known {
        name: "LuaJIT's heap",
        files: &["luajit"],
        advice: "`collectgarbage(\"count\")` says how much of it is in use.",
        ..NONE
    },
    Known {
        name: "Go's heap",
        function: Some("x_cgo_mmap"),
        advice: "Go's own heap profile shows its callers, and GOMEMLIMIT bounds it.",
        ..NONE
    },
];

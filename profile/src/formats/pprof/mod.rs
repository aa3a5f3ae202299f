//! pprof's `profile.proto`, and what this crate adds to it.
//!
//! Readers skip fields that they do not know, so standard errors and the process's totals travel
//! in a field of that kind. As columns or labels they would break Alloy's deltas.

mod cap;
mod columns;
mod fields;
mod gaps;
pub(super) mod read;
mod write;

/// Changes only if a reader would get wrong numbers by skipping what it does not know.
const EXTENSION_VERSION: u32 = 1;

/// Standard errors are stored as whole multiples of 1/16 object, or 1 byte.
const ERROR_SCALE: [f64; 4] = [16.0, 1.0, 16.0, 1.0];

/// Field numbers of the top-level message, which is read and written one field at a time.
mod field {
    pub const SAMPLE_TYPE: u64 = 1;
    pub const SAMPLE: u64 = 2;
    pub const MAPPING: u64 = 3;
    pub const LOCATION: u64 = 4;
    pub const FUNCTION: u64 = 5;
    pub const STRING: u64 = 6;
    pub const COMMENT: u64 = 13;
    pub const EXTENSION: u64 = 1001;
    /// Repeated: a node's name, and its detailed profile as uncompressed pprof.
    pub const DETAILS: u64 = 1002;
    pub const DETAILS_NODE: u64 = 1;
    pub const DETAILS_PROFILE: u64 = 2;
    /// Repeated: a [row](super::Row) of the timeline.
    pub const ROW: u64 = 1003;
    /// The detailed profile from near the peak of a run's RSS, as uncompressed pprof.
    pub const AT_PEAK: u64 = 1004;
    /// The fields of a sample, which also has an `EXTENSION` of its own.
    pub const SAMPLE_LOCATIONS: u64 = 1;
    pub const SAMPLE_VALUES: u64 = 2;
}

/// The top-level message without its tables.
#[derive(prost::Message)]
struct Header {
    #[prost(uint64, tag = "7")]
    drop_frames: u64,
    #[prost(int64, tag = "9")]
    time_nanos: i64,
    #[prost(int64, tag = "10")]
    duration_nanos: i64,
    #[prost(message, optional, tag = "11")]
    period_type: Option<ValueType>,
    #[prost(int64, tag = "12")]
    period: i64,
    #[prost(uint64, repeated, tag = "13")]
    comment: Vec<u64>,
    #[prost(uint64, tag = "14")]
    default_sample_type: u64,
    #[prost(message, optional, tag = "1001")]
    extension: Option<Extension>,
}

/// Holds its strings itself, so that it stays right if a tool renumbers the string table.
#[derive(prost::Message)]
struct Extension {
    #[prost(uint32, tag = "1")]
    version: u32,
    #[prost(string, tag = "2")]
    view: String,
    #[prost(int64, tag = "3")]
    peak_nanos: i64,
    #[prost(int64, tag = "4")]
    sampling_since_nanos: i64,
    #[prost(bool, tag = "5")]
    is_diff: bool,
    #[prost(message, repeated, tag = "6")]
    totals: Vec<Total>,
    #[prost(string, repeated, tag = "7")]
    notes: Vec<String>,
    /// For each column, why it was never recorded, or nothing. Left out if all were.
    #[prost(string, repeated, tag = "8")]
    unrecorded: Vec<String>,
    /// Only in a profile that lies in another's `DETAILS`.
    #[prost(message, optional, tag = "9")]
    accounts: Option<crate::model::accounts::Accounts>,
    #[prost(bool, tag = "10")]
    is_unfinished: bool,
    #[prost(message, optional, tag = "11")]
    axis: Option<crate::model::timeline::Axis>,
    #[prost(message, optional, tag = "12")]
    origin: Option<crate::model::change::Origin>,
    #[prost(message, repeated, tag = "13")]
    gaps: Vec<gaps::SavedGap>,
    /// Whether the writer knew of `gaps`. If not, only the notes tell of them.
    #[prost(bool, tag = "14")]
    lists_gaps: bool,
}

#[derive(prost::Message)]
struct Row {
    #[prost(uint64, repeated, tag = "1")]
    location_id: Vec<u64>,
    /// The bytes at the first point, and then each point's less those of the one before.
    #[prost(sint64, repeated, tag = "2")]
    changes: Vec<i64>,
    #[prost(message, repeated, tag = "3")]
    label: Vec<Label>,
}

#[derive(prost::Message)]
struct Total {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(uint64, tag = "2")]
    bytes: u64,
}

#[derive(prost::Message)]
struct ValueType {
    #[prost(uint64, tag = "1")]
    kind: u64,
    #[prost(uint64, tag = "2")]
    unit: u64,
}

#[derive(prost::Message)]
struct Sample {
    #[prost(uint64, repeated, tag = "1")]
    location_id: Vec<u64>,
    #[prost(int64, repeated, tag = "2")]
    value: Vec<i64>,
    #[prost(message, repeated, tag = "3")]
    label: Vec<Label>,
    /// Ours: a standard error for each column, then the numbers of cumulative and live samples.
    #[prost(uint64, repeated, tag = "1001")]
    errors: Vec<u64>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, prost::Message)]
struct Label {
    #[prost(uint64, tag = "1")]
    key: u64,
    #[prost(uint64, tag = "2")]
    str: u64,
    #[prost(int64, tag = "3")]
    num: i64,
}

#[derive(prost::Message)]
struct Mapping {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(uint64, tag = "2")]
    memory_start: u64,
    #[prost(uint64, tag = "3")]
    memory_limit: u64,
    #[prost(uint64, tag = "4")]
    file_offset: u64,
    #[prost(uint64, tag = "5")]
    filename: u64,
    #[prost(uint64, tag = "6")]
    build_id: u64,
    #[prost(bool, tag = "7")]
    has_functions: bool,
    #[prost(bool, tag = "8")]
    has_filenames: bool,
    #[prost(bool, tag = "9")]
    has_line_numbers: bool,
    #[prost(bool, tag = "10")]
    has_inline_frames: bool,
    /// Ours: the name that the program was run by, if that is not its file's.
    #[prost(string, tag = "1001")]
    alias: String,
}

#[derive(prost::Message)]
struct Location {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(uint64, tag = "2")]
    mapping_id: u64,
    #[prost(uint64, tag = "3")]
    address: u64,
    #[prost(message, repeated, tag = "4")]
    line: Vec<Line>,
}

#[derive(prost::Message)]
struct Line {
    #[prost(uint64, tag = "1")]
    function_id: u64,
    #[prost(int64, tag = "2")]
    line: i64,
}

#[derive(prost::Message)]
struct Function {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(uint64, tag = "2")]
    name: u64,
    #[prost(uint64, tag = "3")]
    system_name: u64,
    #[prost(uint64, tag = "4")]
    filename: u64,
}

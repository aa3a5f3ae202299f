//! Where CPython keeps things, in bytes from the start of each structure.
//!
//! These are the values for any 64-bit build with the GIL. They stay the same within a minor version.

/// In any object.
pub const TYPE: usize = 8;
/// In an object of varying size: how many items it has.
pub const LENGTH: usize = 16;
/// In a type.
pub const TYPE_NAME: usize = 24;
pub const TYPE_SIZE: usize = 32;
pub const TYPE_DEALLOCATOR: usize = 48;
pub const TYPE_FLAGS: usize = 168;
/// What a cell holds.
pub const CONTENT: usize = 16;
/// In a thread's state.
pub const THREAD_INTERPRETER: usize = 16;
/// In `bytes`.
pub const BYTES: usize = 32;
/// In `str`.
pub const STRING_STATE: usize = 32;

/// How a thread's frames are found, and which call of the interpreter's loop runs each.
#[derive(Clone, Copy)]
pub enum Chain {
    /// 3.10. Each frame has a call, and each call a `CFrame` on the C stack.
    Objects,
    /// 3.11. A frame says whether it is its call's outermost, and each call has a `_PyCFrame`.
    Flagged,
    /// Each call puts a frame of its own, which is on the C stack, beneath those that it runs.
    /// In 3.12 the thread has its first frame by way of a `_PyCFrame`.
    Entries { is_indirect: bool },
}

pub struct Thread {
    /// The running frame, or the `_PyCFrame` that has it.
    pub frame: usize,
    /// Before 3.13, the `CFrame` of the innermost call of the interpreter's loop.
    pub call: usize,
    pub context: usize,
    /// From 3.15 on, a frame that is beneath all others, and is not on the C stack.
    pub base_frame: Option<usize>,
}

pub struct Frame {
    pub previous: usize,
    pub code: usize,
    /// A pointer to the running instruction, or in 3.10 its number.
    pub instruction: usize,
    pub owner: usize,
    /// The frame's object, if Python code has asked for it. In 3.10 a frame is one.
    pub object: Option<usize>,
}

pub struct Code {
    /// Without its instructions, which follow from 3.11 on.
    pub size: usize,
    pub name: usize,
    pub file: usize,
    pub first_line: usize,
    pub lines: usize,
    /// The number of the first instruction at which a frame is whole.
    pub first_traceable: usize,
}

pub struct Layout {
    pub minor: usize,
    pub chain: Chain,
    pub thread: Thread,
    pub frame: Frame,
    pub code: Code,
    /// The characters of a `str` that is ASCII, and of any other.
    pub characters: [usize; 2],
    pub tuple_items: usize,
}

const V3_10: Layout = Layout {
    minor: 10,
    chain: Chain::Objects,
    thread: Thread {
        frame: 24,
        call: 48,
        context: 240,
        base_frame: None,
    },
    frame: Frame {
        previous: 24,
        code: 32,
        instruction: 96,
        owner: 0,
        object: None,
    },
    code: Code {
        size: 176,
        name: 112,
        file: 104,
        first_line: 40,
        lines: 120,
        first_traceable: 0,
    },
    characters: [48, 72],
    tuple_items: 24,
};

const V3_11: Layout = Layout {
    minor: 11,
    chain: Chain::Flagged,
    thread: Thread {
        frame: 56,
        call: 56,
        context: 224,
        base_frame: None,
    },
    frame: Frame {
        previous: 48,
        code: 32,
        instruction: 56,
        owner: 69,
        object: Some(40),
    },
    code: Code {
        size: 184,
        name: 128,
        file: 112,
        first_line: 72,
        lines: 136,
        first_traceable: 168,
    },
    ..V3_10
};

const V3_12: Layout = Layout {
    minor: 12,
    chain: Chain::Entries { is_indirect: true },
    thread: Thread {
        context: 208,
        ..V3_11.thread
    },
    frame: Frame {
        previous: 8,
        code: 0,
        instruction: 56,
        owner: 70,
        object: Some(48),
    },
    code: Code {
        size: 192,
        first_line: 68,
        first_traceable: 176,
        ..V3_11.code
    },
    characters: [40, 56],
    ..V3_11
};

const V3_13: Layout = Layout {
    minor: 13,
    chain: Chain::Entries { is_indirect: false },
    thread: Thread {
        frame: 72,
        ..V3_12.thread
    },
    code: Code {
        size: 200,
        first_traceable: 184,
        ..V3_12.code
    },
    ..V3_12
};

const V3_14: Layout = Layout {
    minor: 14,
    frame: Frame {
        owner: 74,
        ..V3_13.frame
    },
    code: Code {
        size: 208,
        first_traceable: 192,
        ..V3_13.code
    },
    tuple_items: 32,
    ..V3_13
};

const V3_15: Layout = Layout {
    minor: 15,
    thread: Thread {
        context: 232,
        base_frame: Some(80),
        ..V3_14.thread
    },
    ..V3_14
};

impl Layout {
    /// For a version such as `3.12.4`, or `3.12.4+` between releases. Previews have none.
    pub fn of(version: &str) -> Option<&'static Self> {
        let (minor, patch) = version.strip_prefix("3.")?.split_once('.')?;
        patch.trim_end_matches('+').parse::<u8>().ok()?;
        let known = [&V3_10, &V3_11, &V3_12, &V3_13, &V3_14, &V3_15];
        (known.into_iter()).find(|layout| minor.parse() == Ok(layout.minor))
    }
}

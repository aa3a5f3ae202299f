//! What a frame's colour says in the viewer and in the SVG: whose code it is.

use std::borrow::Cow;

use super::kind::Kind;
use super::{FrameId, Owners, scripts, shorten};

/// A name is drawn whole up to this many characters.
const LONGEST_NAME: usize = 60;

/// The viewer knows these by their numbers, and has the same colours in `viewer/page/style.css`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Colour {
    Own,
    Dependency,
    Runtime,
    Python,
    PythonLibrary,
    Java,
    JavaLibrary,
    JavaScript,
    JavaScriptLibrary,
}

impl Colour {
    /// As 0xRRGGBB, with the words for a legend.
    pub fn look(self) -> (u32, &'static str) {
        match self {
            Self::Own => (0xf0ad2e, "own code"),
            Self::Dependency => (0x7cc4ee, "dependency"),
            Self::Runtime => (0xcdd1d6, "runtime and allocator"),
            Self::Python => (0x35b894, "Python"),
            Self::PythonLibrary => (0xb2e3d5, "Python library"),
            Self::Java => (0xd78bb5, "Java"),
            Self::JavaLibrary => (0xeed2e2, "Java library"),
            Self::JavaScript => (0xf0e442, "JavaScript"),
            Self::JavaScriptLibrary => (0xf7f3bd, "JavaScript library"),
        }
    }
}

/// A name without as much of its generic arguments and its path as keeps it from being read.
pub(crate) fn readable(name: &str) -> Cow<'_, str> {
    match name.len() {
        ..=LONGEST_NAME => name.into(),
        _ => shorten::shorten(name, LONGEST_NAME).into(),
    }
}

impl Owners<'_> {
    pub fn colour(&self, frame: FrameId) -> Colour {
        let (kind, file) = (self.kind(frame), self.scope(frame));
        let colours = match file.rsplit('.').next().unwrap_or_default() {
            extension if scripts::is_of_jvm(extension) => [Colour::Java, Colour::JavaLibrary],
            "js" | "mjs" | "cjs" | "ts" => [Colour::JavaScript, Colour::JavaScriptLibrary],
            _ if file.starts_with("node:") => [Colour::JavaScript, Colour::JavaScriptLibrary],
            // Python also has `<string>` and `<frozen os>`.
            extension if extension == "py" || file.starts_with('<') => {
                [Colour::Python, Colour::PythonLibrary]
            }
            _ => [Colour::Own, Colour::Dependency],
        };
        let is_mark = || (self.frame(frame).function).is_some_and(|name| name.starts_with('['));
        match kind {
            Kind::Script | Kind::Mine => colours[0],
            Kind::ScriptStd | Kind::ScriptDependency => colours[1],
            _ if self.is_runtime(frame) || is_mark() => Colour::Runtime,
            Kind::Own | Kind::Vague | Kind::Unnamed => Colour::Own,
            Kind::Dependency | Kind::Helper | Kind::Skipped => Colour::Dependency,
            _ => Colour::Runtime,
        }
    }
}

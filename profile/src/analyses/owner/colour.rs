//! What a frame's colour says in the viewer and in the SVG: whose code it is.

use super::kind::Kind;
use super::languages::{Colour, LANGUAGES, Language, NATIVE, RUNTIME};
use super::{FrameId, Owners};

impl Owners<'_> {
    pub fn colour(&self, frame: FrameId) -> Colour {
        let (kind, file) = (self.kind(frame), self.scope(frame));
        let is_virtual = |it: &&Language| {
            it.virtual_files
                .is_some_and(|start| file.starts_with(start))
        };
        let language = (LANGUAGES.iter().find(|it| it.has_file(file)))
            .or_else(|| LANGUAGES.iter().find(is_virtual))
            .unwrap_or(&NATIVE);
        let is_placeholder =
            || (self.frame(frame).function).is_some_and(|name| name.starts_with('['));
        match kind {
            Kind::Script | Kind::Tool | Kind::Mine => language.own,
            Kind::ScriptStd | Kind::ScriptDependency => language.library,
            _ if self.is_runtime(frame) || is_placeholder() => RUNTIME,
            Kind::Own | Kind::Vague | Kind::Unnamed => NATIVE.own,
            Kind::Dependency | Kind::Helper | Kind::Skipped => NATIVE.library,
            _ => RUNTIME,
        }
    }
}

//! Gives each frame of a profile its kind.

use std::borrow::Cow;

use hashbrown::{HashMap, HashSet};

use super::crates::{self, Crates};
use super::launchers;
use super::name::ParsedName;
use super::origin::{self, Origin};
use super::scripts::{self, Scripts};
use super::words::{Reading, Vocabulary};
use crate::analyses::role::{Role, role};
use crate::model::{Function, Location, Mapping, Profile};

/// What a frame is to the search for an owner. Where no frame is the program's, the greatest wins.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Kind {
    /// `malloc` or the like. Whatever it calls is the allocator's too.
    Entry,
    /// A part of the allocator.
    Malloc,
    /// Where a program, a thread or an executor's task starts. What lies beyond did not ask for it.
    Start,
    /// An address outside every file, as code that was compiled at run time has.
    Unmapped,
    /// The user said to skip it.
    Skipped,
    /// A function that hands out memory for any purpose.
    Wrapper,
    /// A standard library or an executor.
    Std,
    /// A container, or code that a `derive` wrote.
    Helper,
    /// Someone else's code.
    Dependency,
    /// The standard library of an interpreted or managed language, and any other library in one.
    /// Each comes before native code, where no script of the program's does.
    ScriptStd,
    ScriptDependency,
    /// An installed package that was run as the program. A script of the user's comes before it.
    Tool,
    /// The program's, with no name.
    Unnamed,
    /// The program's, with a name that gives no purpose.
    Vague,
    Own,
    /// The program's, in an interpreted language. It comes before native code.
    Script,
    /// The user said that it is theirs. It comes before all else.
    Mine,
}

impl Kind {
    pub fn is_plumbing(self) -> bool {
        self < Self::Tool
    }

    pub fn is_script(self) -> bool {
        matches!(
            self,
            Self::ScriptStd | Self::ScriptDependency | Self::Tool | Self::Script
        )
    }
}

/// What is known of the file that holds a frame.
struct Binary<'a> {
    mapping: Cow<'a, Mapping>,
    origin: Origin,
    stem: String,
    is_allocator: bool,
}

/// Whether an executor's function polls a spawned task.
fn starts_task(name: &ParsedName) -> bool {
    matches!(
        name.path[..],
        [.., "Core" | "Harness" | "RawTask" | "raw", "poll" | "run"]
    )
}

pub(super) struct Classifier<'a> {
    profile: &'a Profile,
    names: Vec<ParsedName<'a>>,
    crates: Crates<'a>,
    scripts: Scripts<'a>,
    vocabulary: Vocabulary,
    main_file: &'a str,
    programs: Vec<String>,
    tools: HashSet<&'a str>,
    /// One for each mapping, and a last one for addresses outside them all.
    binaries: Vec<Binary<'a>>,
    known: HashMap<(usize, u32), Kind>,
}

impl<'a> Classifier<'a> {
    pub fn new(profile: &'a Profile) -> Self {
        let functions = profile.functions.iter();
        let names: Vec<_> = functions.map(|it| ParsedName::parse(&it.name)).collect();
        let is_main = |(function, name): &(&Function, &ParsedName)| {
            matches!(name.path[..], ["main"] | [_, "main"])
                && !function.file.is_empty()
                && !origin::is_script(&function.file)
                // An installed crate's neighbours in the registry are not its own.
                && !function.file.contains("/registry/src/")
        };
        let main = profile.functions.iter().zip(&names).find(is_main);
        let main_file = main.map_or("", |main| &main.0.file);
        let mut programs = origin::programs(&profile.mappings);
        programs.extend(launchers::libraries(profile));
        let mappings = profile.mappings.iter().map(Cow::Borrowed);
        let binaries = mappings.chain([Cow::default()]).map(|mapping| Binary {
            origin: origin::of_mapping(&mapping, &programs),
            stem: origin::stem(&mapping),
            is_allocator: mapping.is_allocator(),
            mapping,
        });
        Self {
            profile,
            crates: Crates::new(profile, &names, main_file),
            names,
            scripts: Scripts::new(profile),
            vocabulary: Vocabulary::new(),
            main_file,
            tools: launchers::tools(profile),
            binaries: binaries.collect(),
            programs,
            known: HashMap::new(),
        }
    }

    /// The kind of the frame that is `depth` inlined calls out from a location's innermost.
    pub fn kind(&mut self, location: &Location, depth: usize) -> Kind {
        let at = (location.mapping).map_or(self.binaries.len() - 1, |mapping| mapping as usize);
        let binary = &self.binaries[at];
        let function = location.lines.get(depth).map(|line| line.function);
        let is_named = |&function: &u32| !self.profile.functions[function as usize].name.is_empty();
        let Some(function) = function.filter(is_named) else {
            return match binary.origin {
                _ if binary.is_allocator => Kind::Malloc,
                Origin::Std => Kind::Std,
                _ if matches!(binary.mapping.path[..], [] | [b'[', ..]) => Kind::Unmapped,
                Origin::Program => Kind::Unnamed,
                Origin::Dependency => Kind::Dependency,
            };
        };
        if let Some(&kind) = self.known.get(&(at, function)) {
            return kind;
        }
        let kind = self.of_function(function as usize, binary);
        *self.known.entry((at, function)).or_insert(kind)
    }

    fn of_function(&self, at: usize, binary: &Binary) -> Kind {
        let (function, name) = (&self.profile.functions[at], &self.names[at]);
        let file = Some(function.file.as_str()).filter(|file| !file.is_empty());
        let by_file = file.map(|file| origin::of_file(file, self.main_file));
        let is_tool = |package: Option<&str>| package.is_some_and(|it| self.tools.contains(it));
        if is_tool(scripts::compiled_package(&function.name, &binary.mapping)) {
            return Kind::Tool;
        }
        if binary.mapping.holds_named_frames() && origin::is_script(&function.file) {
            return match self.scripts.origin(function, self.main_file) {
                Origin::Std => Kind::ScriptStd,
                Origin::Dependency if is_tool(scripts::package_of(&function.file)) => Kind::Tool,
                Origin::Dependency => Kind::ScriptDependency,
                Origin::Program => Kind::Script,
            };
        }
        let is_rust = self.crates.is_rust(function);
        let in_rust_program = self.crates.has_program() && origin::is_executable(&binary.mapping);
        match role(function) {
            Role::Entry => return Kind::Entry,
            _ if binary.is_allocator => return Kind::Malloc,
            Role::Plumbing if function.name.contains("raw_vec::") => return Kind::Wrapper,
            Role::Plumbing => return Kind::Malloc,
            Role::Start if !function.name.contains("::") => return Kind::Start,
            Role::Runtime if starts_task(name) => return Kind::Start,
            Role::Start | Role::Std | Role::Runtime => return Kind::Std,
            // The compiler writes this one, to call the program's own `main`.
            Role::Own if in_rust_program && function.name == "main" && file.is_none() => {
                return Kind::Start;
            }
            Role::Own => {}
        }
        let is_foreign = |root: &str| {
            origin::is_library_namespace(root) && !self.programs.contains(&root.to_lowercase())
        };
        let origin = match binary.origin {
            Origin::Program if is_rust => self.crates.origin(name, by_file),
            Origin::Program if in_rust_program => by_file.unwrap_or(Origin::Dependency),
            Origin::Program if name.root().is_some_and(is_foreign) => Origin::Dependency,
            Origin::Program => by_file.unwrap_or(Origin::Program),
            origin => origin,
        };
        match (self.vocabulary.read(name, &binary.stem), origin) {
            (Reading::Allocator, _) => Kind::Wrapper,
            (_, Origin::Std) => Kind::Std,
            (Reading::Container, _) => Kind::Helper,
            (_, Origin::Dependency) => Kind::Dependency,
            _ if is_rust && crates::is_generated(name) => Kind::Helper,
            (Reading::Vague, _) => Kind::Vague,
            (Reading::Specific, _) => Kind::Own,
        }
    }
}

//! Tells the program's Python, Java and JavaScript from its libraries'.

use std::borrow::Cow;

use super::languages::{self, JVM, LANGUAGES};
use super::name::listed;
use super::origin::{self, Origin};
use crate::model::{Frame, Function, Mapping, Profile};

/// The first parts of the JDK's packages.
const JDK: &str = "java javax jdk sun";

/// The packages of other languages on the JVM, and of publishers of libraries.
const PUBLISHERS: &str = "akka ch.qos clojure com.amazonaws com.fasterxml com.google com.sun \
    com.zaxxer groovy io.grpc io.micronaut io.netty io.quarkus io.vertx jakarta kotlin kotlinx \
    okhttp3 org.apache org.eclipse org.hibernate org.jboss org.springframework reactor scala";

/// A JVM frame's file is its package, as a path, and the name of its source file.
fn is_jvm(function: &Function) -> bool {
    let (package, file) = function
        .file
        .rsplit_once('/')
        .unwrap_or(("", &function.file));
    JVM.has_file(file) && function.name.starts_with(&package.replace('/', "."))
}

/// The first `parts` parts of a JVM function's package.
fn package(function: &Function, parts: usize) -> &str {
    let package = function.file.rfind('/').unwrap_or(0);
    let end = function.file.match_indices('/').nth(parts - 1);
    &function.name[..end.map_or(package, |end| end.0)]
}

fn is_published(function: &Function) -> bool {
    [1, 2]
        .iter()
        .any(|&parts| listed(PUBLISHERS, package(function, parts)))
}

/// What a program's own packages begin with: `com.acme`, `shop`, or `org.apache.cassandra`.
fn project(function: &Function) -> &str {
    match package(function, 1) {
        _ if is_published(function) => package(function, 3),
        domain if domain.len() <= 3 => package(function, 2),
        name => name,
    }
}

/// What one profile's script frames are judged by.
pub(super) struct Scripts<'a> {
    /// The projects that have a `main` method.
    projects: Vec<&'a str>,
    /// Whether one of them is no publisher's. If none is, the program may be a server's plugin.
    has_own_main: bool,
}

impl<'a> Scripts<'a> {
    pub fn new(profile: &'a Profile) -> Self {
        let mains = profile.functions.iter().filter(|function| {
            function.name.ends_with(".main")
                && is_jvm(function)
                && !listed(JDK, package(function, 1))
        });
        Self {
            has_own_main: mains.clone().any(|main| !is_published(main)),
            projects: mains.map(project).collect(),
        }
    }

    fn of_jvm(&self, function: &Function) -> Origin {
        let project = project(function);
        if listed(JDK, package(function, 1)) {
            Origin::Std
        } else if self.projects.contains(&project) {
            match self.has_own_main && is_published(function) {
                // A publisher's `main` only launches the program.
                true => Origin::Dependency,
                false => Origin::Program,
            }
        } else if !project.is_empty() && (self.has_own_main || is_published(function)) {
            Origin::Dependency
        } else {
            Origin::Program
        }
    }

    pub fn origin(&self, function: &Function, main_file: &str) -> Origin {
        let file = function.file.as_str();
        match origin::of_file(file, main_file) {
            _ if is_jvm(function) => self.of_jvm(function),
            Origin::Program if is_generated(file) || is_command(&function.name, file) => {
                Origin::Dependency
            }
            origin => origin,
        }
    }
}

/// Whether a file's name is of code from `exec`: `<string>`, as for a dataclass, or a library's own
/// description. What a person types has one word, as `<stdin>` does.
fn is_generated(file: &str) -> bool {
    file == "<string>" || file.starts_with('<') && file.contains(' ')
}

/// Whether a frame is in the command that `pip` writes for a package.
pub(super) fn is_command(name: &str, file: &str) -> bool {
    name == "<module>" && (file.rsplit_once("/bin/")).is_some_and(|it| !it.1.contains(['.', '/']))
}

/// The first name in a path: `json` in `json/decoder.py`, and `@c/d` in `@c/d/e.js`.
fn first_name(path: &str) -> &str {
    let mut ends = path.match_indices(['/', '.', '>']).map(|end| end.0);
    &path[..ends.nth(path.starts_with('@').into()).unwrap_or(path.len())]
}

/// The installed package that holds a file, unless the file is a copy of someone else's.
pub(super) fn package_of(file: &str) -> Option<&str> {
    let inside = languages::all(|it| it.packages)
        .find_map(|it| file.rsplit_once(it))?
        .1;
    (origin::of_file(inside, "") == Origin::Program).then(|| first_name(inside))
}

/// The installed package of a native function that was compiled from a script.
pub(super) fn compiled_package<'a>(name: &str, mapping: &'a Mapping) -> Option<&'a str> {
    let mut starts = LANGUAGES.iter().flat_map(|it| it.compiled);
    starts.find(|&start| name.starts_with(start))?;
    package_of(str::from_utf8(&mapping.path).ok()?)
}

/// The library that a Python or JavaScript file belongs to: `json`, `pandas`, `buffer`, `express`.
fn library(file: &str) -> Option<&str> {
    let in_package = languages::all(|it| it.packages).find_map(|it| Some(file.rsplit_once(it)?.1));
    (in_package.or_else(|| LANGUAGES.iter().find_map(|it| (it.std_module)(file)))).map(first_name)
}

/// A library's function as its callers write it: `json.loads` says more than `loads`.
pub(super) fn qualified<'a>(frame: &Frame<'a>) -> Cow<'a, str> {
    match frame.file.and_then(library) {
        Some(library) => format!("{library}.{}", frame.name()).into(),
        None => frame.name(),
    }
}

/// Whether a function is defined inside another.
pub(super) fn is_nested(frame: &Frame) -> bool {
    (frame.function)
        .is_some_and(|name| languages::all(|it| it.nested).any(|part| name.contains(part)))
}

/// Whether a native function only takes a script's call to its target.
pub(super) fn is_trampoline(frame: &Frame) -> bool {
    (frame.function).is_some_and(|name| {
        languages::all(|it| it.trampolines).any(|start| name.starts_with(start))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn generated_code_is_a_librarys_and_typed_code_is_not() {
        let profile = Profile::default();
        for (file, expected) in [
            ("<attrs generated methods shop.Cart>", Origin::Dependency),
            ("<string>", Origin::Dependency),
            ("<frozen os>", Origin::Std),
            ("<stdin>", Origin::Program),
            ("my shop/cart.py", Origin::Program),
        ] {
            let function = Function {
                file: file.into(),
                ..Function::default()
            };
            assert!(
                Scripts::new(&profile).origin(&function, "") == expected,
                "{file}"
            );
        }
    }

    #[test]
    fn a_file_gives_its_library() {
        for (file, expected) in [
            ("/usr/lib/python3.11/json/decoder.py", Some("json")),
            ("/usr/lib/python3.11/copy.py", Some("copy")),
            (
                "/e/lib/python3.12/site-packages/pandas/io/a.py",
                Some("pandas"),
            ),
            ("<frozen importlib._bootstrap>", Some("importlib")),
            ("node:internal/fs/promises", Some("promises")),
            ("/a/node_modules/b/node_modules/@c/d/e.js", Some("@c/d")),
            ("java/util/zip/Deflater.java", None),
        ] {
            assert_eq!(library(file), expected, "{file}");
        }
    }
}

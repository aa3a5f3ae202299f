//! Tells whose code a frame is by where it lies: its source file, its library or its namespace.

use std::collections::BTreeSet;

use super::languages::{self, LANGUAGES};
use super::name::listed;
use crate::model::Mapping;

/// Whose code a function is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Origin {
    Std,
    Dependency,
    Program,
}

/// Where projects in any language keep other people's sources.
const VENDORED: &str = "3rdparty deps external third-party third_party thirdparty vendor";

/// Namespaces of general C++ libraries, which are compiled into the programs that use them.
const NAMESPACES: &str = "absl arma asio boost Eigen flatbuffers fmt folly google gsl nlohmann \
    phmap QtPrivate ranges rapidjson robin_hood simdjson spdlog tbb tsl YAML";

/// The C and C++ runtimes, wherever they are installed.
const RUNTIME_LIBRARIES: &str = "c c++ c++abi dl gcc_s gomp ld m pthread rt std stdc++ unwind";

/// `main_file` is the source of the program's `main`, or empty. A directory that holds that too is
/// only where the project was checked out.
pub(super) fn of_file(file: &str, main_file: &str) -> Origin {
    let shared = file.split('/').zip(main_file.split('/'));
    let shared = shared.take_while(|(ours, mains)| ours == mains);
    let shared: usize = shared.map(|(part, _)| part.len() + 1).sum();
    let (whole, rest) = (format!("/{file}"), file.get(shared..).unwrap_or_default());
    let rest = format!("/{rest}");
    let mut installed = LANGUAGES.iter().flat_map(|it| it.dependency_paths);
    let mut std = LANGUAGES.iter().flat_map(|it| it.std_paths);
    let mut folders = rest.rsplit('/').skip(1);
    if installed.any(|part| rest.contains(part)) || folders.any(|it| listed(VENDORED, it)) {
        Origin::Dependency
    } else if file.starts_with("/rustc/") || std.any(|part| whole.contains(part)) {
        Origin::Std
    } else {
        Origin::Program
    }
}

/// Whether a named frame with this file is a function of an interpreted or managed language.
pub(super) fn is_script(file: &str) -> bool {
    !file.is_empty() && !LANGUAGES.iter().any(|it| it.is_native && it.has_file(file))
}

/// Whether the file is a part of an interpreter or a virtual machine.
pub(crate) fn is_language_runtime(mapping: &Mapping) -> bool {
    let (path, stem) = (String::from_utf8_lossy(&mapping.path), stem(mapping));
    languages::all(|it| it.runtime_modules).any(|part| path.contains(part))
        || LANGUAGES.iter().any(|it| listed(it.runtimes, &stem))
}

/// Whether the file is a library that was installed, and is no part of the program or of libc.
#[cfg(feature = "internal")]
pub(crate) fn is_dependency(mapping: &Mapping, all: &[Mapping]) -> bool {
    of_mapping(mapping, &programs(all)) == Origin::Dependency
}

/// The [`stem`] of each executable.
pub(super) fn programs(mappings: &[Mapping]) -> Vec<String> {
    let executables = mappings.iter().filter(|it| is_executable(it));
    let stems: BTreeSet<_> = executables.map(stem).collect();
    stems.into_iter().collect()
}

pub(super) fn is_executable(mapping: &Mapping) -> bool {
    !is_shared_library(mapping) && !mapping.holds_named_frames()
}

pub(super) fn is_library_namespace(root: &str) -> bool {
    listed(NAMESPACES, root)
}

fn is_shared_library(mapping: &Mapping) -> bool {
    let name = mapping.file_name();
    name.contains(".so") || name.ends_with(".dylib") || name.ends_with(".node")
}

/// A file's name without `lib`, version and extension: `libstore-2.so.1` gives `store`.
pub(crate) fn stem(mapping: &Mapping) -> String {
    let name = mapping.file_name().to_lowercase();
    let name = (name.strip_prefix("lib"))
        .filter(|_| is_shared_library(mapping))
        .unwrap_or(&name);
    let first = name.split(['.', '-', ' ']).next().unwrap_or_default();
    first.trim_end_matches(char::is_numeric).to_owned()
}

/// A library that is named after one of `programs` is that program's.
pub(super) fn of_mapping(mapping: &Mapping, programs: &[String]) -> Origin {
    if !is_shared_library(mapping) {
        return Origin::Program;
    }
    let stem = stem(mapping);
    if listed(RUNTIME_LIBRARIES, &stem) {
        return Origin::Std;
    }
    let path = String::from_utf8_lossy(&mapping.path);
    let mut directories = path.rsplit('/').skip(1);
    let directory = directories.find(|directory| !directory.contains("-linux-"));
    // A package keeps its private libraries and plugins in a directory of its own, and gives them
    // no version.
    let is_public = directory.is_some_and(|name| listed("lib lib32 lib64", name))
        && (listed("usr local", directories.next().unwrap_or("usr"))
            || path.starts_with("/lib")
            || mapping.file_name().contains(".so."));
    let is_namesake = |program: &String| {
        *program == stem || program.len() > 3 && stem.starts_with(program.as_str())
    };
    let in_packages = languages::all(|it| it.packages).any(|part| path.contains(part));
    if in_packages || is_public && !programs.iter().any(is_namesake) {
        Origin::Dependency
    } else {
        Origin::Program
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn libraries_are_told_from_the_program() {
        for (path, expected) in [
            ("/usr/bin/store3", Origin::Program),
            (
                "/usr/lib/x86_64-linux-gnu/libstore3.so.0.8",
                Origin::Program,
            ),
            ("/usr/lib/store/plugins/index.so", Origin::Program),
            ("/opt/store/lib/libengine.so", Origin::Program),
            ("/home/me/build/libengine.so.1", Origin::Program),
            ("/usr/lib/x86_64-linux-gnu/libz.so.1", Origin::Dependency),
            ("/lib64/libnss3.so", Origin::Dependency),
            ("/opt/env/lib/libssl.so.3", Origin::Dependency),
            ("/opt/env/libstdc++.so.6", Origin::Std),
            ("/lib64/ld-linux-x86-64.so.2", Origin::Std),
        ] {
            let mapping = Mapping::new(0, 1, 0, path.as_bytes(), &[]);
            assert_eq!(of_mapping(&mapping, &["store".into()]), expected, "{path}");
        }
    }

    #[test]
    fn sources_are_told_from_the_programs() {
        for (file, expected) in [
            ("/vendor/app/src/load.c", Origin::Program),
            ("/vendor/app/vendor/json/parse.c", Origin::Dependency),
            ("third_party/zip.c", Origin::Dependency),
            ("/usr/include/c++/12/vector", Origin::Std),
            ("/usr/lib/python3.11/json/decoder.py", Origin::Std),
            ("/usr/lib/python3/dist-packages/a.py", Origin::Dependency),
        ] {
            assert_eq!(of_file(file, "/vendor/app/src/main.c"), expected, "{file}");
        }
    }
}

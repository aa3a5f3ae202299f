//! What is known of each language, in one row each.

use super::name::listed;

/// How a frame is drawn. The viewer knows a colour by its number: see `viewer/page/style.css`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Colour {
    pub number: u8,
    pub rgb: u32,
    pub legend: &'static str,
}

const fn colour(number: u8, rgb: u32, legend: &'static str) -> Colour {
    Colour {
        number,
        rgb,
        legend,
    }
}

/// The colour of runtimes and allocators, in any language.
#[cfg(feature = "flamegraph")]
pub const RUNTIME: Colour = colour(2, 0xcdd1d6, "runtime and allocator");

/// One language. A list in a single string is separated by white space.
#[cfg_attr(not(feature = "flamegraph"), expect(dead_code))]
pub struct Language {
    /// Of its source files.
    pub extensions: &'static str,
    /// What begins the name of a source that is no file.
    pub virtual_files: Option<&'static str>,
    /// Whether a named frame in it is judged as native code is. Any other is a script's.
    pub is_native: bool,
    /// Parts of the paths of its standard library's sources.
    pub std_paths: &'static [&'static str],
    /// Parts of the paths where its package managers keep sources.
    pub dependency_paths: &'static [&'static str],
    /// What comes before a package's name in the paths of its files, native ones included.
    pub packages: Option<&'static str>,
    /// The part of a file's name that begins with the name of a module of the standard library.
    pub std_module: fn(&str) -> Option<&str>,
    /// A part of the name of the file that runs a module as the program.
    pub launcher: Option<&'static str>,
    /// What begins the names of its functions, when they are compiled to native code.
    pub compiled: &'static [&'static str],
    /// The files of its interpreter or virtual machine, and of its way to call C, by their stems.
    pub runtimes: &'static str,
    /// The directory of its runtime's own native modules.
    pub runtime_modules: Option<&'static str>,
    /// What begins the names of its runtime's trampolines.
    pub trampolines: Option<&'static str>,
    /// A part of the name of any function that is defined inside another.
    pub nested: Option<&'static str>,
    /// The colour of the program's own frames.
    pub own: Colour,
    /// The colour of its libraries' frames.
    pub library: Colour,
}

/// The defaults of a row.
pub const NATIVE: Language = Language {
    extensions: "",
    virtual_files: None,
    is_native: true,
    std_paths: &[],
    dependency_paths: &[],
    packages: None,
    std_module: |_| None,
    launcher: None,
    compiled: &[],
    runtimes: "",
    runtime_modules: None,
    trampolines: None,
    nested: None,
    own: colour(0, 0xf0ad2e, "own code"),
    library: colour(1, 0x7cc4ee, "dependency"),
};

/// Java's classes have no path to go by, so [`scripts`](super::scripts) goes by their packages.
pub const JVM: Language = Language {
    extensions: "class clj groovy java kt scala",
    is_native: false,
    runtimes: "java jli jvm",
    own: colour(5, 0xd78bb5, "Java"),
    library: colour(6, 0xeed2e2, "Java library"),
    ..NATIVE
};

#[rustfmt::skip]
pub const LANGUAGES: &[Language] = &[
    Language {
        extensions: "c cc cpp cxx h hh hpp",
        std_paths: &["/usr/include/", "/usr/lib/gcc/", "/include/c++/", "/libstdc++-v3/", "/sysroot/"],
        dependency_paths: &["/usr/local/include/", "/.conan", "/vcpkg_installed/", "/_deps/", "/subprojects/"],
        ..NATIVE
    },
    Language {
        extensions: "rs",
        std_paths: &["/rustlib/src/", "/rust/deps/", "/library/alloc/src/", "/library/core/src/", "/library/std/src/"],
        dependency_paths: &["/registry/src/", "/cargo/registry/", "/git/checkouts/", "-sys-"],
        ..NATIVE
    },
    Language {
        extensions: "go",
        is_native: false,
        std_paths: &["/go/src/runtime/"],
        dependency_paths: &["/pkg/mod/"],
        ..NATIVE
    },
    Language {
        extensions: "py",
        // As in `<string>` and `<frozen os>`.
        virtual_files: Some("<"),
        is_native: false,
        std_paths: &["/lib/python2", "/lib/python3", "/lib64/python3", "/<frozen "],
        dependency_paths: &["/site-packages/", "/dist-packages/", "/_vendor/"],
        packages: Some("-packages/"),
        std_module: |file| match file.rsplit_once("/python3") {
            Some((_, version)) => Some(version.split_once('/')?.1),
            None => file.strip_prefix("<frozen "),
        },
        launcher: Some("runpy"),
        // By mypyc and by Cython.
        compiled: &["CPyDef_", "__pyx_f", "__pyx_p"],
        runtimes: "ffi python",
        runtime_modules: Some("/lib-dynload/"),
        nested: Some(".<locals>."),
        own: colour(3, 0x35b894, "Python"),
        library: colour(4, 0xb2e3d5, "Python library"),
        ..NATIVE
    },
    JVM,
    Language {
        extensions: "cjs js mjs ts",
        virtual_files: Some("node:"),
        is_native: false,
        std_paths: &["/node:"],
        dependency_paths: &["/node_modules/"],
        packages: Some("/node_modules/"),
        std_module: |file| file.strip_prefix("node:")?.rsplit('/').next(),
        launcher: Some("node:internal/main/run_main_module"),
        runtimes: "node nodejs",
        trampolines: Some("Builtins_"),
        own: colour(7, 0xf0e442, "JavaScript"),
        library: colour(8, 0xf7f3bd, "JavaScript library"),
        ..NATIVE
    },
];

impl Language {
    /// Whether a file has one of its extensions.
    pub fn has_file(&self, file: &str) -> bool {
        (file.rsplit_once('.')).is_some_and(|(_, extension)| listed(self.extensions, extension))
    }
}

/// The entries that the languages have for one field.
pub fn all(
    field: impl Fn(&Language) -> Option<&'static str>,
) -> impl Iterator<Item = &'static str> {
    LANGUAGES.iter().filter_map(field)
}

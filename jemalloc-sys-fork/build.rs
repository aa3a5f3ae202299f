//! Turns features and environment variables into a jemalloc build, and links it.

use std::env;
use std::error::Error;
use std::path::Path;
use std::process::{Command, ExitCode};

#[path = "src/targets.rs"]
mod targets;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// What `sample_by_default` puts first in the built-in configuration, so that all else wins.
const SAMPLING_CONF: &str = "prof:true,prof_totals_max:32768,prof_peak:true";

const PREFIX: &str = "_rjem_";

fn main() -> ExitCode {
    match run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

fn run() -> Result<()> {
    println!("cargo:rustc-check-cfg=cfg(prefixed, int_bool, guest)");
    if target_has(targets::UNSUPPORTED_TARGETS) {
        return Err(format!(
            "jemalloc does not run on {}. Make this dependency conditional on the target.",
            target()
        )
        .into());
    }
    if target_has(targets::UNTESTED_TARGETS) {
        println!("cargo:warning=jemalloc is not tested on {}", target());
    }

    let prefixed = prefixed();
    if prefixed {
        println!("cargo:rustc-cfg=prefixed");
    }
    println!("cargo:prefix={}", if prefixed { PREFIX } else { "" });
    println!(
        "cargo:rustc-env=JEMALLOC_SYS_FORK_LG_ALIGNMENT={}",
        lg_alignment()?
    );

    let int_bool = if env::var_os("DOCS_RS").is_some() {
        // docs.rs has no network and links nothing.
        false
    } else if let Some(library) = setting("JEMALLOC_OVERRIDE") {
        link_override(Path::new(&library))?;
        target_has(&["msvc"])
    } else {
        let built = build(prefixed)?;
        link(&built);
        // Upstream's stand-in for `stdbool.h`, for old versions of MSVC, makes `bool` an `int`.
        let makefile = std::fs::read(built.build_dir().join("Makefile"))?;
        String::from_utf8_lossy(&makefile).contains("msvc_compat/C99")
    };
    let int_bool = match setting("JEMALLOC_SYS_OVERRIDE_BOOL_SIZE").as_deref() {
        None => int_bool,
        Some("1") => false,
        Some("4") => true,
        Some(other) => {
            return Err(
                format!("JEMALLOC_SYS_OVERRIDE_BOOL_SIZE is {other}; it must be 1 or 4").into(),
            );
        }
    };
    if int_bool {
        println!("cargo:rustc-cfg=int_bool");
    }
    println!("cargo:rerun-if-env-changed=DOCS_RS");
    Ok(())
}

fn build(prefixed: bool) -> Result<jemalloc_src::Artifacts> {
    let mut build = jemalloc_src::Build::from_cargo_env()?;
    build.always_optimize(!feature("debug"));
    build.configure_arg(format!("--with-private-namespace={PREFIX}"));
    build.configure_arg(format!("--with-malloc-conf={}", malloc_conf()));
    for (wanted, arg) in [
        (
            prefixed,
            format!("--with-jemalloc-prefix={PREFIX}").as_str(),
        ),
        (feature("debug"), "--enable-debug"),
        (feature("profiling"), "--enable-prof"),
        (feature("profiling_libunwind"), "--enable-prof-libunwind"),
        (!feature("stats"), "--disable-stats"),
        (
            feature("disable_initial_exec_tls"),
            "--disable-initial-exec-tls",
        ),
        (
            feature("disable_cache_oblivious"),
            "--disable-cache-oblivious",
        ),
    ] {
        if wanted {
            build.configure_arg(arg);
        }
    }
    // For this project's agent alone: see `profx_guest.c`. As a feature, `--all-features` would set it.
    if setting("JEMALLOC_SYS_GUEST").is_some() {
        println!("cargo:rustc-cfg=guest");
        build.configure_arg("force_tls=0");
        build.configure_arg("--disable-user-config");
        build.c_flag("-DPROFX_GUEST");
    }
    for name in ["page", "hugepage", "quantum", "vaddr"] {
        if let Some(lg) = lg_setting(name)? {
            build.configure_arg(format!("--with-lg-{name}={lg}"));
        }
    }
    if feature("override_allocator_on_supported_platforms") {
        build.c_flag(jemalloc_src::AS_GLIBC);
    }
    // `cc` reads CPPFLAGS itself, but not this spelling of it.
    for flag in variable(&for_target("CPPFLAGS"))
        .unwrap_or_default()
        .split_whitespace()
    {
        build.c_flag(flag);
    }
    if let Some(flags) = setting("LDFLAGS") {
        build.configure_arg(format!("LDFLAGS={flags}"));
    }
    let built = build.compile()?;

    if needs_libunwind() {
        // `configure` falls back to another unwinder without a word.
        let defs = built
            .build_dir()
            .join("include/jemalloc/internal/jemalloc_internal_defs.h");
        if !std::fs::read_to_string(defs)?.contains("#define JEMALLOC_PROF_LIBUNWIND") {
            return Err(
                "the `profiling_libunwind` feature needs libunwind, which was not found. \
                Install it (libunwind-dev on Debian), or use the `profiling` feature."
                    .into(),
            );
        }
    }
    if setting("JEMALLOC_SYS_RUN_JEMALLOC_TESTS").is_some() {
        run_upstream_tests(&built.build_dir())?;
    }
    Ok(built)
}

fn run_upstream_tests(dir: &Path) -> Result<()> {
    let status = Command::new(env::var_os("MAKE").unwrap_or("make".into()))
        .arg("check")
        .env(
            "MAKEFLAGS",
            env::var_os("CARGO_MAKEFLAGS").unwrap_or_default(),
        )
        .current_dir(dir)
        .status()
        .map_err(|error| format!("JEMALLOC_SYS_RUN_JEMALLOC_TESTS needs GNU make: {error}"))?;
    if !status.success() {
        return Err("jemalloc's tests failed, and JEMALLOC_SYS_RUN_JEMALLOC_TESTS is set".into());
    }
    Ok(())
}

/// The built-in configuration. Later options win.
fn malloc_conf() -> String {
    let mut options = Vec::new();
    if feature("sample_by_default") {
        options.push(SAMPLING_CONF.to_owned());
    }
    if feature("large_size_classes") {
        options.push(jemalloc_src::LARGE_SIZE_CLASSES.to_owned());
    }
    if !feature("background_threads_runtime_support") {
        options.push("background_thread:false".to_owned());
    } else if feature("background_threads") {
        if target_has(targets::NO_BG_THREAD_TARGETS) {
            println!(
                "cargo:warning=jemalloc has no background threads on {}",
                target()
            );
        } else {
            options.push("background_thread:true".to_owned());
        }
    }
    options.extend(setting("JEMALLOC_SYS_WITH_MALLOC_CONF"));
    options.join(",")
}

fn link(built: &jemalloc_src::Artifacts) {
    println!("cargo:root={}", built.root().display());
    println!("cargo:include={}", built.include_dir().display());
    println!(
        "cargo:rustc-link-search=native={}",
        built.lib_dir().display()
    );
    println!("cargo:rustc-link-lib=static=jemalloc");
    if needs_libunwind() {
        println!("cargo:rustc-link-lib=unwind");
    }
    if target_has(&["riscv"]) {
        // GCC calls these libraries for one-byte atomics and for `ffs`.
        println!("cargo:rustc-link-lib=atomic");
        if target_has(&["linux-gnu"]) {
            println!("cargo:rustc-link-lib=gcc");
        }
    }
}

fn link_override(library: &Path) -> Result<()> {
    let file = library.file_name().unwrap_or_default().to_string_lossy();
    let (Some(dir), true) = (library.parent(), library.is_absolute() && library.is_file()) else {
        return Err(format!(
            "JEMALLOC_OVERRIDE is {}, which is not the absolute path of a file. \
             Name a libjemalloc.a or libjemalloc.so, or unset it.",
            library.display()
        )
        .into());
    };
    let kind = if file.ends_with(".a") || file.ends_with(".lib") {
        "static"
    } else {
        "dylib"
    };
    println!("cargo:rerun-if-changed={}", library.display());
    println!("cargo:rustc-link-search=native={}", dir.display());
    let stem = library.file_stem().unwrap_or_default().to_string_lossy();
    match stem.strip_prefix("lib") {
        Some(name) if !name.contains('.') => println!("cargo:rustc-link-lib={kind}={name}"),
        _ => println!("cargo:rustc-link-lib={kind}:+verbatim={file}"),
    }
    if let Some(root) = dir
        .parent()
        .filter(|root| root.join("include/jemalloc").is_dir())
    {
        println!("cargo:root={}", root.display());
        println!("cargo:include={}", root.join("include").display());
    }
    Ok(())
}

fn prefixed() -> bool {
    if !feature("unprefixed_malloc_on_supported_platforms") {
        return true;
    }
    let unsupported = target_has(targets::NO_UNPREFIXED_MALLOC_TARGETS);
    let uses_zone = target_has(&["apple"]) && feature("override_allocator_on_supported_platforms");
    if unsupported && !uses_zone {
        println!(
            "cargo:warning=jemalloc's symbols keep the prefix {PREFIX} on {}",
            target()
        );
    }
    unsupported
}

/// Apple's system library has libunwind in it, and Windows has none.
fn needs_libunwind() -> bool {
    feature("profiling_libunwind") && !target_has(&["apple", "windows"])
}

/// A lower bound of jemalloc's quantum. Too low a bound only costs speed.
fn lg_alignment() -> Result<u32> {
    let in_flags = |(name, value): (std::ffi::OsString, std::ffi::OsString)| {
        name.to_string_lossy().contains("FLAGS") && value.to_string_lossy().contains("LG_QUANTUM")
    };
    if env::vars_os().any(in_flags) {
        return Ok(0);
    }
    let usual = match env::var("CARGO_CFG_TARGET_ARCH")?.as_str() {
        "x86" | "x86_64" | "aarch64" | "loongarch64" | "mips64" | "powerpc" | "powerpc64"
        | "riscv32" | "riscv64" | "s390x" | "sparc64" => 4,
        "arm" | "m68k" | "mips" => 3,
        _ => 0,
    };
    Ok(lg_setting("quantum")?.unwrap_or(usual).min(4))
}

fn lg_setting(what: &str) -> Result<Option<u32>> {
    let name = format!("JEMALLOC_SYS_WITH_LG_{}", what.to_uppercase());
    let parse = |value: String| {
        value.parse().ok().filter(|&lg| lg <= 64).ok_or_else(|| {
            format!("{name} is {value}; it must be a base-2 logarithm, such as 16 for 64 KiB")
                .into()
        })
    };
    setting(&name).map(parse).transpose()
}

/// A variable that is set and not empty. The form with the target's name before it wins.
fn setting(name: &str) -> Option<String> {
    let value = variable(&for_target(name)).or_else(|| variable(name));
    value.filter(|value| !value.is_empty())
}

fn for_target(name: &str) -> String {
    format!("{}_{name}", target().to_uppercase().replace('-', "_"))
}

fn variable(name: &str) -> Option<String> {
    println!("cargo:rerun-if-env-changed={name}");
    Some(env::var_os(name)?.to_string_lossy().into_owned())
}

fn feature(name: &str) -> bool {
    env::var_os(format!("CARGO_FEATURE_{}", name.to_uppercase())).is_some()
}

fn target() -> String {
    env::var("TARGET").unwrap_or_default()
}

fn target_has(words: &[&str]) -> bool {
    words.iter().any(|word| target().contains(word))
}

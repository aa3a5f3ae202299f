//! Tells the program's own functions from the allocator's and the runtime's, by name.

use crate::model::Function;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    /// An allocation function. Whatever it calls is the allocator's too.
    Entry,
    /// Passes an allocation on, but may also call back into the program.
    Plumbing,
    /// The standard library.
    Std,
    /// Starts a program or a thread.
    Start,
    /// An executor or the like.
    Runtime,
    Own,
}

/// As they are after any prefix. Entry points often leave by a tail call, so their callees are here too.
const ENTRIES: &[&str] = &[
    "alignedNewImpl",
    "aligned_alloc",
    "calloc",
    "do_rallocx",
    "fallbackNewImpl",
    "fallback_impl",
    "imalloc",
    "imalloc_fastpath",
    "imalloc_body",
    "irallocx_prof",
    "ixallocx_prof",
    "malloc",
    "malloc_default",
    "mallocx",
    "memalign",
    "newImpl",
    "posix_memalign",
    "prof_alloc_prep",
    "prof_backtrace",
    "prof_backtrace_impl",
    "prof_tctx_create",
    "pvalloc",
    "rallocx",
    "realloc",
    "valloc",
    "xallocx",
    "__rust_alloc",
    "__rust_alloc_zeroed",
    "__rust_realloc",
    "__rg_alloc",
    "__rg_alloc_zeroed",
    "__rg_realloc",
    "__rdl_alloc",
    "__rdl_alloc_zeroed",
    "__rdl_realloc",
];
const ALLOCATOR_PREFIXES: &[&str] = &[
    "_rjem_",
    "je_",
    "profx_",
    "_Unwind_Backtrace",
    "unw_backtrace",
];
const ALLOCATOR_CRATES: &[&str] = &[
    "jemalloc_prof",
    "jemalloc_prof_agent",
    "jemalloc_sys_fork",
    "jemallocator",
    "tikv_jemallocator",
];
const STD_CRATES: &[&str] = &["alloc", "core", "hashbrown", "std", "__gnu_cxx", "__rustc"];
const RUNTIME_CRATES: &[&str] = &[
    "actix_rt",
    "async_executor",
    "async_io",
    "async_std",
    "async_task",
    "futures",
    "futures_core",
    "futures_executor",
    "futures_lite",
    "futures_task",
    "futures_util",
    "rayon",
    "rayon_core",
    "smol",
    "test",
    "tokio",
    "tracing",
    "tracing_futures",
];
const STARTS: &[&str] = &[
    "_start",
    "__clone",
    "__clone3",
    "__libc_start_call_main",
    "__libc_start_main",
    "__libc_start_main_impl",
    "__rust_try",
    "clone",
    "clone3",
    "start_thread",
    "thread_start",
];
const RUST_STARTS: &[&str] = &[
    "std::rt::",
    "__rust_begin_short_backtrace",
    "::thread_start",
    "vtable",
];

/// The first segment of a path such as `&mut alloc::vec::Vec<T>`; `None` for `T`, `u8` or `[T]`.
fn first_segment(path: &str) -> Option<&str> {
    let path = path.trim_start_matches(['<', '&', '*', '[', '(']);
    let path = ["mut ", "const ", "dyn "]
        .iter()
        .find_map(|word| path.strip_prefix(word))
        .unwrap_or(path);
    let (segment, rest) = path.split_at(path.find(|c: char| !c.is_alphanumeric() && c != '_')?);
    rest.starts_with("::").then_some(segment)
}

/// The crate or namespace whose code a function is. In `<A as B>::f` that is `A`'s, unless `A` is
/// the standard library's or has no path.
fn crate_of(name: &str) -> Option<&str> {
    let first = first_segment(name);
    if !name.starts_with('<') || first.is_some_and(|first| !STD_CRATES.contains(&first)) {
        return first;
    }
    let mut depth = 0;
    for (at, byte) in name.bytes().enumerate() {
        match byte {
            b'<' => depth += 1,
            b'>' if !name[..at].ends_with('-') => depth -= 1,
            b' ' if depth == 1 && name[at..].starts_with(" as ") => {
                return first_segment(&name[at + 4..]);
            }
            _ => {}
        }
        if depth == 0 {
            break;
        }
    }
    first.or(Some("core"))
}

/// The crate that a source file belongs to, for inlined functions that DWARF names without a path.
fn crate_of_file(file: &str) -> Option<&'static str> {
    if ["/rustc/", "/rust/deps/"]
        .iter()
        .any(|root| file.starts_with(root))
        || file.contains("/rustlib/src/rust/library/")
    {
        return Some("std");
    }
    let (_, in_registry) = file.split_once("/registry/src/")?;
    let (package, _version) = in_registry
        .split('/')
        .nth(1)?
        .split_once('.')?
        .0
        .rsplit_once('-')?;
    let package = package.replace('-', "_");
    [ALLOCATOR_CRATES, STD_CRATES, RUNTIME_CRATES]
        .into_iter()
        .flatten()
        .copied()
        .find(|&known| known == package)
}

/// Whether a function is the JDK's, as any profiler writes it, or takes a call from Go to C.
fn is_managed_runtime(name: &str) -> bool {
    let (root, rest) = name.split_at(name.find(['.', '/']).unwrap_or(0));
    let is_glue = |part| rest.contains(part);
    // A C compiler names the parts of a function `runtime.cold` or `sun.isra.0`.
    let is_part = ["cold", "constprop", "isra", "llvm", "lto_priv", "part"]
        .contains(&rest.split('.').nth(1).unwrap_or_default());
    ["java", "javax", "jdk", "sun", "runtime"].contains(&root) && !is_part
        || name.starts_with("_cgo_")
        || ["._Cfunc_", "._C2func_", "._cgo_"].into_iter().any(is_glue)
}

pub(crate) fn role(function: &Function) -> Role {
    let name = function.name.as_str();
    let bare = ["_rjem_", "je_", "__rustc::"]
        .iter()
        .fold(name, |name, prefix| {
            name.strip_prefix(prefix).unwrap_or(name)
        });
    // The parts of `operator new` are templates.
    let bare = bare.split('<').next().unwrap_or(bare);
    // A Rust method called `realloc` or `clone` has no path either, if line tables named it.
    let is_c = !function.file.ends_with(".rs") || bare.starts_with("__");
    if is_c && ENTRIES.contains(&bare) || name.starts_with("operator new") {
        return Role::Entry;
    }
    if is_c && STARTS.contains(&name) {
        return Role::Start;
    }
    if ALLOCATOR_PREFIXES
        .iter()
        .any(|prefix| name.starts_with(prefix))
        && !name.contains("::")
        || name.contains(" as core::alloc::global::GlobalAlloc>")
        || ["alloc::alloc::", "alloc::raw_vec::"]
            .iter()
            .any(|path| name.trim_start_matches('<').starts_with(path))
    {
        return Role::Plumbing;
    }
    match crate_of(name).or_else(|| crate_of_file(&function.file)) {
        Some(root) if ALLOCATOR_CRATES.contains(&root) => Role::Plumbing,
        Some(root) if STD_CRATES.contains(&root) => {
            if RUST_STARTS.iter().any(|part| name.contains(part)) {
                Role::Start
            } else {
                Role::Std
            }
        }
        Some(root) if RUNTIME_CRATES.contains(&root) => Role::Runtime,
        _ if is_managed_runtime(name) => Role::Std,
        _ => Role::Own,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn roles_follow_whose_code_it_is() {
        for (name, file, expected) in [
            ("_rjem_je_malloc_default", "", Role::Entry),
            ("__rustc::__rust_alloc", "", Role::Entry),
            ("operator new[]", "", Role::Entry),
            ("fallbackNewImpl<false>", "", Role::Entry),
            ("realloc", "src/arena.rs", Role::Own),
            ("app::malloc", "", Role::Own),
            ("java/util/Arrays.copyOf", "", Role::Std),
            ("jdk.internal.misc.Unsafe.allocateMemory", "", Role::Std),
            ("com/acme/java/Cart.add", "", Role::Own),
            ("runtime.asmcgocall.abi0", "", Role::Std),
            ("acme.com/db._Cfunc_CString", "", Role::Std),
            ("acme.com/runtime.Load", "", Role::Own),
            ("runtime.isra.0", "", Role::Own),
            ("profx_unwind", "", Role::Plumbing),
            ("je_suis::run", "", Role::Own),
            (
                "<app::Counting as core::alloc::global::GlobalAlloc>::alloc",
                "",
                Role::Plumbing,
            ),
            (
                "<alloc::raw_vec::RawVecInner>::finish_grow",
                "",
                Role::Plumbing,
            ),
            ("jemalloc_prof::Frame::scope", "", Role::Plumbing),
            ("jemalloc_prof_agent::runtimes::malloc", "", Role::Plumbing),
            (
                "<u8 as alloc::vec::spec_from_elem::SpecFromElem>::from_elem",
                "",
                Role::Std,
            ),
            ("<[u8]>::to_vec", "", Role::Std),
            (
                "<alloc::vec::Vec<fn() -> u8> as app::Load>::load",
                "",
                Role::Own,
            ),
            ("<app::Cart as core::clone::Clone>::clone", "", Role::Own),
            (
                "<&mut app::Cart as core::fmt::Write>::write_str",
                "",
                Role::Own,
            ),
            ("std::vector<int>::push_back", "", Role::Std),
            (
                "with_capacity<u8>",
                "/rustc/abc/library/alloc/src/vec/mod.rs",
                Role::Std,
            ),
            (
                "poll",
                "/h/.cargo/registry/src/index-1/futures-util-0.3.1/src/lib.rs",
                Role::Runtime,
            ),
            (
                "<tokio::task::Task<T> as core::future::Future>::poll",
                "",
                Role::Runtime,
            ),
            (
                "std::sys::backtrace::__rust_begin_short_backtrace",
                "",
                Role::Start,
            ),
            ("main", "", Role::Own),
        ] {
            let function = Function {
                name: name.to_owned(),
                file: file.to_owned(),
                ..Function::default()
            };
            assert_eq!(role(&function), expected, "{name}");
        }
    }
}

//! What `configure` must be told about a target.

/// `--host`, and the page size where the build machine is no guide to it. Later arguments win.
pub fn platform_args(target: &str) -> Vec<String> {
    let mut args = vec![format!("--host={}", gnu_triple(target))];
    args.extend(lg_page(target).map(|lg| format!("--with-lg-page={lg}")));
    args
}

/// jemalloc runs on pages of the size it was built for or smaller, and aborts on larger ones.
/// Where kernels differ, take the largest in use.
fn lg_page(target: &str) -> Option<u32> {
    let arch = |prefix| target.starts_with(prefix);
    if target.contains("-ios") || (arch("aarch64") && target.contains("-apple-")) {
        Some(14)
    } else if target.contains("android") {
        (arch("aarch64") || arch("x86_64")).then_some(14)
    } else if target.contains("linux") {
        (arch("aarch64") || arch("powerpc64") || arch("loongarch64")).then_some(16)
    } else {
        None
    }
}

/// Rust's name for a target, as `config.sub` spells it.
pub(crate) fn gnu_triple(target: &str) -> String {
    let (arch, rest) = target.split_once('-').unwrap_or((target, ""));
    // Rust appends the extensions to these: riscv64gc, riscv32imac.
    let arch = ["riscv64", "riscv32"]
        .into_iter()
        .find(|base| arch.starts_with(base))
        .unwrap_or(arch);
    match rest {
        "pc-windows-msvc" => format!("{arch}-pc-win32"),
        "pc-windows-gnu" | "pc-windows-gnullvm" => format!("{arch}-w64-mingw32"),
        "linux-androideabi" => "arm-linux-androideabi".to_owned(),
        "apple-ios-sim" | "apple-ios-macabi" => format!("{arch}-apple-ios"),
        _ => format!("{arch}-{rest}"),
    }
}

#[cfg(test)]
mod tests {
    use super::platform_args;

    #[test]
    fn arm_linux_is_built_for_64_kib_pages() {
        for target in ["aarch64-unknown-linux-gnu", "aarch64-unknown-linux-musl"] {
            assert_eq!(platform_args(target)[1], "--with-lg-page=16");
        }
        assert_eq!(platform_args("x86_64-unknown-linux-gnu").len(), 1);
    }
}

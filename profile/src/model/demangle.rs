//! Turns linker names into readable ones.

use super::cpp;
use super::profile::Function;

impl Function {
    /// A function that is known by its linker name, mangled or not.
    pub(crate) fn from_symbol(symbol: String, file: String) -> Self {
        let base = without_clone_suffix(without_version(&symbol));
        match demangle(base).unwrap_or_else(|| base.to_owned()) {
            name if name != symbol => Self {
                name,
                system_name: symbol,
                file,
            },
            _ => Self {
                name: symbol,
                system_name: String::new(),
                file,
            },
        }
    }

    /// Whether its linker name is in one of Rust's two manglings.
    #[cfg(any(feature = "dwarf", feature = "internal"))]
    pub(crate) fn has_rust_symbol(&self) -> bool {
        let hash = self.system_name.rsplit_once("17h").map_or("", |it| it.1);
        self.system_name.starts_with("_R") || hash.as_bytes().get(16) == Some(&b'E')
    }

    /// For code that DWARF calls a closure: says so in its name, if its linker name agrees.
    #[cfg(feature = "dwarf")]
    pub(crate) fn mark_as_closure(&mut self) {
        let symbol = without_clone_suffix(&self.system_name);
        let Ok(rust) = rustc_demangle::try_demangle(symbol) else {
            return;
        };
        let name = format!("{rust:#}");
        let last = name.rfind("::{").map_or("", |at| &name[at..]);
        if after_closure(last) == Some("") && !self.name.ends_with(CLOSURE) {
            self.name += CLOSURE;
        }
    }
}

const CLOSURE: &str = "::{closure}";

/// What follows `::{{closure}}` or `::{closure#1}`, if the text starts with either.
fn after_closure(text: &str) -> Option<&str> {
    let numbered = || Some(text.strip_prefix("::{closure#")?.split_once('}')?.1);
    text.strip_prefix("::{{closure}}").or_else(numbered)
}

/// Both of Rust's manglings call the body of an `async fn` a closure, so all that is sure of such
/// code is which function it is written in. Within a type, a closure only loses its number.
fn without_closures(name: &str) -> String {
    let (mut text, mut rest, mut depth) = (String::new(), name, 0usize);
    while let Some(c) = rest.chars().next() {
        if let Some(after) = after_closure(rest) {
            if depth > 0 && !text.ends_with(CLOSURE) {
                text += CLOSURE;
            }
            rest = after;
            continue;
        }
        match c {
            '<' => depth += 1,
            '>' if !text.ends_with('-') => depth = depth.saturating_sub(1),
            _ => {}
        }
        text.push(c);
        rest = &rest[c.len_utf8()..];
    }
    text
}

/// Leaves out what differs between builds, such as Rust's hashes, and C++ parameter lists.
fn demangle(symbol: &str) -> Option<String> {
    // Both demanglers also accept a name without its underscore, which plain words can match.
    if !symbol.starts_with('_') {
        return None;
    }
    if let Ok(rust) = rustc_demangle::try_demangle(symbol) {
        return Some(without_closures(&format!("{rust:#}")));
    }
    cpp::demangle(symbol)
}

/// Whether the text could be the linker name of a C, C++ or Rust function. Go's have dots and may
/// have an `@`, which belong to the name.
fn is_linker_name(text: &str) -> bool {
    let is_word = |c: char| c.is_alphanumeric() || c == '_' || c == '$';
    !text.is_empty() && (text.starts_with("_ZN") || text.chars().all(is_word))
}

/// A full symbol table spells a versioned function as `f@@GLIBC_2.2.5` or `f@GLIBC_2.0`.
fn without_version(symbol: &str) -> &str {
    match symbol.split_once('@') {
        Some((base, _)) if is_linker_name(base) => base,
        _ => symbol,
    }
}

/// What GCC and LLVM append to the copies and pieces that they make of a function.
const CLONE_KINDS: &[&str] = &[
    "__uniq",
    "cfi",
    "clone",
    "cold",
    "constprop",
    "isra",
    "llvm",
    "localalias",
    "lto_priv",
    "part",
    "specialized",
];

/// Compilers split and specialise `f` into `f.cold`, `f.part.0` and the like, and number private
/// functions as `f.123`.
fn without_clone_suffix(symbol: &str) -> &str {
    let is_number = |part: &str| !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_digit());
    let mut rest = symbol;
    // c++filt spells a suffix as ` [clone .cold]`.
    while let Some((base, _)) = rest
        .rsplit_once(" [clone .")
        .filter(|_| rest.ends_with(']'))
    {
        rest = base;
    }
    // Go numbers its closures, as in `main.func1.2`, so there a bare number stays.
    let mut with_number = rest;
    while let Some((base, part)) = rest.rsplit_once('.') {
        if base.is_empty() || !is_number(part) && !CLONE_KINDS.contains(&part) {
            break;
        }
        // Without a number after it, such a word may be the function's own name: `maps.clone`.
        let is_numbered = rest.len() < with_number.len();
        if !is_numbered && !is_number(part) && !matches!(part, "cfi" | "cold" | "localalias") {
            break;
        }
        rest = base;
        if !is_number(part) {
            with_number = rest;
        }
    }
    if is_linker_name(rest) {
        rest
    } else {
        with_number
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_readable_and_the_same_in_every_build() {
        for (symbol, name) in [
            ("_ZN3app4load17h0123456789abcdefE", "app::load"),
            ("_ZN3app4load17h0123456789abcdefE.llvm.123", "app::load"),
            ("_RNvCs1234_3app4load", "app::load"),
            (
                "_ZN3app4load28_$u7b$$u7b$closure$u7d$$u7d$17h0123456789abcdefE",
                "app::load",
            ),
            ("_RNCNCNvCs1234_3app4load0s_0", "app::load"),
            ("_RNvNCNvCs1234_3app4load05inner", "app::load::inner"),
            (
                "_RINvCs1234_3app3runNCNvCs1234_3app4loads_0E",
                "app::run::<app::load::{closure}>",
            ),
            ("_ZN2db5Table6insertEi", "db::Table::insert"),
            ("_ZN2db5Table6insertEi.cold", "db::Table::insert"),
            ("_Znwm", "operator new"),
            ("grow.isra.0.cold", "grow"),
            ("grow.constprop.0.isra.0", "grow"),
            ("grow.123", "grow"),
            ("grow.12.cold.1", "grow"),
            ("grow.localalias", "grow"),
            ("grow.__uniq.8812.llvm.77", "grow"),
            ("grow(int) [clone .part.0] [clone .cold]", "grow(int)"),
            ("fopen@@GLIBC_2.2.5", "fopen"),
            ("fopen@GLIBC_2.0", "fopen"),
            ("_Znwm@@GLIBCXX_3.4", "operator new"),
            ("_ZN3app4load17h0123456789abcdefE.41", "app::load"),
            ("_RNvCs1234_3app4load.41", "app::load"),
            ("_ZN2db5Table6insertEi.7", "db::Table::insert"),
            ("main.func1.2", "main.func1.2"),
            ("maps.clone", "maps.clone"),
            ("main.part", "main.part"),
            ("example.org/db@v2.Open", "example.org/db@v2.Open"),
            (".1", ".1"),
            ("ZN3fooE", "ZN3fooE"),
            ("_Z", "_Z"),
        ] {
            assert_eq!(
                Function::from_symbol(symbol.to_owned(), String::new()).name,
                name
            );
        }
    }
}

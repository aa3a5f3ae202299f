//! Turns linker names into readable ones.

use cpp_demangle::{DemangleOptions, Symbol};

use crate::model::Function;

impl Function {
    /// A function that is known by its linker name, mangled or not.
    pub(crate) fn from_symbol(symbol: String, file: String) -> Self {
        let base = without_clone_suffix(&symbol);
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
}

/// Leaves out what differs between builds, such as Rust's hashes, and C++ parameter lists.
fn demangle(symbol: &str) -> Option<String> {
    // Both libraries also accept the name without its underscore, which plain words can match.
    if !symbol.starts_with('_') {
        return None;
    }
    if let Ok(rust) = rustc_demangle::try_demangle(symbol) {
        return Some(format!("{rust:#}"));
    }
    let cpp = symbol
        .starts_with("_Z")
        .then(|| Symbol::new(symbol).ok())??;
    let options = DemangleOptions::new().no_params().no_return_type();
    let mut name = Bounded(String::new());
    cpp.structured_demangle(&mut name, &options).ok()?;
    Some(name.0)
}

/// A mangled C++ name can refer to its own parts, and so double its length with every few bytes.
struct Bounded(String);

impl std::fmt::Write for Bounded {
    fn write_str(&mut self, text: &str) -> std::fmt::Result {
        // rustc-demangle stops at this length too.
        let fits = self.0.len() + text.len() <= 1_000_000;
        fits.then(|| self.0.push_str(text)).ok_or(std::fmt::Error)
    }
}

/// Compilers split and specialise `f` into `f.cold`, `f.part.0` and the like.
fn without_clone_suffix(symbol: &str) -> &str {
    let mut rest = symbol;
    loop {
        let unnumbered = rest.trim_end_matches(|c: char| c.is_ascii_digit());
        let numbered = unnumbered
            .strip_suffix('.')
            .and_then(|rest| rest.rsplit_once('.'));
        rest = match numbered {
            Some((base, "cold" | "constprop" | "isra" | "llvm" | "lto_priv" | "part")) => base,
            _ => match rest.strip_suffix(".cold") {
                Some(base) => base,
                None => return rest,
            },
        };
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
            ("_ZN2db5Table6insertEi", "db::Table::insert"),
            ("_ZN2db5Table6insertEi.cold", "db::Table::insert"),
            ("_Znwm", "operator new"),
            ("grow.isra.0.cold", "grow"),
            ("main.func1.2", "main.func1.2"),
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

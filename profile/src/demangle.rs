//! Turns linker names into readable ones.

use cpp_demangle::{DemangleOptions, Symbol};

use crate::model::Function;

impl Function {
    /// A function that is known by its linker name, mangled or not.
    pub(crate) fn from_symbol(symbol: String, file: String) -> Self {
        match demangle(&symbol) {
            Some(name) if name != symbol => Self {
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
    cpp.demangle_with_options(&DemangleOptions::new().no_params().no_return_type())
        .ok()
}

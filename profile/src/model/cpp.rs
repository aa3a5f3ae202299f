//! Demangles the names of C++ functions, without their signatures.

use cpp_demangle::{DemangleOptions, Symbol};

/// The end of a name is looked for in this many places, each of which takes a parse.
const ENDS_TRIED: usize = 64;

pub(super) fn demangle(symbol: &str) -> Option<String> {
    if !symbol.starts_with("_Z") {
        return None;
    }
    parse(symbol).or_else(|| without_signature(symbol))
}

fn parse(symbol: &str) -> Option<String> {
    let options = DemangleOptions::new().no_params().no_return_type();
    let mut name = Bounded(String::new());
    (Symbol::new(symbol)
        .ok()?
        .structured_demangle(&mut name, &options))
    .ok()?;
    Some(name.0)
}

/// A template's signature can hold expressions that compilers mangle in ways of their own, as g++
/// does the `enable_if` that `std::make_shared` returns. The name comes first, ends in the `E` of its
/// arguments or its path, and is by itself the linker name of a variable.
fn without_signature(symbol: &str) -> Option<String> {
    let ends = symbol.match_indices('E').map(|(at, _)| at + 1);
    // Arguments or a tag would still belong to the name.
    let ends = ends.filter(|&end| !symbol[end..].starts_with(['I', 'B', 'E']));
    ends.take(ENDS_TRIED).find_map(|end| parse(&symbol[..end]))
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_signature_that_cannot_be_read_costs_no_name() {
        for (symbol, name) in [
            (
                "_ZSt11make_sharedI1WJiEESt10shared_ptrINSt9enable_ifIXntsrSt8is_arrayIT_E5valueES4_E4typeEEDpOT0_",
                "std::make_shared<W, int>",
            ),
            (
                "_ZSt9__fill_a1IPiiEN9__gnu_cxx11__enable_ifIXsrSt11__is_scalarIT0_E7__valueEvE6__typeET_S8_RKS4_",
                "std::__fill_a1<int*, int>",
            ),
            (
                "_ZN2db4SAVEIiEENSt9enable_ifIXsrSt8is_arrayIT_E5valueEvE4typeEv",
                "db::SAVE<int>",
            ),
        ] {
            assert_eq!(demangle(symbol).as_deref(), Some(name));
        }
        assert_eq!(demangle("_ZN2dbI"), None);
    }
}

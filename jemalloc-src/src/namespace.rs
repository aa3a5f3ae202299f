//! Gives jemalloc's internal symbols a prefix, so that they cannot collide with a program's.
//!
//! Upstream learns their names by compiling everything an extra time. Here its names are a
//! committed list, ours are read from our C code, and CI checks both against `nm`.

use std::collections::BTreeSet;

use crate::patch::Series;

/// The internal symbols of upstream's files, as patched, on all platforms and with all options.
pub fn upstream_symbols() -> impl Iterator<Item = &'static str> {
    include_str!("private_symbols.txt").lines()
}

/// The `profx_*` functions and `extern` variables of the series.
pub fn added_symbols(series: &Series) -> BTreeSet<String> {
    let files = series
        .added
        .files
        .iter()
        .filter(|(name, _)| !name.starts_with("test/"));
    let mut code: String = files
        .map(|(_, text)| String::from_utf8_lossy(text))
        .collect();
    for patch in &series.patches {
        let added = patch
            .split()
            .1
            .lines()
            .filter_map(|line| line.strip_prefix('+'));
        code.extend(added.flat_map(|line| [line, "\n"]));
    }
    scan(&code)
}

/// The content of `private_namespace.h`.
pub fn namespace_header<'a>(symbols: impl Iterator<Item = &'a str>) -> String {
    symbols
        .flat_map(|name| ["#define ", name, " JEMALLOC_N(", name, ")\n"])
        .collect()
}

/// Renaming a static function too does no harm. Renaming a macro would, and so might renaming
/// a word that a macro pastes into other names.
fn scan(code: &str) -> BTreeSet<String> {
    let in_word = |c: char| c.is_ascii_alphanumeric() || c == '_';
    let (mut symbols, mut macros) = (BTreeSet::new(), BTreeSet::new());
    for (at, _) in code.match_indices("profx_") {
        let (before, rest) = code.split_at(at);
        if before.ends_with(in_word) {
            continue;
        }
        let (name, after) = rest.split_at(rest.find(|c| !in_word(c)).unwrap_or(rest.len()));
        let line = before.rsplit('\n').next().unwrap_or_default().trim();
        let statement = before.rsplit([';', '{']).next().unwrap_or_default();
        let is_extern = statement.lines().any(|line| line.starts_with("extern "));
        if line
            .strip_prefix('#')
            .is_some_and(|directive| directive.trim() == "define")
        {
            macros.insert(name);
        } else if after.starts_with('(') || (is_extern && !name.ends_with("_t")) {
            symbols.insert(name);
        }
    }
    symbols
        .difference(&macros)
        .map(|&name| name.to_owned())
        .collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn finds_functions_and_variables_but_no_macros_or_types() {
        let code = "extern profx_state_t\n    profx_state[2];\nvoid profx_boot(void);\n\
            #  define profx_max(a) a\nint x = profx_max(1) + opt_profx_on(2);\n\
            rb_gen(static, profx_tree_, t)\nstruct { int profx_field; };\n";
        let found: Vec<_> = super::scan(code).into_iter().collect();
        assert_eq!(found, ["profx_boot", "profx_state"]);
    }
}

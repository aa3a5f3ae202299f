//! The parts of a function's name that can change while the function does not.

/// What JITs put before, and after, a function's name to tell which of their compilers made the code.
const TIER_PREFIXES: [&str; 3] = ["Baseline: ", "Interpreter: ", "Ion: "];
const TIER_SUFFIXES: [&str; 10] = [
    "-liftoff",
    "-turbofan",
    "[InstrumentedTier]",
    "[InstrumentedTierOptimized]",
    "[MinOptJitted]",
    "[Optimized]",
    "[OptimizedTier1]",
    "[OptimizedTier1OSR]",
    "[PreJIT]",
    "[QuickJitted]",
];

/// What comes before a number that counts the closures or nameless types of a scope, and what a key
/// keeps of that: `{lambda()#2}`, `{closure#0}`, `$_3`, `'lambda0'`, `lambda$main$0`, `main.func1`.
const COUNTERS: [(&str, &str); 7] = [
    ("#", ""),
    ("$_", "$_"),
    ("$", "$"),
    ("'lambda", "'lambda"),
    (".func", ".func"),
    (".gowrap", ".gowrap"),
    (".deferwrap", ".deferwrap"),
];

/// What ends the name of a piece of a function, which another compiler may name after the whole.
const PIECES: [&str; 7] = [
    "::{{closure}}",
    "::{closure}",
    "::{async_fn}",
    "::{async_block}",
    ".<locals>.<listcomp>",
    ".<locals>.<dictcomp>",
    ".<locals>.<setcomp>",
];

/// The name of generated code, whichever tier made it. `line` is where the function begins.
pub(super) fn without_tier(name: &str, line: u32) -> &str {
    const V8_TIERS: [char; 4] = ['~', '^', '+', '*'];
    if let Some(rest) = name.strip_prefix('o').filter(|it| it.starts_with(V8_TIERS)) {
        return match rest[1..].trim_start_matches(['\'', '?']) {
            "" if line == 1 => "<module>",
            "" => "<anonymous>",
            rest => rest,
        };
    }
    let rest = TIER_PREFIXES.iter().find_map(|it| name.strip_prefix(it));
    let rest = rest.or_else(|| TIER_SUFFIXES.iter().find_map(|it| name.strip_suffix(it)));
    rest.unwrap_or(name)
}

/// A name in its parts.
#[derive(Debug, PartialEq)]
pub(super) struct Spelling {
    /// What is left of it without the rest.
    pub key: String,
    /// Its place among the functions with that key: its counters' numbers, and then its line.
    pub order: Vec<u64>,
    /// The file in a name such as `new (shop/src/cart.rs:12)`, which has no path of its own.
    pub file: Option<String>,
}

/// The number that `text` begins with, if that is a whole word, and the rest.
fn number(text: &str) -> Option<(u64, &str)> {
    let rest = text.trim_start_matches(|c: char| c.is_ascii_digit());
    let number = text[..text.len() - rest.len()].parse().ok()?;
    (!rest.starts_with(|c: char| c.is_alphanumeric() || c == '_')).then_some((number, rest))
}

impl Spelling {
    /// `file` is the function's source file.
    pub fn of(name: &str, file: &str) -> Self {
        let placed = || {
            let (name, place) = name.strip_suffix(')')?.rsplit_once(" (")?;
            let numbered = place.rsplit_once(':');
            let numbered =
                numbered.and_then(|(path, line)| Some((path, line.parse::<u64>().ok()?)));
            let path = numbered.map_or(place, |it| it.0);
            (!path.is_empty() && file.ends_with(path))
                .then(|| (name, Some(path.to_owned()), numbered.map(|it| it.1)))
        };
        let (mut rest, file, line) = placed().unwrap_or((name, None, None));
        let (mut key, mut order) = (String::new(), Vec::new());
        while let Some(next) = rest.chars().next() {
            let counted = |&(before, kept)| Some((kept, number(rest.strip_prefix(before)?)?));
            let is_counter = matches!(next, '#' | '$' | '\'' | '.');
            if is_counter && let Some((kept, (count, after))) = COUNTERS.iter().find_map(counted) {
                key.push_str(kept);
                order.push(count);
                rest = after;
            } else if let Some(address) = (["/0x", ".0x", "+0x"].iter())
                .find_map(|it| rest.strip_prefix(it).filter(|_| key.contains("$$Lambda")))
            {
                // The JVM names a lambda's class by its address.
                rest = address.trim_start_matches(|c: char| c.is_ascii_hexdigit());
            } else {
                key.push(next);
                rest = &rest[next.len_utf8()..];
            }
        }
        order.extend(line);
        Self { key, order, file }
    }

    /// The key of the function that this one is a piece of, or else its own.
    pub fn whole(&self) -> &str {
        let mut whole = self.key.as_str();
        while let Some(outer) = PIECES.iter().find_map(|piece| whole.strip_suffix(piece)) {
            whole = outer;
        }
        whole
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_and_places_are_no_part_of_a_key() {
        for (name, key, order) in [
            (
                "f::{lambda(int)#12}::operator()",
                "f::{lambda(int)}::operator()",
                &[12][..],
            ),
            ("f::$_3::operator()", "f::$_::operator()", &[3]),
            (
                "f::'lambda0'()::operator()",
                "f::'lambda'()::operator()",
                &[0],
            ),
            (
                "g<a::f::{closure#1}>::{closure#0}",
                "g<a::f::{closure}>::{closure}",
                &[1, 0],
            ),
            ("{closure#2} (shop/src/a.rs:40)", "{closure}", &[2, 40]),
            ("new (shop/src/a.rs)", "new", &[]),
            ("call (a.rs or so)", "call (a.rs or so)", &[]),
            ("a.B.lambda$run$4", "a.B.lambda$run$", &[4]),
            (
                "a.B$$Lambda$14/0x0000000800c03000.run",
                "a.B$$Lambda$.run",
                &[14],
            ),
            ("main.run.func2", "main.run.func", &[2]),
            ("main.func2go", "main.func2go", &[]),
            ("sha256", "sha256", &[]),
        ] {
            let spelling = Spelling::of(name, "/v1/shop/src/a.rs");
            assert_eq!((&*spelling.key, &*spelling.order), (key, order));
        }
        assert_eq!(
            Spelling::of("a::f::{{closure}}::{closure#1}", "").whole(),
            "a::f"
        );
    }

    #[test]
    fn tiers_are_no_part_of_a_name() {
        for (name, line, plain) in [
            ("o+load", 7, "load"),
            ("o*'load", 7, "load"),
            ("o*", 1, "<module>"),
            ("o+", 7, "<anonymous>"),
            ("open", 7, "open"),
            ("Ion: load", 0, "load"),
            (
                "void [app] App::Load()[QuickJitted]",
                0,
                "void [app] App::Load()",
            ),
        ] {
            assert_eq!(without_tier(name, line), plain);
        }
    }
}

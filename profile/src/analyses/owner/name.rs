//! The parts of a demangled Rust or C++ name.

/// Each character, with its position and how many brackets enclose it. A bracket counts
/// as outside itself.
pub(crate) fn with_depth(name: &str) -> impl Iterator<Item = (usize, char, usize)> {
    let mut depth = 0usize;
    name.char_indices().map(move |(at, c)| {
        let before = &name[..at];
        let is_operator =
            || (before.strip_suffix(['<', '>']).unwrap_or(before)).ends_with("operator");
        match c {
            '<' | '>' if is_operator() => {}
            '>' if before.ends_with('-') => {}
            '<' | '(' | '[' | '{' => {
                depth += 1;
                return (at, c, depth - 1);
            }
            '>' | ')' | ']' | '}' => depth = depth.saturating_sub(1),
            _ => {}
        }
        (at, c, depth)
    })
}

/// Splits at each `separator` that is outside all brackets.
fn split_outer<'a>(text: &'a str, separator: &str) -> Vec<&'a str> {
    let (mut parts, mut start) = (Vec::new(), 0);
    for (at, _, depth) in with_depth(text) {
        if depth == 0 && at >= start && text[at..].starts_with(separator) {
            parts.push(&text[start..at]);
            start = at + separator.len();
        }
    }
    parts.push(&text[start..]);
    parts
}

/// The identifiers of a path, without generic arguments, closures and anonymous namespaces.
fn identifiers<'a>(segments: &[&'a str]) -> Vec<&'a str> {
    let identifier = |segment: &&'a str| {
        let end = segment.find(['<', '(', '[', '{']);
        Some(segment[..end.unwrap_or(segment.len())].trim_end()).filter(|name| !name.is_empty())
    };
    segments.iter().filter_map(identifier).collect()
}

fn type_path(text: &str) -> Vec<&str> {
    let text = text.trim_start_matches(['&', '*']);
    let text = (["mut ", "const ", "dyn "].iter())
        .find_map(|word| text.strip_prefix(word))
        .unwrap_or(text);
    identifiers(&split_outer(text, "::"))
}

/// `<a::B<T> as c::D>::f::{{closure}}` has the path `a B f`, and the trait `c D`.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct ParsedName<'a> {
    pub path: Vec<&'a str>,
    pub of_trait: Vec<&'a str>,
    /// Whether the first part of `path` is a crate or namespace. It is not in `<[u8]>::to_vec`.
    is_qualified: bool,
}

impl<'a> ParsedName<'a> {
    pub fn parse(text: &'a str) -> Self {
        Self::nested(text, 0)
    }

    fn nested(text: &'a str, depth: usize) -> Self {
        let segments = split_outer(text, "::");
        let bracketed = |segment: &'a str| segment.strip_prefix('<')?.strip_suffix('>');
        let mut name = Self::default();
        if let Some(inner) = bracketed(segments[0]) {
            let sides = split_outer(inner, " as ");
            // A type that is declared in a method has that method's name as its path.
            if sides[0].starts_with('<') && depth < 4 {
                name = Self::nested(sides[0], depth + 1);
            } else {
                name.path = type_path(sides[0]);
                name.is_qualified = name.path.len() > 1;
            }
            if let Some(of_trait) = sides.get(1) {
                name.of_trait = type_path(of_trait);
            }
            name.path.extend(identifiers(&segments[1..]));
            return name;
        }
        name.path = identifiers(&segments);
        name.is_qualified = name.path.len() > 1;
        let implemented = |segment: &&'a str| bracketed(segment)?.strip_prefix("impl ");
        if let Some(inner) = segments.iter().find_map(implemented)
            && let [of_trait, _] = split_outer(inner, " for ")[..]
        {
            name.of_trait = type_path(of_trait);
        }
        name
    }

    pub fn function(&self) -> &'a str {
        self.path.last().unwrap_or(&"")
    }

    /// The class, type or module that holds the function.
    pub fn scope(&self) -> Option<&'a str> {
        self.path.iter().rev().nth(1).copied()
    }

    /// The outermost crate or namespace.
    pub fn root(&self) -> Option<&'a str> {
        self.is_qualified.then(|| self.path[0])
    }

    pub fn trait_root(&self) -> Option<&'a str> {
        (self.of_trait.len() > 1).then(|| self.of_trait[0])
    }
}

/// A function's own name, as its source file spells it: no path, arguments or closures.
#[cfg(feature = "internal")]
pub fn identifier(name: &str) -> &str {
    ParsedName::parse(name).function()
}

/// The lower-case words of `snake_case`, `camelCase` or `UPPERCase` text. Digits only separate.
pub(super) fn words(identifier: &str) -> Vec<String> {
    let bytes = identifier.as_bytes();
    let mut words: Vec<String> = Vec::new();
    let mut before = b'_';
    for (at, &byte) in bytes.iter().enumerate() {
        if byte.is_ascii_alphabetic() {
            let lower_follows = bytes.get(at + 1).is_some_and(u8::is_ascii_lowercase);
            let starts = !before.is_ascii_alphabetic()
                || byte.is_ascii_uppercase() && (before.is_ascii_lowercase() || lower_follows);
            let letter = char::from(byte.to_ascii_lowercase());
            match words.last_mut() {
                Some(word) if !starts => word.push(letter),
                _ => words.push(letter.into()),
            }
        }
        before = byte;
    }
    words
}

/// Whether `word` is in a list that is separated by white space.
pub(super) fn listed(list: &str, word: &str) -> bool {
    list.split_ascii_whitespace().any(|entry| entry == word)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_come_apart() {
        for (text, path, of_trait, root) in [
            ("grow", "grow", "", None),
            ("grow<u8> (pool.rs)", "grow", "", None),
            ("grow (pool.rs)", "grow", "", None),
            ("a::B<c::D>::f::{{closure}}", "a B f", "", Some("a")),
            (
                "<&mut a::B<fn() -> u8> as c::D>::f::<T>",
                "a B f",
                "c D",
                Some("a"),
            ),
            ("<T as c::D>::f", "T f", "c D", None),
            ("a::_::<impl c::D for a::B>::f", "a _ f", "c D", Some("a")),
            (
                "<<a::B as c::D>::f::V as c::E>::g",
                "a B f V g",
                "c E",
                Some("a"),
            ),
            ("(anonymous namespace)::f", "f", "", None),
            ("a::B::operator<<", "a B operator", "", Some("a")),
            ("", "", "", None),
        ] {
            let name = ParsedName::parse(text);
            assert_eq!(
                (
                    &*name.path.join(" "),
                    &*name.of_trait.join(" "),
                    name.root()
                ),
                (path, of_trait, root)
            );
        }
        assert_eq!(
            words("_XMLPool2grow_byN"),
            ["xml", "pool", "grow", "by", "n"]
        );
    }
}

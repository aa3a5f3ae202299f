//! Makes a long name fit.

use crate::analyses::owner::name::{ParsedName, with_depth};

/// `name` with `…` for whatever lies inside more than `most` brackets.
fn to_depth(name: &str, most: usize) -> String {
    // The type in `<Type as Trait>::method` is a part of the name, not an argument.
    let mut in_type = name.starts_with('<');
    let mut text = String::new();
    let mut skipping = false;
    for (at, c, depth) in with_depth(name) {
        in_type = in_type && (depth > 0 || !name[..at].contains('<'));
        // `{{closure}}` and `(anonymous namespace)` are short already.
        let hide = depth > most + usize::from(in_type) && (skipping || text.ends_with('<'));
        if !hide {
            text.push(c);
        } else if !skipping {
            text.push('…');
        }
        skipping = hide;
    }
    text
}

/// `name` with `…` for all of its path but the first part and the last `kept`.
fn to_ends(name: &str, kept: usize) -> Option<String> {
    let path = ParsedName::parse(name).path;
    let from = path.len().checked_sub(kept).filter(|&from| from > 0)?;
    let gap = if from > 1 { "::…::" } else { "::" };
    let closure = name.rfind("::{").filter(|_| name.ends_with('}'));
    let closure = closure.map_or("", |at| &name[at..]);
    Some(format!(
        "{}{gap}{}{closure}",
        path[0],
        path[from..].join("::")
    ))
}

/// At most `width` characters. Generic arguments go first, from the deepest, and then the middle.
pub(super) fn shorten(name: &str, width: usize) -> String {
    let length = |text: &str| text.chars().count();
    if length(name) <= width {
        return name.to_owned();
    }
    for word in ["via ", "under "] {
        if let Some(rest) = name.strip_prefix(word).filter(|_| width > word.len() + 4) {
            return format!("{word}{}", shorten(rest, width - word.len()));
        }
    }
    let by_depth = (0..3).rev().map(|most| to_depth(name, most));
    let by_path = (1..3).rev().filter_map(|kept| to_ends(name, kept));
    let mut shortest = name.to_owned();
    for text in by_depth.chain(by_path) {
        if length(&text) <= width {
            return text;
        } else if length(&text) < length(&shortest) {
            shortest = text;
        }
    }
    if let Some((_, end)) = shortest.rsplit_once("::…::") {
        shortest = format!("…::{end}");
        if length(&shortest) <= width {
            return shortest;
        }
    }
    // The end has the function's own name, or the file's and the line.
    let is_file = name.contains('/') && !name.ends_with(')');
    let head = if is_file || shortest.starts_with('…') {
        0
    } else {
        width / 4
    };
    let tail = width.saturating_sub(head + 1);
    let end = shortest.chars().skip(length(&shortest) - tail);
    shortest
        .chars()
        .take(head)
        .chain(['…'])
        .chain(end)
        .collect()
}

/// A name without as much of its generic arguments and its path as keeps it from being read.
#[cfg(feature = "flamegraph")]
pub(super) fn readable(name: &str) -> std::borrow::Cow<'_, str> {
    /// A name is drawn whole up to this many characters.
    const LONGEST_NAME: usize = 60;
    match name.len() {
        ..=LONGEST_NAME => name.into(),
        _ => shorten(name, LONGEST_NAME).into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn arguments_go_before_the_name() {
        let name = "<a::Map<b::Key<u8>, b::Value<u16>> as c::Fill>::fill::{{closure}}";
        for (width, expected) in [
            (65, name),
            (
                64,
                "<a::Map<b::Key<…>, b::Value<…>> as c::Fill>::fill::{{closure}}",
            ),
            (45, "<a::Map<…> as c::Fill>::fill::{{closure}}"),
            (30, "a::Map::fill::{{closure}}"),
            (24, "a::…::fill::{{closure}}"),
            (22, "…::fill::{{closure}}"),
        ] {
            assert_eq!(shorten(name, width), expected);
        }
    }

    #[test]
    fn any_text_fits() {
        let mut rng = fastrand::Rng::with_seed(1);
        let parts = ["<", ">", "::", "é", "operator", "->", "(", "}", " as ", "x"];
        for _ in 0..2000 {
            let name: String = (0..rng.usize(..30))
                .map(|_| parts[rng.usize(..parts.len())])
                .collect();
            let width = rng.usize(1..40);
            assert!(shorten(&name, width).chars().count() <= width, "{name}");
            let parsed = ParsedName::parse(&name);
            assert!(name.contains(parsed.function()), "{name}");
        }
    }
}

//! Makes text from a profile safe to show.

/// Whether a character would end a line, steer a terminal, reorder text or be illegal in XML.
fn is_unprintable(c: char) -> bool {
    let is_direction_mark = matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}');
    c.is_control()
        || is_direction_mark
        || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{fffe}' | '\u{ffff}')
}

/// Spells out each character that is not safe to show, as `\n` or `\u{202e}`.
pub fn printable(name: &str) -> String {
    let mut text = String::with_capacity(name.len());
    for c in name.chars() {
        if is_unprintable(c) {
            text.extend(c.escape_default());
        } else {
            text.push(c);
        }
    }
    text
}

/// Replaces the unprintable characters that JSON allows in its strings. It has them nowhere else.
#[cfg(feature = "json")]
fn respell_json(json: String, spell: fn(u32) -> String) -> String {
    let is_raw = |c: char| c >= ' ' && is_unprintable(c);
    if !json.contains(is_raw) {
        return json;
    }
    let mut text = String::with_capacity(json.len());
    for c in json.chars() {
        if is_raw(c) {
            text += &spell(c.into());
        } else {
            text.push(c);
        }
    }
    text
}

/// JSON that is safe to print, and still parses to the same strings.
#[cfg(feature = "json")]
pub fn escaped_json(json: String) -> String {
    respell_json(json, |code| format!(r"\u{code:04x}"))
}

/// JSON whose strings are safe to put on a page: they have such characters as [`printable`] does.
#[cfg(feature = "json")]
pub fn printable_json(json: String) -> String {
    respell_json(json, |code| format!(r"\\u{{{code:x}}}"))
}

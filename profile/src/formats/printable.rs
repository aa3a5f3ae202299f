//! Makes text from a profile safe to show.

/// Spells out what would end a line, steer a terminal, reorder text or be illegal in XML.
pub fn printable(name: &str) -> String {
    let mut text = String::with_capacity(name.len());
    for c in name.chars() {
        if c.is_control()
            || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{fffe}' | '\u{ffff}')
        {
            text.extend(c.escape_default());
        } else {
            text.push(c);
        }
    }
    text
}

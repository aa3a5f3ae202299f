//! The page, from its source in `page/`.

use std::fmt::Write;

const STYLE: &str = include_str!("../page/style.css");

/// Each comes after those that it imports.
const MODULES: &[&str] = &[
    include_str!("../page/dom.js"),
    include_str!("../page/units.js"),
    include_str!("../page/state.js"),
    include_str!("../page/source.js"),
    include_str!("../page/sums.js"),
    include_str!("../page/history.js"),
    include_str!("../page/growth.js"),
    include_str!("../page/boxes.js"),
    include_str!("../page/charts.js"),
    include_str!("../page/answer.js"),
    include_str!("../page/owners.js"),
    include_str!("../page/owner.js"),
    include_str!("../page/bands.js"),
    include_str!("../page/axes.js"),
    include_str!("../page/plot.js"),
    include_str!("../page/readings.js"),
    include_str!("../page/timeline.js"),
    include_str!("../page/flame.js"),
    include_str!("../page/controls.js"),
    include_str!("../page/main.js"),
];

/// The page, and the content security policy that it also states itself.
pub struct Page {
    /// The whole of it.
    pub html: String,
    /// For the response's header.
    pub policy: String,
}

/// 32 hex digits that nobody can guess.
///
/// # Panics
///
/// If the system gives no random numbers, without which `std`'s hash maps panic too.
pub fn secret() -> String {
    let mut bytes = [0; 16];
    getrandom::getrandom(&mut bytes).expect("a secret needs `getrandom` or /dev/urandom");
    format!("{:032x}", u128::from_ne_bytes(bytes))
}

/// The modules as one. That needs each import on one line, and no name at the top of two modules.
fn script() -> impl Iterator<Item = &'static str> {
    let lines = MODULES.iter().flat_map(|module| module.lines());
    let lines = lines.filter(|line| !line.starts_with("import "));
    lines.map(|line| line.strip_prefix("export ").unwrap_or(line))
}

/// Makes the page. `parts` are pieces of JSON by name, which `page/source.js` describes.
pub fn page(parts: &[(&str, &str)]) -> Page {
    let nonce = secret();
    let policy = format!(
        "default-src 'none'; script-src 'nonce-{nonce}'; style-src 'nonce-{nonce}'; \
         connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; \
         require-trusted-types-for 'script'"
    );
    let mut html = (include_str!("../page/page.html").replace("{policy}", &policy)).replace(
        "{style}",
        &format!("<style nonce=\"{nonce}\">\n{STYLE}</style>"),
    );
    for (name, json) in parts {
        // JSON has this character only in strings, where it could end the element.
        let json = json.replace('<', "\\u003c");
        let _ = writeln!(
            html,
            "<script type=\"application/json\" id=\"part-{name}\">{json}</script>"
        );
    }
    let _ = writeln!(html, "<script type=\"module\" nonce=\"{nonce}\">");
    html.extend(script().flat_map(|line| [line, "\n"]));
    html += "</script>\n</html>\n";
    let policy = policy + "; frame-ancestors 'none'";
    Page { html, policy }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn data_cannot_end_its_element_and_each_page_has_its_own_nonce() {
        let [first, second] = [(); 2].map(|()| page(&[("x", "\"</script><!--{style}\"")]));
        assert_eq!(first.html.matches("</script").count(), 2);
        assert!(!first.html.contains("<!--") && first.html.contains("{style}"));
        assert_ne!(first.policy, second.policy);
    }
}

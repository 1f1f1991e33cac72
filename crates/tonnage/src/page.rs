//! The frame of every HTML page: one file, with no script.

use maud::{DOCTYPE, Markup, PreEscaped, html};

/// `style` is added to the rules that all pages share.
pub fn page(title: &str, style: &'static str, content: Markup) -> String {
    let page = html! { (DOCTYPE) html lang="en" {
        head {
            meta charset="utf-8";
            meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'";
            meta name="viewport" content="width=device-width, initial-scale=1";
            title { (title) }
            style { (PreEscaped(include_str!("page.css"))) (PreEscaped(style)) }
        }
        body { h1 { (title) } (content) }
    } };
    page.into_string() + "\n"
}

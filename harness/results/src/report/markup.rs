//! Elements of HTML, SVG and XML.
//!
//! Names and raw content are `'static`, and all else is escaped on the way in, so nothing that a
//! guest or a stored file says can become markup.

use std::fmt::{self, Display, Write};

use crashfarm_core::text;

/// The HTML elements in use here that have no end tag.
const VOID: [&str; 2] = ["input", "meta"];

#[must_use]
pub struct Element {
    name: &'static str,
    attributes: String,
    content: String,
}

pub fn tag(name: &'static str) -> Element {
    Element { name, attributes: String::new(), content: String::new() }
}

impl Element {
    pub fn set(mut self, name: &'static str, value: impl Display) -> Element {
        let value = escape(&value.to_string()).replace('\n', "&#10;").replace('\t', "&#9;");
        let _ = write!(self.attributes, " {name}=\"{value}\"");
        self
    }

    pub fn flag(self, name: &'static str, is_set: bool) -> Element {
        if is_set { self.set(name, "") } else { self }
    }

    pub fn class(self, class: impl Display) -> Element {
        self.set("class", class)
    }

    pub fn text(mut self, text: impl Display) -> Element {
        self.content += &escape(&text.to_string());
        self
    }

    /// Adds content without escaping it, for the page's own style sheet and script.
    pub fn raw(mut self, content: &'static str) -> Element {
        self.content += content;
        self
    }

    pub fn child(mut self, child: Element) -> Element {
        let _ = write!(self.content, "{child}");
        self
    }

    /// Adds each of the children, which may be given as an `Option`.
    pub fn children(self, children: impl IntoIterator<Item = Element>) -> Element {
        children.into_iter().fold(self, Element::child)
    }

    /// Adds each of the children on a line of its own.
    pub fn lines(self, children: impl IntoIterator<Item = Element>) -> Element {
        children.into_iter().fold(self.raw("\n"), |parent, child| parent.child(child).raw("\n"))
    }

    pub fn content_bytes(&self) -> usize {
        self.content.len()
    }
}

impl Display for Element {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Element { name, attributes, content } = self;
        write!(f, "<{name}{attributes}>")?;
        if VOID.contains(name) { Ok(()) } else { write!(f, "{content}</{name}>") }
    }
}

/// Escapes markup, and spells out the characters that HTML does not allow in text.
fn escape(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for character in text::printable(text).chars() {
        match character {
            '&' => escaped += "&amp;",
            '<' => escaped += "&lt;",
            '>' => escaped += "&gt;",
            '"' => escaped += "&quot;",
            '\u{fffe}' | '\u{ffff}' => escaped.extend(character.escape_unicode()),
            _ => escaped.push(character),
        }
    }
    escaped
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_cannot_leave_its_element_or_attribute() {
        assert_eq!(
            tag("p").set("title", "\"\n<").text("</p>&\0\u{ffff}").to_string(),
            r#"<p title="&quot;&#10;&lt;">&lt;/p&gt;&amp;\u{0}\u{ffff}</p>"#
        );
    }
}

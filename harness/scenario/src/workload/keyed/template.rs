//! Text with placeholders, such as `SET {key} {value}` or `{"key": "{key:base64}"}`.
//!
//! It is filled in one pass, so what a key or a value holds is never read as a placeholder. Braces are
//! common in JSON and in Redis keys, so all others stay as they are.

use std::borrow::Cow;

use base64::prelude::{BASE64_STANDARD, Engine};
use crashfarm_config::yaml::{Cursor, Error};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::Verb;

/// The most keys that one request writes.
const BATCH_KEYS_MAX: usize = 9;
const FORMS: [&str; 4] = ["base64", "json", "url", "len"];
/// What a URL cannot hold as it is.
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

#[derive(Clone, Copy, PartialEq)]
struct Placeholder<'a> {
    is_value: bool,
    /// Which of the request's keys, from 0.
    index: usize,
    form: Option<&'a str>,
}

impl Placeholder<'_> {
    /// Reads what stands between the braces: `key` or `value`, perhaps a digit, and perhaps a form.
    fn parse(inside: &str) -> Option<Placeholder<'_>> {
        let (name, form) =
            inside.split_once(':').map_or((inside, None), |(name, it)| (name, Some(it)));
        let (is_value, number) = match name.strip_prefix("value") {
            Some(number) => (true, number),
            None => (false, name.strip_prefix("key")?),
        };
        let index = match number.as_bytes() {
            [] => 0,
            &[digit @ b'1'..=b'9'] => usize::from(digit - b'1'),
            _ => return None,
        };
        form.is_none_or(|form| FORMS.contains(&form)).then_some(Placeholder {
            is_value,
            index,
            form,
        })
    }

    fn name(self) -> String {
        let number = if self.index == 0 { String::new() } else { (self.index + 1).to_string() };
        format!("{{{}{number}}}", if self.is_value { "value" } else { "key" })
    }
}

/// What stands between each pair of braces that holds no other.
fn insides(text: &str) -> impl Iterator<Item = &str> {
    text.split('{').skip(1).filter_map(|rest| Some(rest.split_once('}')?.0))
}

fn placeholders(text: &str) -> impl Iterator<Item = Placeholder<'_>> {
    insides(text).filter_map(Placeholder::parse)
}

/// Where the server chooses the keys, a scenario calls them ids.
pub fn with_id_as_key(text: &str) -> String {
    text.replace("{id}", "{key}").replace("{id:", "{key:")
}

pub fn has_placeholder(text: &str) -> bool {
    placeholders(text).next().is_some()
}

pub fn has_value(text: &str) -> bool {
    placeholders(text).any(|it| it.is_value && it.form != Some("len"))
}

/// How many keys these parts of one request name.
pub fn key_count<'a>(texts: impl IntoIterator<Item = &'a str>) -> usize {
    texts.into_iter().flat_map(placeholders).map(|it| it.index + 1).max().unwrap_or(0)
}

pub fn fill(text: &str, pairs: &[(String, String)]) -> String {
    fill_escaped(text, pairs, |filling| filling.into())
}

/// Fills in the path and the query of a URL.
pub fn fill_url(text: &str, pairs: &[(String, String)]) -> String {
    fill_escaped(text, pairs, url_encoded)
}

/// Passes each filling through `escape`, unless it is escaped for a URL already.
pub fn fill_escaped(
    text: &str,
    pairs: &[(String, String)],
    escape: fn(&str) -> Cow<'_, str>,
) -> String {
    let mut pieces = text.split('{');
    let mut filled = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let found = piece.split_once('}').and_then(|(inside, rest)| {
            let placeholder = Placeholder::parse(inside)?;
            let (key, value) = pairs.get(placeholder.index)?;
            Some((if placeholder.is_value { value } else { key }, placeholder.form, rest))
        });
        let Some((raw, form, rest)) = found else {
            filled.extend(["{", piece]);
            continue;
        };
        match form {
            Some("len") => filled += &raw.len().to_string(),
            Some("url") => filled += &url_encoded(raw),
            Some("base64") => filled += &escape(&BASE64_STANDARD.encode(raw)),
            Some(_) => filled += &escape(&serde_json::Value::from(raw.as_str()).to_string()),
            None => filled += &escape(raw),
        }
        filled += rest;
    }
    filled
}

fn url_encoded(text: &str) -> Cow<'_, str> {
    utf8_percent_encode(text, RESERVED).into()
}

/// The placeholders that a request has fillings for.
#[derive(Clone, Copy)]
pub struct Shape {
    keys: usize,
    has_values: bool,
}

impl Shape {
    /// Checks that the parts of a request name all that it must send. With `has_ids`, the server chooses
    /// the key of a write.
    pub fn of_request(
        verb: Verb,
        has_ids: bool,
        texts: &[&str],
        at: &Cursor,
    ) -> Result<Shape, Error> {
        let keys = match verb {
            Verb::Batch => key_count(texts.iter().copied()).clamp(2, BATCH_KEYS_MAX),
            Verb::Put | Verb::Delete | Verb::Get => 1,
            Verb::Checkpoint => 0,
        };
        let shape = Shape { keys, has_values: matches!(verb, Verb::Put | Verb::Batch) };
        texts.iter().try_for_each(|text| shape.check(text, at))?;
        let held: Vec<_> = texts.iter().flat_map(|text| placeholders(text)).collect();
        for (index, is_value) in (0..keys).flat_map(|index| [(index, false), (index, true)]) {
            let wanted = Placeholder { is_value, index, form: None };
            let is_it = |it: &Placeholder<'_>| {
                it.form != Some("len") && Placeholder { form: None, ..*it } == wanted
            };
            let is_id = has_ids && !is_value;
            at.ensure(
                held.iter().any(is_it) || !shape.fills(wanted) || is_id && verb == Verb::Put,
                format_args!("must hold {}", if is_id { "{id}".to_owned() } else { wanted.name() }),
            )?;
        }
        Ok(shape)
    }

    /// The same keys, with or without their values.
    pub fn with_values(self, has_values: bool) -> Shape {
        Shape { has_values, ..self }
    }

    fn fills(self, placeholder: Placeholder<'_>) -> bool {
        placeholder.index < self.keys && (self.has_values || !placeholder.is_value)
    }

    /// Refuses a placeholder that has no filling, and the near miss of any.
    pub fn check(self, text: &str, at: &Cursor) -> Result<(), Error> {
        for inside in insides(text) {
            match Placeholder::parse(inside) {
                Some(placeholder) => at.ensure(
                    self.fills(placeholder),
                    format_args!("there is nothing to put in {{{inside}}} here"),
                )?,
                None => refuse_near_miss(inside, at)?,
            }
        }
        Ok(())
    }
}

fn refuse_near_miss(inside: &str, at: &Cursor) -> Result<(), Error> {
    let unknown = || at.error(format_args!("unknown placeholder {{{inside}}}"));
    let is_word = |word: &str| word.bytes().all(|byte| byte.is_ascii_alphanumeric());
    if let Some((name, form)) = inside.split_once(':')
        && Placeholder::parse(name).is_some()
        && form.starts_with(|letter: char| letter.is_ascii_alphabetic())
        && is_word(form)
    {
        return Err(unknown().choose_from(form, &FORMS));
    }
    let word = inside.trim().to_lowercase();
    let resembles = |name: &&str| {
        (2..=name.len() + 2).contains(&word.len())
            && is_word(&word)
            && (name.starts_with(&word) || strsim::damerau_levenshtein(&word, name) <= 1)
    };
    match ["key", "value"].into_iter().find(resembles) {
        Some(name) => Err(unknown().note(format_args!("did you mean `{{{name}}}`?"))),
        None => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_and_values_stay_data() {
        let pairs =
            [("{value}/?".to_owned(), "\"{key}".to_owned()), ("b".to_owned(), "2".to_owned())];
        assert_eq!(
            fill("{key} {value} {key2}={value2} {key3}", &pairs),
            "{value}/? \"{key} b=2 {key3}"
        );
        assert_eq!(fill(r#"{"v": {value:json}, {x}}"#, &pairs), r#"{"v": "\"{key}", {x}}"#);
        assert_eq!(fill("{key2:base64} {key:url}", &pairs), "Yg== %7Bvalue%7D%2F%3F");
        assert_eq!(fill("{value:len}", &[(String::new(), "é".to_owned())]), "2");
        let url = fill_url("/{key}?{key:url}&{key2:base64}", &pairs);
        assert_eq!(url, "/%7Bvalue%7D%2F%3F?%7Bvalue%7D%2F%3F&Yg%3D%3D");
    }
}

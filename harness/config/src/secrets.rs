//! The secrets of this process: variables of its environment that a scenario passes on, and that
//! must reach no output and no stored file.
//!
//! Text gets `***` in their place. Recorded bytes get a stand-in of the same length, which a replay
//! swaps back. Text for people also loses the values of the headers that carry credentials.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::LazyLock;

use anyhow::{Context, Result, ensure};
use memchr::memmem;
use parking_lot::RwLock;
use regex_lite::Regex;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

pub const MASK: &str = "***";
/// A shorter value would also match ordinary text and data.
const VALUE_BYTES_MIN: usize = 6;
/// A torn write can cut a secret in two. A part is masked from this length, below which it could be an
/// ordinary word.
const PART_CHARS_MIN: usize = 10;
const CHUNK_BYTES: usize = 1 << 20;

/// Each secret's value, by its name.
static SECRETS: RwLock<BTreeMap<String, String>> = RwLock::new(BTreeMap::new());
/// What a scenario's headers hold, since a server may quote that without the header's name.
static CREDENTIALS: RwLock<BTreeSet<String>> = RwLock::new(BTreeSet::new());
static HEADER: LazyLock<Regex> = LazyLock::new(|| {
    let pattern =
        r#"(?i)\b((?:authorization|cookie)\\?["']?:[ \t]*\\?["']?)(?:=\\?"[^"\n]*"|[^"'\n])+"#;
    Regex::new(pattern).expect("the pattern is ours")
});

/// Takes a secret from the environment. From now on it is masked.
pub fn admit(name: &str) -> Result<()> {
    let value = std::env::var(name).ok().filter(|value| !value.is_empty());
    let value = value.with_context(|| {
        format!("the secret {name} is not set; export it before you run crashfarm")
    })?;
    ensure!(
        value.len() >= VALUE_BYTES_MIN,
        "the secret {name} has fewer than {VALUE_BYTES_MIN} bytes, so masking it would hide other text too"
    );
    SECRETS.write().insert(name.to_owned(), value);
    Ok(())
}

/// Has a header's value masked in text for people, if the header is one that carries credentials.
pub fn admit_header(name: &str, value: &str) {
    if HEADER.is_match(&format!("{name}: x")) {
        let last_words = value
            .split(';')
            .filter_map(|part| part.trim_end_matches('=').rsplit([' ', '=']).next());
        let long =
            last_words.filter(|word| word.len() >= VALUE_BYTES_MIN && !word.starts_with('$'));
        CREDENTIALS.write().extend(long.map(str::to_owned));
    }
}

/// These secrets as variables for a command.
pub fn variables(names: &[String]) -> Vec<(String, String)> {
    let secrets = SECRETS.read();
    names.iter().filter_map(|name| Some((name.clone(), secrets.get(name)?.clone()))).collect()
}

/// Puts each secret in the place of its `$NAME`.
pub fn expand(text: &str) -> String {
    // Backwards, so that a name goes before one that it begins with.
    SECRETS
        .read()
        .iter()
        .rev()
        .fold(text.to_owned(), |text, (name, value)| text.replace(&format!("${name}"), value))
}

/// What is masked, the longest first. A secret of several lines is often printed line by line.
fn masked_values() -> Vec<String> {
    let secrets = SECRETS.read();
    let lines = secrets
        .values()
        .flat_map(|it| it.lines().map(str::trim))
        .filter(|it| it.len() >= VALUE_BYTES_MIN);
    let mut values: Vec<String> =
        secrets.values().map(|it| it.trim_end()).chain(lines).map(str::to_owned).collect();
    values.retain(|value| !value.is_empty());
    values.sort_by_key(|value| std::cmp::Reverse(value.len()));
    values
}

fn mask_secrets(text: &str) -> String {
    masked_values().iter().fold(text.to_owned(), |text, value| text.replace(value, MASK))
}

/// Masks each start and each end of a secret.
fn mask_parts(mut text: String, secret: &str) -> String {
    let cuts = Vec::from_iter(secret.char_indices().map(|(at, _)| at).chain([secret.len()]));
    let starts = Vec::from_iter(cuts.iter().skip(PART_CHARS_MIN).map(|&at| &secret[..at]));
    let ends = Vec::from_iter(cuts.iter().rev().skip(PART_CHARS_MIN).map(|&at| &secret[at..]));
    for parts in [starts, ends] {
        let present = parts.partition_point(|part| text.contains(part));
        text = parts[..present].iter().rev().fold(text, |text, part| text.replace(part, MASK));
    }
    text
}

/// Masks the secrets and the credentials in text for people.
pub fn mask(text: &str) -> String {
    let text = SECRETS.read().values().map(|it| it.trim_end()).fold(mask_secrets(text), mask_parts);
    let text = HEADER.replace_all(&text, format!("${{1}}{MASK}")).into_owned();
    CREDENTIALS.read().iter().rev().fold(text, |text, value| text.replace(value, MASK))
}

/// The same, in every string of a value.
pub fn mask_fields<T: Serialize + DeserializeOwned>(value: T) -> T {
    let masked = serde_json::to_value(&value).map(|json| map_strings(json, mask));
    masked.and_then(serde_json::from_value).expect("masked text is still text")
}

/// Masks only the secrets in JSON that must still work, such as a stored scenario.
pub fn mask_json(json: Value) -> Value {
    map_strings(json, mask_secrets)
}

fn map_strings(json: Value, change: fn(&str) -> String) -> Value {
    match json {
        Value::String(text) => change(&text).into(),
        Value::Array(items) => items.into_iter().map(|it| map_strings(it, change)).collect(),
        Value::Object(fields) => {
            fields.into_iter().map(|(key, it)| (key, map_strings(it, change))).collect()
        }
        other => other,
    }
}

/// Masks the secrets in a stream of bytes, before anything can cut one short or escape it.
pub struct StreamMask {
    values: Vec<String>,
    /// The end of what has come, if a secret may begin there.
    held: Vec<u8>,
}

impl Default for StreamMask {
    fn default() -> StreamMask {
        StreamMask { values: masked_values(), held: Vec::new() }
    }
}

impl StreamMask {
    /// Returns what can be passed on. No bytes mean that the stream has ended.
    pub fn push<'a>(&mut self, bytes: &'a [u8]) -> Cow<'a, [u8]> {
        if self.values.is_empty() {
            return bytes.into();
        }
        let mut text = [&std::mem::take(&mut self.held), bytes].concat();
        for value in &self.values {
            for at in Vec::from_iter(memmem::find_iter(&text, value)).into_iter().rev() {
                text.splice(at..at + value.len(), MASK.bytes());
            }
        }
        let starts = self
            .values
            .iter()
            .flat_map(|value| (1..value.len()).map(|length| &value.as_bytes()[..length]));
        // A whole line is never held back, since it may be an answer that somebody waits for.
        let open = starts
            .filter(|start| !bytes.is_empty() && !start.contains(&b'\n') && text.ends_with(start));
        self.held = text.split_off(text.len() - open.map(<[u8]>::len).max().unwrap_or(0));
        text.into()
    }
}

pub fn are_any() -> bool {
    !SECRETS.read().is_empty()
}

/// Each secret with the letters that stand for it, which follow from its name and length alone.
fn stand_ins() -> Vec<(Vec<u8>, Vec<u8>)> {
    let pair = |(name, value): (&String, &String)| {
        let mut letters = vec![0; value.len()];
        blake3::Hasher::new().update(name.as_bytes()).finalize_xof().fill(&mut letters);
        letters.iter_mut().for_each(|it| *it = [b'a', b'A'][usize::from(*it >> 7)] + *it % 26);
        (value.clone().into_bytes(), letters)
    };
    let mut pairs: Vec<_> = SECRETS.read().iter().map(pair).collect();
    pairs.sort_by_key(|(value, _)| std::cmp::Reverse(value.len()));
    pairs
}

/// Puts a stand-in in the place of each secret in a file.
pub fn disguise(file: &File) -> io::Result<()> {
    stand_ins().iter().try_for_each(|(value, stand_in)| overwrite_all(file, value, stand_in))
}

/// Undoes [`disguise`].
pub fn restore(file: &File) -> io::Result<()> {
    stand_ins().iter().try_for_each(|(value, stand_in)| overwrite_all(file, stand_in, value))
}

fn overwrite_all(file: &File, old: &[u8], new: &[u8]) -> io::Result<()> {
    let (length, mut chunk) = (file.metadata()?.len(), vec![0; CHUNK_BYTES + old.len()]);
    for start in (0..length).step_by(CHUNK_BYTES) {
        let wanted = (length - start).min(chunk.len() as u64) as usize;
        file.read_exact_at(&mut chunk[..wanted], start)?;
        memmem::find_iter(&chunk[..wanted], old)
            .try_for_each(|at| file.write_all_at(new, start + at as u64))?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_masked_wherever_the_stream_is_cut() {
        let text = b"a MADE_UP_1 b MADE_UP_1\nMADE";
        for cut in 1..text.len() {
            let mut mask = StreamMask { values: vec!["MADE_UP_1".into()], held: Vec::new() };
            let pieces = [&text[..cut], &text[cut..], b""].map(|it| mask.push(it).into_owned());
            assert_eq!(pieces.concat(), b"a *** b ***\nMADE");
        }
    }

    #[test]
    fn both_parts_of_a_torn_secret_are_masked() {
        let text = "MADE_UP_é0123\0 \0é0123456789ab MADE_UP_é0 MADE_UP";
        assert_eq!(mask_parts(text.into(), "MADE_UP_é0123456789ab"), "***\0 \0*** *** MADE_UP");
    }

    #[test]
    fn headers_with_credentials_lose_their_values() {
        for (text, masked) in [
            ("curl -H 'Authorization: Bearer a.b' url", "curl -H 'Authorization: ***' url"),
            (r#"{"cookie":"a=1; b=2","accept":"c"}"#, r#"{"cookie":"***","accept":"c"}"#),
            ("> Set-Cookie: a=\"1\"; b=2\nok", "> Set-Cookie: ***\nok"),
            ("Proxy-Authorization:Basic eDp5", "Proxy-Authorization:***"),
            ("the cookie jar: full", "the cookie jar: full"),
        ] {
            assert_eq!(mask(text), masked);
        }
    }
}

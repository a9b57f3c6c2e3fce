//! Turns a file, however an editor saved it, into UTF-8 text with LF line ends.
//!
//! Only the Unicode encodings are recognised. A legacy code page is refused, because a wrong
//! guess would silently change paths and commands.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use super::error::{Error, Place, Result, Source};
use super::values::Size;

pub const MAX_FILE: Size = Size::mib(1);
const MAX_LINE: Size = Size::kib(64);

/// Reads a scenario file, and returns the place where it starts.
pub fn read(path: &Path) -> Result<Place> {
    let label = path.display().to_string();
    let unreadable = |error| Error::new(format_args!("cannot read {label}: {error}"));
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_FILE.0 + 1).read_to_end(&mut bytes))
        .map_err(unreadable)?;
    if bytes.len() as u64 > MAX_FILE.0 {
        return Err(Error::new(format_args!(
            "{label}: a scenario file is at most {MAX_FILE}; put long scripts in `guest.files`"
        )));
    }
    let folder = Path::new(".").join(path.parent().unwrap_or(path));
    let folder = folder.canonicalize().map_err(unreadable)?;

    let (text, flaw) = decode(&bytes);
    let flaw = flaw.or_else(|| find_flaw(&text));
    let flaw = flaw.map(|(offset, cause)| (position(&unix_lines(&text[..offset])), cause));
    let start =
        Place::start_of(Source::File { label, text: unix_lines(&text), folder: Some(folder) });
    match flaw {
        Some(((line, column), cause)) => Err(start.moved_to(line, column).error(cause)),
        None => Ok(start),
    }
}

/// What is wrong, and at which byte of the decoded text.
type Flaw = (usize, String);

/// Tells the encodings apart as YAML does: by the byte order mark, or else by the zero bytes of
/// a first character that is ASCII.
fn decode(bytes: &[u8]) -> (String, Option<Flaw>) {
    let units16 = |read: fn([u8; 2]) -> u16| -> Vec<Option<char>> {
        let (units, rest) = bytes.as_chunks();
        let chars = char::decode_utf16(units.iter().copied().map(read)).map(Result::ok);
        chars.chain(rest.first().map(|_| None)).collect()
    };
    let units32 = |read: fn([u8; 4]) -> u32| -> Vec<Option<char>> {
        let (units, rest) = bytes.as_chunks();
        let chars = units.iter().copied().map(read).map(char::from_u32);
        chars.chain(rest.first().map(|_| None)).collect()
    };
    let (encoding, chars) = match bytes {
        [0, 0, 0xfe, 0xff, ..] | [0, 0, 0, _, ..] => ("UTF-32", units32(u32::from_be_bytes)),
        [0xff, 0xfe, 0, 0, ..] | [_, 0, 0, 0, ..] => ("UTF-32", units32(u32::from_le_bytes)),
        [0xfe, 0xff, ..] | [0, _, ..] => ("UTF-16", units16(u16::from_be_bytes)),
        [0xff, 0xfe, ..] | [_, 0, ..] => ("UTF-16", units16(u16::from_le_bytes)),
        _ => {
            let chars = bytes.utf8_chunks().flat_map(|chunk| {
                let invalid = chunk.invalid().first().map(|_| None);
                chunk.valid().chars().map(Some).chain(invalid)
            });
            ("UTF-8", chars.collect())
        }
    };

    let mut text = String::new();
    let mut flaw = None;
    for c in chars.into_iter().skip_while(|c| *c == Some('\u{feff}')) {
        if c.is_none() && flaw.is_none() {
            let cause = format!("this is not valid {encoding}; save the file as UTF-8");
            flaw = Some((text.len(), cause));
        }
        text.push(c.unwrap_or(char::REPLACEMENT_CHARACTER));
    }
    (text, flaw)
}

fn find_flaw(text: &str) -> Option<Flaw> {
    // The parser would take a NUL for the end of the file and drop the rest.
    if let Some(offset) = text.find('\0') {
        return Some((offset, "this is a NUL byte; a scenario is plain text".into()));
    }
    let mut offset = 0;
    for line in text.split(['\n', '\r']) {
        if line.len() as u64 > MAX_LINE.0 {
            return Some((offset, format!("a line is at most {MAX_LINE} long")));
        }
        offset += line.len() + 1;
    }
    None
}

fn unix_lines(text: &str) -> String {
    text.replace("\r\n", "\n").replace('\r', "\n")
}

/// The line and column just after `before`.
fn position(before: &str) -> (usize, usize) {
    let last = before.rsplit('\n').next().unwrap_or_default();
    (before.matches('\n').count() + 1, last.chars().count() + 1)
}

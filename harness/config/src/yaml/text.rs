//! Turns a file, however an editor saved it, into UTF-8 text with LF line ends.
//!
//! Only the Unicode encodings are recognised. A legacy code page is refused, because a wrong
//! guess would silently change paths and commands.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use rlsp_yaml_parser::encoding::{Encoding, decode, detect_encoding, normalize_line_breaks};

use super::error::{Error, Place, Result, Source};
use super::values::Size;

pub const MAX_FILE: Size = Size::mib(1);
const MAX_LINE: Size = Size::kib(64);

/// Reads a scenario file, and returns its first position, whose source holds the text.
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

    let decoded = decode(&bytes).ok();
    let is_valid = decoded.is_some();
    let text = decoded.unwrap_or_else(|| valid_prefix(&bytes) + "\u{fffd}");
    // The library removes one byte order mark, and some tools add one at every save.
    let text = normalize_line_breaks(text.trim_start_matches('\u{feff}').into());
    let start = Place::start_of(Source::File { label, text: text.clone(), folder: Some(folder) });
    let lines = || text.split('\n').zip(1..);
    if !is_valid && let Some((line, number)) = lines().last() {
        let encoding = match detect_encoding(&bytes) {
            Encoding::Utf8 => "UTF-8",
            Encoding::Utf16Le | Encoding::Utf16Be => "UTF-16",
            Encoding::Utf32Le | Encoding::Utf32Be => "UTF-32",
        };
        let place = start.moved_to(number, line.chars().count());
        return Err(place.error(format!("this is not valid {encoding}; save the file as UTF-8")));
    }
    // The parser would take a NUL for the end of the file and drop the rest.
    for (line, number) in lines() {
        if let Some(index) = line.chars().position(|c| c == '\0') {
            let place = start.moved_to(number, index + 1);
            return Err(place.error("this is a NUL byte; a scenario is plain text"));
        }
    }
    if let Some((_, number)) = lines().find(|(line, _)| line.len() as u64 > MAX_LINE.0) {
        return Err(start.moved_to(number, 1).error(format!("a line is at most {MAX_LINE} long")));
    }
    Ok(start)
}

/// Returns the text before the first invalid byte, whose position the library does not report.
fn valid_prefix(bytes: &[u8]) -> String {
    let prefix = |length: usize| decode(bytes.get(..length)?).ok();
    // A character has at most four bytes, so in valid text one of any four lengths decodes.
    let lengths: Vec<_> = (1..bytes.len()).collect();
    let longest = lengths.partition_point(|&n| (n..n + 4).any(|n| prefix(n).is_some()));
    prefix(longest).unwrap_or_default()
}

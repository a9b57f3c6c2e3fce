//! Text from guests, made safe to keep and to show.

use std::collections::VecDeque;
use std::fmt::Display;
use std::sync::Arc;

use parking_lot::Mutex;

/// The longest line that a command may print.
pub const LINE_BYTES_MAX: usize = 1 << 20;
const LOG_BYTES_MAX: usize = 256 << 10;
const EXCERPT_CHARS_MAX: usize = 200;

/// "1 row", "2 rows".
pub fn count(number: impl Display, noun: &str) -> String {
    let number = number.to_string();
    let ending = if number == "1" { "" } else { "s" };
    format!("{number} {noun}{ending}")
}

/// Bytes as text, with `\xff` for those that are not UTF-8, so that different bytes stay different.
pub fn decode(bytes: &[u8]) -> String {
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        text.push_str(chunk.valid());
        text.extend(chunk.invalid().iter().map(|byte| format!("\\x{byte:02x}")));
    }
    text
}

/// Spells out the characters that would steer a terminal. Line ends and tabs stay.
pub fn printable(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for character in text.replace("\r\n", "\n").chars() {
        let reorders = matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if reorders || character.is_control() && !matches!(character, '\n' | '\t') {
            safe.extend(character.escape_unicode());
        } else {
            safe.push(character);
        }
    }
    safe
}

/// The start of a line that may be very long.
pub fn excerpt(line: &str) -> String {
    match line.char_indices().nth(EXCERPT_CHARS_MAX) {
        Some((end, _)) => format!("{}…", &line[..end]),
        None => line.to_owned(),
    }
}

/// The last lines of a text, each cut short.
pub fn last_lines(text: &str, count: usize) -> String {
    let lines: Vec<&str> = text.lines().filter(|line| !line.trim().is_empty()).collect();
    let last = &lines[lines.len().saturating_sub(count)..];
    last.iter().map(|line| excerpt(line)).collect::<Vec<_>>().join("\n")
}

pub fn indent(text: &str, spaces: usize) -> String {
    text.lines().map(|line| format!("{:spaces$}{line}\n", "")).collect()
}

/// The end of an output of any length. Clones share it.
#[derive(Clone, Default)]
pub struct Log(Arc<Mutex<VecDeque<u8>>>);

impl Log {
    pub fn push(&self, bytes: &[u8]) {
        let mut kept = self.0.lock();
        kept.extend(bytes);
        let excess = kept.len().saturating_sub(LOG_BYTES_MAX);
        kept.drain(..excess);
    }

    pub fn text(&self) -> String {
        decode(self.0.lock().make_contiguous())
    }
}

impl std::io::Write for Log {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.push(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("a line is longer than the limit of 1 MiB")]
pub struct LineTooLong;

/// Cuts a stream into lines, less their LF or CRLF.
#[derive(Default)]
pub struct Lines {
    open: Vec<u8>,
}

impl Lines {
    /// The lines that these bytes complete.
    pub fn push(&mut self, bytes: &[u8]) -> Result<Vec<String>, LineTooLong> {
        let mut lines = Vec::new();
        for piece in bytes.split_inclusive(|&byte| byte == b'\n') {
            self.open.extend_from_slice(piece);
            if self.open.len() > LINE_BYTES_MAX {
                self.open.clear();
                return Err(LineTooLong);
            }
            if let Some(line) = self.open.strip_suffix(b"\n") {
                lines.push(decode(line).trim_end_matches('\r').to_owned());
                self.open.clear();
            }
        }
        Ok(lines)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_span_pushes_and_lose_their_ends() {
        let mut lines = Lines::default();
        assert_eq!(lines.push(b"+O").unwrap(), [""; 0]);
        assert_eq!(lines.push(b"K\r\n\xff\nrest").unwrap(), ["+OK", "\\xff"]);
        assert_eq!(lines.push(&vec![b'x'; LINE_BYTES_MAX]), Err(LineTooLong));
    }

    #[test]
    fn escape_sequences_are_spelt_out() {
        assert_eq!(printable("a\x1b[2J\r\n\tb\r"), "a\\u{1b}[2J\n\tb\\u{d}");
    }

    #[test]
    fn a_log_keeps_its_end() {
        let log = Log::default();
        log.push(&vec![b'x'; LOG_BYTES_MAX]);
        log.push(b"end");
        assert_eq!(log.text().len(), LOG_BYTES_MAX);
        assert!(log.text().ends_with("xend"));
    }
}

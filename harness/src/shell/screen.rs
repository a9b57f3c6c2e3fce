//! Filtering a guest's output for the user's terminal. It may print, colour, erase and move the
//! cursor. Any other sequence, such as one that sets the clipboard, is spelt out as text.

use crashfarm_core::text::{decode, printable};

/// Plain colours and a visible cursor.
pub const RESET: &str = "\x1b[0m\x1b[?25h";
const ESCAPE: char = '\x1b';
const SEQUENCE_BYTES_MAX: usize = 48;
const PLAIN_CONTROLS: &str = "\x07\x08\t\n\r";
const DRAWING_COMMANDS: &str = "@ABCDEFGHJKLMPSTXdfm";
/// The cursor's visibility, and the screen that editors and pagers switch to.
const MODES: [&str; 4] = ["[?25h", "[?25l", "[?1049h", "[?1049l"];
/// Busybox asks for the cursor's position at each prompt, and works without the answer.
const CURSOR_QUERY: &str = "[6n";

#[derive(Default)]
pub struct TerminalFilter {
    /// The start of a character whose end is still to come.
    partial: Vec<u8>,
    /// What has followed an escape so far.
    sequence: Option<String>,
}

impl TerminalFilter {
    pub fn push(&mut self, bytes: &[u8]) -> String {
        let mut bytes = [&self.partial, bytes].concat();
        let tail = bytes.utf8_chunks().last().map_or(&[][..], |chunk| chunk.invalid());
        let is_unfinished = str::from_utf8(tail).is_err_and(|error| error.error_len().is_none());
        self.partial = bytes.split_off(bytes.len() - if is_unfinished { tail.len() } else { 0 });
        decode(&bytes).chars().map(|character| self.take(character)).collect()
    }

    fn take(&mut self, character: char) -> String {
        let Some(mut sequence) = self.sequence.take() else {
            self.sequence = (character == ESCAPE).then(String::new);
            return match character {
                ESCAPE => String::new(),
                _ if PLAIN_CONTROLS.contains(character) => character.to_string(),
                _ => printable(&character.to_string()),
            };
        };
        let is_numeric = sequence.strip_prefix('[').is_some_and(|rest| !rest.contains('?'));
        let goes_on = match character {
            '[' => sequence.is_empty(),
            _ => !sequence.is_empty() && "0123456789;?".contains(character),
        };
        sequence.push(character);
        if goes_on && sequence.len() < SEQUENCE_BYTES_MAX {
            self.sequence = Some(sequence);
            String::new()
        } else if sequence == CURSOR_QUERY {
            String::new()
        } else if is_numeric && DRAWING_COMMANDS.contains(character) || MODES.contains(&&*sequence)
        {
            format!("{ESCAPE}{sequence}")
        } else {
            printable(&format!("{ESCAPE}{sequence}"))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn byte_by_byte(bytes: &[u8]) -> String {
        let mut screen = TerminalFilter::default();
        bytes.iter().map(|&byte| screen.push(&[byte])).collect()
    }

    #[test]
    fn drawing_passes_however_it_is_split() {
        let text = "\x1b[1;34mé€\x1b[m\x08\x1b[J\x1b[?1049h\r\n";
        assert_eq!(byte_by_byte(text.as_bytes()), text);
        assert_eq!(TerminalFilter::default().push(text.as_bytes()), text);
    }

    #[test]
    fn all_else_becomes_text() {
        assert_eq!(byte_by_byte(b"\x1b]52;c;eA==\x07"), "\\u{1b}]52;c;eA==\x07");
        assert_eq!(byte_by_byte(b"\x1b[21t\x1b\x1bc"), "\\u{1b}[21t\\u{1b}\\u{1b}c");
        assert_eq!(byte_by_byte(b"\xc2\x9b\x9b\x1b[6n#"), "\\u{9b}\\x9b#");
    }
}

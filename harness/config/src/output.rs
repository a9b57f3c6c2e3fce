//! Collecting what programs print, within limits.

use std::collections::VecDeque;
use std::sync::Arc;

use crashfarm_core::text::decode;
use parking_lot::Mutex;

/// The longest line that a command may print.
const LINE_BYTES_MAX: usize = 16 << 20;
const LOG_BYTES_MAX: usize = 256 << 10;

/// A buffer that keeps the end of an output of any length. Clones share it.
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
#[error("a line is longer than the limit of 16 MiB")]
pub struct LineTooLong;

/// Cuts a stream into lines, less their LF or CRLF.
#[derive(Default)]
pub struct Lines {
    open: Vec<u8>,
}

impl Lines {
    /// Adds bytes, and returns the lines that they complete.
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

    /// How many bytes have come of a line that has not ended.
    pub fn rest_bytes(&self) -> usize {
        self.open.len()
    }
}

/// The name of the program, if a shell has said that it cannot find one.
pub fn missing_program(output: &str) -> Option<&str> {
    output.lines().find_map(|line| {
        let start = line.strip_suffix(": not found").or(line.strip_suffix(": command not found"))?;
        let (shell, name) = (start.split_once(": ")?.0, start.rsplit_once(": ")?.1);
        (shell.ends_with("sh") || line.ends_with("command not found")).then_some(name)
    })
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
    fn a_missing_program_is_named_in_the_words_of_any_shell() {
        for line in ["/bin/sh: 1: jq: not found", "sh: line 2: jq: command not found"] {
            assert_eq!(missing_program(line), Some("jq"));
        }
        assert_eq!(missing_program("key not found\nError: k1: not found"), None);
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

//! What a target printed in a failing state, and the one line of that which matters.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::violation::Violation;
use crate::text;
use crate::words::Kind;

/// The words by which an error is told from other lines, the gravest first.
const GRAVE_WORDS: [&[&str]; 2] = [&["panic", "fatal"], &["error", "exception", "corrupt"]];
/// These count only from a target that has failed. A sound start may print them too.
const MILD_WORDS: &[&str] = &["cannot", "can't", "could not"];
/// What a client says of a server that is not there, or not yet. It never tells why.
const ECHOES: [&str; 9] = [
    "is starting up",
    "not yet accepting connections",
    "connection refused",
    "connection reset",
    "connection was refused",
    "closed connection",
    "closed the connection",
    "broken pipe",
    "internal server error",
];
/// Lines with less in common than this may share no more than a log's prefix.
const COMMON_BYTES_MIN: usize = 40;
/// The lines that only head or end a stack.
const STACK_STARTS: [&str; 6] = [
    "Traceback (",
    "During handling of",
    "The above exception",
    "goroutine ",
    "note: run with",
    "Node.js v",
];

/// What the target and the kernel printed while a state was checked.
#[derive(Clone, Debug, Default)]
pub struct Logs {
    pub target: String,
    pub kernel: String,
    /// The patterns of the lines that the target has printed in states that passed. `None` if none has.
    pub usual: Option<Arc<BTreeSet<String>>>,
}

impl Logs {
    /// The line in which the target says best what went wrong: its first and gravest error, of the lines
    /// that no passing state has.
    pub fn error(&self, violation: &Violation) -> Option<String> {
        // Otherwise the detail is crashfarm's own.
        let has_failed = violation.differences.is_empty()
            && matches!(violation.kind, Kind::Corrupt | Kind::NoStart | Kind::Hang);
        let printed = if has_failed { &*violation.detail } else { "" };
        let is_usual =
            |line: &str| self.usual.as_ref().is_some_and(|it| it.contains(&text::pattern(line)));
        let [logged, printed] = [&*self.target, printed].map(|output| {
            let mut lines = messages(&text::without_colours(output));
            lines.retain(|it| !is_usual(it));
            lines
        });
        let all = || logged.iter().chain(&printed).filter(|it| !has_any(it, &ECHOES));
        let with = |words: &&[&str]| all().find(|it| has_any(it, words));
        let is_news = |it: &&String| {
            let line = text::pattern(it);
            let is_unlike_all =
                |usual: &BTreeSet<String>| !usual.iter().any(|it| starts_alike(it, &line));
            self.usual.as_deref().is_some_and(is_unlike_all) && !has_any(it, &ECHOES)
        };
        let line =
            GRAVE_WORDS.iter().chain((!printed.is_empty()).then_some(&MILD_WORDS)).find_map(with);
        let line = line.or_else(|| printed.iter().rfind(|it| !has_any(it, &ECHOES)));
        line.or_else(|| logged.iter().rfind(is_news)).or(printed.last()).map(|it| text::excerpt(it))
    }
}

/// Whether a line differs from a usual one only towards its end, as by a random token.
fn starts_alike(usual: &str, line: &str) -> bool {
    let common = usual.bytes().zip(line.bytes()).take_while(|(one, other)| one == other).count();
    common >= COMMON_BYTES_MIN.max(line.len() / 2)
}

fn has_any(line: &str, words: &[&str]) -> bool {
    let line = line.to_lowercase();
    words.iter().any(|it| line.contains(it))
}

/// The lines that are no part of a stack. One that ends in a colon, as Rust's panics do, takes in the next.
fn messages(output: &str) -> Vec<String> {
    let lines = Vec::from_iter(output.lines().filter(|it| !it.trim().is_empty()));
    let message = |(index, line): (usize, &&str)| {
        let next = lines.get(index + 1).copied().unwrap_or_default();
        let is_go_frame = next.starts_with('\t') && next.contains(".go:");
        if is_go_frame
            || line.starts_with([' ', '\t'])
            || STACK_STARTS.iter().any(|it| line.starts_with(it))
        {
            return None;
        }
        Some(
            if line.ends_with(':') { format!("{line} {next}") } else { (*line).to_owned() }
                .trim()
                .to_owned(),
        )
    };
    lines.iter().enumerate().filter_map(message).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::judge::error_patterns;

    fn error(detail: &str, log: &str, passing: Option<&str>) -> String {
        let usual = passing.map(|it| Arc::new(error_patterns(it).collect()));
        let logs = Logs { target: log.to_owned(), usual, ..Logs::default() };
        logs.error(&Violation::new(Kind::NoStart, "", detail)).unwrap_or_default()
    }

    #[test]
    fn the_gravest_error_is_quoted() {
        let printed = "LOG: redo\nERROR: no page\nPANIC: bad page\nLOG: shut down";
        assert_eq!(error(printed, "", None), "PANIC: bad page");
        assert_eq!(error("reading\n\x1b[31mbad magic\x1b[0m\n", "", None), "bad magic");
        assert_eq!(error("", "FATAL: the database system is starting up\nready", None), "");
        assert_eq!(error("", "WARNING: could not import lxml\nready", None), "");
    }

    #[test]
    fn a_line_that_a_passing_state_has_too_is_not() {
        let (usual, own) = ("12:01 error: no config, using defaults", "12:07 dropping record 5");
        let log = format!("{}\n{own}\nready", usual.replace("01", "07"));
        assert_eq!(error("", &log, Some(&format!("{usual}\nready"))), own);
    }

    #[test]
    fn nor_is_one_that_differs_from_such_a_line_only_by_a_random_token() {
        let line = |token| format!("this is the new key of the server, which you can use: {token}");
        assert_eq!(error("", &line("xKpWq"), Some(&line("LmnRt"))), "");
    }

    #[test]
    fn the_servers_words_go_before_those_of_its_client() {
        let client = "Traceback (most recent call last):\n  File \"dump.py\", line 3\n    raise \
                      Error(x)\nConnectionResetError: [Errno 104] Connection reset by peer";
        assert_eq!(error(client, &format!("bad record 5\n{client}"), Some("")), "bad record 5");
    }

    #[test]
    fn a_stack_is_passed_over() {
        let tail =
            "panic({0x1, 0x2})\n\t/go/src/runtime/panic.go:770\nmain.fatal()\n\t/app/main.go:9";
        let log = format!("panic: short header\n\ngoroutine 1 [running]:\n{tail}");
        assert_eq!(error(tail, &log, None), "panic: short header");
        let rust = "thread 'main' panicked at src/main.rs:3:5:\nshort header\nnote: run with X";
        assert_eq!(
            error(rust, "", None),
            "thread 'main' panicked at src/main.rs:3:5: short header"
        );
    }
}

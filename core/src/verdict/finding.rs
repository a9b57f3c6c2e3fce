//! A finding: the violations of a run that look alike, shown by the first of them.

use crate::case::CrashCase;
use crate::judge::Violation;
use crate::words::Kind;

#[derive(Clone)]
pub struct Finding {
    pub signature: String,
    /// In how many states it showed.
    pub count: u64,
    /// How many states had been checked when it first showed.
    pub first_at: u64,
    pub violation: Violation,
    pub case: CrashCase,
    pub logs: Logs,
}

/// What the target and the kernel printed while a state was checked.
#[derive(Clone, Debug, Default)]
pub struct Logs {
    pub target: String,
    pub kernel: String,
}

/// A name for a violation that is the same on another night. All lost, all partial and all phantom
/// rows of a scenario have one signature each. For the other kinds it takes in the summary, less
/// every word that could hold a number, a name or a path.
pub fn signature(scenario_name: &str, violation: &Violation) -> String {
    let is_plain = |word: &&str| {
        word.trim_end_matches([':', ','])
            .chars()
            .all(|letter| letter.is_alphabetic() || letter == '`')
    };
    let cause: Vec<&str> = match violation.kind {
        Kind::LostAck | Kind::Partial | Kind::Phantom => Vec::new(),
        Kind::Corrupt | Kind::NoStart | Kind::Hang => {
            violation.summary.split_whitespace().filter(is_plain).collect()
        }
    };
    let text = format!("{scenario_name}\n{}\n{}", violation.kind, cause.join(" "));
    blake3::hash(text.as_bytes()).to_hex()[..16].to_owned()
}

//! Why a violation happened, and how little it takes, in the words of summary.json.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::call::agree;
use crate::{text, word_enum};

word_enum! {
    /// The least that shows a violation.
    pub enum Needs {
        /// The death of the process.
        Kill = "kill",
        /// The loss of something that was not synced.
        PowerCut = "power-cut",
        /// Also that a new file's fsync does not save its name.
        StrictPosix = "strict-posix",
        /// A full disk, an I/O error or bit rot.
        Fault = "fault",
    }
}

word_enum! {
    /// What the program did wrong.
    pub enum CauseKind {
        /// Bytes of the file were needed, and not synced.
        NotSynced = "not-synced",
        /// The name was made, changed or removed, and its folder was not synced.
        NameNotSynced = "name-not-synced",
        /// A crash between two calls, or within a write, leaves what recovery cannot handle.
        NotAtomic = "not-atomic",
        /// The ack came before the write or the sync that makes it true.
        AckedEarly = "acked-early",
        /// A short or failed write or sync of the file went unheeded.
        ErrorIgnored = "error-ignored",
        /// The file was damaged on the disk, and was used with no error.
        DamageUnnoticed = "damage-unnoticed",
        /// No experiment has shown the cause.
        Unknown = "unknown",
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Cause {
    #[serde(rename = "type")]
    pub kind: CauseKind,
    /// The file's name at the crash. A temporary file goes by the name that it is about to get.
    pub path: Option<String>,
    /// Whether experiments have shown it. Otherwise it is a suspect.
    pub proven: bool,
}

/// Which call of the program has a cause's flaw, in words that are the same on any night and seed.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct Site {
    /// As in `rename to /data/#.log`, where `#` stands for a number or a made-up name.
    pub call: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub function: Option<String>,
    /// The kind of operation during which it is made, if that can be told.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub during: Option<String>,
    /// What it must be durable before, if it lacks a sync.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub before: Option<String>,
    /// Whether a state has failed for it. Otherwise the recording only shows the same flaw there.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub failed: bool,
}

impl Site {
    /// Whether two sites are one, as far as both are known.
    pub fn is(&self, other: &Site) -> bool {
        (&self.call, &self.before) == (&other.call, &other.before)
            && agree(&self.function, &other.function)
            && agree(&self.during, &other.during)
    }
}

impl fmt::Display for Site {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&text::one_line(&self.call))?;
        let parts =
            [("in", &self.function), ("during", &self.during), ("unsynced before", &self.before)];
        let mut known = parts.into_iter().filter_map(|(words, part)| Some((words, part.as_ref()?)));
        known.try_for_each(|(words, part)| write!(f, ", {words} {}", text::one_line(part)))
    }
}

/// What is known of why a finding happened.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Diagnosis {
    pub cause: Cause,
    /// `None` if no experiment has told.
    pub needs: Option<Needs>,
    /// A few lines: the cause in a sentence, the calls that matter, and the fix.
    pub text: String,
}

impl Cause {
    pub const UNKNOWN: Cause = Cause { kind: CauseKind::Unknown, path: None, proven: false };
}

/// A sentence that begins with `Cause` if it is proven, and else says that it is not.
impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let path = text::one_line(self.path.as_deref().unwrap_or_default());
        let flaw = match self.kind {
            CauseKind::NotSynced => "is not synced in time",
            CauseKind::NameNotSynced => "is made, renamed or removed, and its folder is not synced",
            CauseKind::NotAtomic => "is changed in a way that is not atomic",
            CauseKind::AckedEarly => "is written or synced only after the ack that promises it",
            CauseKind::ErrorIgnored => "has a short or failed write or sync, which goes unheeded",
            CauseKind::DamageUnnoticed => "is damaged, and no error says so",
            CauseKind::Unknown => return f.write_str("The cause is not known."),
        };
        write!(f, "{}: {path} {flaw}.", if self.proven { "Cause" } else { "Suspect, not proven" })
    }
}

impl Diagnosis {
    /// For a finding whose cause no experiment has shown. `why` is one or more sentences.
    pub fn unknown(why: &str) -> Diagnosis {
        Diagnosis { cause: Cause::UNKNOWN, needs: None, text: format!("{} {why}", Cause::UNKNOWN) }
    }
}

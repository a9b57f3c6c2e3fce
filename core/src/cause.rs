//! Why a violation happened, and how little it takes, in the words of summary.json.

use std::fmt;

use serde::{Deserialize, Serialize};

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
        /// A short or failed write or sync of the file went unheeded.
        ErrorIgnored = "error-ignored",
        /// The file was damaged on the disk, and was used with no error.
        DamageUnnoticed = "damage-unnoticed",
        /// No experiment has shown the cause.
        Unknown = "unknown",
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Cause {
    #[serde(rename = "type")]
    pub kind: CauseKind,
    /// The name by which the user knows the file.
    pub path: Option<String>,
    /// Whether experiments have shown it. Otherwise it is a suspect.
    pub proven: bool,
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

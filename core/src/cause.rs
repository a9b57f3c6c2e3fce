//! Why a violation happened, and how little it takes, in the words of summary.json.

use serde::{Deserialize, Serialize};

use crate::word_enum;

word_enum! {
    /// The least that shows a violation.
    pub enum Needs {
        /// The death of the process.
        Kill = "kill",
        /// The loss of something that was not synced.
        PowerCut = "power-cut",
        /// Also that a new file's fsync does not save its name.
        StrictPosix = "strict-posix",
        /// A full disk or an I/O error.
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

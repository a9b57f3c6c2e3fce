//! The cause of a violation: which file is to blame, and on what evidence.

use super::crashed::CrashedFiles;
use super::files::ChangeKind;
use super::places::LostRange;

#[derive(Clone, Debug, PartialEq)]
pub enum Cause {
    Found {
        evidence: Evidence,
        files: Vec<CauseFile>,
    },
    /// No rule applies. The unsynced files may all be harmless.
    CannotTell {
        why: String,
        unsynced: Vec<String>,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub enum Evidence {
    /// A guest failed without the file's lost writes, and passed with them.
    Restoring,
    /// The target writes the file for every operation, and did for the lost one.
    WrittenForTheOp,
    /// The target removed a log that is newer than the file's unsynced writes.
    LogRemoved { log: String },
    /// A sync of the file failed, and the target went on to sync it as if it had not.
    SyncRetried,
    /// The target ignored a short write to its log, and its error names that log.
    ShortLogWrite,
    /// The target's error names the file.
    NamedInError,
    /// The error names a file that was written after this log, and reached the disk first.
    DataBeforeLog { by: String },
    /// The crash undid a change of name, but kept the later removal of a file that the error names.
    RenameReordered { missing: String },
    /// The target changes no other file.
    OnlyFile,
}

#[derive(Clone, Debug, PartialEq)]
pub struct CauseFile {
    pub path: String,
    /// The earliest write and the latest change of name of each kind. Each comes with the least
    /// number of microseconds by which it began before the cut.
    pub changes: Vec<(ChangeKind, u64)>,
}

/// What is known of a crash besides the trace of its files.
#[derive(Default)]
pub struct CrashFacts<'a> {
    pub lost_op: Option<usize>,
    /// The violation's summary and detail, which quote the target.
    pub error_text: &'a str,
    /// Whether a write is torn, and restoring it has not shown that to be harmless.
    pub has_torn_write: bool,
    /// The files of the crash state, if a guest has looked.
    pub crashed: Option<&'a CrashedFiles>,
    /// The file whose lost writes, once restored, made the state pass.
    pub fixed_by_restoring: Option<&'a str>,
    /// What the crash dropped or tore of any file.
    pub places: &'a [&'a LostRange],
}

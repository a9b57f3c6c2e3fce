//! Which file is to blame, and on what evidence. A pure function.

use super::crashed::Crashed;
use super::files::Lapse;
use super::places::Place;

#[derive(Clone, Debug, PartialEq)]
pub enum Cause {
    Found {
        evidence: Evidence,
        files: Vec<Culprit>,
    },
    /// The unsynced files may all be harmless.
    CannotTell {
        why: String,
        unsynced: Vec<String>,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub enum Evidence {
    /// A guest failed without the file's lost writes, and passed with them.
    Trial,
    /// The target writes the file for every operation, and did for the lost one.
    WrittenForTheOp,
    /// The target gave up a log that is newer than the file's unsynced writes.
    LeftBehind { log: String },
    /// A sync of the file failed, and the target went on to sync it as if it had not.
    SyncRetried,
    /// The target passed over a short write to its log, and complains of that log.
    CutShort,
    /// The target complains of the file.
    Complaint,
    /// The target complains of a file that was written after this log, and reached the disk first.
    Outrun { by: String },
    /// The crash undid a change of name, and kept a later one of which the target complains.
    Overtaken { missing: String },
    /// The target changes no other file.
    OnlyFile,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Culprit {
    pub path: String,
    /// The earliest write and the latest change of name of each sort, with how many microseconds
    /// before the cut it began, at least.
    pub lapses: Vec<(Lapse, u64)>,
}

/// What is known of a crash besides its story.
#[derive(Default)]
pub struct Clues<'a> {
    pub lost_op: Option<usize>,
    /// What the target said.
    pub complaint: &'a str,
    /// Whether a write is torn, and no trial has shown that to be harmless.
    pub has_torn_write: bool,
    /// The files of the crash state, if a guest has looked.
    pub crashed: Option<&'a Crashed>,
    /// The file that a trial has convicted.
    pub convicted: Option<&'a str>,
    /// What the crash dropped or tore of any file.
    pub places: &'a [&'a Place],
}

//! What programs did to the files of the volumes, as the guest's kernel saw it.
//!
//! Times are microseconds on the guest's monotonic clock. The agent sends these types to the
//! controller as they are.

use std::ops::Range;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Batch {
    /// The guest's clock just before the batch was sent.
    pub sent: u64,
    /// The calls, in the order in which they ended.
    pub calls: Vec<FileCall>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FileCall {
    pub during: Range<u64>,
    pub volume: usize,
    pub what: Activity,
}

/// A name in a directory, which is given by its inode.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Name(pub u64, pub String);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Activity {
    /// What the volume held as the trace began, parents first. The call begins after the
    /// controller asked for the trace.
    Found {
        root: u64,
        names: Vec<(Name, u64)>,
    },
    /// The trace has a hole, for this reason.
    Incomplete(String),
    /// A write call. If it failed, `written` is 0.
    Write {
        inode: u64,
        offset: u64,
        asked: u64,
        written: u64,
    },
    /// An fsync, fdatasync or msync, or the sync inside a write under O_SYNC or O_DSYNC.
    Sync {
        inode: u64,
        bytes: Range<u64>,
        is_ok: bool,
    },
    /// A sync or syncfs that succeeded.
    SyncVolume,
    /// A sync_file_range, which makes nothing durable.
    WriteBack {
        inode: u64,
    },
    /// A new file or directory, or a new link to an old file.
    Create {
        name: Name,
        inode: u64,
    },
    Rename {
        from: Name,
        to: Name,
    },
    Unlink {
        name: Name,
    },
    /// The kernel's own flush of the disk. The controller sees it too, which ties the two clocks.
    Flush,
}

//! A file call, as the recorder of a posix volume saw it.

use std::ops::Range;
use std::sync::Arc;

use crate::text::{one_line, pattern};

/// A file, a folder or a link of one volume, whatever its names are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Inode(pub u32);

impl Inode {
    pub const ROOT: Inode = Inode(0);
}

/// One part of a path. It need not be text.
pub type FileName = Arc<[u8]>;

/// A name in a folder.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Entry {
    pub folder: Inode,
    pub name: FileName,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Call {
    pub volume: usize,
    /// What it acted on.
    pub inode: Inode,
    pub action: Action,
    /// When it was made, which becomes the time of what it changes.
    pub unix_nanos: i64,
    /// `None` for the kernel's own writeback.
    pub caller: Option<Arc<Caller>>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    /// `mode` includes the type. A file made with `O_TMPFILE` has no entry.
    Create {
        at: Option<Entry>,
        mode: u32,
        link_target: Option<FileName>,
    },
    Link {
        at: Entry,
    },
    Unlink {
        at: Entry,
    },
    /// `swapped` is what `RENAME_EXCHANGE` moves the other way.
    Rename {
        from: Entry,
        to: Entry,
        swapped: Option<Inode>,
    },
    /// `payload` is an offset in the recording's store; without one, the write is zeroes.
    /// A `mapped` write is the writeback of stores that were made some time before.
    Write {
        bytes: Range<u64>,
        payload: Option<u64>,
        mapped: bool,
    },
    Resize {
        size: u64,
    },
    /// Space is set aside, with no change that a program could see but of the time. `size` is the size
    /// that this asks for at least, which the file has already.
    Reserve {
        size: u64,
    },
    SetAttributes {
        mode: u32,
        modified_nanos: i64,
    },
    /// An extended attribute is set or, without a value, removed.
    SetExtended {
        name: FileName,
        value: Option<Arc<[u8]>>,
    },
    /// A sync that has returned. The last `events_meanwhile` events came after it began.
    Sync {
        scope: SyncScope,
        events_meanwhile: usize,
    },
    /// A call that a fault refused, or the part of a write that it cut off.
    Fail {
        kind: FailedCall,
    },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FailedCall {
    Write,
    /// A sync.
    Flush,
    Read,
    Close,
}

/// What a sync makes durable.
#[derive(Clone, Debug, PartialEq)]
pub enum SyncScope {
    /// A file's bytes and size, or a folder's names, and the attributes of either.
    Inode,
    /// The same but for the attributes, as with `fdatasync`.
    Data,
    /// These bytes of a file, as with `msync` or a write with `O_DSYNC`.
    Bytes(Range<u64>),
    /// The same with the file's attributes, as with `O_SYNC`.
    BytesAndAttributes(Range<u64>),
    Volume,
}

impl Action {
    /// The names that it makes, changes or removes.
    pub fn entries(&self) -> impl DoubleEndedIterator<Item = &Entry> {
        let entries = match self {
            Action::Create { at, .. } => [at.as_ref(), None],
            Action::Link { at } | Action::Unlink { at } => [Some(at), None],
            Action::Rename { from, to, .. } => [Some(from), Some(to)],
            _ => [None, None],
        };
        entries.into_iter().flatten()
    }

    pub fn changes_name(&self) -> bool {
        self.entries().next().is_some()
    }

    /// Whether it changes a mode, a time or an extended attribute.
    pub fn changes_attributes(&self) -> bool {
        matches!(self, Action::SetAttributes { .. } | Action::SetExtended { .. })
    }

    /// Whether it is the error that tells of a file's unsynced writes having been given up.
    pub fn abandons_writes(&self) -> bool {
        matches!(self, Action::Fail { kind: FailedCall::Flush | FailedCall::Close })
    }

    pub fn is_store(&self) -> bool {
        matches!(self, Action::Write { mapped: true, .. })
    }

    pub fn changes_data(&self) -> bool {
        matches!(self, Action::Write { .. } | Action::Resize { .. })
    }
}

/// A process, and the place in its own code from which it called.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Caller {
    pub process: String,
    /// `None` if the thread has no name of its own.
    pub thread: Option<String>,
    /// `None` if the program has no symbols, or its stack could not be followed with certainty.
    pub function: Option<String>,
    /// As in `src/store.c:12`. `None` without debug information.
    pub line: Option<String>,
    /// The line, or else the function, from which the program came to that place.
    pub called_from: Option<String>,
}

impl Call {
    pub(crate) fn is_of_same_file(&self, other: &Call) -> bool {
        (self.volume, self.inode) == (other.volume, other.inode)
    }
}

/// Whether two facts are the same, as far as both are known.
pub(crate) fn agree(one: &Option<String>, other: &Option<String>) -> bool {
    one.is_none() || other.is_none() || one == other
}

impl Caller {
    /// Whether the two can be one place in one program. Threads often differ only by a number.
    pub(crate) fn may_be(&self, other: &Caller) -> bool {
        (self.process == other.process || pattern(&self.process) == pattern(&other.process))
            && agree(&self.function, &other.function)
            && agree(&self.line, &other.line)
    }
}

impl std::fmt::Display for Caller {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.thread.iter().try_for_each(|it| write!(f, "the thread {} of ", one_line(it)))?;
        f.write_str(&one_line(&self.process))?;
        let parts =
            [(", in", &self.function), (" at", &self.line), (", called from", &self.called_from)];
        let mut known = parts.into_iter().filter_map(|(words, part)| Some((words, part.as_ref()?)));
        known.try_for_each(|(words, part)| write!(f, "{words} {}", one_line(part)))
    }
}

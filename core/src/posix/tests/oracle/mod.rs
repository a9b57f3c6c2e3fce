//! An oracle that knows only the six rules of the fault model, and shares no code with it.
//!
//! It is slow and plain on purpose: it tries every subset of the changes of name, and keeps every
//! version of every file.

mod bytes;
mod files;
mod names;

use std::fmt;
use std::ops::Range;

use files::makes_file;
pub use files::{Files, Listing};

use crate::posix::VolumeRules;
use crate::{Action, Call, FailedCall, Inode, SyncScope};

/// What happened to one volume before a cut.
pub struct Oracle<'a> {
    pub rules: VolumeRules,
    pub base: &'a Files,
    /// Each call, after its position.
    pub calls: Vec<(usize, &'a Call)>,
    pub store: &'a [u8],
}

/// A sync that has returned.
struct Sync<'a> {
    inode: Inode,
    scope: &'a SyncScope,
    /// From the position at which it began to its own.
    span: Range<usize>,
}

/// Which of the unsynced changes survive.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Keeping {
    pub names: bool,
    pub data: bool,
}

impl Oracle<'_> {
    /// Whether a crash can leave these files.
    pub fn allows(&self, found: &Listing) -> bool {
        let mut files = found.values().filter_map(|(inode, bytes)| Some((*inode, bytes.as_ref()?)));
        let paths = found.iter().map(|(path, (inode, _))| (path.clone(), *inode)).collect();
        files.all(|(inode, bytes)| self.allows_bytes(inode, bytes))
            && self.possible_names().any(|names| names.paths() == paths)
    }

    /// The files that are left if names and data each survive in full, or as little as they may.
    pub fn listing(&self, keeping: Keeping) -> Listing {
        let mut files = self.base.clone();
        for &(at, call) in &self.calls {
            let is_needed = call.action.changes_data() && self.is_write_saved(at, call.inode);
            if keeping.data || is_needed || !call.action.changes_data() {
                files.apply(call, self.store);
            }
        }
        if !keeping.names {
            files.names = self.possible_names().next().unwrap().names;
        }
        files.listing()
    }

    pub fn is_file(&self, inode: Inode) -> bool {
        let mut calls = self.calls.iter();
        self.base.bytes.contains_key(&inode)
            || calls.any(|(_, call)| call.inode == inode && makes_file(&call.action))
    }

    /// The syncs that began after this position.
    fn syncs_after(&self, at: usize) -> impl Iterator<Item = Sync<'_>> {
        let syncs = self.calls.iter().filter_map(|&(end, call)| match &call.action {
            Action::Sync { scope, events_meanwhile } => {
                Some(Sync { inode: call.inode, scope, span: end - events_meanwhile..end })
            }
            _ => None,
        });
        syncs.filter(move |sync| at < sync.span.start)
    }

    fn has_failed_sync(&self, inode: Inode, span: Range<usize>) -> bool {
        let failure = Action::Fail { kind: FailedCall::Flush };
        let mut calls = self.calls.iter();
        calls.any(|(at, call)| span.contains(at) && call.inode == inode && call.action == failure)
    }
}

impl Sync<'_> {
    fn covers_all_of(&self, inode: Inode) -> bool {
        let is_of_file = matches!(self.scope, SyncScope::Inode | SyncScope::Data);
        *self.scope == SyncScope::Volume || (is_of_file && self.inode == inode)
    }
}

impl fmt::Display for Oracle<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sizes = self.base.bytes.iter().map(|(inode, bytes)| (inode, bytes.len()));
        writeln!(f, "{:?} on {:?}, {:?}", self.rules, self.base.paths(), Vec::from_iter(sizes))?;
        let mut calls = self.calls.iter();
        calls.try_for_each(|(at, call)| writeln!(f, "{at:3} {:?} {:?}", call.inode, call.action))
    }
}
